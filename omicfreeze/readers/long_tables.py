"""Pivot a long table, with one row per measurement, to one row per sample."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from omicfreeze.arrays import Bools, Ints
from omicfreeze.readers import cells, limits
from omicfreeze.readers.annotated import TextMatrixTable
from omicfreeze.readers.table import Table, make_no_rows_error, make_unknown_column_error
from omicfreeze.schemas.input_files import ID_SEPARATOR
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

type Codes = NDArray[np.int32]


def require_column(table: Table, key: str, column: str) -> int:
    """Return the index of `column`, which the protocol key `key` names."""
    index = table.find_column(column)
    if index is None:
        raise make_unknown_column_error(key, column, table.columns, table.file_name)
    return index


def join_keys(columns: Sequence[Sequence[str]]) -> list[str]:
    """Join the cells of each row of `columns` into an id, which is "" if a cell is blank."""
    return [ID_SEPARATOR.join(parts) if all(parts) else "" for parts in zip(*columns, strict=True)]


def read_columns(table: Table, indices: list[int]) -> list[pa.ChunkedArray]:
    """Return the stripped, dictionary-encoded cells of the columns at `indices`, in that order."""
    distinct = np.unique(indices)
    if not (batches := table.read_column_chunks(distinct)):
        raise make_no_rows_error(table.file_name)
    return [pa.chunked_array([batch[offset] for batch in batches]) for offset in distinct.searchsorted(indices)]


def encode_keys(columns: Sequence[pd.Series[Any]]) -> tuple[Codes, list[str]]:
    """Return a code for each row of the categorical `columns`, in order of appearance, and the id of each code."""
    groups = pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns))), sort=False)
    codes: Codes = np.asarray(groups.ngroup(), dtype=np.int32)
    first_rows = find_first_rows(codes)
    labels = [list(map(cells.normalize_label, column.iloc[first_rows])) for column in columns]
    id_codes, ids = pd.factorize(np.array(join_keys(labels), object))
    return id_codes.astype(np.int32)[codes], ids.tolist()


def find_first_rows(codes: Codes) -> Ints:
    """Return the first row of each of `codes`, which are numbered in order of appearance."""
    return np.searchsorted(np.maximum.accumulate(codes), np.arange(codes.max() + 1, dtype=codes.dtype))


def _index_cells(rows: Codes, columns: Codes, file_name: str) -> Codes:
    """Return a matrix that has at each pair of `rows` and `columns` the index of one such pair, and -1 elsewhere."""
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    limits.check_shape(*shape, file_name)
    indices = np.full(shape, -1, np.int32)
    indices[rows, columns] = np.arange(len(rows), dtype=np.int32)
    return indices


def count_repeats(rows: Codes, columns: Codes, file_name: str) -> Codes:
    """Return, for each pair of `rows` and `columns`, the number of earlier pairs that are equal to it."""
    pair_codes, counts = _index_cells(rows, columns, file_name)[rows, columns], np.zeros(len(rows), np.int32)
    is_repeated = pair_codes != np.arange(len(rows), dtype=np.int32)
    is_repeated[pair_codes[is_repeated]] = True
    counts[is_repeated] = pd.Series(pair_codes[is_repeated]).groupby(pair_codes[is_repeated]).cumcount()
    return counts


def separate_repeats(codes: Codes, repeat_counts: Codes) -> Codes:
    """Renumber `codes` in order of appearance, with a separate code for each of their `repeat_counts`."""
    keys = repeat_counts.astype(np.int64) * (int(codes.max()) + 1) + codes if repeat_counts.any() else codes
    return pd.factorize(keys)[0].astype(np.int32)


def pivot_cells(rows: Codes, columns: Codes, values: pa.ChunkedArray, file_name: str) -> Callable[[slice], pa.Array]:
    """Return a function that gives a slice of the rows of the wide table, as text in row-major order."""
    cell_indices, texts = _index_cells(rows, columns, file_name), values.cast(pa.large_string()).combine_chunks()

    def get_cells(row_slice: slice) -> pa.Array:
        indices = cell_indices[row_slice].ravel()
        return texts.take(pa.array(indices, mask=indices < 0)).fill_null("").cast(pa.string())

    return get_cells


def report_blank_ids(row_count: int) -> list[Note]:
    message = f"Rows with no sample id, which are left out: {row_count:,}."
    return [Note(code="layer.blank_samples", message=message)] if row_count else []


class PivotedTable(TextMatrixTable):
    """The wide form of the long `table`: a column of sample ids, then one column per feature.

    A pair of sample and feature without a row is a blank cell. Each repeat of a pair is in a further column with the
    same name, so the layer's `duplicates` rule applies to it. Samples that fail `is_sample_id`, such as the controls of
    each plate, cause no further columns.
    """

    row_term = "pivoted row"

    def __init__(
        self,
        table: Table,
        id_columns: Sequence[str],
        feature_column: str,
        value_column: str,
        is_sample_id: Callable[[Sequence[str]], Bools] | None = None,
    ) -> None:
        keys = [*(("id", column) for column in id_columns), ("feature_id", feature_column), ("value", value_column)]
        indices = [require_column(table, key, column) for key, column in keys]
        *id_cells, feature_cells, value_cells = read_columns(table, indices)
        self.footer_lines, self.comment_lines = table.footer_lines, table.comment_lines
        self.unused_columns = [name for index, name in enumerate(table.columns) if name and index not in indices]
        samples, ids = encode_keys([column.to_pandas() for column in id_cells])
        features, names = encode_keys([feature_cells.to_pandas()])
        del id_cells, feature_cells
        repeat_counts = count_repeats(samples, features, table.file_name)
        if is_sample_id:
            repeat_counts *= is_sample_id(ids)[samples]
        columns = separate_repeats(features, repeat_counts)
        if "" in ids:
            is_blank = samples == ids.index("")
            self.notes = report_blank_ids(int(is_blank.sum()))
            value_cells = pc.if_else(is_blank, None, value_cells.cast(pa.large_string()))
        super().__init__(
            pd.DataFrame(index=pd.Index(ids, name=ID_SEPARATOR.join(id_columns))),
            pd.DataFrame(index=[names[code] for code in features[find_first_rows(columns)]]),
            pivot_cells(samples, columns, value_cells, table.file_name),
            Layer(path=table.file_name),
            table.file_name,
            table.dialect,
            self.notes,
        )
