"""Locate a table among rows of text: its header below any titles and comments, its margins and its footer."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc

from omicfreeze.arrays import Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.readers.cells import clean_cell, is_missing_number, is_number
from omicfreeze.readers.table import Block, Table, normalize_header, select_columns
from omicfreeze.schemas.file_formats import Dialect

CELL_DELIMITER = "\0"
type Row = tuple[int, str]
"""A line number and the row's cells joined by `CELL_DELIMITER`. One string per row minimizes interpreter overhead."""

_CONTENT = re.compile(r"[^\0\s\x1a]")
_COMMENT = re.compile(r"#(?!N/A)|!|sep=|```")
_TOTAL_ROW = re.compile(r"\0*\s*(grand )?totals?:?\s*(\0|$)", re.IGNORECASE)
_QIIME_DIRECTIVE = "#q2:"
_MIN_HEAD_ROWS, _MAX_HEAD_ROWS, _MAX_HEAD_SIZE = 6, 100, 500_000
_BLOCK_SIZE = 4_000_000


@dataclass(frozen=True)
class _SplitRow:
    line_number: int
    cells: list[str]
    filled_count: int
    used_width: int
    """The number of cells up to and including the last non-empty one."""


def _split_row(row: Row) -> _SplitRow:
    cells = [cell.strip() for cell in row[1].split(CELL_DELIMITER)]
    used_width = next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)
    return _SplitRow(row[0], cells, len(cells) - cells.count(""), used_width)


def _count_cells(text: str) -> int:
    return text.count(CELL_DELIMITER) + 1


def read_head(rows: Iterable[Row]) -> list[Row]:
    """Return enough of the first non-empty `rows` to detect a layout."""
    head: list[Row] = []
    size = 0
    for row in rows:
        if _CONTENT.search(row[1]):
            head.append(row)
            size += len(row[1])
            if len(head) >= _MAX_HEAD_ROWS or (size > _MAX_HEAD_SIZE and len(head) >= _MIN_HEAD_ROWS):
                break
    return head


def is_preamble(row: Row) -> bool:
    return bool(_COMMENT.match(row[1])) or not _CONTENT.search(row[1])


def _find_modal_width(rows: list[_SplitRow]) -> int:
    """Return the most frequent cell count. Ties go to the larger, because titles and footers are narrower."""
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda item: (item[1], item[0]))[0]


def _has_names_above_numbers(row: _SplitRow, rows_below: list[_SplitRow]) -> bool | None:
    """Return whether `row` has text in most numeric columns of `rows_below`, or None if no column is numeric."""
    is_name = []
    for index, cell in enumerate(row.cells[:50]):
        column = [other.cells[index] for other in rows_below[:10] if index < len(other.cells)]
        if sum(map(is_number, column)) * 2 > len(column) and not is_missing_number(cell):
            is_name.append(not is_number(cell))
    return sum(is_name) * 2 > len(is_name) if is_name else None


def _is_title(row: _SplitRow, rows_below: list[_SplitRow]) -> bool:
    if not rows_below:
        return False
    width = _find_modal_width(rows_below)
    body = [other for other in rows_below if len(other.cells) == width]
    is_short = len(row.cells) == width - 1
    if is_short and row.filled_count == 1 and " " in row.cells[0]:
        return True
    if (row.filled_count + 1) * 2 <= median_low(other.filled_count for other in body):
        return True
    if row.filled_count == 1 and row.used_width + is_short < max(other.used_width for other in body):
        return True
    next_row, *later_rows = rows_below
    if row.filled_count >= next_row.filled_count:
        return False
    if row.filled_count == len(set(row.cells[1:]) - {""}) == width - 1 > len(set(next_row.cells)):
        return False  # Distinct ids with a blank first name, above a row of classes.
    # A header may lack its first name, so a nearly full row is a title only on further evidence.
    has_names = _has_names_above_numbers(next_row, later_rows)
    if has_names is not None:
        return has_names or _is_title(next_row, later_rows)
    is_narrower = row.used_width < next_row.used_width or len(row.cells) < width
    return next_row.line_number > row.line_number + 1 and is_narrower


