"""The schemas of a protocol's `[cohorts]` tables."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.record import Count, Name, Record, TaskName
from omicfreeze.schemas.samples import Outcome, Samples, list_key_columns

if TYPE_CHECKING:
    from omicfreeze.tasks import Task

ADDED_LAYERS = ("covariates", "noise")
SYNTHETIC_LAYERS = ("first", "second", "third")
MAX_SYNTHETIC_VALUES = 500_000_000


Analysis = Literal["layer_gain", "redundancy", "noise_layer", "leave_batch_out", "importance", "learning_curve"]


class Synthetic(Record):
    """A simulated cohort with the layers `first`, `second` and `third`, and a known best score."""

    family: Literal["one_layer", "split", "interaction", "missingness"] = "split"
    """What a planted outcome depends on: one layer's factor, the sum of three, the product of two, or whether a block
    of features is missing.
    """
    planted: bool = True
    """Whether the outcome has a signal. With `false` it is noise, and the features are the same."""
    samples: Annotated[int, Field(ge=20, le=20_000)] = 200
    """The number of samples."""
    features: Annotated[int, Field(ge=10, le=500_000)] = 100
    """The number of features in each of the three layers."""
    draw: Count = 0
    """The index of an independent replicate. Cohorts of the same size and draw share features, groups and masks."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.samples * self.features * len(SYNTHETIC_LAYERS) > MAX_SYNTHETIC_VALUES:
            raise ValueError(f"three layers of this size exceed the limit of {MAX_SYNTHETIC_VALUES:,} values")
        return self


class Anchor(Record):
    """A feature whose direction of association with the outcome is known from the literature."""

    layer: Name
    """The layer that contains the feature."""
    feature: str
    """The id of the feature."""
    direction: Literal["higher", "lower"]
    """Whether it is expected to be higher or lower in the positive class, or with a higher outcome."""
    label: str | None = None
    """Its name in the results. By default, the feature id."""
    citation: str | None = None
    """The publication that reports the association."""


_FILE_KEYS = (
    *("samples", "layers", "outcome", "for_each", "group", "ungrouped"),
    *("batch", "covariates", "subgroups", "max_missing"),
)
_ADVICE = {
    "samples": 'name the table with one row a sample, as in samples = { path = "samples.csv", id = "sample" }',
    "layers": 'add a table such as [cohorts.NAME.layers.rna] with path = "rna.csv"',
    "outcome": 'say what to predict, as in outcome = { column = "status", positive = ["case"], negative = ["other"] }',
    "group": 'name the column that keeps related samples in one fold, as in group = "patient". '
    "Naming the id column declares the samples independent",
}


def _get_advice(key: str) -> str:
    from omicfreeze.tasks import list_supervised_task_names

    *names, last_name = (f'"{name}"' for name in list_supervised_task_names())
    return f"choose task = {', '.join(names)} or {last_name}" if key == "task" else _ADVICE[key]


