"""The row schemas of the tables in `freeze/` and `run/`. Repeats, folds and rows are zero-based."""

from pydantic import ConfigDict

from omicfreeze.schemas.record import Count, Digest, Record, Status


class OuterRow(Record):
    """`freeze/partitions/COHORT.outer.csv`: the fold that holds a row out. A holdout is one fold of one repeat."""

    repeat: Count
    row: Count
    group: Count
    fold: Count


class InnerRow(Record):
    """`freeze/partitions/COHORT.inner.csv`: each fold's training rows. A holdout's are its training cohort's rows."""

    repeat: Count
    fold: Count
    row: Count
    inner: Count


class SampleRow(Record):
    """`freeze/samples/COHORT.parquet`.

    Further columns: the task's `outcome_columns`; `has:LAYER`; `mask:LAYER` (a 64-bit hash of the row's missing
    cells); `subgroup:COLUMN` (a code, or -1); `anchor:N` (the Nth anchor's value, from zero, or NaN).
    """

    model_config = ConfigDict(extra="allow")

    row: Count
    group: Count
    batch: int
    """A code, or -1."""
    salt: int
    """Private random bits, without which the file's public digest could be searched for the outcomes."""


class TrainingRow(Record):
    """`freeze/training/HOLDOUT.parquet`: the training cohort's rows, with `mask:LAYER` over the matched features."""

    model_config = ConfigDict(extra="allow")

    row: Count


class LinkRow(Record):
    """`freeze/links.parquet`: the samples of each cohort that has an outcome, in order of cohort name and row.

    Equal codes stand for equal sample ids, or equal group labels. The file exists only if two cohorts share one.
    """

    sample: Count
    group: Count


class FitKey(Record):
    method: str
    permutation: Count
    repeat: Count
    fold: Count


class PredictionRow(FitKey):
    """`run/predictions/COHORT.parquet`. Further columns: the task's `prediction_columns`, and `event` for survival."""

    model_config = ConfigDict(extra="allow")

    row: Count
    group: Count
    y: float


class FitRow(FitKey):
    """`run/fits/COHORT.parquet`: one row for each registered fit. Only an `estimated` one has predictions."""

    status: Status
    code: str
    """The kind of failure, such as `method.exception`; empty for an estimated fit."""
    reason: str
    parameters: Count
    details: str
    """A JSON object of numbers, such as `penalty`, `epochs` and `weight:LAYER`."""
    mask: Digest
    unit: Digest
    """The digest of the work unit's inputs: data, partition, method, seed and code."""


class CostRow(Record):
    """`run/costs/COHORT.parquet`: one row per work unit, over all its fits. Shared preprocessing is separate."""

    method: str
    repeat: Count
    fold: Count
    fits: Count
    wall_seconds: float
    cpu_seconds: float
    shared_wall_seconds: float
    shared_cpu_seconds: float
    peak_bytes: Count


class ImportanceRow(Record):
    """`run/importance/COHORT.parquet`: each fold's leading features, by the held-out loss that their removal adds."""

    method: str
    repeat: Count
    fold: Count
    layer: str
    feature: str
    importance: float


class ScrambledRow(Record):
    """`run/scrambled/COHORT.parquet`: predictions of each estimated, unpermuted fit with a layer scrambled.

    Further columns: the task's `prediction_columns`, which are NaN unless the status is `estimated`.
    """

    model_config = ConfigDict(extra="allow")

    method: str
    repeat: Count
    fold: Count
    layer: str
    share: float
    row: Count
    status: Status
    reason: str
