"""Every built-in method as a scikit-learn estimator."""

# ruff: noqa: N803 (scikit-learn names the feature matrix `X`)

import json
import tempfile
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.catalogue import build_method
from omicfreeze.comparators.interface import NO_BATCH, CostTimer, NonEstimableError, TrainingSet
from omicfreeze.comparators.operators.graph import predict_in_blocks
from omicfreeze.errors import suggest_closest
from omicfreeze.execution.inputs import make_read_only_rows, make_read_only_training
from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.partitions.building import Population, assign_balanced_folds
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.preparation import Step
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task, get_task

__all__ = ["MultiOmicsClassifier", "MultiOmicsRegressor", "MultiOmicsSurvival"]

DEFAULT_LAYER = "all"
GENE_SETS_FILE = "gene_sets.json"


def _find_columns(layer: str, selection: Any, frame: pd.DataFrame) -> Ints:
    """Return the positions of the columns that `selection` names: labels, positions, a mask, a slice or a callable."""
    selection = selection(frame) if callable(selection) else selection
    positions = pd.Series(np.arange(frame.shape[1]), frame.columns)
    if isinstance(selection, slice):
        is_label = isinstance(selection.start, str) or isinstance(selection.stop, str)
    else:
        selection = [selection] if np.isscalar(selection) else list(selection)
        is_label = any(isinstance(item, str) for item in selection)
    try:
        columns = np.array(positions.loc[selection] if is_label else positions.iloc[selection])
    except (IndexError, KeyError) as error:
        raise ValueError(f"layers[{layer!r}] names columns that X lacks: {error!s:.200}") from None
    if not len(columns):
        raise ValueError(f"layers[{layer!r}] selects no column of X.")
    return columns


