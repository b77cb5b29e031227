"""The records of a model file. A new field needs a default, so that later releases open earlier files."""

from typing import Any, Literal

from pydantic import Field

from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.record import Count, Digest, Pin, Record, TaskName
from omicfreeze.schemas.samples import Key, Outcome, Samples


class ModelIndex(Record):
    """`index.json`, whose SHA-256 is the model id."""

    kind: Literal["model"] = "model"
    format: int = 1
    files: dict[str, Pin]
    """Every other member of the file."""


class ModelLayer(Record):
    """An input of the model, and the scale of its training values after the transform."""

    settings: Layer
    """The layer as the protocol declares it, without its location."""
    features: tuple[str, ...]
    samples: Count
    magnitude: float
    """The 99th percentile of the non-zero absolute values, or 0 if there is none."""
    sample_magnitudes: tuple[float, float]
    """The least and the greatest of that percentile within one sample, to two significant digits."""
    negative_fraction: float
    """Of the non-zero values."""
    tail_spans: tuple[float, float] | None = None
    """With `clr`, the 5th percentile and the median of the gap between a sample's greatest and tenth greatest value."""


class Performance(Record):
    """One row of `results/metrics.csv`."""

    cohort: str
    is_holdout: bool
    metric: str
    estimate: float | None
    low: float | None
    high: float | None


class ModelHeader(Record):
    """`model.json`: where the model comes from, what it reads, and how well it predicted."""

    freeze_id: Digest
    omicfreeze: str
    title: str
    cohort: str
    """The training cohort."""
    holdout: str | None
    """The holdout to whose features the training cohort was restricted."""
    method: MethodSpec
    task: TaskName
    outcome: Outcome | None
    classes: tuple[str, ...]
    class_samples: tuple[Count, ...]
    samples: Count
    groups: Count
    id_column: Key | None
    """The id column or columns of the training cohort's sample table."""
    layers: dict[str, ModelLayer]
    unused_layers: tuple[str, ...]
    """The cohort's layers that the fitted model does not read."""
    details: dict[str, float]
    validation: str
    """The design that `performance` was estimated by."""
    performance: tuple[Performance, ...]
    concerns: tuple[str, ...]
    covariate_settings: Samples | None = None
    """The `missing_values`, `levels` and `fill_blanks` that the training sample table has for the covariates."""
    environment_drift: str = ""
    """How the environment that fitted the model differs from the frozen one."""


class StoredOperator(Record):
    operator: str
    """A key of `comparators.operators.catalogue.OPERATOR_PATHS`."""
    fields: dict[str, Any] = Field(default_factory=dict)
    """Numbers, strings, `{"array": MEMBER}`, `{"operator": INDEX}` of an earlier operator, or lists of those."""


class StoredGraph(Record):
    """`graph.json`. The last operator computes the prediction."""

    operators: tuple[StoredOperator, ...] = Field(min_length=1)
    moments: dict[str, str]
    """For each layer, the member with the mean and the standard deviation of each feature."""
    probe: str
    """The member with the predictions for the probe samples."""
