"""The interface between the pipeline and a method. It has no way to pass held-out outcomes."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.operators.graph import Operator
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

NO_BATCH = -1


class NonEstimableError(Exception):
    """The method cannot be fitted on this training set. The message is stored as the fit's `reason`."""


def make_read_only[Array: (Floats, Ints, Matrix)](values: Array) -> Array:
    """Return a view of `values` whose `writeable` flag cannot be set again."""
    owner = np.require(values, requirements=["C_CONTIGUOUS", "OWNDATA", "ENSUREARRAY"])
    owner.flags.writeable = False
    return owner.view()


class CostTimer:
    """A timer of wall and CPU seconds, with which a method's cost does not depend on the order of the methods."""

    def __init__(self) -> None:
        self.shared_seconds = np.zeros(2)
        self.reused_seconds = np.zeros(2)

    def get_exclusive_time(self) -> Floats:
        """Return wall and CPU seconds, minus `shared_seconds` and plus `reused_seconds`."""
        now = np.array([time.perf_counter(), time.process_time()])
        return np.asarray(now - self.shared_seconds + self.reused_seconds)


@dataclass(frozen=True, eq=False)
class Rows:
    """The feature values of some samples, without their outcomes.

    Attributes
    ----------
    layers : mapping of str to ndarray of shape (samples, features)
        Read-only values, sorted by layer name. A sample that lacks a layer has a row of NaN.
    features : mapping of str to tuple of str
        The feature names of each layer.
    timer : CostTimer
        Records the time spent in cached computations.
    batches : ndarray of shape (samples,)
        Each sample's code among the training cohort's batches, or `NO_BATCH`. Only ComBat reads it.
    """

    layers: Mapping[str, Matrix]
    features: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    timer: CostTimer = field(default_factory=CostTimer)
    batches: Ints = field(default_factory=lambda: np.arange(0))
    _cache: dict[Hashable, Any] = field(default_factory=dict)
    _layer_sources: Mapping[str, Rows] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.layers.values())))

    def select_layers(self, layers: Iterable[str]) -> Rows:
        """Return these samples with only `layers`. The cache is shared, so cache keys must name their layers."""
        return replace(self, layers={name: self.layers[name] for name in sorted(layers)})

    def take(self, index: slice | Bools) -> Rows:
        """Return the samples at `index`, with an empty cache."""
        layers = {name: make_read_only(values[index]) for name, values in self.layers.items()}
        return Rows(MappingProxyType(layers), self.features, self.timer, self.batches[index])

    def replace_layers(self, *others: Rows) -> Rows:
        """Return these samples with the layers of `others` substituted by name."""
        sources = {name: self.get_layer_source(name) for name in self.layers}
        sources |= {name: other.get_layer_source(name) for other in others for name in other.layers}
        features = {name: source.features[name] for name, source in sources.items() if name in source.features}
        layers = {name: source.layers[name] for name, source in sources.items()}
        return Rows(layers, features, self.timer, self.batches, _layer_sources=sources)

    def get_layer_source(self, layer: str) -> Rows:
        """Return the `Rows` that cache work on `layer` alone. That cache survives `replace_layers` of other layers."""
        return self._layer_sources.get(layer, self)

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, cached under `key` for all methods and permutations. It must not use the outcome.

        On held-out rows, `key` must include the fitted object that `compute` depends on.
        """
        if key not in self._cache:
            start = self.timer.get_exclusive_time()
            self._cache[key] = compute()
            self.timer.shared_seconds += self.timer.get_exclusive_time() - start
        value: Value = self._cache[key]
        return value


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Training rows with one outcome. Under a permutation, the set or an inner fold may lack a class or all events.

    Attributes
    ----------
    rows : Rows
        The feature values.
    y : ndarray of shape (samples, len(task.outcome_columns))
        The outcome.
    inner_folds : ndarray of shape (samples,)
        The frozen zero-based inner fold of each row. It is the same for every outcome of `rows`.
    groups : ndarray of shape (samples,)
        The group code of each row.
    task : Task
        Provides the loss, the link function and the baseline prediction.
    stream : RandomStream
        Named by seed, cohort, permutation, repeat and fold. It is the same for every method.
    """

    rows: Rows
    y: Floats
    inner_folds: Ints
    groups: Ints
    task: Task
    stream: RandomStream
    _cache: dict[Hashable, tuple[Any, Floats]] = field(default_factory=dict)

    def select_layers(self, layers: Iterable[str]) -> TrainingSet:
        return replace(self, rows=self.rows.select_layers(layers))

    def replace_rows(self, rows: Rows, key: Hashable) -> TrainingSet:
        """Return this outcome with the features `rows`. Cached fits are shared between calls with an equal `key`."""
        return replace(self, rows=rows, _cache=self.get_or_fit(("fits on", key), dict))

    def get_or_fit[Value](self, key: Hashable, fit: Callable[[], Value]) -> Value:
        """Return `fit()`, cached under `key` for this outcome. Every caller is charged the time of the fit."""
        timer = self.rows.timer
        if key in self._cache:
            timer.reused_seconds += self._cache[key][1]
        else:
            start = timer.get_exclusive_time()
            self._cache[key] = fit(), timer.get_exclusive_time() - start
        value: Value = self._cache[key][0]
        return value


class Model(Protocol):
    """A fitted method."""

    @property
    def parameter_count(self) -> int:
        """The number of fitted parameters."""

    @property
    def details(self) -> Mapping[str, float]:
        """Tuned values to store, such as `penalty`, `components`, `epochs` and `weight:LAYER`."""

    def predict(self, rows: Rows) -> Floats:
        """Return predictions of shape (len(rows), task.output_count). Each may depend only on its own row."""

    def export_operator(self) -> Operator:
        """Return a graph that computes `predict` for samples without a batch, and holds only what that needs."""


class Method(Protocol):
    """A prediction method. A built-in one also has `estimate_costs` and an entry in `omicfreeze.methods`."""

    def fit(self, training: TrainingSet) -> Model:
        """Fit a model, drawing all random numbers from `training.stream`.

        Parameters
        ----------
        training : TrainingSet
            The training rows, their outcome and the frozen inner folds for tuning.

        Returns
        -------
        Model
            The fitted model.

        Raises
        ------
        NonEstimableError
            If the method cannot be fitted on `training`.
        """
