"""Read delimited text, such as CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from omicfreeze.arrays import Ints
from omicfreeze.errors import InputError, make_input_error
from omicfreeze.readers import files, limits
from omicfreeze.readers.cells import is_number
from omicfreeze.readers.sheets import CELL_DELIMITER, Row, Sheet, is_preamble, read_head
from omicfreeze.readers.table import Block, Reader, encode_text
from omicfreeze.schemas.file_formats import Dialect, FileFormat

_SEPARATORS = "\t;,| "
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=([^"\n])')
_SPECIAL_FIRST_CELL = r'(?i)^\s*($|[#!"]|sep=|```|(grand )?totals?:?\s*$)'
"""The first cell of a row that may be blank, a comment or a total."""


def _parse_quoted_row(first_line: Row, lines: Iterator[Row], separator: str, file_name: str) -> str:
    """Parse the row that starts at `first_line`, consuming `lines` while a quote is open."""
    consumed_lines = [first_line[1]]

    def iter_row_lines() -> Iterator[str]:
        yield first_line[1]
        size = 0
        for _, line in lines:
            size += len(line)
            limits.LINE.check_count(size, file_name)
            consumed_lines.append(line)
            yield line

    try:
        cells = next(csv.reader(iter_row_lines(), delimiter=separator, skipinitialspace=True))
        if len(consumed_lines) > 1:
            # An unbalanced quote would consume the following rows, so a multi-line row is parsed strictly.
            next(csv.reader(consumed_lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        message = f"line {first_line[0]} opens a quote that is not properly closed. Close or remove it."
        raise make_input_error("table.quote", message, file_name) from None
    return CELL_DELIMITER.join(cells)


def _split_lines(lines: Iterator[Row], separator: str, file_name: str) -> Iterator[Row]:
    for number, line in lines:
        if separator == " ":
            line = line.strip() + "\n"
        if '"' in line and not line.startswith("# "):
            yield number, _parse_quoted_row((number, line), lines, separator, file_name)
        elif separator == " ":
            yield number, CELL_DELIMITER.join(line.split())
        else:
            yield number, line.removesuffix("\n").replace(separator, CELL_DELIMITER)


def _score_separator(lines: list[Row], separator: str) -> tuple[int, bool, float]:
    """Return the count of rows of the modal width, whether `separator` is not a space, and the numeric fraction."""
    rows: list[str] = []
    with suppress(InputError):  # The rows before an unclosed quote are still evidence. Reading reports the error.
        rows.extend(text for _, text in _split_lines(iter(lines), separator, ""))
    row_counts = Counter(row.count(CELL_DELIMITER) for row in rows)
    mode = max(row_counts, key=lambda count: (row_counts[count], count), default=0)
    if not mode:
        return 0, separator != " ", 0.0
    has_short_header = mode > 1 and rows[0].count(CELL_DELIMITER) == mode - 1
    cells = [cell.strip() for row in rows[-5:] for cell in row.split(CELL_DELIMITER, 20)[:20]]
    return row_counts[mode] + has_short_header, separator != " ", sum(map(is_number, cells)) / len(cells)


def _detect_separator(iter_lines: Callable[[], Iterator[Row]], header_line: int) -> str:
    if directive := _SEPARATOR_DIRECTIVE.match(next(iter_lines(), (1, ""))[1]):
        return directive[1]
    head = read_head(dropwhile(lambda row: row[0] < header_line or is_preamble(row), iter_lines()))
    scores = {separator: _score_separator(head, separator) for separator in _SEPARATORS}
    # Free text contains spaces too, so a space is a candidate only if no other separator is plausible.
    if any(scores[other][0] * 2 > len(head) and scores[other][2] >= scores[" "][2] for other in _SEPARATORS[:-1]):
        del scores[" "]
    return max(scores, key=scores.__getitem__)


class DelimitedTable(Sheet):
    """The base class of the delimited text formats."""

    file_format: FileFormat = "text"
    row_term = "line"

    def __init__(self, path: Path, file_name: str, dialect: Dialect) -> None:
        self._path = path
        iter_lines = partial(files.iter_lines, path, file_name, dialect.encoding)
        separator = dialect.separator or _detect_separator(iter_lines, dialect.header_line or 1)
        resolved = dialect.model_dump(include={"encoding", "decimal", "header_line"})
        resolved |= {"format": self.file_format, "separator": separator}
        super().__init__(lambda: _split_lines(iter_lines(), separator, file_name), file_name, Dialect(**resolved))


class TextTable(DelimitedTable):
    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        for index, block in enumerate(super().iter_blocks(column_indices)):
            if index == 1:  # Deferred, so that a small file or a preview of a large one takes one pass.
                files.check_line_count(self._path, self.file_name, len(self.columns))
            yield block

    def read_column_chunks(self, column_indices: Ints) -> list[list[pa.Array]]:
        """Use Arrow's parser, which is several times faster on narrow tables, if each line is a data row."""
        chunks, row_count = [], 0
        indices = np.union1d([0], column_indices).tolist()
        for text in files.iter_text_chunks(self._path, self.file_name, self.dialect.encoding, self._header[0]):
            if (batch := self._parse_data_rows(text, indices)) is None:
                return super().read_column_chunks(column_indices)
            limits.LONG_ROWS.check_count(row_count := row_count + len(batch), self.file_name)
            chunks.append([encode_text(batch[str(index)].combine_chunks()) for index in column_indices])
        return chunks

    def _parse_data_rows(self, text: str, indices: list[int]) -> pa.Table | None:
        """Return the columns at `indices` of `text`, or None if `iter_body` could read its lines otherwise."""
        separator, names = self.dialect.separator or "", list(map(str, indices))
        has_special_text = any(part in text for part in (f'{separator} "', "\0", "\ufeff"))
        if separator == " " or not separator.isascii() or self._margin or has_special_text:
            return None
        try:
            batch = arrow_csv.read_csv(
                pa.py_buffer(text.encode() + b"\n"),
                arrow_csv.ReadOptions(column_names=list(map(str, range(self._width))), use_threads=False),
                arrow_csv.ParseOptions(delimiter=separator),
                arrow_csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
            )
            _, last_row = next(_split_lines(iter([(0, text.rpartition("\n")[2])]), separator, self.file_name))
        except pa.ArrowInvalid, InputError:
            return None
        is_special = pc.or_(
            pc.match_substring_regex(batch["0"], _SPECIAL_FIRST_CELL),
            pc.equal(batch["0"], self._header[1].partition(CELL_DELIMITER)[0]),
        )
        has_special_row = pc.any(is_special).as_py() or self._is_footer_candidate(last_row, follows_blank_row=True)
        return None if has_special_row or len(batch) != text.count("\n") + 1 else batch


READER = Reader(open_table=TextTable, suffixes=(".csv", ".tsv"), supports_compression=True)
