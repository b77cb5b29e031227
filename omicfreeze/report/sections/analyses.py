"""Build one section for each mechanism analysis, from the `report` module of its kind."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from omicfreeze.analyses.catalogue import collect_result_tables, import_kind_module
from omicfreeze.analyses.schema import AnalysisRow, AnalysisSpec
from omicfreeze.report.document import Block, Section, Table, drop_empty_blocks
from omicfreeze.report.formatting import format_count, format_sentence
from omicfreeze.report.inputs import ReportInputs, to_records
from omicfreeze.schemas.record import Record

if TYPE_CHECKING:
    from pandas import DataFrame

CAVEAT = "This analysis generates hypotheses. It confirms none, and does not show causation."
HIGHER_RANKS = re.compile(r"(?:[a-z]__[^;|]*[;|] ?)+(?=[a-z]__[^;|]+(?:[;|] ?(?:[a-z]?__)?)*$)")
NAME_COLUMNS = ("variable", "feature", "source", "target", "a", "b", "earlier", "later", "cause", "effect")
LAYER_COLUMNS = ("layer", "layer_a", "layer_b")
LIST_COLUMNS = ("given", "adjustment", "context")
"""Result columns whose cells list several variable names. Those of `NAME_COLUMNS` have one name each."""


def shorten_lineages(names: Iterable[str]) -> dict[str, str]:
    """Map each taxonomic lineage in `names` to its suffix from the last named rank, if that stays unique."""
    short = {name: name[higher.end() :] if (higher := HIGHER_RANKS.match(name)) else name for name in set(names)}
    counts = Counter(short.values())
    return {name: suffix for name, suffix in short.items() if suffix != name and counts[suffix] == 1}


def shorten_table_lineages[Key](tables: dict[Key, DataFrame]) -> dict[Key, DataFrame]:
    """Shorten the lineages in the name columns of `tables`, since a full lineage does not fit in a figure."""
    names = {str(name) for table in tables.values() for column in table.filter(NAME_COLUMNS) for name in table[column]}
    if not (short := shorten_lineages(names)):
        return tables

    def shorten_columns(table: DataFrame) -> DataFrame:
        columns = {c: table[c].map(lambda name: short.get(name, name)) for c in NAME_COLUMNS if c in table}
        for column in (column for column in LIST_COLUMNS if column in table):
            any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            columns[column] = table[column].str.replace(any_name, lambda name: short.get(name[0], name[0]), regex=True)
        return table.assign(**columns)

    return {key: shorten_columns(table) if len(table) else table for key, table in tables.items()}


@dataclass(frozen=True)
class AnalysisResults:
    """A view of the report's inputs for the analysis `name`, whose section id is `section`."""

    study: ReportInputs
    name: str
    section: str

    @property
    def spec(self) -> Any:
        """The frozen spec, with labels in place of the names of its cohorts, as in `get_rows`."""
        spec, format_cohort = self.study.manifest.protocol.mechanisms[self.name], self.study.labels.format_cohort
        labels = tuple(map(format_cohort, spec.list_cohorts()))
        if not labels:
            return spec
        return spec.model_copy(update={"cohorts": labels} if hasattr(spec, "cohorts") else {"cohort": labels[0]})

    @property
    def report_module(self) -> ModuleType:
        return import_kind_module(self.spec.kind, "report")

    @property
    def title(self) -> str:
        return f"{self.report_module.TITLE}: {self.name}"

    @cached_property
    def _tables(self) -> dict[type[Record], DataFrame]:
        tables = {record: self.study.tables[name] for name, record in collect_result_tables([self.spec]).items()}
        return shorten_table_lineages(
            {record: self._apply_labels(table[table["analysis"] == self.name]) for record, table in tables.items()}
        )

    def _apply_labels(self, table: DataFrame) -> DataFrame:
        labels = self.study.labels
        formatters = {"cohort": labels.format_cohort, **dict.fromkeys(LAYER_COLUMNS, labels.format_layer)}
        return table.assign(**{name: table[name].map(formatters[name]) for name in formatters if name in table})

    def get_rows[Row: Record](self, record: type[Row]) -> list[Row]:
        """Return this analysis's rows of the result table whose row type is `record`, with None for NaN."""
        return to_records(record, self._tables[record])

    @property
    def status_row(self) -> AnalysisRow:
        return self.get_rows(AnalysisRow)[0]

    def build_blocks(self) -> Iterator[Block]:
        """Yield the section's blocks. The first is a self-contained paragraph that states the finding."""
        if (status := self.status_row).status == "estimated":
            yield from self.report_module.build_blocks(self)
        else:
            yield f"No result, since {status.unfinished} of {format_count(status.units, 'unit')} gave none."
            yield format_sentence(f"The reason: {status.reason}")

    @property
    def finding(self) -> str:
        return str(next(self.build_blocks()))


def list_analyses(inputs: ReportInputs) -> list[AnalysisResults]:
    """Return the analyses in order of name. A smoke run has none."""
    names = [] if inputs.smoke else sorted(inputs.manifest.mechanisms)
    return [AnalysisResults(inputs, name, f"analysis-{number}") for number, name in enumerate(names, 1)]


def list_estimated_analyses(inputs: ReportInputs) -> list[AnalysisResults]:
    return [analysis for analysis in list_analyses(inputs) if analysis.status_row.status == "estimated"]


def format_settings(spec: AnalysisSpec) -> list[tuple[str, str]]:
    """Return each key of `spec` with its value as JSON, including defaults."""
    values = spec.model_dump(mode="json", exclude_none=True, exclude={"kind", "description"})
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in values.items()]


def build_analysis_sections(inputs: ReportInputs) -> Iterator[Section]:
    for analysis in list_analyses(inputs):
        notes = (format_sentence(note.message) for note in inputs.manifest.mechanisms[analysis.name].notes)
        about = f"{format_sentence(analysis.spec.description or '')} {CAVEAT}".strip()
        settings = Table(
            "Frozen settings", [], format_settings(inputs.manifest.protocol.mechanisms[analysis.name]), collapsed=True
        )
        blocks = drop_empty_blocks([about, *notes, *analysis.build_blocks(), settings])
        yield Section(analysis.section, analysis.title, blocks, group="Hypotheses")
