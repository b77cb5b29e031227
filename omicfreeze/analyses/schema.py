"""The protocol keys and the status tables that all kinds of analysis share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, Field

from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.record import Count, Digest, Record, Status

Setting = TypeVar("Setting")


def _sort_distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


SettingGrid = Annotated[tuple[Setting, ...], Field(min_length=1, max_length=20), AfterValidator(_sort_distinct)]
"""Values that are each run once. Their order in the protocol is irrelevant."""


class AnalysisSpec(Record):
    """The base class of a `[mechanisms.NAME]` table."""

    kind: str
    """The kind of analysis, which determines the other keys of the table."""
    description: str | None = None
    """A description of the analysis, shown in the report and the pre-registration."""

    sealed_tables: ClassVar[dict[str, type[Record]]]
    """The row type of each table that the units yield. In `run/`, each table also has the column `unit`."""
    result_tables: ClassVar[dict[str, type[Record]]]
    """The row type of each table in `results/`. Each must have the column `analysis`, for the analysis name."""
    reads_participant_data: ClassVar[bool] = False
    """Whether its source files may contain participant data, in which case a deposit withholds their checksums."""

    def list_cohorts(self) -> tuple[str, ...]:
        """Return the names of the cohorts that the analysis reads."""
        return ()

    def find_conflicts(self, cohorts: Mapping[str, CohortSpec]) -> Iterator[str]:
        """Yield an error message for each setting that conflicts with the declarations in `cohorts`."""
        return iter(())

    def count_registered_rows(self) -> dict[str, int]:
        """Return the row count of each sealed table whose length depends only on the settings."""
        return {}

    def get_sources(self) -> dict[str, Source]:
        """Return the source files that the analysis declares, by protocol key."""
        return {key: value for key, value in self if isinstance(value, Source)}


class UnitRow(Record):
    """`run/mechanisms/NAME.units.parquet`: one row for each registered unit. Only an `estimated` one has tables."""

    unit: Count
    status: Status
    code: str
    reason: str
    key: Digest


class AnalysisRow(Record):
    """`results/mechanisms.csv`. An analysis has rows in its result tables only if all its units are `estimated`."""

    analysis: str
    kind: str
    units: Count
    unfinished: Count
    """The number of units that failed or were not estimable."""
    status: Status
    reason: str
