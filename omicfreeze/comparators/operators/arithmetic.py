"""Operators for linear maps, link functions, and the combination of predictions."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from omicfreeze.arrays import Bools, Floats, Matrix
from omicfreeze.comparators.operators.graph import Constant, Operator, ReadLayer, Scope, SelectColumns, Values
from omicfreeze.comparators.scaling import Scaling
from omicfreeze.tasks import Task, get_task


class Standardize(Operator):
    """Standard scores, clipped at 5, with 0 for a missing value."""

    source: Operator
    centre: Matrix
    spread: Matrix

    def compute_values(self, scope: Scope) -> Values:
        scaling = Scaling(np.arange(len(self.centre)), self.centre, self.spread)
        return scaling.standardize_values(scope.evaluate(self.source))


class Affine(Operator):
    source: Operator
    slopes: Values
    """Shape (columns of `source`, outputs)."""
    intercepts: Values

    def compute_values(self, scope: Scope) -> Values:
        # In float64, because BLAS rounds a row differently depending on its index in the matrix.
        return np.asarray(scope.evaluate(self.source).astype(np.float64) @ self.slopes + self.intercepts)


class Add(Operator):
    """The sum of `sources`. One with a single column is broadcast."""

    sources: tuple[Operator, ...]

    def compute_values(self, scope: Scope) -> Values:
        return reduce(np.add, map(scope.evaluate, self.sources))


class Multiply(Operator):
    """The elementwise product of `sources`. One with a single column is broadcast."""

    sources: tuple[Operator, ...]

    def compute_values(self, scope: Scope) -> Values:
        return reduce(np.multiply, map(scope.evaluate, self.sources))


class IsMissing(Operator):
    source: Operator

    def compute_values(self, scope: Scope) -> Values:
        return np.asarray(np.isnan(scope.evaluate(self.source)))


class InverseLink(Operator):
    source: Operator
    task: str

    def compute_values(self, scope: Scope) -> Values:
        return get_task(self.task).apply_inverse_link(scope.evaluate(self.source))


def has_observed_value(values: Values) -> Bools:
    return np.asarray(~np.isnan(values).all(axis=1))


class IfObserved(Operator):
    """`source` for a sample that has a value in any of `conditions`, and `fallback` for the others."""

    source: Operator
    conditions: tuple[Operator, ...]
    fallback: Operator

    def compute_values(self, scope: Scope) -> Values:
        is_observed = np.any([has_observed_value(scope.evaluate(each)) for each in self.conditions], axis=0)
        return np.where(is_observed[..., None], scope.evaluate(self.source), scope.evaluate(self.fallback))


def fuse_predictions(predictions: Floats, observed: Bools, weights: Floats) -> Floats:
    """Average `predictions` over each sample's `observed` layers, equally if their `weights` are all zero.

    A sample with no layer gets the baseline, which every layer's model predicts for it.
    """
    sample_weights = weights[:, None] * observed
    sample_weights = np.where(sample_weights.any(axis=0), sample_weights, observed | ~observed.any(axis=0))
    return np.asarray((sample_weights[..., None] * predictions).sum(axis=0) / sample_weights.sum(axis=0)[:, None])


class Fuse(Operator):
    """The weighted mean of those `sources` whose item of `conditions` has a value in the sample."""

    sources: tuple[Operator, ...]
    conditions: tuple[Operator, ...]
    weights: Floats

    def compute_values(self, scope: Scope) -> Values:
        observed = np.array([has_observed_value(scope.evaluate(condition)) for condition in self.conditions])
        return fuse_predictions(np.array([scope.evaluate(source) for source in self.sources]), observed, self.weights)


def export_scaling(layer: str, scaling: Scaling) -> Standardize:
    return Standardize(SelectColumns(ReadLayer(layer), scaling.columns), scaling.centre, scaling.spread)


def export_linear_map(terms: Iterable[tuple[str, Scaling, Floats]], intercepts: Floats) -> Operator:
    """Return `intercepts` plus, for each layer in `terms`, its standard scores times slopes of (features, outputs)."""
    products: list[Operator] = []
    for layer, scaling, slopes in terms:
        used = np.flatnonzero(slopes.any(axis=1))
        products.append(Affine(export_scaling(layer, scaling.select_features(used)), slopes[used], np.zeros(1)))
    return Add((*products, Constant(intercepts)))


def export_weighted_sum(sources: Sequence[Operator], weights: Iterable[float]) -> Operator:
    pairs = zip(sources, weights, strict=True)
    return Add(tuple(Multiply((source, Constant(np.array([weight])))) for source, weight in pairs))


def export_mean(sources: Sequence[Operator]) -> Operator:
    return export_weighted_sum(sources, [1 / len(sources)] * len(sources))


def export_prediction(scores: Operator, task: Task, layers: Iterable[str], baseline: Floats) -> Operator:
    """Return the prediction from `scores`, or `baseline` for a sample that has none of `layers`."""
    return IfObserved(InverseLink(scores, task.name), tuple(map(ReadLayer, layers)), Constant(baseline))
