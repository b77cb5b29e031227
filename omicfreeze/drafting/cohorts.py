"""Build a cohort around a sample table, from the tables that join to it and the layers that share its ids."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from omicfreeze.drafting.columns import SUBJECT_PATTERN
from omicfreeze.drafting.layers import DraftLayer, draft_file_layer
from omicfreeze.drafting.overlap import Overlap, SampleIds
from omicfreeze.drafting.sample_keys import COMPOUND_PATTERN, RESPONSE_PATTERN, Columns, SampleKey, find_sample_key
from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.drafting.table_roles import is_annotation_table, is_named_sample_table, is_partition_table, score_name
from omicfreeze.readers.axes import ID_COLUMN_PATTERN, ROW_NUMBER_COLUMN
from omicfreeze.registry.ids import IdMatcher

_MIN_LONG_FEATURES = 5
_WORD = re.compile(r"[A-Za-z]+|\d+")


@dataclass
class DraftCohort:
    table: SurveyedTable
    key: SampleKey
    columns: Columns
    """The annotation columns of the sample table and of its joined tables."""
    name: str = ""
    joins: list[dict[str, object]] = field(default_factory=list)
    layers: list[DraftLayer] = field(default_factory=list)
    used_tables: set[SurveyedTable] = field(default_factory=set)
    skip_reasons: dict[SurveyedTable, str] = field(default_factory=dict)
    """Why a table is unused although it has the cohort's ids."""
    trained_on: str = ""

    @property
    def ids(self) -> list[str]:
        return self.key.make_ids(self.columns)

    @property
    def is_screen(self) -> bool:
        """Whether the sample table has one row per sample and compound."""
        return bool(COMPOUND_PATTERN.search(self.key.condition))


def _try_join(cohort: DraftCohort, table: SurveyedTable) -> bool:
    """Join `table` to `cohort` if it has one row per sample or per patient, and a new column."""
    columns = table.read_columns()
    if columns.keys() <= cohort.columns.keys():
        cohort.skip_reasons[table] = "it has no column that the sample table lacks"
        return False
    shared = [x for x in columns if x in cohort.columns and (ID_COLUMN_PATTERN.search(x) or SUBJECT_PATTERN.search(x))]
    pairs = [(cohort.key, cohort.key)] * all(name in columns for name in cohort.key.names)
    pairs += [(SampleKey((name,)),) * 2 for name in shared]
    if cohort.key.names != (ROW_NUMBER_COLUMN,):
        unique_columns = [name for name, cells in columns.items() if len(set(cells)) == len(cells)]
        pairs += [(SampleKey((name,)), SampleKey(cohort.key.names[:1])) for name in unique_columns[:5]]
    for key, on in pairs:
        ids = key.make_ids(columns)
        matcher, row_by_id = IdMatcher(ids), {cell: row for row, cell in enumerate(ids)}
        matches = map(matcher.find_candidates, on.make_ids(cohort.columns))
        rows = [row_by_id[match[0]] if match else -1 for match in matches]
        if len(row_by_id) == len(ids) and sum(row >= 0 for row in rows) * 2 >= min(len(rows), len(ids)):
            cohort.joins.append({**table.keys, "id": key.value, "on": on.value})
            for name, cells in columns.items():
                if name not in key.names and name not in cohort.columns:
                    cohort.columns[name] = [cells[row] if row >= 0 else "" for row in rows]
            return True
    return False


def _find_skip_reason(layer: DraftLayer, *, is_annotation: bool, require_overlap: bool) -> str:
    """Return why `layer` is not to be drafted, or "". Without `require_overlap`, `check` reports it instead."""
    if layer.has_repeated_samples or layer.error_code == "layer.long_table":
        return (
            "it has several rows per sample; as a long table, it needs `id`, `feature_id` and `value`" * require_overlap
        )
    if layer.error_code == "table.too_large" and require_overlap:
        return "it exceeds a size limit (table.too_large)"
    is_long = "value" in layer.read_settings and len(layer.features) >= _MIN_LONG_FEATURES
    return "it describes the samples, but has no unique id to join by" * (is_annotation and not is_long)


