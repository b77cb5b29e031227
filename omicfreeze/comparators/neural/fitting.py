"""Fit a network: encode the outcome, tune the epoch count on the first inner fold, then retrain on all rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import list_observed_layers
from omicfreeze.comparators.neural import architectures, training_loop
from omicfreeze.comparators.neural.builder import Network
from omicfreeze.comparators.neural.export import export_inputs, export_slots
from omicfreeze.comparators.neural.features import FeatureSelection, PreparedInputs, prepare_inputs, select_features
from omicfreeze.comparators.neural.losses import Loss
from omicfreeze.comparators.neural.simd import LANES
from omicfreeze.comparators.operators.arithmetic import (
    Affine,
    IfObserved,
    InverseLink,
)
from omicfreeze.comparators.operators.graph import (
    Constant,
    Operator,
    ReadLayer,
    SelectColumns,
)
from omicfreeze.tasks import Task

MAX_EPOCHS = 60


@dataclass(frozen=True, eq=False)
class OutcomeEncoding:
    """A task's loss and targets, and the function from network scores to predictions."""

    loss: Loss
    output_count: int
    targets: Matrix
    to_predictions: Callable[[Floats], Floats]
    export_predictions: Callable[[Operator], Operator] = lambda scores: scores
    """`to_predictions` as an operator."""


def _stack_targets(value: Floats, event: Floats | float = 0) -> Matrix:
    targets = np.empty((len(value), 2), dtype=np.float32)
    targets[:, 0], targets[:, 1] = value, event
    return targets


def _encode_binary(task: Task, y: Floats) -> OutcomeEncoding:
    """Use one score per class, as Omicau does."""
    targets, link = _stack_targets(y[:, 0]), task.apply_inverse_link
    return OutcomeEncoding(
        Loss.CROSS_ENTROPY,
        2,
        targets,
        lambda scores: link(scores[:, 1:] - scores[:, :1]),
        lambda scores: InverseLink(Affine(scores, np.array([[-1.0], [1.0]]), np.zeros(1)), task.name),
    )


def _encode_multiclass(task: Task, y: Floats) -> OutcomeEncoding:
    targets, link = _stack_targets(y[:, 0]), task.apply_inverse_link
    return OutcomeEncoding(Loss.CROSS_ENTROPY, task.class_count, targets, link, partial(InverseLink, task=task.name))


def _encode_regression(task: Task, y: Floats) -> OutcomeEncoding:
    mean, deviation = y.mean(), y.std()
    targets = _stack_targets((y[:, 0] - mean) / (deviation or 1))
    return OutcomeEncoding(
        Loss.SQUARED_ERROR,
        1,
        targets,
        lambda scores: mean + deviation * scores,
        lambda scores: Affine(scores, np.array([[deviation]]), np.array([mean])),
    )


def _encode_survival(task: Task, y: Floats) -> OutcomeEncoding:
    """Replace the times by their ranks, since rounding to float32 could create ties."""
    ranks = np.searchsorted(np.sort(y[:, 0]), y[:, 0]).astype(float)
    return OutcomeEncoding(Loss.COX, 1, _stack_targets(ranks, y[:, 1]), task.apply_inverse_link)