class _MultiOmicsEstimator(BaseEstimator):  # type: ignore[misc]
    """
    Parameters
    ----------
    method : str, default "blend"
        The name of a built-in method.
    layers : mapping of str to columns, optional
        The columns of each layer: labels, positions, a boolean mask, a slice, or a function of X such as
        `make_column_selector`. Other columns are ignored. By default, all columns form one layer.
    prepare : sequence of str or dict, default ()
        Preprocessing steps, as in a protocol's `prepare`.
    inner_folds : int, default 5
        The number of folds that the method is tuned on, or the number of groups if that is smaller.
    gene_sets : mapping of str to collection of str, optional
        The column labels in each pathway. Only `pathway_neural` uses it.
    random_state : int, RandomState or None, default 0
        The seed of the inner folds and of the method.

    Attributes
    ----------
    layers_ : dict of str to ndarray
        The column positions of each layer.
    details_ : dict of str to float
        The tuned values, such as `penalty` and `weight:LAYER`.
    inner_folds_ : ndarray of shape (samples,)
        The inner fold of each training sample.
    """

    def __init__(
        self,
        method: str = "blend",
        layers: Mapping[str, Any] | None = None,
        *,
        prepare: Sequence[str | Mapping[str, Any]] = (),
        inner_folds: int = 5,
        gene_sets: Mapping[str, Collection[str]] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.layers = layers
        self.prepare = prepare
        self.inner_folds = inner_folds
        self.gene_sets = gene_sets
        self.random_state = random_state

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            cls.__doc__ = f"{cls.__doc__}\n{_MultiOmicsEstimator.__doc__}"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def _encode_outcome(self, y: Any) -> tuple[Task, Floats]:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        if not isinstance(self.method, str) or self.method not in BUILT_IN_METHODS:
            advice = suggest_closest(str(self.method), BUILT_IN_METHODS)
            raise ValueError(f"method must be one of {', '.join(BUILT_IN_METHODS)}, got {self.method!r}.{advice}")
        if not isinstance(self.inner_folds, Integral) or self.inner_folds < 2:
            raise ValueError(f"inner_folds must be an integer of at least 2, got {self.inner_folds!r}.")
        if self.layers is not None and not (isinstance(self.layers, Mapping) and self.layers):
            raise ValueError(f"layers must be None or a dict of columns by layer name, got {self.layers!r:.80}.")
        if BUILT_IN_METHODS[self.method].factory_path and not self.gene_sets:
            raise ValueError(f"method={self.method!r} requires gene_sets.")

    def _split_layers(self, X: Any, *, reset: bool) -> tuple[dict[str, Matrix], pd.Index]:
        """Return the values of each layer, and the labels of all columns. Only a layer's columns must be numeric."""
        options = {"dtype": np.float32, "ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
        is_frame = isinstance(X, pd.DataFrame)
        checked = validate_data(self, X, reset=reset, skip_check_array=is_frame, **options)
        frame = checked if is_frame else pd.DataFrame(checked, columns=getattr(self, "feature_names_in_", None))
        if reset:
            selections = self.layers or {DEFAULT_LAYER: slice(None)}
            self.layers_ = {str(name): _find_columns(name, selections[name], frame) for name in selections}
        layers = {
            name: check_array(frame.iloc[:, columns], estimator=self, **options)
            for name, columns in self.layers_.items()
        }
        return {name: np.array(values, order="C") for name, values in layers.items()}, frame.columns

    def _resolve_steps(self) -> tuple[Step, ...]:
        steps = [Step.model_validate(step) for step in self.prepare]
        for step in steps:
            if unknown := set(step.layers) - set(self.layers_):
                raise ValueError(f"prepare names the layers {sorted(unknown)}; expected some of {list(self.layers_)}.")
        return tuple(step.model_copy(update={"layers": tuple(sorted(step.layers or self.layers_))}) for step in steps)

    def _make_training_set(self, X: Any, y: Any, groups: ArrayLike | None, batches: ArrayLike | None) -> TrainingSet:
        layers, labels = self._split_layers(X, reset=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        task, outcome = self._encode_outcome(y)
        check_consistent_length(*layers.values(), outcome, groups, batches)
        rows = np.arange(len(outcome))
        group_codes = rows if groups is None else pd.factorize(np.asarray(groups))[0].astype(np.int64)
        if group_codes.min() < 0 or not group_codes.any():
            raise ValueError("groups must have at least 2 different values, and no missing one.")
        batch_codes = np.full(len(rows), NO_BATCH) if batches is None else pd.factorize(np.asarray(batches))[0]
        stream = RandomStream(int(check_random_state(self.random_state).randint(2**31 - 1)))
        population = Population("X", (), outcome, group_codes, batch_codes, task, ())
        fold_count = min(self.inner_folds, int(group_codes.max()) + 1)
        self.inner_folds_ = assign_balanced_folds(population, rows, fold_count, stream.derive_child("inner"))
        features = {name: tuple(map(str, labels[columns])) for name, columns in self.layers_.items()}
        training_rows = make_read_only_rows(layers, features, CostTimer(), batch_codes)
        return make_read_only_training(
            training_rows, outcome.copy(), self.inner_folds_.copy(), group_codes, task, stream
        )

    def fit(self, X: Any, y: Any, groups: ArrayLike | None = None, batches: ArrayLike | None = None) -> Self:
        """Tune the method on inner folds, and fit it on all samples.

        Parameters
        ----------
        X : DataFrame or array-like of shape (samples, columns)
            NaN is a missing value. A sample lacks a layer if all of the layer's columns are NaN.
        y : array-like of shape (samples,)
            The outcome.
        groups : array-like of shape (samples,), optional
            The samples of one group, such as a patient, stay in one inner fold. By default, each sample is a group.
        batches : array-like of shape (samples,), optional
            The batch of each sample, which the step `combat` requires.

        Returns
        -------
        self
        """
        self._check_parameters()
        training = self._make_training_set(X, y, groups, batches)
        steps, layers = self._resolve_steps(), tuple(training.rows.layers)
        if batches is None and any(step.step == "combat" for step in steps):
            raise ValueError("The step combat requires the argument batches.")
        parameters: dict[str, Any] = {"gene_sets": GENE_SETS_FILE}
        spec = MethodSpec(name=self.method, kind=self.method, layers=layers, parameters=parameters, prepare=steps)
        with tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory:
            sets = {name: list(map(str, genes)) for name, genes in (self.gene_sets or {}).items()}
            (Path(directory) / GENE_SETS_FILE).write_text(
                json.dumps({"gene_sets": {"sets": sets, "ignore_case": False}})
            )
            try:
                model = build_method(spec, Path(directory)).fit(training)
            except NonEstimableError as error:
                raise ValueError(f"method={self.method!r} cannot be fitted: {error}.") from None
        self.operator_, self.details_ = model.export_operator(), dict(model.details)
        return self

    def _predict_matrix(self, X: Any) -> Floats:
        check_is_fitted(self, "operator_")
        return predict_in_blocks(self.operator_, self._split_layers(X, reset=False)[0])


def _to_float_column(y: Any) -> Floats:
    values = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=np.float64, input_name="y")
    return np.asarray(values[:, None])


class MultiOmicsClassifier(ClassifierMixin, _MultiOmicsEstimator):  # type: ignore[misc]
    """A built-in method for a binary or multiclass outcome. `classes_` has the labels."""

    def _encode_outcome(self, y: Any) -> tuple[Task, Floats]:
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; expected at least 2.")
        task = get_task("binary" if len(self.classes_) == 2 else "multiclass", len(self.classes_))
        return task, codes[:, None].astype(np.float64)

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each of `classes_`, with shape (samples, classes)."""
        prediction = self._predict_matrix(X)
        return np.hstack([1 - prediction, prediction]) if len(self.classes_) == 2 else prediction

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable class of each sample."""
        codes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])