def _try_attach(cohort: DraftCohort, table: SurveyedTable, overlap: Overlap, require_overlap: bool) -> bool:
    is_annotation = is_annotation_table(table) and not overlap.in_header
    if is_annotation and _try_join(cohort, table):
        return True
    has_key = len(cohort.key.names) > 1 and cohort.key.is_in_header(table)
    if require_overlap and cohort.key.names == (ROW_NUMBER_COLUMN,):
        cohort.skip_reasons[table] = 'the sample table has no ids; id = "@row" would match its rows by position'
    if table.is_annotation or table in cohort.skip_reasons or (require_overlap and not (overlap.count or has_key)):
        return False
    copies = () if is_annotation or overlap.in_header else cohort.columns.keys() - set(cohort.key.names)
    key = cohort.key if has_key or cohort.key.names == (ROW_NUMBER_COLUMN,) else None
    layer = draft_file_layer(table, cohort.ids, key, overlap.patterns, copies)
    if reason := _find_skip_reason(layer, is_annotation=is_annotation, require_overlap=require_overlap):
        cohort.skip_reasons[table] = reason
        return False
    cohort.layers.append(layer)
    return True


def attach_tables(cohort: DraftCohort, tables: list[SurveyedTable], *, require_overlap: bool = True) -> DraftCohort:
    """Add the layers and joins among `tables`. Without `require_overlap`, any matrix is a layer for `check` to test."""
    ids = SampleIds(cohort.ids if cohort.key.names != (ROW_NUMBER_COLUMN,) else ())  # Any integers would match rows.
    cohort.used_tables.add(cohort.table)
    for table in (table for table in tables if table not in cohort.used_tables):
        if table.finding and table.finding.code == "table.too_large" and require_overlap:
            cohort.skip_reasons[table] = "it exceeds a size limit (table.too_large)"
        elif table.finding:
            cohort.layers.append(DraftLayer(table.stem, table, error_code=table.finding.code))
            cohort.used_tables.add(table)
        elif is_partition_table(table):
            cohort.skip_reasons[table] = "it assigns samples to folds, and a freeze draws its own"
        elif table.preview and _try_attach(cohort, table, ids.measure_overlap(table), require_overlap):
            cohort.used_tables.add(table)
    return cohort


def _rank_sample_table(cohort: DraftCohort, requested: Collection[str]) -> tuple[int, ...]:
    """Prefer a screen's responses to the table of its cell lines, and any other table to a long one."""
    has_response = any(RESPONSE_PATTERN.search(name) or name.casefold() in requested for name in cohort.columns)
    is_screen = cohort.is_screen and has_response
    return is_screen, score_name(cohort.table), not cohort.key.condition, cohort.key.match_count


def draft_from_sample_table(
    tables: list[SurveyedTable], requested: Collection[str], *, require_overlap: bool = True
) -> DraftCohort | None:
    """Return the cohort of the most probable sample table among `tables`."""
    candidates = []
    other_tables = [table for table in tables if table.preview and not is_named_sample_table(table)]
    matrices = [table for table in other_tables if not is_annotation_table(table)]
    for table in filter(is_annotation_table, tables):
        columns = table.read_columns()
        key = find_sample_key(columns, table, matrices or [other for other in other_tables if other is not table])
        if columns.keys() - set(key.names) and (key.match_count or not require_overlap):
            candidates.append(DraftCohort(table, key, columns))
    if not candidates:
        return None
    cohort = max(candidates, key=lambda candidate: _rank_sample_table(candidate, requested))
    return cohort if attach_tables(cohort, tables, require_overlap=require_overlap).layers else None


def merge_layers(cohort: DraftCohort) -> None:
    """Append each layer of `cohort` that is a batch of an earlier one to it, and drop each that is a copy."""
    layers: list[DraftLayer] = []
    for layer in cohort.layers:
        if original := next((x for x in layers if layer.digest and x.digest == layer.digest), None):
            cohort.skip_reasons[layer.table] = f"it has the same values as {original.table.title}"
            cohort.used_tables -= {layer.table} - {original.table}
        elif first := next(filter(layer.is_batch_of, layers), None):
            first.append_batch(layer)
            first.name = "_".join(x for x in _WORD.findall(first.name) if x in _WORD.findall(layer.name)) or first.name
        else:
            layers.append(layer)
    cohort.layers = layers
