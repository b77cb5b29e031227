"""The inputs of a report, and the look-ups that its sections share."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report.comparisons import Comparison, classify_contrast
from omicfreeze.report.formatting import format_list
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.learning_curve import LEARNING_CURVE_TABLES
from omicfreeze.schemas.manifest import Manifest, MethodSpec
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.results import (
    RESULT_TABLES,
    SCRAMBLING_TABLES,
    ContrastRow,
    MetricRow,
    ResamplingRow,
)
from omicfreeze.schemas.seals import LedgerEntry
from omicfreeze.schemas.summaries import CohortSummary
from omicfreeze.tasks import Task

if TYPE_CHECKING:
    from pandas import DataFrame


TABLE_NAMES = {
    record: name
    for name, record in (RESULT_TABLES | CLINICAL_TABLES | SCRAMBLING_TABLES | LEARNING_CURVE_TABLES).items()
}


def to_records[Row: Record](record: type[Row], table: DataFrame) -> list[Row]:
    """Return the rows of `table` as `record`s, with None for NaN. Aggregation has already validated them."""
    return _construct_records(record, {name: table[name].tolist() for name in table.columns})


def _construct_records[Row: Record](record: type[Row], columns: dict[str, list[Any]]) -> list[Row]:
    cleaned = ([cell if cell == cell else None for cell in column] for column in columns.values())
    rows = zip(*cleaned, strict=True)
    return [cast(Row, record.model_construct(**dict(zip(columns, cells, strict=True)))) for cells in rows]


class IndexedTable:
    """A result table whose rows become `record`s on request, by the values of `keys`. A large study needs few."""

    def __init__(self, record: type[Record], table: DataFrame, keys: str | list[str]) -> None:
        self._record, self._indices = record, table.groupby(keys).indices
        self._columns = {name: table[name].to_numpy() for name in table.columns}
        self._cache: dict[Hashable, list[Any]] = {}

    def get_rows(self, key: Hashable) -> list[Any]:
        if key in self._indices and key not in self._cache:
            columns = {name: values[self._indices[key]].tolist() for name, values in self._columns.items()}
            self._cache[key] = _construct_records(self._record, columns)
        return self._cache.get(key, [])


@dataclass(frozen=True, eq=False)
class ReportInputs:
    freeze_id: str
    manifest: Manifest
    ledger: tuple[LedgerEntry, ...]
    tables: dict[str, DataFrame]
    smoke: bool

    @property
    def labels(self) -> Labels:
        return self.manifest.protocol.labels

    def format_cohorts(self, names: Iterable[str], max_count: int = 1000) -> str:
        return format_list(map(self.labels.format_cohort, names), max_count)

    def format_methods(self, names: Iterable[str], max_count: int = 1000) -> str:
        return format_list(map(self.labels.format_method, names), max_count)

    @cached_property
    def cohorts(self) -> dict[str, CohortResults]:
        """The cohorts that were run: evidence before controls, and internal ones before holdouts and variants."""
        specs = self.manifest.protocol.cohorts

        def get_sort_key(name: str) -> tuple[bool, bool, bool, bool, str]:
            spec = specs[name]
            return spec.role == "control", bool(spec.synthetic), bool(spec.like), bool(spec.trained_on), name

        names = sorted(self.tables["resampling"]["cohort"], key=get_sort_key)
        return {name: CohortResults(self, name, f"cohort-{index}") for index, name in enumerate(names, 1)}

    @cached_property
    def unlabelled_cohorts(self) -> list[CohortResults]:
        """The cohorts without an outcome, which only mechanism analyses use."""
        names = sorted(set(self.manifest.cohorts) - set(self.manifest.supervised_cohorts))
        return [CohortResults(self, name, f"data-{index}") for index, name in enumerate(names, 1)]

    @property
    def file_cohorts(self) -> list[CohortResults]:
        return [cohort for cohort in (*self.cohorts.values(), *self.unlabelled_cohorts) if cohort.spec.samples]

    @cached_property
    def primary_contrasts(self) -> list[ContrastRow]:
        return [row for row in self.get_rows(ContrastRow) if row.primary]

    @cached_property
    def amendments(self) -> list[LedgerEntry]:
        return [entry for entry in self.ledger if entry.event == "amend"]

    def get_rows[Row: Record](self, record: type[Row], cohort: str | None = None) -> list[Row]:
        if TABLE_NAMES[record] not in self.tables:
            return []
        if record not in self._indexed_tables:
            self._indexed_tables[record] = IndexedTable(record, self.tables[TABLE_NAMES[record]], "cohort")
        table = self._indexed_tables[record]
        return [row for name in (self.cohorts if cohort is None else [cohort]) for row in table.get_rows(name)]

    @cached_property
    def _indexed_tables(self) -> dict[type[Record], IndexedTable]:
        return {}

    @cached_property
    def metric_table(self) -> IndexedTable:
        """The table `metrics`, by cohort and metric."""
        return IndexedTable(MetricRow, self.tables["metrics"], ["cohort", "metric"])

    @cached_property
    def _curves(self) -> dict[Any, Any]:
        return self.tables["curves"].groupby(["cohort", "method", "curve", "label"]).indices

    def get_curve(self, cohort: str, method: str, curve: str, label: str = "") -> list[tuple[float, float]]:
        rows = self._curves.get((cohort, method, curve, label), [])
        x, y = (self.tables["curves"][axis].to_numpy()[rows].tolist() for axis in "xy")
        return list(zip(x, y, strict=True))


@dataclass(frozen=True, eq=False)
class CohortResults:
    """A view of the report's inputs for the cohort `name`, whose section id is `section`."""

    study: ReportInputs
    name: str
    section: str

    @property
    def labels(self) -> Labels:
        return self.study.labels

    @property
    def label(self) -> str:
        return self.labels.format_cohort(self.name)

    @property
    def origin_label(self) -> str:
        """The label of the cohort that it is a variant of, or is trained on."""
        return self.labels.format_cohort(self.spec.like or self.spec.trained_on or "")

    @property
    def spec(self) -> CohortSpec:
        return self.study.manifest.protocol.cohorts[self.name]

    @property
    def data_spec(self) -> CohortSpec:
        """The spec that declares its samples and layers, which for a variant is that of the original cohort."""
        return self.study.manifest.protocol.cohorts[self.spec.like or self.name]

    @property
    def summary(self) -> CohortSummary:
        return self.study.manifest.cohorts[self.name].summary

    @property
    def folds(self) -> int:
        return self.study.manifest.cohorts[self.name].folds

    @property
    def resampling(self) -> ResamplingRow:
        return self.get_rows(ResamplingRow)[0]

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.study.manifest.metrics[self.summary.task]

    @property
    def metric_label(self) -> str:
        """The label of the primary metric."""
        return METRICS[self.metrics[0]].label

    @cached_property
    def is_within_batches(self) -> bool:
        """Whether the primary metric compares only samples of the same batch."""
        return any(row.unadjusted is not None for row in self.scores.values())

    @property
    def score_label(self) -> str:
        return self.metric_label + " within batches" * self.is_within_batches

    @property
    def task(self) -> Task:
        return self.summary.get_task()

    @cached_property
    def methods(self) -> dict[str, MethodSpec]:
        return {method.name: method for method in self.study.manifest.cohorts[self.name].methods}

    @cached_property
    def scores(self) -> dict[str, MetricRow]:
        """The primary metric's row for each method."""
        return {row.method: row for row in self.study.metric_table.get_rows((self.name, self.metrics[0]))}

    @cached_property
    def leading_contrasts(self) -> list[ContrastRow]:
        """The primary contrasts or, without any, the registered ones."""
        rows = self.get_rows(ContrastRow)
        return [row for row in rows if row.primary] or [row for row in rows if row.purpose == "registered"]

    @property
    def exploratory_reason(self) -> str | None:
        """Why a holdout is exploratory, or None. Ledger entries match by name or by identity, so either may change."""
        if not self.spec.trained_on:
            return None
        if self.spec.exploratory is not None:
            return f"the protocol says so ({self.spec.exploratory.rstrip('.')})"
        identity = self.study.manifest.cohorts[self.name].identity
        for entry in self.study.ledger:
            if self.name in entry.holdouts or identity in entry.holdouts.values():
                if entry.event == "smoke":
                    return "a smoke run predicted it"
                if entry.freeze != self.study.freeze_id:
                    return "a run under an earlier freeze predicted it"
        return None

    def classify_contrast(self, row: ContrastRow) -> Comparison:
        return classify_contrast(self.study.manifest.cohorts[self.name], row.a, row.b, self.labels)

    def get_rows[Row: Record](self, record: type[Row]) -> list[Row]:
        return self.study.get_rows(record, self.name)
