"""Tables for the formats that store a matrix with separate annotations of its samples and features."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omicfreeze.arrays import Bools, Ints, Matrix
from omicfreeze.readers import limits
from omicfreeze.readers.cells import clean_cell, format_cell
from omicfreeze.readers.table import (
    Block,
    Table,
    format_examples,
    make_block,
    make_unknown_column_error,
    normalize_header,
    select_columns,
)
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

_CELLS_PER_BATCH = 500_000


def _to_cells(values: pd.Series[Any] | pd.Index[Any]) -> list[object]:
    return [None if missing else value for value, missing in zip(values.astype(object), values.isna(), strict=True)]


def _format_header(names: Sequence[object]) -> list[str]:
    return normalize_header([clean_cell(format_cell(name)) for name in names])


def _select_ids(frame: pd.DataFrame, column: str | None, key: str, file_name: str) -> tuple[str, list[object]]:
    """Return the name and cells of `column`, or by default of the index. `key` is the protocol key that names it."""
    (index_name,) = _format_header([frame.index.name])
    if column is None or column == index_name:
        return index_name, _to_cells(frame.index)
    if column not in frame:
        raise make_unknown_column_error(key, column, [index_name, *frame.columns], file_name)
    return column, _to_cells(frame.iloc[:, list(frame.columns).index(column)])


def report_controls(axis_name: str, labels: Sequence[str]) -> list[Note]:
    """Return a note about the omitted control samples or features, given one label for each, if there are any."""
    examples = format_examples(sorted(set(labels)))
    message = f"Control {axis_name} are left out: {len(labels):,} ({examples})."
    return [Note(code="table.controls", message=message)] if len(labels) else []


class FrameTable(Table):
    """A DataFrame, whose index is the first column."""

    def __init__(self, frame: pd.DataFrame, file_name: str, dialect: Dialect, notes: Sequence[Note] = ()) -> None:
        self._frame, self.file_name, self.dialect, self.notes = frame, file_name, dialect, notes
        self.columns = _format_header([frame.index.name, *frame.columns])

    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        if len(self._frame):
            columns = [self._frame.iloc[:, i - 1] if i else self._frame.index for i in column_indices.tolist()]
            yield make_block([_to_cells(column) for column in columns], self.dialect.decimal or ".")


class _AnnotatedTable[Values](Table):
    """A matrix after the columns of sample ids. Ids are the indexes, or columns, of `samples` and `features`."""

    orientation = "samples_in_rows"

    def __init__(
        self,
        samples: pd.DataFrame,
        features: pd.DataFrame,
        values: Values,
        layer: Layer,
        file_name: str,
        dialect: Dialect,
        notes: Sequence[Note] = (),
    ) -> None:
        limits.check_shape(len(samples), len(features), file_name)
        self._values, self.file_name, self.dialect, self.notes = values, file_name, dialect, notes
        keys = dict(_select_ids(samples, column, "id", file_name) for column in layer.id_columns or [None])
        self._keys, self._sample_count = list(keys.values()), len(samples)
        self.columns = _format_header([*keys, *_select_ids(features, layer.feature_id, "feature_id", file_name)[1]])


class NumericTable(_AnnotatedTable[Callable[[Matrix], None]]):
    """`values` is a function that fills a matrix of samples by features. A preview does not call it."""

    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        if self._sample_count:
            yield make_block([self._keys[index] for index in column_indices], ".")

    def read_numeric_columns(self) -> tuple[Matrix, Ints]:
        numbers = np.empty((self._sample_count, len(self.columns)), np.float32)
        with np.errstate(over="ignore"):
            self._values(numbers[:, len(self._keys) :])
        return numbers, np.arange(len(self._keys), len(self.columns))


class TextMatrixTable(_AnnotatedTable[Callable[[slice], pa.Array]]):
    """`values` is a function that returns the cells of a slice of the samples, as text in row-major order."""

    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        width = len(self.columns)
        step = _CELLS_PER_BATCH // width + 1
        for start in range(0, self._sample_count, step):
            ids = make_block([key[start : start + step] for key in self._keys], ".", start)
            values = self._values(slice(start, start + step))
            parts = np.split(np.arange(len(ids.cells) + len(values)), [len(ids.cells)])
            order = np.hstack([part.reshape(len(ids.line_numbers), -1) for part in parts])
            cells = pa.concat_arrays([ids.cells, values]).take(order.ravel())
            yield Block(ids.line_numbers, select_columns(cells, width, column_indices))


def make_row_splitter(rows: list[str], separator: str, is_selected: Bools) -> Callable[[slice], pa.Array]:
    """Return the `values` of a `TextMatrixTable`, for `rows` that have one cell per item of `is_selected`."""

    def split_rows(row_slice: slice) -> pa.Array:
        cells = pc.split_pattern(pa.array(rows[row_slice], pa.string()), separator).flatten()
        return select_columns(cells, len(is_selected), np.flatnonzero(is_selected))

    return split_rows


def copy_rows(source: Any, output: Matrix) -> None:
    """Copy a CSR matrix or a dense array-like `source` in batches, so that no dense float64 copy of it exists."""
    if source.shape != output.shape:
        raise ValueError(f"the matrix has the shape {source.shape}, but its ids imply {output.shape}")
    step = max(64, _CELLS_PER_BATCH // (output.shape[1] + 1))
    for start in range(0, len(output), step):
        rows = source[start : start + step]
        output[start : start + step] = (rows.toarray() if hasattr(rows, "toarray") else rows).astype(np.float64)
