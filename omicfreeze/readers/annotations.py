"""Read a sample table, or a table joined to it, as text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from omicfreeze.readers import cells, limits
from omicfreeze.readers.encodings import report_encoding
from omicfreeze.readers.formats import open_table
from omicfreeze.readers.numbers import detect_block_decimal_mark
from omicfreeze.readers.table import Table, make_no_rows_error, normalize_header
from omicfreeze.schemas.file_formats import DecimalMark, Dialect
from omicfreeze.schemas.summaries import Note

_POSITION_SUFFIX = re.compile(r"@\d+$")


@dataclass(frozen=True)
class Annotations:
    table: pd.DataFrame
    """Labels from `cells.normalize_column`, under unique column names."""
    columns: tuple[str, ...]
    """All column names of the file, including those that were not requested."""
    dialect: Dialect
    verbatim: dict[str, list[str]]
    """The cells of each column of `table` as the file has them, including missing-value markers."""
    comment_row_count: int
    footer_row_count: int
    notes: tuple[Note, ...]
    """The reader's notes, and a warning if the cells depend on an assumed encoding."""


def make_row_ids(row_count: int) -> list[str]:
    """Return ids for a table that has none, zero-padded so that they sort in row order."""
    return [f"{row:09d}" for row in range(row_count)]


def _deduplicate_names(header: list[str], columns: dict[int, list[str]]) -> dict[int, str]:
    """Return a unique name by column index, omitting exact copies and empty unnamed columns.

    Different columns of one name all get the suffix `@POSITION`, so that none is selected by accident.
    """
    first_indices: dict[str, int] = {}
    names = {
        index: name
        for index, name in enumerate(header)
        if (name or any(columns.get(index, ())))
        and (first_indices.setdefault(name, index) == index or columns.get(index) != columns.get(first_indices[name]))
    }
    counts = Counter(names.values())
    return {index: name if name and counts[name] == 1 else f"{name}@{index + 1}" for index, name in names.items()}


def _make_column_key(name: str) -> str:
    return _POSITION_SUFFIX.sub("", name).casefold()


def _read_cells(table: Table, indices: Sequence[int]) -> tuple[list[list[str]], DecimalMark]:
    """Return the cells of each column at `indices`, and their decimal mark."""
    decimal = table.dialect.decimal
    texts: list[str] = []
    for block in table.iter_blocks(np.array(indices)):
        decimal = decimal or detect_block_decimal_mark(block, table)
        texts += block.cells.to_pylist()
        limits.TEXT_CELLS.check_count(len(texts), table.file_name)
    if not texts:
        raise make_no_rows_error(table.file_name)
    return [texts[offset :: len(indices)] for offset in range(len(indices))], decimal or "."


def _select_indices(names: Sequence[str], columns: Collection[str] | None) -> list[int]:
    keys = {"", *map(_make_column_key, names if columns is None else columns)}
    return [index for index, name in enumerate(names) if index == 0 or _make_column_key(name) in keys]


def _has_features_in_rows(table: Table, columns: Collection[str]) -> bool:
    """Return whether the first column of `table` has some of `columns`, and no later column name is among them."""
    keys = set(map(_make_column_key, columns)) - {""}
    if not keys.isdisjoint(map(_make_column_key, table.columns[1:])):
        return False
    keys.discard(_make_column_key(table.columns[0]))
    names = (cell for block in table.iter_blocks(np.array([0])) for cell in block.cells.to_pylist())
    return bool(keys) and any(_make_column_key(cells.clean_cell(name)) in keys for name in names)


def _read_transposed(
    table: Table, columns: Collection[str] | None
) -> tuple[list[str], dict[int, list[str]], DecimalMark]:
    """Return the first column as names, and the cells of the header and of the requested rows by name index."""
    width, decimal = len(table.columns), table.dialect.decimal
    names, rows = [table.columns[0]], {0: table.columns[1:]}
    for block in table.iter_blocks(np.arange(width)):
        decimal = decimal or detect_block_decimal_mark(block, table)
        block_names = list(map(cells.clean_cell, block.cells[::width].to_pylist()))
        for index in _select_indices(["", *block_names], columns)[1:]:
            rows[len(names) + index - 1] = block.cells[(index - 1) * width + 1 : index * width].to_pylist()
        names += block_names
        limits.TEXT_CELLS.check_count(len(rows) * width, table.file_name)
    if width == 1:
        raise make_no_rows_error(table.file_name)
    return normalize_header(names), rows, decimal or "."


def read_annotations(
    path: Path, file_name: str, dialect: Dialect, *, columns: Collection[str] | None = None
) -> Annotations:
    """Read a table. With `columns`, read only the first column and those that match case-insensitively."""
    table, orientation = open_table(path, file_name, dialect), dialect.orientation
    if orientation is None and columns and _has_features_in_rows(table, columns):
        orientation = "features_in_rows"
    if orientation == "features_in_rows":
        header, texts, decimal = _read_transposed(table, columns)
    else:
        header, indices = table.columns, _select_indices(table.columns, columns)
        column_cells, decimal = _read_cells(table, indices)
        texts = dict(zip(indices, column_cells, strict=True))
    labels = {index: cells.normalize_column(column, decimal) for index, column in texts.items()}
    names = _deduplicate_names(header, labels)
    frame = pd.DataFrame({names[index]: column for index, column in labels.items() if index in names}, dtype=object)
    verbatim = {names[index]: column for index, column in texts.items() if index in names}
    resolved = table.dialect.model_copy(update={"decimal": decimal, "orientation": orientation})
    notes = report_encoding(dialect, resolved, (cell for column in (header, *verbatim.values()) for cell in column))
    skipped_counts = len(table.comment_lines), len(table.footer_lines)
    return Annotations(frame, tuple(names.values()), resolved, verbatim, *skipped_counts, (*table.notes, *notes))