OUTCOME_ENCODERS = {
    "logistic": _encode_binary,
    "multinomial": _encode_multiclass,
    "gaussian": _encode_regression,
    "cox": _encode_survival,
}
"""Keyed by `Task.likelihood`."""


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    network: Network
    state: training_loop.TrainingState
    outcome: OutcomeEncoding
    epochs: int
    validation_predictions: Floats
    """The predictions for the validation rows after the best epoch."""

    def evaluate_slots(self, prepared: PreparedInputs, first_slot: int, slot_count: int) -> Floats:
        values = np.empty((len(prepared.observed_rows), slot_count), dtype=np.float32)
        training_loop.evaluate_network(
            self.network.operations, self.state, prepared.inputs, prepared.observed_rows, first_slot, values
        )
        return values.astype(np.float64)

    def predict(self, prepared: PreparedInputs) -> Floats:
        scores = self.evaluate_slots(prepared, self.network.layout.scores, self.outcome.output_count)
        return self.outcome.to_predictions(scores)


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains `network` on rows of `inputs`. Every call starts from the same weights."""

    network: Network
    inputs: training_loop.Inputs
    outcome: OutcomeEncoding
    seeds: NDArray[np.uint64]

    def train_network(self, training_rows: Ints, validation_rows: Ints, epochs: int) -> TrainedNetwork:
        """Train for up to `epochs` epochs, and for exactly that many if `validation_rows` is empty."""
        state = training_loop.create_state(self.network, self.seeds)
        objective = training_loop.Objective(
            int(self.outcome.loss), self.outcome.targets, training_rows.copy(), validation_rows
        )
        scores = np.zeros((epochs, len(validation_rows), self.outcome.output_count), dtype=np.float32)
        best_epochs = training_loop.train_network(self.network, state, self.inputs, objective, epochs, scores)
        predictions = self.outcome.to_predictions(scores[best_epochs - 1].astype(np.float64))
        return TrainedNetwork(self.network, state, self.outcome, best_epochs, predictions)


@dataclass(frozen=True, eq=False)
class NetworkModel:
    trained: TrainedNetwork
    selections: tuple[FeatureSelection, ...]
    imputed: bool
    pooled: bool
    baseline: Floats
    """The prediction for a sample in which none of the network's features is observed."""
    inner_loss: float
    """The loss on the first inner fold, with `baseline` for the rows that have no observed feature."""
    details: Mapping[str, float]

    @property
    def parameter_count(self) -> int:
        return self.trained.network.parameter_count

    def predict(self, rows: Rows) -> Floats:
        prepared = prepare_inputs(rows, self.selections, imputed=self.imputed, pooled=self.pooled)
        predictions = np.full((len(rows), len(self.baseline)), self.baseline)
        predictions[prepared.observed_rows] = self.trained.predict(prepared)
        return predictions

    def export_operator(self) -> Operator:
        network, outcome = self.trained.network, self.trained.outcome
        slots = range(network.layout.scores, network.layout.scores + outcome.output_count)
        inputs = export_inputs(self.selections, imputed=self.imputed, pooled=self.pooled)
        scores = export_slots(network, self.trained.state.parameters[0], slots, *inputs)
        features = tuple(SelectColumns(ReadLayer(each.layer), each.scaling.columns) for each in self.selections)
        return IfObserved(outcome.export_predictions(scores), features, Constant(self.baseline))


def _choose_epochs(training: TrainingSet, trainer: Trainer, observed_rows: Ints) -> tuple[int, float]:
    """Return the best epoch count, and the loss on the first inner fold after that many epochs."""
    task, y, is_validation = training.task, training.y, training.inner_folds == 0
    rows = observed_rows[is_validation[observed_rows]]
    by_descending_time = rows[np.argsort(-trainer.outcome.targets[rows, 0], kind="stable")]
    trial = trainer.train_network(observed_rows[~is_validation[observed_rows]], by_descending_time, MAX_EPOCHS)
    predictions = np.full((len(y), task.output_count), task.compute_baseline(y[~is_validation]))
    predictions[by_descending_time] = trial.validation_predictions
    return trial.epochs, task.compute_loss(y[is_validation], predictions[is_validation])


def _average_gates(trained: TrainedNetwork, prepared: PreparedInputs, layers: list[str]) -> dict[str, float]:
    layout = trained.network.layout
    if layout.layer_count < 2 or not len(prepared.observed_rows):
        return {}
    gates = trained.evaluate_slots(prepared, layout.gates, layout.layer_count).mean(axis=0)
    return {f"weight:{layer}": gate for layer, gate in zip(layers, gates.tolist(), strict=True)}


def fit_network(training: TrainingSet, *, imputed: bool, pooled: bool) -> NetworkModel:
    """Fit the fusion network if `pooled`, else the dense one. Missing values are masked unless `imputed`."""
    list_observed_layers(training.rows)  # Raises NonEstimableError if no layer is observed.
    task, selections = training.task, select_features(training.rows)
    prepared = prepare_inputs(training.rows, selections, imputed=imputed, pooled=pooled)
    outcome = training.get_or_fit("network outcome", lambda: OUTCOME_ENCODERS[task.likelihood](task, training.y))
    seeds = training.get_or_fit(
        "network seeds", lambda: training.stream.derive_child("network").draw_uint64(LANES // 2)
    )
    build_network = architectures.build_fusion_network if pooled else architectures.build_dense_network
    network = build_network(tuple(len(selection.scaling) for selection in selections), outcome.output_count)

    trainer = Trainer(network, prepared.inputs, outcome, seeds)
    epochs, inner_loss = _choose_epochs(training, trainer, prepared.observed_rows)
    trained = trainer.train_network(prepared.observed_rows, prepared.observed_rows[:0], epochs)
    details = {"epochs": float(epochs), **_average_gates(trained, prepared, list(training.rows.layers))}
    return NetworkModel(trained, selections, imputed, pooled, task.compute_baseline(training.y), inner_loss, details)