class CohortSpec(Record):
    """A `[cohorts.NAME]` table. A cohort is read from files, is `synthetic`, or is a variant (`like`) of another."""

    description: str | None = None
    """A summary for the report."""
    public: Annotated[bool, Field(strict=True)] = False
    """Whether the data, outcomes included, are public. Only then does a deposit include folds, URLs and checksums."""
    task: TaskName | None = None
    """The type of outcome. A cohort with `"none"` has no outcome, and serves only mechanism analyses."""
    samples: Samples | None = None
    """The sample table, which has the ids, the outcome and the groups."""
    outcome: Outcome | None = None
    """The columns and values that define the outcome."""
    for_each: Annotated[str, Field(min_length=1)] | None = None
    """Makes one cohort for each value of this column of a long sample table, named `NAME:VALUE`. The values are
    published.
    """
    skip: StringList = ()
    """Values of `for_each`, or items of `outcome.columns`, whose cohorts are listed as excluded and are not run."""
    screen: Name | None = None
    """Set by the freeze, never by hand: the table that this cohort was expanded from."""
    horizon: Annotated[float, Field(gt=0, strict=True)] | None = None
    """For survival, the time at which risks are evaluated, in the units of `outcome.time`. A variant or holdout
    inherits it. By default, the upper quartile of the training cohort's event times, to two significant digits.
    """
    group: str | None = None
    """The column that keeps related samples in one fold. Naming the id column declares the samples independent."""
    ungrouped: StringList = ()
    """Columns that look like subject ids, but whose samples may be split across folds."""
    batch: str | None = None
    """The column of plates, sites or runs."""
    layers: dict[Name, Layer] = Field(default_factory=dict)
    """The omics layers, by name."""
    require: Literal["any", "all"] = "any"
    """`"any"` keeps the samples that have at least one layer, and `"all"` those that have every layer."""
    max_missing: Annotated[float, Field(ge=0, lt=1, strict=True)] | None = None
    """Drops a sample if more than this fraction of any layer that it has is missing. Off by default."""
    expected_samples: Count | None = None
    """The published number of samples. A difference is reported as a warning."""
    synthetic: Synthetic | None = None
    """Simulates the cohort instead of reading files."""
    like: Name | None = None
    """The cohort whose samples and data this variant reuses."""
    features: Literal["all", "complete"] = "all"
    """`"complete"` keeps only the features that have no missing value in each training set."""
    split: Literal["group", "batch"] = "group"
    """`"group"` cross-validates over groups, and `"batch"` leaves out one batch at a time."""
    trained_on: Name | None = None
    """Makes this cohort an external holdout. The named cohort supplies all training and tuning rows."""
    exploratory: str | None = None
    """Why the cohort is not confirmatory, such as an earlier look at it. It then has no primary contrast."""
    role: Literal["evidence", "control"] = "evidence"
    """`"control"` excludes the cohort from the primary contrasts."""
    anchors: tuple[Anchor, ...] = ()
    """Features with a known direction of association, which the study checks."""
    covariates: StringList = ()
    """The columns that form the layer `covariates`. A text column becomes one 0/1 feature per level."""
    subgroups: StringList = ()
    """The columns, of at most 50 levels, by which performance is reported."""
    analyses: tuple[Analysis, ...] = ()
    """Registered analyses, which add methods, contrasts and report sections."""
    distinct_samples: str | None = None
    """Why near-duplicate samples of different groups are different people. Without it, they are rejected."""
    outcome_markers: StringList = ()
    """Features that are real measurements, although the design checks take them for copies of the outcome."""

    def get_task(self) -> Task:
        """Return the `Task` that `task` names. A multiclass task has no classes until the sample table is read."""
        from omicfreeze.tasks import get_task

        assert self.task, "an unresolved variant has no task"
        return get_task(self.task)

    @property
    def has_outcome(self) -> bool:
        """Whether anything is predicted in the cohort. A variant without `task` inherits one that has an outcome."""
        return self.task is None or self.get_task().has_outcome

    @property
    def is_screen(self) -> bool:
        """Whether the table declares many cohorts, with `for_each` or `outcome.columns`."""
        return self.for_each is not None or bool(self.outcome and self.outcome.columns)

    @property
    def design_columns(self) -> tuple[str, ...]:
        """The columns of the sample table that filter, label or group the samples, or form a composite id."""
        outcome = self.outcome.table_columns if self.outcome else ()
        where = self.samples.where if self.samples else ()
        key = list_key_columns(self.samples.id) if self.samples and not isinstance(self.samples.id, str) else ()
        columns = (*outcome, self.for_each, self.group, self.batch, *where, *key)
        return tuple(column for column in columns if column is not None)

    @property
    def used_columns(self) -> tuple[str, ...]:
        """The design columns, covariates and subgroups."""
        return (*self.design_columns, *self.covariates, *self.subgroups)

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.like is not None:
            self._reject_keys(
                (*_FILE_KEYS, "synthetic", "trained_on", "anchors"), "is `like` another, and takes its data"
            )
            if self.public:
                raise ValueError(f"this cohort is `like` {self.like!r}, so `public` belongs in that cohort's table")
        elif self.synthetic:
            self._reject_keys(_FILE_KEYS, "is `synthetic`, and reads no file")
            self._require_keys(("task",))
        elif not self.has_outcome:
            self._require_keys(("samples", "layers", "group"))
        else:
            self._require_keys(("samples", "layers", "task", "outcome", "group"))
        if not self.has_outcome:
            keys = ("outcome", "for_each", "synthetic", "trained_on", "anchors", "analyses", "subgroups")
            self._reject_keys(keys, 'has task = "none", and serves only `[mechanisms]`')
        if self.horizon and self.task and not self.get_task().is_censored:
            raise ValueError(f'`horizon` is a survival time, so it needs task = "survival", not {self.task!r}')
        if self.outcome and self.task:
            self.outcome.check_keys(self.get_task())
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        layers = SYNTHETIC_LAYERS if self.synthetic else tuple(self.layers)
        for name in set(layers) & set(ADDED_LAYERS):
            raise ValueError(f"the layer name {name!r} is reserved for the layer that omicfreeze adds. Choose another")
        for anchor in self.anchors:
            if anchor.layer not in layers:
                raise ValueError(f"an anchor names the layer {anchor.layer!r}, but the layers are {', '.join(layers)}")
        if self.samples and self.batch is None and (self.split == "batch" or "leave_batch_out" in self.analyses):
            raise ValueError('leaving out one batch at a time needs batch = "COLUMN"')
        if self.trained_on and self.split == "batch":
            raise ValueError("a holdout (`trained_on`) is predicted whole, so it cannot be split by batch")
        return self

    @model_validator(mode="after")
    def _check_screen(self) -> Self:
        if self.skip and not self.is_screen:
            raise ValueError("`skip` lists values of `for_each` or `outcome.columns`, and neither is set")
        if self.for_each and self.samples and self.outcome:
            roles = {"samples.id": list_key_columns(self.samples.id), "group": (self.group or "",)}
            for key, columns in (roles | {"outcome": self.outcome.table_columns}).items():
                if self.for_each.strip().casefold() in (column.strip().casefold() for column in columns):
                    raise ValueError(
                        f"for_each = {self.for_each!r} is also in `{key}`. `for_each` names the column whose values "
                        "become cohort names, such as the compound, and `id` the sample alone, such as the cell line"
                    )
        return self

    def _require_keys(self, keys: tuple[str, ...]) -> None:
        if messages := [f"`{key}` is not set: {_get_advice(key)}" for key in keys if not getattr(self, key)]:
            raise ValueError(". ".join(messages))

    def _reject_keys(self, keys: tuple[str, ...], reason: str) -> None:
        if set_keys := [f"`{key}`" for key in keys if getattr(self, key) or getattr(self, key) == 0]:
            raise ValueError(f"this cohort {reason}, so it cannot have {', '.join(set_keys)}")