class MultiOmicsRegressor(RegressorMixin, _MultiOmicsEstimator):  # type: ignore[misc]
    """A built-in method for a continuous outcome."""

    def _encode_outcome(self, y: Any) -> tuple[Task, Floats]:
        return get_task("regression"), _to_float_column(y)

    def predict(self, X: Any) -> Floats:
        """Return the predicted value of each sample."""
        return self._predict_matrix(X)[:, 0]


class MultiOmicsSurvival(_MultiOmicsEstimator):
    """A built-in method for right-censored times.

    `y` is a DataFrame or a structured array with a time and an event field, an array with the columns time and event,
    or a vector of uncensored times. The event field is the boolean one, or else the one named `event`.
    """

    def _encode_outcome(self, y: Any) -> tuple[Task, Floats]:
        frame = pd.DataFrame(y if isinstance(y, pd.DataFrame) else np.asarray(y))
        if frame.shape[1] == 1:
            return get_task("survival"), np.column_stack([_to_float_column(y), np.ones(len(frame))])
        is_event_first = frame.columns[0] == "event" or pd.api.types.is_bool_dtype(frame.iloc[:, 0])
        outcome = check_array(frame, dtype=np.float64, input_name="y")[:, :: -1 if is_event_first else 1]
        if outcome.shape[1] != 2 or not np.isin(outcome[:, 1], (0, 1)).all() or not outcome[:, 1].any():
            raise ValueError("y must have two columns: time, and an event indicator of 0 or 1 with at least one event.")
        return get_task("survival"), outcome

    def predict(self, X: Any) -> Floats:
        """Return the log hazard ratio of each sample. Higher means an earlier event."""
        return self._predict_matrix(X)[:, 0]

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's concordance index of the predictions for `X`."""
        from omicfreeze.aggregation.metrics import MethodScorer

        task, outcome = self._encode_outcome(y)
        check_consistent_length(prediction := self._predict_matrix(X), outcome)
        return float(MethodScorer(task, outcome, prediction[None, None]).score_primary()[0])
