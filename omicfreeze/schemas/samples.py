"""The schemas of a cohort's sample table and outcome."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from omicfreeze.schemas.input_files import Source, StringList, coerce_to_list
from omicfreeze.schemas.record import MAX_COHORTS, Record

if TYPE_CHECKING:
    from omicfreeze.tasks import Task

Key = str | Annotated[tuple[str, ...], Field(min_length=1, max_length=10)]
"""A column, or several columns that together identify a row."""
OutcomeTransform = Literal["none", "log", "log2", "log10", "log1p", "sqrt", "asinh", "logit"]
StrictBool = Annotated[bool, Field(strict=True)]


def list_key_columns(key: Key | None) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key or ()


class Join(Source):
    """A table whose columns are joined to the sample table."""

    id: Key | None = None
    """The key column or columns of this table. By default, those with the same names as `on`, or else the first."""
    on: Key | None = None
    """The key column or columns of the sample table. By default, the sample id."""


class Samples(Source):
    """The sample table, with one row per sample."""

    id: Key
    """The column of sample ids, or several columns that together identify a sample, such as subject and visit. `"@row"`
    matches samples by position.
    """
    where: dict[str, StringList] = Field(default_factory=dict)
    """For each column, the value or values of the samples to keep. Id, group and join key columns are rejected, because
    a protocol is published.
    """
    join: Annotated[tuple[Join, ...], BeforeValidator(coerce_to_list), Field(max_length=20)] = ()
    """Further tables to join. If several tables have a column, the first one supplies it."""
    missing_values: dict[str, StringList] = Field(default_factory=dict)
    """For each column, values that mean missing, such as `-999`, in addition to the standard markers."""
    levels: dict[str, StringList] = Field(default_factory=dict)
    """For each column, standard markers that are categories there, such as `"NA"` for North America."""
    fill_blanks: dict[str, str | int | float] = Field(default_factory=dict)
    """For each column, the value that an empty cell stands for, such as `0` in a column that marks only events."""
    tcga_sample_types: Annotated[
        tuple[Annotated[str, Field(pattern=r"^\d\d$")], ...], BeforeValidator(coerce_to_list)
    ] = ()
    """The sample type codes of the TCGA barcodes to keep, such as `"01"` for primary tumours. By default, all."""

    @model_validator(mode="after")
    def _reject_id_filter(self) -> Self:
        if isinstance(self.id, str) and self.id.casefold() in map(str.casefold, self.where):
            raise ValueError(
                f"`where` lists values of the id column {self.id!r}, but a protocol is published and may hold no ids. "
                "Mark the samples in another column, and select by that"
            )
        return self


class Outcome(Record):
    """The columns of the sample table that define what is predicted."""

    column: str | None = None
    """The outcome column of a binary, multiclass or regression task."""
    columns: Annotated[StringList, Field(max_length=MAX_COHORTS)] = ()
    """In place of `column`, makes one cohort for each of these outcome columns, named `NAME:COLUMN`."""
    positive: StringList = ()
    """The values of the positive class, or of an observed event. Without either list, 1 and true, and for survival
    words such as `Dead`.
    """
    negative: StringList = ()
    """The values of the negative class, or of censoring. Without either list, 0 and false, and for survival words
    such as `Alive`.
    """
    classes: StringList = ()
    """The 3 to 50 classes of a multiclass task, in order. By default, every value is a class."""
    exclude: StringList = ()
    """The values whose samples are dropped. For survival, it applies to both columns."""
    time: str | None = None
    """For survival, the column of times to the event or to censoring."""
    event: str | None = None
    """For survival, the column that indicates whether the event was observed."""
    censoring_time: str | None = None
    """For survival, the column of follow-up times of censored samples, if `time` has only the times of events."""
    uncensored: StrictBool = False
    """For survival, declares that every sample has an event. Otherwise a cohort without censoring is rejected."""
    drop_blank_times: StrictBool = False
    """For survival, accepts that most events, or most censored samples, have no time and are dropped."""
    transform: OutcomeTransform | None = None
    """For regression, a function of each sample's value. Models are fitted and scored on that scale. Without the key,
    an outcome whose variance comes from a few samples is rejected; `"none"` accepts it.
    """

    @property
    def table_columns(self) -> tuple[str, ...]:
        """The columns of the sample table that the outcome reads. For survival, the event column is last."""
        names = (self.column, *self.columns, self.time, self.censoring_time, self.event)
        return tuple(column for column in names if column is not None)

    @property
    def applied_transform(self) -> OutcomeTransform | None:
        return None if self.transform == "none" else self.transform

    def check_keys(self, task: Task) -> None:
        """Raise `ValueError` if a key that `task` requires is missing, or one that it does not accept is set."""
        valid_keys = (*task.column_keys, *task.label_keys, "exclude")
        valid_keys += ("censoring_time", "uncensored", "drop_blank_times") if task.is_censored else ()
        valid_keys += ("transform",) if task.is_continuous else ()
        valid_keys += ("columns",) if "column" in task.column_keys else ()
        if self.columns and self.column is not None:
            raise ValueError("the outcome has both `column` and `columns`. Keep one")
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise ValueError(f"`columns` lists {repeated[0]!r} twice")
        for key, value in self:
            if key in task.column_keys and value is None and not self.columns:
                raise ValueError(f"a {task.name} outcome needs `{key}`, the name of a column in the sample table")
            if value and key not in valid_keys:
                raise ValueError(f"a {task.name} outcome takes {', '.join(valid_keys)}, and not `{key}`")
        labels = (*self.positive, *self.negative, *self.classes, *self.exclude)
        if len(set(labels)) < len(labels):
            raise ValueError(f"the outcome lists {max(labels, key=labels.count)!r} twice. Give each value one meaning")
