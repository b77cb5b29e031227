"""The interface of a file format: its `Reader`, and the `Table` that the reader opens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from omicfreeze.arrays import Ints, Matrix
from omicfreeze.errors import InputError, make_input_error, suggest_closest
from omicfreeze.readers.cells import format_cell
from omicfreeze.schemas.file_formats import DecimalMark, Dialect, Orientation
from omicfreeze.schemas.summaries import Note

UNNAMED_FIRST_COLUMN = "@first"

type FileFunction[Result] = Callable[[Path, str, Dialect], Result]
"""A function of a file's path, its name in messages, and the dialect that the protocol declares for it."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows: the line number of each, and their cells as one string array in row-major order."""

    line_numbers: Sequence[int]
    cells: pa.Array


class Table(ABC):
    """An opened table of any format.

    Attributes
    ----------
    file_name : str
        The name of the file in messages.
    dialect : Dialect
        The resolved dialect, which the manifest records.
    columns : list of str
        The column names, from `normalize_header`. They may be blank or repeated.
    row_term : str
        The term for a row in messages: "row" or "line".
    orientation : str or None
        The orientation, if the format fixes it.
    notes : sequence of Note
        What the reader left out or converted, for `check`.
    descriptor_columns : sequence of int
        The indices of the columns that the format declares not to be measurements.
    footer_lines, comment_lines : sequence of int
        The line numbers of the footer, and of the full rows skipped as comments. Set once `iter_blocks` is exhausted.
    keeps_total_row : bool
        Whether a full last row named "Total" is yielded, so that the caller can judge it by its values.
    unused_columns : sequence of str
        The columns of the file that are not in `columns`, such as those that a pivot leaves out.
    """

    file_name: str
    dialect: Dialect
    columns: list[str]
    row_term = "row"
    orientation: Orientation | None = None
    notes: Sequence[Note] = ()
    descriptor_columns: Sequence[int] = ()
    footer_lines: Sequence[int] = ()
    comment_lines: Sequence[int] = ()
    keeps_total_row = False
    unused_columns: Sequence[str] = ()

    @abstractmethod
    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        """Yield the cells of the columns at `column_indices` (in ascending order) as text."""

    def read_column_chunks(self, column_indices: Ints) -> list[list[pa.Array]]:
        """Return the columns at `column_indices` (in ascending order) for each batch of rows, after `encode_text`."""
        count = len(column_indices)
        return [
            [encode_text(select_columns(block.cells, count, np.array([offset]))) for offset in range(count)]
            for block in self.iter_blocks(column_indices)
        ]

    def read_numeric_columns(self) -> tuple[Matrix, Ints] | None:
        """If the format stores binary numbers, return a matrix of all cells and the indices of its filled columns."""
        return None

    def find_column(self, column: str) -> int | None:
        """Return the index of `column`, or else of the only column name that equals it case-insensitively."""
        if column in self.columns:
            return self.columns.index(column)
        indices = [index for index, name in enumerate(self.columns) if name.casefold() == column.casefold()]
        return indices[0] if len(indices) == 1 else None


@dataclass(frozen=True)
class TableEntry:
    """One of the tables in a file.

    Attributes
    ----------
    keys : dict
        The `Dialect` keys that select the table, such as ``{"sheet": "rna"}``.
    name : str
        The table's name, or "" to name it after the file.
    is_annotation : bool or None
        Whether it annotates samples (True) or holds measurements (False). None if the format does not specify it.
    """

    keys: dict[str, str] = field(default_factory=dict)
    name: str = ""
    is_annotation: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Reader:
    """How to detect and open one file format. Each module of `omicfreeze.readers.formats` defines one as `READER`.

    Each callable receives `path`, `file_name` and the declared `dialect`, and raises `InputError` for an invalid file.

    Attributes
    ----------
    open_table : callable
        Return the `Table`. For a file that holds both measurements and sample annotations, return the measurements if
        `dialect` is a `Layer`, and otherwise the annotations.
    suffixes : tuple of str
        The usual file suffixes, in lower case with the dot. `init` reports an unreadable file with such a suffix
        instead of skipping it. Detection ignores suffixes.
    magic : bytes or None
        A regular expression for the first bytes of a binary format, after decompression. None for a text format, whose
        callables receive `dialect` with its `encoding` resolved.
    is_match : callable or None
        Return whether a file has this format and not another with the same magic bytes, or another text format. The
        first registered format without `is_match` is the fallback.
    supports_compression : bool
        Whether the callables use `files.open_decompressed`. Otherwise they receive a decompressed temporary copy.
    list_tables : callable
        Return a `TableEntry` for each table of the file, for `init`. By default a file is one table.
    """

    open_table: FileFunction[Table]
    suffixes: tuple[str, ...]
    magic: bytes | None = None
    is_match: FileFunction[bool] | None = None
    supports_compression: bool = False
    list_tables: FileFunction[list[TableEntry]] = lambda *_: [TableEntry()]


def normalize_header(names: Sequence[str]) -> list[str]:
    """Replace a blank first name, or the placeholder that pandas gives it, with `UNNAMED_FIRST_COLUMN`."""
    return [UNNAMED_FIRST_COLUMN if not i and name in ("", "Unnamed: 0") else name for i, name in enumerate(names)]


def select_columns(cells: pa.Array, column_count: int, column_indices: Ints) -> pa.Array:
    """Return the columns at `column_indices` of the row-major `cells`."""
    if len(column_indices) == column_count:
        return cells
    return cells.take((np.arange(0, len(cells), column_count)[:, None] + column_indices).ravel())


def encode_text(cells: pa.Array) -> pa.Array:
    """Strip and dictionary-encode the text `cells`, with "" for null."""
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null("")).dictionary_encode()


def make_block(columns: Sequence[Sequence[object]], decimal: DecimalMark, row_offset: int = 0) -> Block:
    """Format `columns` of typed cells as a block that follows `row_offset` rows."""
    cells = [format_cell(cell, decimal) for row in zip(*columns, strict=True) for cell in row]
    return Block(range(row_offset + 1, row_offset + len(columns[0]) + 1), pa.array(cells, pa.string()))


def format_examples(labels: Sequence[str], max_count: int = 5) -> str:
    """Quote the first `max_count` of `labels` for a message, and count the others."""
    quoted = ", ".join(repr(label if len(label) <= 60 else label[:57] + "...") for label in labels[:max_count])
    return quoted + (f" and {len(labels) - max_count:,} more" if len(labels) > max_count else "")


def make_unknown_column_error(key: str, column: str, valid_columns: Sequence[str], file_name: str) -> InputError:
    message = f"`{key}` names {column!r}, which does not exist. The file has {format_examples(valid_columns, 10)}."
    suggestion = suggest_closest(column, valid_columns[:20_000])
    return make_input_error("table.unknown_column", message + suggestion, file_name)


def make_no_rows_error(file_name: str) -> InputError:
    return make_input_error("table.empty", "has a header but no rows. Save or download it again.", file_name)
