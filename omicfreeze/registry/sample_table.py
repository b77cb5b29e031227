"""The sample table in memory, and the groups, batches, subgroups and covariates that its columns define."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from omicfreeze.arrays import Bools, Ints, Matrix
from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.labels import (
    encode_levels,
    encode_one_hot,
    format_value_counts,
    is_quantity,
    parse_number,
    parse_numbers,
)
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.fetching import LocatedSource
from omicfreeze.registry.ids import normalize_id
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.samples import list_key_columns
from omicfreeze.schemas.summaries import FlowStep, Note, PinnedSource

MAX_LEVEL_COUNT = 50


class OpenedSource(NamedTuple):
    located: LocatedSource
    source: Source
    """The source, with the settings that a freeze has resolved."""
    frozen_source: PinnedSource | None


@dataclass(frozen=True)
class Column:
    name: str
    file: PinnedSource
    cells: list[str]


@dataclass
class SampleTable:
    """All rows of the sample table. `rows` has the indices of those that remain in the cohort."""

    id_column: str
    """The name of the id column. A composite key is a derived column, named after its parts."""
    is_frozen: bool
    """Whether a freeze has accepted this table, in which case validation is not repeated."""
    ids: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)
    sources: dict[str, PinnedSource] = field(default_factory=dict)
    flow: list[FlowStep] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    note_columns: dict[str, str] = field(default_factory=dict)
    """For the message of each note that concerns one column, the name of that column."""
    join_conflicts: dict[int, tuple[str, str]] = field(default_factory=dict)
    """For each row that matches several differing rows of a joined table, that file's name and a differing column."""

    @property
    def file_name(self) -> str:
        return self.sources["samples"].name

    def get_column(self, name: str) -> Column:
        return find_column(name, self.columns, self.headers, self.file_name)

    def get_cells(self, name: str) -> list[str]:
        cells = self.get_column(name).cells
        return [cells[row] for row in self.rows]

    def filter_rows(self, mask: Bools, reason: str, detail: str = "") -> None:
        """Keep the rows in `mask`, and record the others in `flow` with `reason`."""
        if not mask.any():
            raise make_input_error(
                "cohort.empty", f"No sample is left after the step: {reason}. {detail}".strip(), self.file_name
            )
        if not mask.all():
            self.rows = [row for row, is_selected in zip(self.rows, mask, strict=True) if is_selected]
            self.flow.append(FlowStep(reason=reason, dropped=len(mask) - len(self.rows), remaining=len(self.rows)))


def find_column(name: str, columns: list[Column], headers: list[str], file: str) -> Column:
    """Return the first column called `name`. Case is ignored unless two columns differ only in case."""
    if exact := [column for column in columns if column.name == name]:
        return exact[0]
    matches = [column for column in columns if column.name.casefold() == name.strip().casefold()]
    if len({column.name for column in matches}) > 1:
        names = format_examples([column.name for column in matches])
        message = f"The column {name!r} could be any of {names}. Match the case."
        raise make_input_error("samples.ambiguous_column", message, file)
    if not matches:
        prefixed = [header for header in headers if header.casefold().endswith(f":{name.casefold()}")]
        hint = f" Did you mean {prefixed[0]!r}?" if prefixed else suggest_closest(name, headers)
        message = f"There is no column {name!r}.{hint} The columns are {format_examples(headers, 20)}."
        raise make_input_error("samples.unknown_column", message, file)
    return matches[0]


def require_same_length(table: SampleTable, rows: int, file: str) -> None:
    if rows != len(table.ids):
        raise make_input_error(
            "ids.row_count",
            f'It has {rows} samples and {table.file_name} has {len(table.ids)}. With id = "@row" samples are matched '
            "by position, so the numbers must agree. Otherwise name an id column.",
            file,
        )


