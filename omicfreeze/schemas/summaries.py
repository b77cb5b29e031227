"""The summary of an assembled cohort. These records contain no identifier and no value of a single sample."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from omicfreeze.schemas.file_formats import Dialect, Orientation
from omicfreeze.schemas.record import Count, Digest, Pin, Record, TaskName

if TYPE_CHECKING:
    from omicfreeze.tasks import Task


class PinnedSource(Pin):
    name: str
    dialect: Dialect
    orientation: Orientation | None = None
    left_out: tuple[str, ...] = ()
    """A layer's features that were detected as non-measurements, such as totals."""


class FlowStep(Record):
    reason: str
    dropped: Count
    remaining: Count


class LayerSummary(Record):
    role: Literal["omics", "covariates", "noise"] = "omics"
    samples: Count
    features: Count
    missing_share: float
    """The fraction of missing cells among the samples that have the layer."""
    zero_share: float
    lowest: float | None
    highest: float | None
    digest: Digest | None
    """The result of `registry.cohort.hash_matrix` for the assembled matrix."""


class Gate(Record):
    name: str
    value: float
    limit: float


class Transport(Record):
    """The features that a layer of a training cohort shares with a holdout. With none, no model uses the layer."""

    training_features: Count
    holdout_features: Count
    shared_features: Count
    gates: tuple[Gate, ...] = ()
    training_digest: Digest | None = None


class Note(Record):
    """A non-fatal observation of a reader or a design check."""

    code: str
    message: str
    warning: bool = False


class CohortSummary(Record):
    task: TaskName
    classes: tuple[str, ...] = ()
    """Labels by code; for survival, censored and event."""
    class_samples: tuple[Count, ...] = ()
    class_groups: tuple[Count, ...] = ()
    samples: Count
    groups: Count
    batches: Count = 0
    with_every_layer: Count
    flow: tuple[FlowStep, ...] = ()
    layers: dict[str, LayerSummary]
    sources: dict[str, PinnedSource] = Field(default_factory=dict)
    """By key in the cohort's table: `samples`, `join.0`, `layers.protein`."""
    transport: dict[str, Transport] = Field(default_factory=dict)
    subgroups: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    best_score: float | None = None
    """A synthetic cohort's best achievable value of the primary metric."""
    notes: tuple[Note, ...] = ()

    def get_task(self) -> Task:
        """Return the `Task` that `task` names, with this cohort's number of classes."""
        from omicfreeze.tasks import get_task

        return get_task(self.task, len(self.classes))
