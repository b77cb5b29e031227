"""Run a scikit-learn estimator as a method, on the concatenated layers."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from omicfreeze.arrays import Floats
from omicfreeze.comparators.interface import NonEstimableError, Rows, TrainingSet
from omicfreeze.comparators.operators.arithmetic import Affine, export_scaling
from omicfreeze.comparators.operators.graph import Concatenate, Operator, ReadLayer
from omicfreeze.comparators.operators.networks import FillMissing
from omicfreeze.comparators.plugins.classes import (
    make_inner_splits,
    to_prediction_matrix,
    to_sklearn_outcome,
)
from omicfreeze.comparators.plugins.modules import PluginModule, activate_module, force_sequential_backend
from omicfreeze.comparators.plugins.pickling import export_plugin
from omicfreeze.comparators.scaling import get_scaling
from omicfreeze.schemas.methods import EstimatorInput
from omicfreeze.tasks import Task, get_task


def supports_task(estimator: Any, task: str) -> bool:
    return hasattr(estimator, "predict") and get_tags(estimator).estimator_type == get_task(task).estimator_type


def validate_parameters(estimator: Any) -> None:
    """Raise scikit-learn's error for an invalid parameter value of `estimator`, which is unusable afterwards.

    The only public entry to that validation is `fit`, which runs it before reading the data. Its error is both a
    ValueError and a TypeError, unlike the error for the empty data.
    """
    try:
        with warnings.catch_warnings(action="ignore"), force_sequential_backend():
            estimator.fit(np.empty((0, 0)), np.empty(0))
    except Exception as error:
        if isinstance(error, ValueError) and isinstance(error, TypeError):
            raise


def _fit_layer_input(rows: Rows, layer: str, input_kind: EstimatorInput) -> Operator:
    """Return what an estimator receives of `layer`. Only `"raw"` keeps the features that are constant in `rows`."""
    if input_kind == "raw":
        return ReadLayer(layer)
    scores = export_scaling(layer, get_scaling(rows, layer))
    return scores if input_kind == "standardized" else FillMissing(scores.source, scores.source, scores.centre)


@dataclass(frozen=True, eq=False)
class EstimatorModel:
    estimator: Any
    features: Operator
    task: Task
    module: PluginModule | None
    details: dict[str, float] = field(default_factory=dict)

    @property
    def parameter_count(self) -> int:
        """The size of `coef_` and `intercept_`. Other estimators have no general parameter count, and give 0."""
        final = self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator
        return sum(np.size(getattr(final, name, ())) for name in ("coef_", "intercept_"))

    def _make_class_matrix(self) -> Floats:
        """Map the columns of `predict_proba` to outputs. A class that the training set lacks gets probability 0."""
        return np.asarray(np.eye(self.task.class_count)[self.estimator.classes_, -self.task.output_count :])

    def predict(self, rows: Rows) -> Floats:
        features = self.features(rows).astype(np.float64)
        with activate_module(self.module):
            if not self.task.class_count:
                return to_prediction_matrix(self.estimator.predict(features))
            return np.asarray(self.estimator.predict_proba(features) @ self._make_class_matrix())

    def export_operator(self) -> Operator:
        if not self.task.class_count:
            return export_plugin(self.estimator, "predict", self.features, self.module)
        probabilities = export_plugin(self.estimator, "predict_proba", self.features, self.module)
        return Affine(probabilities, self._make_class_matrix(), np.zeros(1))


def _set_unset_parameters(estimator: Any, name: str, value: Any, nested_in: type | tuple[type, ...]) -> None:
    """Set the parameter `name` where it is None: in `estimator`, and in those nested only in `nested_in` instances."""
    parameters = estimator.get_params()
    for key in parameters:
        *path, last = key.split("__")
        owners = (parameters["__".join(path[:depth])] if depth else estimator for depth in range(len(path)))
        if last == name and parameters[key] is None and all(isinstance(owner, nested_in) for owner in owners):
            estimator.set_params(**{key: value})


@dataclass(frozen=True)
class EstimatorMethod:
    template: Any
    input_kind: EstimatorInput = "standardized"
    module: PluginModule | None = None

    def _configure_estimator(self, training: TrainingSet) -> Any:
        """Clone `template`, and set `random_state` and `cv` to the frozen seed and inner folds where they are None."""
        estimator, splits = clone(self.template), make_inner_splits(training.inner_folds)
        _set_unset_parameters(estimator, "random_state", training.stream.derive_child("estimator").seed % 2**32, object)
        # Calibration and most meta-estimators fit on a subset of the rows, for which `splits` is invalid.
        if training.task.class_count and not hasattr(estimator, "predict_proba"):
            from sklearn.calibration import CalibratedClassifierCV

            return CalibratedClassifierCV(estimator, cv=splits, ensemble=False)
        _set_unset_parameters(estimator, "cv", splits, Pipeline)
        return estimator

    def fit(self, training: TrainingSet) -> EstimatorModel:
        rows, task = training.rows, training.task
        if not any(len(get_scaling(rows, name)) for name in rows.layers):
            raise NonEstimableError("no feature varies among the training samples")
        if task.class_count and not np.ptp(training.y):
            raise NonEstimableError("the training samples are all of one class")
        features = Concatenate(tuple(_fit_layer_input(rows, name, self.input_kind) for name in rows.layers))
        with activate_module(self.module):
            estimator = self._configure_estimator(training)
            estimator.fit(features(rows).astype(np.float64), to_sklearn_outcome(task, training.y))
        return EstimatorModel(estimator, features, task, self.module)
