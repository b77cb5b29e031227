"""Imputation steps. They operate on standard scores, so that a feature's unit does not affect its weight."""

from collections.abc import Callable
from typing import Any

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.operators.arithmetic import (
    has_observed_value,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
    ReadLayer,
    Scope,
    Values,
)
from omicfreeze.comparators.preprocessing.bpca import BpcaModel, fit_bpca
from omicfreeze.comparators.preprocessing.transform import LayerTransform
from omicfreeze.comparators.scaling import Scaling, get_moments, get_scaling, has_layer
from omicfreeze.compiled import compile_kernel

ROW_BLOCK_SIZE = 16
"""Rows are imputed in blocks, so that each donor is read from memory once per block."""


def _standardize_with_nan(scaling: Scaling, values: Matrix) -> Matrix:
    missing = np.isnan(values.take(scaling.columns, axis=1))
    return np.where(missing, np.float32("nan"), scaling.standardize_values(values))


class ImputeMeans(Operator):
    """Fill the missing cells of a sample that has the layer. A subclass refines the estimates for `columns`."""

    source: Operator
    means: Matrix
    """A constant training feature is filled with its value, and an unobserved one stays NaN."""
    columns: Ints
    centre: Matrix
    spread: Matrix

    def impute_scores(self, scores: Matrix) -> Matrix | Floats:
        """Map standard `scores` with NaN to an array with an estimate for at least each missing cell."""
        return np.zeros_like(scores)

    def compute_values(self, scope: Scope) -> Values:
        values, scaling = scope.evaluate(self.source).copy(), Scaling(self.columns, self.centre, self.spread)
        is_incomplete = has_observed_value(values) & np.isnan(values).any(axis=1)
        incomplete, estimates = values[is_incomplete], np.tile(self.means, (int(is_incomplete.sum()), 1))
        imputed = self.impute_scores(_standardize_with_nan(scaling, incomplete))
        estimates[:, scaling.columns] = scaling.centre + scaling.spread * imputed
        values[is_incomplete] = np.where(np.isnan(incomplete), estimates, incomplete)
        return values


def _make_imputation_transform(
    rows: Rows, layer: str, imputer_class: type[ImputeMeans], fit_fields: Callable[[Matrix], tuple[Any, ...]]
) -> LayerTransform:
    """Fit an imputer. `fit_fields` maps the training scores to the fields that `imputer_class` adds to its base."""
    scaling, (count, mean, _) = get_scaling(rows, layer), get_moments(rows, layer)
    means = np.where(count > 0, mean, np.nan).astype(np.float32)
    scores = _standardize_with_nan(scaling, rows.layers[layer][has_layer(rows, layer)])
    fields = ReadLayer(layer), means, scaling.columns, scaling.centre, scaling.spread
    imputer = imputer_class(*fields, *fit_fields(scores)) if len(scaling) else ImputeMeans(*fields)
    return LayerTransform(layer, rows.features[layer], imputer)


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_distances(scores: Matrix, donors: Matrix, distances: Matrix) -> None:
    """Set `distances` to the mean squared difference over jointly observed features, or NaN if there is none."""
    for donor in range(len(donors)):
        for row in range(len(scores)):
            total, count = np.float32(0), np.float32(0)
            for column in range(scores.shape[1]):
                difference = scores[row, column] - donors[donor, column]
                total += difference * difference if difference == difference else np.float32(0)
                count += np.float32(difference == difference)
            distances[row, donor] = total / count


def _average_nearest_donors(donors: Matrix, distances: Matrix, missing: Bools, neighbours: int) -> Floats:
    """Return, for each `missing` feature, the mean of the nearest `donors` that have it, or 0 if none has."""
    totals, counts, pending = np.zeros(len(missing)), np.zeros(len(missing)), np.flatnonzero(missing)
    for donor in np.argsort(distances, kind="stable")[: np.isfinite(distances).sum()]:
        columns = pending[~np.isnan(donors[donor, pending])]
        totals[columns] += donors[donor, columns]
        counts[columns] += 1
        if not len(pending := pending[counts[pending] < neighbours]):
            break
    return totals / np.maximum(counts, 1)


class ImputeNeighbours(ImputeMeans):
    """Impute like scikit-learn's `KNNImputer`, whose loop over features takes seconds per call on a wide layer."""

    disclosure = (
        "It holds every training sample's values in the layers that `impute_neighbours` imputes, without ids. "
        "Share it only as you would share those data."
    )

    donors: Matrix
    neighbours: int

    def impute_scores(self, scores: Matrix) -> Matrix:
        estimates, donors = np.empty_like(scores), self.donors
        if donors.shape[1:] != scores.shape[1:]:
            raise ValueError("`donors` must have one column per item of `columns`")
        for start in range(0, len(scores), ROW_BLOCK_SIZE):
            block = scores[start : start + ROW_BLOCK_SIZE]
            _compute_distances(block, donors, distances := np.empty((len(block), len(donors)), dtype=np.float32))
            for row, row_distances in enumerate(distances, start):
                estimates[row] = _average_nearest_donors(donors, row_distances, np.isnan(scores[row]), self.neighbours)
        return estimates


class ImputeBpca(ImputeMeans):
    loadings: Floats
    precision: float
    covariance: Floats

    def count_workspace_columns(self) -> int:
        return int(self.loadings.shape[-1] ** 2 + self.loadings.size)

    def impute_scores(self, scores: Matrix) -> Floats:
        return BpcaModel(self.loadings, self.precision, self.covariance).reconstruct_scores(scores)


def fit_neighbour_imputer(rows: Rows, layer: str, *, neighbours: int) -> LayerTransform:
    return _make_imputation_transform(rows, layer, ImputeNeighbours, lambda scores: (scores, neighbours))


def fit_bpca_imputer(rows: Rows, layer: str, *, components: int) -> LayerTransform:
    def fit_fields(scores: Matrix) -> tuple[Floats, float, Floats]:
        model = fit_bpca(scores, components)
        return model.loadings, model.precision, model.covariance

    return _make_imputation_transform(rows, layer, ImputeBpca, fit_fields)