def reject_published_ids(table: SampleTable, spec: CohortSpec) -> None:
    """Reject identifying values in `where`, covariates, subgroups and layer keys, all of which are published."""
    assert spec.samples
    keys = (spec.samples.id, spec.group, *(join.on for join in spec.samples.join))
    # In a composite key, the column with the most values names the subject. The others, such as a visit, do not.
    id_columns = {
        max(map(table.get_column, list_key_columns(key)), key=lambda column: len(set(column.cells))).name
        for key in keys
        if key
    }
    screened = [spec.for_each] if spec.for_each and not spec.public else []
    for name in (*spec.samples.where, *spec.covariates, *spec.subgroups, *screened):
        cells = table.get_column(name).cells
        text_values = {cell for cell in cells if math.isnan(parse_number(cell))}
        if table.get_column(name).name in id_columns or len(text_values) > max(MAX_LEVEL_COUNT, len(cells) / 2):
            raise make_input_error(
                "samples.identifying",
                f"The column {name!r} may name people, but the values of `where`, `for_each`, `covariates` and "
                "`subgroups` are published. Mark the samples in another column and use that. For sites, a copy of the "
                "column will do.",
            )
    for name, layer in spec.layers.items():
        if ids := sorted(key for key in {*layer.columns, *layer.ignore} & set(table.ids) if not key.isdecimal()):
            message = f"The layer {name!r} lists sample ids ({format_examples(ids)}), but a protocol is published."
            raise make_input_error("samples.identifying", f"{message} Use `where`.")


def read_groups(table: SampleTable, name: str) -> list[str]:
    """Return each sample's group. Labels with the same `normalize_id` are merged, which cannot cause leakage."""
    cells, ids = table.get_cells(name), table.get_cells(table.id_column)
    if blank := [sample_id for sample_id, cell in zip(ids, cells, strict=True) if not cell]:
        raise make_input_error(
            "group.missing",
            f"{len(blank)} samples have no value in the group column {name!r} ({format_examples(blank)}), so related "
            "samples could land in different folds. Fill it in, or leave them out with `where`.",
            table.get_column(name).file.name,
        )
    if name == ROW_NUMBER_COLUMN or cells == ids:
        return cells
    label_by_key = {normalize_id(cell): cell for cell in sorted(set(cells))}
    if merged := len(set(cells)) - len(label_by_key):
        message = (
            f"{merged} values of the group column {name!r} differ from another only by case, spaces or leading "
            "zeros, and were taken as the same group."
        )
        table.notes.append(Note(code="group.merged_spellings", message=message))
    return [label_by_key[normalize_id(cell)] for cell in cells]


def read_batches(table: SampleTable, name: str | None) -> Ints:
    if name is None:
        return np.full(len(table.rows), -1, dtype=np.int64)
    codes = encode_levels(table.get_cells(name))[1]
    if blank := int((codes < 0).sum()):
        table.notes.append(Note(code="batch.missing", message=f"{blank} samples have no value for {name!r}."))
    return codes


def read_categories(table: SampleTable, name: str) -> tuple[tuple[str, ...], Ints]:
    """Return the levels and codes of column `name`. Levels are published, so their number is limited."""
    labels, codes = encode_levels(table.get_cells(name))
    if not labels or len(labels) > min(MAX_LEVEL_COUNT, max(2, len(codes) // 2)):
        raise make_input_error(
            "samples.level_count",
            f"The column {name!r} has {len(labels)} different values in {len(codes)} samples. A subgroup or a text "
            f"covariate needs 1 to {MAX_LEVEL_COUNT}, and at most half as many as samples. Use a coarser column.",
            table.get_column(name).file.name,
        )
    return labels, codes


def read_covariates(table: SampleTable, spec: CohortSpec) -> tuple[Matrix, tuple[str, ...]]:
    """Return the covariate matrix and its feature ids. A text column becomes 0/1 features named `column=level`."""
    outcome = [table.get_column(name).name for name in spec.outcome.table_columns] if spec.outcome else []
    for name in spec.covariates:
        if table.get_column(name).name in outcome:
            raise make_input_error(
                "covariate.outcome", f"The covariate {name!r} is the outcome. Remove it from `covariates`."
            )
    features = {
        feature: values for name in spec.covariates for feature, values in _encode_covariate(table, name).items()
    }
    order = tuple(sorted(features))
    return np.column_stack([features[feature] for feature in order]), order


def _encode_covariate(table: SampleTable, name: str) -> dict[str, Matrix]:
    cells = table.get_cells(name)
    values = parse_numbers(cells)
    text = [cell for cell, value in zip(cells, values, strict=True) if cell and not abs(value) < 1e38]
    if any(cells) and not text:
        return {name: values.astype(np.float32)}
    if len(np.unique(values[~np.isnan(values)])) > 10 or (text and all(map(is_quantity, text))):
        raise make_input_error(
            "covariate.mixed",
            f"The covariate {name!r} seems numeric, but holds {format_value_counts(text)}. "
            "List them in the sample table's `missing_values`, or replace them with numbers.",
            table.get_column(name).file.name,
        )
    labels, codes = read_categories(table, name)
    return encode_one_hot(name, [labels[code] if code >= 0 else "" for code in codes])
