"""Load a table into memory as numbers and sparse text, before its orientation is known."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from omicfreeze.arrays import Bools, Ints, Matrix
from omicfreeze.readers import cells, limits
from omicfreeze.readers.numbers import detect_block_decimal_mark, parse_cells
from omicfreeze.readers.table import Table, make_no_rows_error, select_columns
from omicfreeze.schemas.file_formats import Dialect

_LEADING_COLUMN_COUNT = 4


@dataclass(frozen=True)
class TextCells:
    """The cells that are neither numbers nor missing-value markers, in file order, as `codes` into `vocabulary`."""

    rows: Ints
    columns: Ints
    codes: Ints
    vocabulary: list[str]
    is_text: Bools
    """Whether each is text even in a numeric column: true for "<LOD", false for "-"."""


@dataclass(frozen=True)
class Grid:
    table: Table
    dialect: Dialect
    line_numbers: Ints
    numbers: Matrix
    """Rows by columns, NaN where a cell is not a number."""
    text_cells: TextCells
    verbatim_labels: dict[int, list[str]]
    """The labels, by column index, of the columns that may hold numeric ids such as 007."""
    markers: frozenset[str]
    marker_indices: dict[str, NDArray[np.uint32]]
    """The row-major indices into `numbers` of the cells that hold each of `markers`, other than a blank."""

    def get_labels(self, column: int) -> list[str]:
        if column in self.verbatim_labels:
            return self.verbatim_labels[column]
        text, mask = self.text_cells, self.text_cells.columns == column
        return restore_labels(self.numbers[:, column], text.rows[mask], text.codes[mask], text.vocabulary)

    def find_text_columns(self) -> Ints:
        return np.unique(self.text_cells.columns[self.text_cells.is_text])


def restore_labels(numbers: Matrix, text_indices: Ints, codes: Ints, vocabulary: list[str]) -> list[str]:
    """Format a row or column of `numbers` as text, with `vocabulary[codes]` at `text_indices`."""
    labels = ["" if np.isnan(number) else np.format_float_positional(number, trim="-") for number in numbers]
    for index, code in zip(text_indices.tolist(), codes.tolist(), strict=True):
        labels[index] = vocabulary[code]
    return labels


def _encode_text_cells(flat_indices: Ints, texts: pa.Array, columns: Ints) -> TextCells:
    encoded = texts.dictionary_encode()
    vocabulary, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)
    is_text = np.array([not cells.is_missing_number(text) for text in vocabulary], bool)
    rows, offsets = np.divmod(flat_indices, len(columns))
    return TextCells(rows, columns[offsets], codes, vocabulary, is_text[codes])


def read_grid(
    table: Table, id_columns: Collection[str | None] = (), markers: frozenset[str] = cells.MISSING_MARKERS
) -> Grid:
    """Read each cell of `table` once. The leading columns and `id_columns` are also retained verbatim."""
    columns = np.arange(len(table.columns))
    leading_count = 1 if table.orientation == "samples_in_rows" else _LEADING_COLUMN_COUNT
    id_indices = [index for name in id_columns if name and (index := table.find_column(name)) is not None]
    verbatim_columns = np.union1d(columns[:leading_count], np.array(id_indices, np.int64))
    if stored := table.read_numeric_columns():
        columns = np.union1d(np.setdiff1d(columns, stored[1]), verbatim_columns)

    decimal = table.dialect.decimal
    marker_chunks: dict[str, list[NDArray[np.uint32]]] = {}
    line_numbers: list[int] = []
    verbatim_cells: list[str] = []
    chunks, text_indices, texts = [], [], []
    for block in table.iter_blocks(columns):
        decimal = decimal or detect_block_decimal_mark(block, table)
        parsed = parse_cells(block.cells, decimal or ".", markers)
        for marker, indices in parsed.marker_indices.items():
            rows, offsets = np.divmod(indices, len(columns))
            flat_indices = (rows + len(line_numbers)) * len(table.columns) + columns[offsets]
            marker_chunks.setdefault(marker, []).append(flat_indices.astype(np.uint32))
        with np.errstate(over="ignore"):
            chunks.append(parsed.values.astype(np.float32).reshape(-1, len(columns)))
        text_indices.append(parsed.text_indices + len(line_numbers) * len(columns))
        texts.append(parsed.texts)
        limits.TEXT_CELLS.check_count(sum(map(len, text_indices)), table.file_name)
        verbatim_cells += select_columns(block.cells, len(columns), columns.searchsorted(verbatim_columns)).to_pylist()
        line_numbers += block.line_numbers
    if not line_numbers:
        raise make_no_rows_error(table.file_name)

    numbers = np.concatenate(chunks)
    if stored:
        stored[0][:, columns] = numbers
        numbers = stored[0]
    for marker in filter(lambda marker: cells.normalize_number(marker, "."), sorted(markers)):
        with np.errstate(over="ignore"):
            is_code = numbers == np.float32(cells.parse_cell(marker, "."))
        numbers[is_code] = np.nan
        marker_chunks.setdefault(marker, []).append(np.flatnonzero(is_code).astype(np.uint32))
    marker_indices = {marker: np.concatenate(indices) for marker, indices in marker_chunks.items()}
    dialect = table.dialect.model_copy(update={"decimal": decimal or "."})
    text_cells = _encode_text_cells(np.concatenate(text_indices), pa.concat_arrays(texts), columns)
    verbatim_labels = {
        int(column): cells.normalize_column(verbatim_cells[offset :: len(verbatim_columns)], decimal or ".", markers)
        for offset, column in enumerate(verbatim_columns)
    }
    return Grid(table, dialect, np.array(line_numbers), numbers, text_cells, verbatim_labels, markers, marker_indices)
