"""Detect the orientation of a layer, and which of its rows and columns are samples and features."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Bools, Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers import cells
from omicfreeze.readers.annotations import make_row_ids
from omicfreeze.readers.grid import Grid
from omicfreeze.readers.long_tables import join_keys, require_column
from omicfreeze.readers.table import UNNAMED_FIRST_COLUMN, format_examples
from omicfreeze.schemas.file_formats import Orientation
from omicfreeze.schemas.layers import Layer

type SampleIdPredicate = Callable[[Sequence[str]], Bools]
"""Return, for each label, whether it is an id in the sample table."""

ROW_NUMBER_COLUMN = "@row"
ENTREZ_COLUMN = "Entrez_Gene_Id"
ID_COLUMN_PATTERN = re.compile(
    r"(?i)(^|[^a-z])id$|(?-i:[a-z](ID|Id))$|^(sample|subject|patient|participant|specimen)s?(id)?$"
)
_MAX_ID_COLUMNS = 20
_DESCRIPTION_NAME = re.compile(r"(?i)descr|title|annotation")


@dataclass(frozen=True)
class Axis:
    """The indices of rows or columns of a grid, and their labels, which may be blank or repeated."""

    indices: Ints
    labels: list[str]

    def select_where(self, mask: Sequence[bool] | Bools) -> Axis:
        positions = np.flatnonzero(mask)
        return Axis(self.indices[positions], [self.labels[position] for position in positions.tolist()])


@dataclass(frozen=True)
class Axes:
    orientation: Orientation
    samples: Axis
    features: Axis
    other_columns: tuple[str, ...] = ()
    """The columns that are on neither axis and hold no ids: row numbers, and descriptors of the features."""


def _has_row_numbers(grid: Grid) -> bool:
    """Return whether the first column holds the row numbers that R and pandas write by default."""
    names, values = grid.table.columns, grid.numbers[:, 0]
    return names[0] == UNNAMED_FIRST_COLUMN and len(names) > 1 and bool((values == np.round(values)).all())


def _count_matches(labels: list[str], is_sample_id: SampleIdPredicate) -> int:
    distinct_labels = [label for label in dict.fromkeys(labels) if label]
    return int(np.count_nonzero(is_sample_id(distinct_labels))) if distinct_labels else 0


def _find_sample_id_columns(grid: Grid, layer: Layer, is_sample_id: SampleIdPredicate) -> tuple[list[int], int]:
    """Return the columns that match the most sample ids, and their match count."""
    if layer.id_columns:
        column = require_column(grid.table, "id", layer.id_columns[0])
        return [column], _count_matches(grid.get_labels(column), is_sample_id)
    named_columns = [column for column in grid.verbatim_labels if ID_COLUMN_PATTERN.search(grid.table.columns[column])]
    candidates = sorted({0, *named_columns, *grid.find_text_columns()[:_MAX_ID_COLUMNS].tolist()})
    counts = {column: _count_matches(grid.get_labels(column), is_sample_id) for column in candidates}
    if _has_row_numbers(grid) and any(count for column, count in counts.items() if column):
        del counts[0]
    max_count = max(counts.values())
    return [column for column, count in counts.items() if count == max_count], max_count


def _infer_orientation(grid: Grid, header_matches: int, column_matches: int) -> Orientation:
    row_count, column_count = grid.numbers.shape
    # Numeric sample ids also match some numeric gene ids, but a much smaller fraction of them.
    if column_matches >= header_matches and column_matches / row_count > 2 * header_matches / column_count:
        return "samples_in_rows"
    if header_matches >= column_matches and header_matches / column_count > 2 * column_matches / row_count:
        return "features_in_rows"
    message = (
        f"sample ids match {header_matches} of its column names and {column_matches} of its row names. "
        'Set orientation = "samples_in_rows" or orientation = "features_in_rows".'
    )
    raise make_input_error("layer.orientation", message, grid.table.file_name)


def _make_header_axis(grid: Grid) -> Axis:
    return Axis(
        np.arange(len(grid.table.columns)), [cells.normalize_label(name, grid.markers) for name in grid.table.columns]
    )


def _build_sample_row_axes(grid: Grid, id_columns: Sequence[int]) -> Axes:
    """Return the axes for the key `id_columns`, or for matching by position if it is empty."""
    keys, names = list(map(grid.get_labels, id_columns)), grid.table.columns
    ids = join_keys(keys) if keys else make_row_ids(len(grid.line_numbers))
    is_feature = np.ones(len(names), bool)
    is_feature[0] = names[0] != UNNAMED_FIRST_COLUMN  # Row numbers would leak the outcome of a sorted table.
    other_columns = () if is_feature[0] or 0 in id_columns else (names[0],)
    for id_column, labels in zip(id_columns, keys, strict=True):
        same_name = (column for column, name in enumerate(names) if name == names[id_column])
        is_feature[[column for column in same_name if column == id_column or grid.get_labels(column) == labels]] = False
    samples = Axis(np.arange(len(ids)), ids)
    return Axes("samples_in_rows", samples, _make_header_axis(grid).select_where(is_feature), other_columns)


def _skip_description(grid: Grid, column: int, text_columns: list[int]) -> int:
    """If `column` holds descriptions that repeat, return the first of `text_columns` with unique ids instead."""
    labels = grid.get_labels(column)
    is_prose = _DESCRIPTION_NAME.search(grid.table.columns[column]) or sum(" " in x for x in labels) * 2 > len(labels)
    if not is_prose or len(set(labels) - {""}) == len(labels):
        return column
    candidates = ((other, set(grid.get_labels(other))) for other in text_columns[:_MAX_ID_COLUMNS])
    return next(
        (other for other, ids in candidates if sum(bool(x) and " " not in x for x in ids) == len(labels)), column
    )


def _find_feature_id_column(grid: Grid, layer: Layer, is_sample: Bools) -> int:
    if layer.feature_id is not None:
        return require_column(grid.table, "feature_id", layer.feature_id)
    text_columns = [column for column in grid.find_text_columns().tolist() if not is_sample[column]]
    if is_sample[0] and not text_columns:
        message = "its first column is a sample. Set `feature_id` to the column that names the features, or add one."
        raise make_input_error("layer.feature_column", message, grid.table.file_name)
    column = text_columns[0] if text_columns and (is_sample[0] or _has_row_numbers(grid)) else 0
    return column if layer.reader_version == 1 else _skip_description(grid, column, text_columns)


def _build_feature_row_axes(grid: Grid, layer: Layer, is_sample_id: SampleIdPredicate) -> Axes:
    header = _make_header_axis(grid)
    is_sample = np.array(is_sample_id(header.labels), bool)
    id_column = _find_feature_id_column(grid, layer, is_sample)
    # Unless it describes the features, an unmatched column is a sample too, so that the caller can count it.
    is_descriptor = np.array([name in (UNNAMED_FIRST_COLUMN, ENTREZ_COLUMN) for name in grid.table.columns])
    is_descriptor[grid.find_text_columns()] = True
    is_sample |= ~is_descriptor
    is_sample[[id_column, *grid.table.descriptor_columns]] = False
    ids = grid.get_labels(id_column)
    if grid.table.columns[id_column] == ENTREZ_COLUMN:
        # cBioPortal assigns non-positive placeholders to genes without an id, and they differ between studies.
        ids = ["" if gene_id == "0" or gene_id.startswith("-") else gene_id for gene_id in ids]
    other_columns = tuple(name for i, name in enumerate(header.labels) if name and not is_sample[i] and i != id_column)
    return Axes("features_in_rows", header.select_where(is_sample), Axis(np.arange(len(ids)), ids), other_columns)


def find_axes(grid: Grid, layer: Layer, is_sample_id: SampleIdPredicate) -> Axes:
    """Return the sample and feature axes of `grid`, detecting what neither the format nor `layer` specifies."""
    if layer.id_columns == (ROW_NUMBER_COLUMN,):
        return _build_sample_row_axes(grid, ())
    if len(layer.id_columns) > 1:
        return _build_sample_row_axes(grid, [require_column(grid.table, "id", name) for name in layer.id_columns])
    file_name, names = grid.table.file_name, grid.table.columns
    orientation = grid.table.orientation or layer.orientation
    if orientation is None and (layer.id is None) != (layer.feature_id is None):
        orientation = "features_in_rows" if layer.id is None else "samples_in_rows"
    header_matches, column_matches, id_columns = 0, 0, [0]
    if orientation != "samples_in_rows":
        header_matches = _count_matches(_make_header_axis(grid).labels[1:], is_sample_id)
    if orientation != "features_in_rows":
        id_columns, column_matches = _find_sample_id_columns(grid, layer, is_sample_id)
    if not header_matches and not column_matches:
        message = (
            f"none of its ids is in the sample table. Its columns are {format_examples(names, 4)}, and its rows are "
            f"{format_examples(grid.get_labels(id_columns[0]), 3)}. Set `id_pattern` to a regular expression whose "
            "first group is the sample's id, `id` to the column of ids, or `orientation`."
        )
        raise make_input_error("layer.no_match", message, file_name)
    if (orientation or _infer_orientation(grid, header_matches, column_matches)) == "features_in_rows":
        return _build_feature_row_axes(grid, layer, is_sample_id)
    if any(grid.get_labels(column) != grid.get_labels(id_columns[0]) for column in id_columns[1:]):
        tied_names = format_examples([names[column] for column in id_columns])
        message = f"the columns {tied_names} match the samples equally well. Set `id`."
        raise make_input_error("layer.id_column", message, file_name)
    if _count_matches([names[id_columns[0]]], is_sample_id) and any(map(cells.is_number, names[:10])):
        message = "its first row is a sample's values. Add a row of feature names, or set header_line = 0."
        raise make_input_error("table.header", message, file_name)
    return _build_sample_row_axes(grid, id_columns[:1])
