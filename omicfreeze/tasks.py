"""The task types. Each defines its outcome's columns, loss, metrics and strata.

An outcome `y` is a float array with one column for each of `outcome_columns`, and a prediction has one for each of
`prediction_columns`. *Scores* are predictions on the link scale: logits, means or log hazards.

To add a task type, subclass `Task`, list the class in `TASK_TYPES` and regenerate the JSON Schemas, which `verify`
validates against. No other module compares a task's name.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from omicfreeze.arrays import Floats, Ints

MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Task(ABC):
    """The base class of task types.

    Parameters
    ----------
    class_count : int
        The number of classes, or 0 if the task is not a classification.
    """

    class_count: int = 0

    name: ClassVar[str]
    primary_metric: ClassVar[str]
    """The metric that contrasts compare, for which higher is better. Every metric declares its own tasks."""
    is_rank_based: ClassVar[bool] = True
    """Whether the primary metric depends only on the order of the predictions."""
    chance_score: ClassVar[float] = 0.5
    """The primary metric of an uninformative prediction."""

    outcome_columns: ClassVar[tuple[str, ...]] = ("y",)
    column_keys: ClassVar[tuple[str, ...]] = ("column",)
    """The required keys of a protocol's `outcome` table, which name columns of the sample table."""
    label_keys: ClassVar[tuple[str, ...]] = ("positive", "negative")
    """The optional keys of a protocol's `outcome` table, which list class labels."""
    has_outcome: ClassVar[bool] = True
    is_continuous: ClassVar[bool] = False
    """Whether `y` is an uncensored measurement, which predictions estimate on the same scale."""
    is_censored: ClassVar[bool] = False
    """Whether `y` is a right-censored time and an event indicator."""
    is_one_vs_rest: ClassVar[bool] = False
    """Whether classes are unordered labels, each with a prediction column that is scored against the rest."""

    likelihood: ClassVar[Literal["logistic", "multinomial", "gaussian", "cox"]]
    """The family that selects the compiled likelihood of linear models and the loss of networks."""
    estimator_type: ClassVar[Literal["classifier", "regressor"] | None]
    """The scikit-learn tag of a suitable estimator. Survival estimators declare none."""

    synthetic_classes: ClassVar[tuple[str, ...]] = ()
    """The class labels of a synthetic cohort."""
    synthetic_thresholds: ClassVar[tuple[float, ...]] = ()
    """The values of a standard normal liability that separate `synthetic_classes`."""

    prediction_description: ClassVar[str]
    """What a prediction is, as a noun phrase for the report."""
    calibration_axis_labels: ClassVar[tuple[str, str] | None] = None
    """The axes of the report's plot of observed against predicted values. With None it draws ROC curves instead."""

    @classmethod
    def from_class_count(cls, class_count: int) -> Self:
        """Create the task of a cohort that has `class_count` class labels."""
        return cls()

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        return ("prediction",)

    @property
    def output_count(self) -> int:
        return len(self.prediction_columns)

    def apply_inverse_link(self, scores: Floats) -> Floats:
        """Convert `scores` to predictions of the same shape."""
        return scores

    def compute_targets(self, y: Floats) -> Floats:
        """Convert `y` to least-squares targets, with one column per output."""
        return y

    def compute_metric_targets(self, y: Floats) -> Floats:
        """Return the least-squares targets that suit `primary_metric`. `compute_targets` suits the likelihood."""
        return self.compute_targets(y)

    def compute_baseline(self, y: Floats) -> Floats:
        """Return the prediction of a model without features that is fitted to `y`."""
        return np.asarray(self.compute_targets(y).mean(axis=0))

    def compute_loss(self, y: Floats, prediction: Floats) -> float:
        """Return the mean loss of `prediction`, which tuning minimises."""
        return float(self.compute_losses(y, prediction))

    @abstractmethod
    def compute_losses(self, y: Floats, predictions: Floats) -> Floats:
        """Return the mean loss of each prediction in `predictions`, whose last two axes are samples and columns."""

    @abstractmethod
    def assign_strata(self, y: Floats, folds: int) -> Ints:
        """Return a zero-based stratum for each row of `y`. Each of `folds` folds should reproduce their proportions."""

    def get_required_rows(self, y: Floats) -> dict[int, Ints]:
        """Return the row indices of each class (or of the events), of which the primary metric needs one per fold."""
        return {code: np.flatnonzero(y[:, 0] == code) for code in range(self.class_count)}

    def compute_prevalence(self, y: Floats) -> float | None:
        """Return the fraction of positive samples or of events, or None if the task has neither."""
        return None

    def find_prediction_error(self, prediction: Floats) -> str | None:
        """Return why a finite `prediction` of the correct shape is invalid, or None if it is valid."""
        if self.class_count and (prediction.min() < 0 or prediction.max() > 1):
            return "probabilities are outside 0 to 1"
        return None


def _assign_quantile_strata(values: Floats, folds: int) -> Ints:
    """Assign `values` to at most ten quantile bins, each large enough for `folds` folds."""
    bin_count = int(np.clip(len(values) // folds, 1, 10))
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count, method="lower") if len(values) else values
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _compute_mean_log_loss(true_class_probability: Floats) -> Floats:
    return np.asarray(-np.log(np.maximum(true_class_probability, MIN_PROBABILITY)).mean(axis=-1))


class Binary(Task):
    """`y` is 1 for the positive class, and a prediction is its probability."""

    name = "binary"
    primary_metric = "auroc"
    likelihood = "logistic"
    estimator_type = "classifier"
    synthetic_classes = ("control", "case")
    synthetic_thresholds = (0.0,)
    prediction_description = "a probability of the positive class"

    @classmethod
    def from_class_count(cls, class_count: int) -> Self:
        return cls(2)

    def compute_prevalence(self, y: Floats) -> float:
        return float(y[:, 0].mean())

    def apply_inverse_link(self, scores: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(np.minimum(-scores, 700))))

    def compute_losses(self, y: Floats, predictions: Floats) -> Floats:
        return _compute_mean_log_loss(np.where(y == 1, predictions, 1 - predictions)[..., 0])

    def assign_strata(self, y: Floats, folds: int) -> Ints:
        return y[:, 0].astype(np.int64)


