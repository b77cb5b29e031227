"""Run a user's class as a method. It receives plain arrays, and its file is imported again for each fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.operators.graph import Operator, ReadLayer
from omicfreeze.comparators.plugins.modules import PluginModule, activate_module
from omicfreeze.comparators.plugins.pickling import export_plugin
from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.manifest import FILE_PREFIX, MethodSpec
from omicfreeze.store import filesystem
from omicfreeze.tasks import Task


def to_sklearn_outcome(task: Task, y: Floats) -> NDArray[Any]:
    """Convert `y` to a vector of class codes, numbers, or records with the fields `event` and `time`."""
    if "event" in task.outcome_columns:
        return np.array(list(zip(y[:, 1], y[:, 0], strict=True)), dtype=[("event", bool), ("time", float)])
    return y[:, 0].astype(np.int64 if task.class_count else np.float64)


def to_prediction_matrix(prediction: ArrayLike) -> Floats:
    """Convert a vector to one float64 column. Other shapes are left for `check_prediction` to validate."""
    values = np.array(prediction, dtype=np.float64)
    return values[:, None] if values.ndim == 1 else values


def make_inner_splits(folds: Ints) -> list[tuple[Ints, Ints]]:
    """Return the training and validation row indices of each inner fold."""
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


@dataclass(frozen=True)
class Context:
    """The third argument of a plug-in's ``fit(layers, y, context)``.

    `layers` is a dict of read-only float32 arrays of shape (samples, features), sorted by layer name, with NaN for a
    missing value. `y` is a vector of class codes from 0, of numbers, or of records with the fields `event` and `time`.
    ``predict(layers)`` returns one number per sample, or for a multiclass task one probability per sample and class.

    Attributes
    ----------
    task : {"binary", "regression", "multiclass", "survival"}
        The name of the task.
    classes : int
        The number of classes in the cohort, even if this training set lacks one. It is 0 for a task without classes.
    features : mapping of str to tuple of str
        The feature names of each layer, after any preprocessing steps.
    groups : ndarray of shape (samples,)
        The group code of each training sample.
    splits : list of (ndarray, ndarray)
        The training and validation row indices of each frozen inner fold. scikit-learn accepts it as `cv`.
    seed : int
        An integer below 2**31, from which the plug-in must derive every random number.

    See Also
    --------
    omicfreeze.check_method : Test a plug-in against the contract.
    """

    task: str
    classes: int
    features: Mapping[str, tuple[str, ...]]
    groups: Ints
    splits: list[tuple[Ints, Ints]]
    seed: int


@dataclass(frozen=True, eq=False)
class ClassModel:
    instance: Any
    module: PluginModule | None
    layers: tuple[str, ...]

    @property
    def parameter_count(self) -> int:
        return int(getattr(self.instance, "parameters_", 0))

    @property
    def details(self) -> dict[str, float]:
        return {str(name): float(value) for name, value in getattr(self.instance, "details_", {}).items()}

    def predict(self, rows: Rows) -> Floats:
        with activate_module(self.module):
            return to_prediction_matrix(self.instance.predict(dict(rows.layers)))

    def export_operator(self) -> Operator:
        return export_plugin(self.instance, "predict", {name: ReadLayer(name) for name in self.layers}, self.module)


@dataclass(frozen=True)
class ClassMethod:
    create: Callable[[], Any]
    module: PluginModule | None = None

    def fit(self, training: TrainingSet) -> ClassModel:
        rows, task = training.rows, training.task
        features = {name: names for name, names in rows.features.items() if name in rows.layers}
        seed = training.stream.derive_child("own").seed % 2**31
        splits = make_inner_splits(training.inner_folds)
        context = Context(task.name, task.class_count, features, training.groups.copy(), splits, seed)
        with activate_module(self.module):
            instance = self.create()
            instance.fit(dict(rows.layers), to_sklearn_outcome(task, training.y), context)
        return ClassModel(instance, self.module, tuple(rows.layers))


@cache
def _get_cached_digest(path: Path, size: int, ctime_ns: int) -> str:
    """Hash `path`. `size` and `ctime_ns` are only cache keys, so that a large file is not read for every fit."""
    return filesystem.hash_file(path)


def _check_pinned_file(study_directory: Path, name: str, digest: str) -> Path:
    path = study_directory / name
    if not path.is_file() or _get_cached_digest(path, path.stat().st_size, path.stat().st_ctime_ns) != digest:
        raise make_integrity_error(
            "drift.method", "differs from the frozen file. Restore it, or run `omicfreeze amend`.", name
        )
    return path


def open_pinned_module(spec: MethodSpec, study_directory: Path) -> PluginModule:
    """Return the module of a `file` method, after checking its files against their pins."""
    study_directory = study_directory.resolve()
    files = [
        _check_pinned_file(study_directory, key.removeprefix(FILE_PREFIX), pin)
        for key, pin in spec.code.items()
        if key.startswith(FILE_PREFIX)
    ]
    return PluginModule(study_directory / str(spec.parameters["file"]), files)
