"""Records of the agreement analysis. A difference is the predicted effect minus the observed one."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.record import Count, Record

Measure = Literal["correlation", "bias", "lower_limit", "upper_limit", "slope"]


class SealedEffect(Record):
    predicted: float
    observed: float
    group: Count


class AgreementRow(Record):
    """`results/agreement.csv`: each measure with its 95% interval. Undefined values are empty."""

    measure: Measure
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    """The p-value against zero. The limits have none."""
    analysis: str


class AgreementEffectRow(SealedEffect):
    """`results/agreement_effects.csv`: the effects, sorted by `predicted`."""

    mean: float
    difference: float
    outside: bool
    """Whether `difference` is outside the limits of agreement."""
    analysis: str


class AgreementSpec(AnalysisSpec):
    """Correlation and Bland-Altman agreement of predicted with observed effects. It needs no cohort."""

    kind: Literal["agreement"]
    """Selects the agreement analysis."""
    table: Source
    """A table with one row for each effect, up to 500,000, in any format of a sample table."""
    predicted: str = "predicted"
    """The column of predicted effects. A row without a value is left out, and counted."""
    observed: str = "observed"
    """The column of observed effects. A row without a value is left out, and counted."""
    group: str | None = None
    """A column that marks related effects, such as those of one compound. At least four rows or groups are needed."""

    reads_participant_data: ClassVar = True
    sealed_tables: ClassVar = {"effects": SealedEffect}
    result_tables: ClassVar = {"agreement": AgreementRow, "agreement_effects": AgreementEffectRow}

    @model_validator(mode="after")
    def _require_distinct_columns(self) -> Self:
        if self.predicted.casefold() == self.observed.casefold():
            raise ValueError(f"`predicted` and `observed` are both {self.observed!r}. Name two different columns")
        return self