def _detect_header_line(rows: Iterator[Row], file_name: str) -> int:
    comments: list[Row] = []
    for row in rows:
        if not is_preamble(row):
            break
        if row[1].startswith("#") and not row[1].startswith(_QIIME_DIRECTIVE):
            comments = [*comments[-1:], row]
    else:
        raise make_input_error("table.empty", "contains no table, only comments or empty rows.", file_name)
    head = list(map(_split_row, (row, *read_head(rows))))
    # QIIME, BIOM and NumPy begin the header with "#". cBioPortal has several such lines above its header.
    width = max(2, *(other.used_width for other in head))
    full_comments = [comment for comment in map(_split_row, comments) if comment.filled_count >= width]
    if len(full_comments) == 1 and full_comments[0].line_number == comments[-1][0]:
        has_names = _has_names_above_numbers(head[0], head[1:])
        if not (full_comments[0].cells[0].startswith("# ") if has_names is None else has_names):
            return full_comments[0].line_number
    return next(other.line_number for index, other in enumerate(head) if not _is_title(other, head[index + 1 :]))


class Sheet(Table):
    """A table within rows of text. Each call of `iter_rows` must start again at the first row."""

    def __init__(self, iter_rows: Callable[[], Iterator[Row]], file_name: str, dialect: Dialect) -> None:
        self._iter_rows, self.file_name, self.dialect = iter_rows, file_name, dialect
        self._read_header()

    def _read_header(self) -> None:
        max_width = max((_count_cells(text) for _, text in read_head(self._iter_rows())), default=0)
        limits.COLUMNS.check_count(max_width, self.file_name)
        if self.dialect.header_line == 0:
            self._number_columns()
            return
        is_declared = self.dialect.header_line is not None
        header_line = self.dialect.header_line or _detect_header_line(self._iter_rows(), self.file_name)
        self.dialect = self.dialect.model_copy(update={"header_line": header_line})
        head = read_head(dropwhile(lambda row: row[0] < header_line, self._iter_rows()))
        if not head or head[0][0] != header_line:
            message = f"header_line is {header_line}, but no row with content starts there."
            raise make_input_error("table.header", message, self.file_name)
        self._header = head[0]
        self._locate_columns(_split_row(head[0]), list(map(_split_row, head[1:])))
        # pandas names columns 0, 1, 2 by default. Other numbers, or a lone name that recurs, are probably data.
        is_default = len(self.columns) > 1 and self.columns == list(map(str, range(len(self.columns))))
        recurs = len(self.columns) == 1 and any(text == self._header[1] for _, text in head[1:])
        if not is_declared and (recurs or (all(map(is_number, self.columns)) and not is_default)):
            message = (
                f"seems to have no header: {self.row_term} {header_line} looks like data. Set header_line = 0, which "
                f"names the columns @1, @2 and so on. If it holds the column names, set header_line = {header_line}."
            )
            raise make_input_error("table.header", message, self.file_name)

    def _number_columns(self) -> None:
        if not (head := list(map(_split_row, read_head(dropwhile(is_preamble, self._iter_rows()))))):
            raise make_input_error("table.empty", "contains no table, only comments or empty rows.", self.file_name)
        self._margin, self._width = 0, max(row.used_width for row in head)
        self.columns = [f"@{number}" for number in range(1, self._width + 1)]
        self._header = head[0].line_number - 1, CELL_DELIMITER.join(self.columns)

    def _locate_columns(self, header: _SplitRow, rows: list[_SplitRow]) -> None:
        names = [clean_cell(cell) for cell in header.cells]
        width = _find_modal_width(rows) if rows else len(names)
        body = [row for row in rows if len(row.cells) == width]
        used_width = max((row.used_width for row in body), default=0)
        if width == len(names) + 1 and used_width > header.used_width:
            names.insert(0, "")  # R writes no header cell for the row names.
            self._margin, self._width = 0, header.used_width + 1
        else:
            self._width = min(len(names), max(header.used_width, used_width))
            self._margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in (header, *body))
        self.columns = normalize_header(names[self._margin : self._width])

    def _is_comment(self, text: str) -> bool:
        """Below the header "#12" may be an id, so a comment must also start with "# " or have too few cells."""
        if not _COMMENT.match(text):
            return False
        return text.startswith(("# ", _QIIME_DIRECTIVE)) or _count_cells(text) < self._width

    def _is_footer_candidate(self, text: str, follows_blank_row: bool) -> bool:
        """Return whether `text` is a row of totals, or free text that fills few cells."""
        if _TOTAL_ROW.match(text):
            starts_row = len(text) - len(text.lstrip(CELL_DELIMITER)) == self._margin
            return follows_blank_row or not (self.keeps_total_row and starts_row and _count_cells(text) >= self._width)
        content = text.strip(CELL_DELIMITER + " ")
        if content.count(CELL_DELIMITER) >= min(4, len(self.columns) - 1):
            return False
        first_cell, *other_cells = content.split(CELL_DELIMITER)
        is_short, is_caption = _count_cells(text) < self._width, first_cell.endswith(":")
        is_free_text = ": " in first_cell or is_caption or first_cell.count(" ") >= (1 if is_short else 2)
        return (follows_blank_row or is_free_text) and (is_short or not other_cells or is_caption)

    def _trim_margins(self, line_number: int, text: str) -> str:
        """Return the cells of the table's columns. Raise `InputError` if one is missing, or a margin is not empty."""
        cell_count = text.count(CELL_DELIMITER) + 1
        if cell_count == self._width and not self._margin:
            return text
        text, *right_margin = text.rsplit(CELL_DELIMITER, max(0, cell_count - self._width))
        *left_margin, text = text.split(CELL_DELIMITER, self._margin)
        if cell_count < self._width or _CONTENT.search("".join(left_margin + right_margin)):
            message = (
                f"{self.row_term} {line_number} has {cell_count} cells, but the header ({self.row_term} "
                f"{self._header[0]}) requires {self._width}. Check for an unquoted separator, a missing cell or a "
                "truncated file. If the header or the separator was misdetected, set `header_line` or `separator`."
            )
            raise make_input_error("table.ragged", message, self.file_name)
        return text

    def iter_rows(self) -> Iterator[Row]:
        """Yield all rows, including titles, comments and the header."""
        return self._iter_rows()

    def iter_body(self) -> Iterator[Row]:
        """Yield the data rows, each with one cell per column."""
        pending_rows: list[Row] = []
        comment_lines = []
        follows_blank_row = False
        for line_number, text in self._iter_rows():
            if line_number <= self._header[0] or text == self._header[1]:
                continue
            if not _CONTENT.search(text):
                follows_blank_row = True
            elif self._is_comment(text):
                if (
                    text.startswith("# ")
                    and _count_cells(text) >= self._width
                    and CELL_DELIMITER in text.rstrip(CELL_DELIMITER)
                ):
                    comment_lines.append(line_number)
            elif self._is_footer_candidate(text, follows_blank_row or bool(pending_rows and _TOTAL_ROW.match(text))):
                pending_rows.append((line_number, text))  # It is data if a data row follows.
            else:
                for row in (*pending_rows, (line_number, text)):
                    yield row[0], self._trim_margins(*row)
                pending_rows, follows_blank_row = [], False
        self.footer_lines, self.comment_lines = [line_number for line_number, _ in pending_rows], comment_lines

    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        rows: list[Row] = []
        size = 0
        for row_count, row in enumerate(self.iter_body(), 1):
            limits.CELLS.check_count(row_count * len(self.columns), self.file_name)
            rows.append(row)
            size += len(row[1]) + 1
            if size >= _BLOCK_SIZE:
                yield self._make_block(rows, column_indices)
                rows, size = [], 0
        if rows:
            yield self._make_block(rows, column_indices)

    def _make_block(self, rows: list[Row], column_indices: Ints) -> Block:
        # pyarrow's CSV reader has a fixed cost per column and block, which is prohibitive at 450,000 columns.
        line_numbers, texts = zip(*rows, strict=True)
        cells = pc.split_pattern(pa.array(texts, pa.string()), CELL_DELIMITER).flatten()
        return Block(line_numbers, select_columns(cells, len(self.columns), column_indices))