class Multiclass(Task):
    """`y` is the index of the class, and a prediction has one probability per class."""

    name = "multiclass"
    primary_metric = "auroc"
    label_keys = ("classes",)
    is_one_vs_rest = True
    likelihood = "multinomial"
    estimator_type = "classifier"
    synthetic_classes = ("low", "middle", "high")
    synthetic_thresholds = (-0.43, 0.43)
    prediction_description = "a probability of each class"

    @classmethod
    def from_class_count(cls, class_count: int) -> Self:
        return cls(class_count)

    @property
    def prediction_columns(self) -> tuple[str, ...]:
        return tuple(f"prediction_{code}" for code in range(self.class_count))

    def apply_inverse_link(self, scores: Floats) -> Floats:
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def compute_targets(self, y: Floats) -> Floats:
        return np.asarray(y == np.arange(self.class_count), dtype=np.float64)

    def compute_losses(self, y: Floats, predictions: Floats) -> Floats:
        return _compute_mean_log_loss(predictions[..., np.arange(len(y)), y[:, 0].astype(np.int64)])

    def assign_strata(self, y: Floats, folds: int) -> Ints:
        return y[:, 0].astype(np.int64)

    def find_prediction_error(self, prediction: Floats) -> str | None:
        if np.abs(prediction.sum(axis=1) - 1).max() > 1e-5:
            return "probabilities do not sum to 1"
        return super().find_prediction_error(prediction)


class Regression(Task):
    name = "regression"
    primary_metric = "r2"
    is_rank_based = False
    chance_score = 0.0
    label_keys = ()
    is_continuous = True
    likelihood = "gaussian"
    estimator_type = "regressor"
    prediction_description = "a predicted value"
    calibration_axis_labels = ("Mean prediction", "Mean outcome")

    def compute_losses(self, y: Floats, predictions: Floats) -> Floats:
        return np.asarray(np.mean((y - predictions) ** 2, axis=(-2, -1)))

    def assign_strata(self, y: Floats, folds: int) -> Ints:
        return _assign_quantile_strata(y[:, 0], folds)


class Survival(Task):
    """`y` is a time and an event indicator. A prediction is a log hazard ratio: higher means an earlier event."""

    name = "survival"
    primary_metric = "c_index"
    outcome_columns = ("y", "event")
    column_keys = ("time", "event")
    is_censored = True
    likelihood = "cox"
    estimator_type = None
    synthetic_classes = ("censored", "event")
    prediction_description = "a log hazard ratio"
    calibration_axis_labels = ("Predicted log hazard ratio", "Share with event by median time")

    def compute_prevalence(self, y: Floats) -> float:
        return float(y[:, 1].mean())

    def compute_targets(self, y: Floats) -> Floats:
        """Return the martingale residuals of the null model."""
        time, event = y.T
        order = np.argsort(time, kind="stable")
        at_risk = len(time) - np.searchsorted(time[order], time[order])
        hazard = np.cumsum(event[order] / at_risk)[np.searchsorted(time[order], time, side="right") - 1]
        return np.asarray(event - hazard)[:, None]

    def compute_metric_targets(self, y: Floats) -> Floats:
        """Return Peto and Peto's scores: 2S - 1 for an event and S - 1 otherwise, where S is the survival function.

        They are bounded and weight early events most, as concordance does. S is exp(-H), with Nelson-Aalen's H.
        """
        event = y[:, 1:]
        return np.asarray((1 + event) * np.exp(self.compute_targets(y) - event) - 1)

    def compute_baseline(self, y: Floats) -> Floats:
        return np.zeros(1)

    def compute_losses(self, y: Floats, predictions: Floats) -> Floats:
        """Return Cox's negative log partial likelihood per sample, with Breslow's method for ties."""
        order = np.argsort(-y[:, 0], kind="stable")
        negated, event, score = -y[order, 0], y[order, 1], predictions[..., order, 0]
        log_risk = np.logaddexp.accumulate(score, axis=-1)[..., np.searchsorted(negated, negated, side="right") - 1]
        return np.asarray(np.mean(event * (log_risk - score), axis=-1))

    def assign_strata(self, y: Floats, folds: int) -> Ints:
        events = y[:, 1] == 1
        strata = np.zeros(len(y), dtype=np.int64)
        strata[events] = 1 + _assign_quantile_strata(y[events, 0], 3 * folds)
        return strata

    def get_required_rows(self, y: Floats) -> dict[int, Ints]:
        return {1: np.flatnonzero(y[:, 1] == 1)}


class NoOutcome(Regression):
    """The task of a cohort without an outcome, which only mechanism analyses use."""

    name = "none"
    outcome_columns = ()
    has_outcome = False
    is_continuous = False


TASK_TYPES: tuple[type[Task], ...] = (Binary, Regression, Multiclass, Survival, NoOutcome)


def list_supervised_task_names() -> tuple[str, ...]:
    """Return the names of the task types that have an outcome."""
    return tuple(task_type.name for task_type in TASK_TYPES if task_type.has_outcome)


def get_task(name: str, class_count: int = 0) -> Task:
    """Return the task type called `name`. Only a multiclass task uses `class_count`."""
    return {task_type.name: task_type for task_type in TASK_TYPES}[name].from_class_count(class_count)
