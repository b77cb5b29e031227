"""Ridge, logistic, multinomial and Cox regression, with the L2 penalty and the layer selected on the inner folds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Model, Rows, TrainingSet
from omicfreeze.comparators.linear.basis import Basis, estimate_basis_cost, get_basis, list_observed_layers
from omicfreeze.comparators.linear.likelihoods import make_likelihood
from omicfreeze.comparators.linear.solver import multiply_stack, solve_ridge
from omicfreeze.comparators.operators.arithmetic import (
    export_prediction,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
)
from omicfreeze.tasks import Task

PENALTY_COUNT = 10
MIN_PENALTY_RATIO = 1e-3
FINAL_TOLERANCE = 1e-10
TUNING_BYTES = 4000
"""The solver's memory per sample and output, for all penalties and five inner folds."""


@dataclass(frozen=True, eq=False)
class LinearModel:
    task: Task
    basis: Basis
    coefficients: Floats
    """Shape (outputs, axes of `basis`)."""
    baseline: Floats
    """The prediction for a sample that has none of the layers."""
    details: dict[str, float]

    @property
    def parameter_count(self) -> int:
        return (self.basis.feature_count + 1) * self.task.output_count

    def predict(self, rows: Rows) -> Floats:
        predictions = self.task.apply_inverse_link(self.basis.compute_scores(rows, self.coefficients))
        return np.where(self.basis.has_any_layer(rows)[:, None], predictions, self.baseline)

    def export_operator(self) -> Operator:
        layers = (layer.name for layer in self.basis.weights)
        return export_prediction(self.basis.export_scores(self.coefficients), self.task, layers, self.baseline)


@dataclass(frozen=True, eq=False)
class TunedRidge:
    model: LinearModel
    out_of_fold: Floats
    """The cross-validated prediction of each training sample, at the selected penalty."""


def make_inner_masks(inner_folds: Ints) -> tuple[Ints, Matrix]:
    """Return `inner_folds` renumbered without gaps, and each fold's training mask: (folds, 1, samples)."""
    names, folds = np.unique(inner_folds, return_inverse=True)
    return folds, (folds != np.arange(len(names))[:, None, None]).astype(np.float32)


def make_penalty_grid(basis: Basis) -> Matrix:
    """Return penalties from one that leaves under one degree of freedom down to one that nearly interpolates."""
    total = float(basis.spectrum[:-1].sum()) or 1.0
    return (total * (MIN_PENALTY_RATIO / len(basis.coordinates)) ** np.linspace(0, 1, PENALTY_COUNT)).astype(np.float32)


def get_out_of_fold_baseline(training: TrainingSet) -> Floats:
    """Return each training sample's intercept-only prediction from the other inner folds."""

    def predict_baseline() -> Floats:
        predictions = np.empty((len(training.y), training.task.output_count))
        for fold in np.unique(training.inner_folds):
            held_out = training.inner_folds == fold
            y = training.y if held_out.all() else training.y[~held_out]
            predictions[held_out] = training.task.compute_baseline(y)
        return predictions

    return training.get_or_fit("baseline", predict_baseline)


def _tune_ridge(training: TrainingSet) -> TunedRidge:
    task, basis = training.task, get_basis(training.rows)
    y, row_indices = training.y[basis.present], np.arange(len(basis.coordinates))
    likelihood = make_likelihood(task, y)
    folds, masks = make_inner_masks(training.inner_folds[basis.present])
    penalties = make_penalty_grid(basis)
    problem = likelihood, basis.coordinates, basis.spectrum
    fits = solve_ridge(
        *problem, penalties.repeat(len(masks)), np.tile(masks, (PENALTY_COUNT, 1, 1)), tolerance=likelihood.tolerance
    )
    scores = multiply_stack(fits, basis.coordinates.T).reshape(PENALTY_COUNT, len(masks), task.output_count, -1)
    held_out = scores.swapaxes(2, 3)[:, folds, row_indices].astype(np.float64)
    candidates = likelihood.to_predictions(held_out)
    best = int(task.compute_losses(y, candidates).argmin())

    start = fits.reshape(PENALTY_COUNT, len(masks), task.output_count, -1)[best].mean(axis=0, keepdims=True)
    final = solve_ridge(*problem, penalties[[best]], np.ones_like(masks[:1]), tolerance=FINAL_TOLERANCE, start=start)
    coefficients = likelihood.scale * final[0].astype(np.float64)
    coefficients[:, -1] += likelihood.centre
    details = {"penalty": float(penalties[best])}
    model = LinearModel(task, basis, coefficients, task.compute_baseline(training.y), details)
    out_of_fold = get_out_of_fold_baseline(training).copy()
    out_of_fold[basis.present] = candidates[best]
    return TunedRidge(model, out_of_fold)


def get_tuned_ridge(training: TrainingSet) -> TunedRidge:
    """Return the tuned model on all layers of `training`, cached for every method that needs it."""
    return training.get_or_fit(("linear", *training.rows.layers), lambda: _tune_ridge(training))


def estimate_tuning_seconds(shape: TrainingShape) -> float:
    return shape.output_count * (3e-3 + 1e-5 * shape.row_count + 3.5e-8 * shape.row_count * shape.rank)


def estimate_linear_costs(shape: TrainingShape) -> list[Cost]:
    scratch_bytes = TUNING_BYTES * shape.row_count * shape.output_count
    return [estimate_basis_cost(shape), shape.make_cost("linear", 0, estimate_tuning_seconds(shape), 0, scratch_bytes)]


class EarlyLinear:
    """One model on the concatenated layers."""

    def fit(self, training: TrainingSet) -> LinearModel:
        return get_tuned_ridge(training).model

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return estimate_linear_costs(shape)


@dataclass(frozen=True)
class BestLayerModel:
    """The `model` of `selected_layer`. `details` reports the selection as a weight of 0 or 1 for each of `layers`."""

    model: Model
    selected_layer: str
    layers: Iterable[str]

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count

    @property
    def details(self) -> Mapping[str, float]:
        return {**self.model.details, **{f"weight:{name}": float(name == self.selected_layer) for name in self.layers}}

    def predict(self, rows: Rows) -> Floats:
        return self.model.predict(rows.select_layers([self.selected_layer]))

    def export_operator(self) -> Operator:
        return self.model.export_operator()


def tune_each_layer(training: TrainingSet) -> dict[str, TunedRidge]:
    return {name: get_tuned_ridge(training.select_layers([name])) for name in list_observed_layers(training.rows)}


class SingleLinear:
    """The linear model of the layer with the lowest inner loss.

    As in the outer evaluation, every layer is scored on every sample, and a sample that lacks it gets the baseline
    prediction. A layer therefore gains nothing from being observed only in samples that are easy to predict.
    """

    def fit(self, training: TrainingSet) -> BestLayerModel:
        fits = tune_each_layer(training)
        best_layer = min(fits, key=lambda name: training.task.compute_loss(training.y, fits[name].out_of_fold))
        return BestLayerModel(fits[best_layer].model, best_layer, tuple(training.rows.layers))

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [cost for layer in shape.split_by_layer() for cost in estimate_linear_costs(layer)]
