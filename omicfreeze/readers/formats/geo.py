"""Read a GEO series matrix: its `!Sample_` lines as a sample table, and its data table as a layer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.readers import files, limits
from omicfreeze.readers.annotated import FrameTable
from omicfreeze.readers.formats.text import DelimitedTable
from omicfreeze.readers.sheets import Row
from omicfreeze.readers.table import Reader, Table, TableEntry
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer

_CHARACTERISTICS = re.compile(r"characteristics_(ch\d)")
_TABLE_BEGIN, _TABLE_END = "!series_matrix_table_begin", "!series_matrix_table_end"


def _split_fields(line: str) -> list[str]:
    """Split at tabs. GEO encloses text in quotes, and does not escape the quotes within it."""
    return [field.strip().removeprefix('"').removesuffix('"').strip() for field in line.rstrip("\n").split("\t")]


def _has_accession_line(path: Path, file_name: str, dialect: Dialect) -> bool:
    lines = (line.lstrip('"') for _, line in files.iter_lines(path, file_name, dialect.encoding) if line.strip())
    preamble = takewhile(lambda line: line.startswith("!"), lines)
    return any(re.match(r'!Sample_geo_accession"?\t', line) for line in preamble)


def _read_preamble(path: Path, file_name: str, dialect: Dialect) -> tuple[list[list[str]], int | None]:
    """Return the fields of the `!Sample_` lines, and the line number of the table's header if it has rows."""
    sample_lines: list[list[str]] = []
    lines = files.iter_lines(path, file_name, dialect.encoding)
    for number, line in lines:
        fields = _split_fields(line)
        if fields[0].startswith("!Sample_"):
            sample_lines.append(fields)
            limits.TEXT_CELLS.check_count(len(sample_lines) * len(fields), file_name)
        elif fields[0] == _TABLE_BEGIN:
            next_lines = [next(lines, (0, _TABLE_END))[1] for _ in range(2)]
            return sample_lines, None if any(_TABLE_END in line for line in next_lines) else number + 1
    raise make_input_error("file.truncated", f"has no line {_TABLE_BEGIN}. Download it again.", file_name)


def _build_sample_frame(sample_lines: list[list[str]], file_name: str) -> pd.DataFrame:
    """Return a column per line, or per tag of the characteristics: their lines are not aligned between samples."""
    ids = next((values for name, *values in sample_lines if name == "!Sample_geo_accession"), None)
    if ids is None or any(len(fields) != len(ids) + 1 for fields in sample_lines):
        message = "its !Sample_ lines must include !Sample_geo_accession, and have one field per sample."
        raise make_input_error("table.ragged", message, file_name)
    field_names = {fields[0].removeprefix("!Sample_") for fields in sample_lines}
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    counts: Counter[tuple[str, int]] = Counter()
    for name, *values in sample_lines:
        name = name.removeprefix("!Sample_")
        channel = _CHARACTERISTICS.fullmatch(name)
        for sample, value in enumerate(values):
            tag, colon, tagged_value = (part.strip() for part in value.partition(":"))
            column = name
            if channel and colon and tag:
                is_qualified = channel[1] != "ch1" or tag in field_names - {"status", "type"}
                column, value = f"{tag}:{channel[1]}" if is_qualified else tag, tagged_value
            elif name in ("status", "type"):
                column = f"Sample_{name}"  # These are GEO's release status and sample type, and also common tags.
            elif channel and not value:
                continue
            repeat_count = counts[column, sample]
            counts[column, sample] += 1
            columns[f"{column}.{repeat_count}" if repeat_count else column][sample] = value
        limits.TEXT_CELLS.check_count(len(columns) * len(ids), file_name)
    return pd.DataFrame(columns, range(len(ids))).set_index("geo_accession")


class SeriesTable(DelimitedTable):
    file_format = "geo"
    orientation = "features_in_rows"
    _has_end_line = False

    def _is_comment(self, text: str) -> bool:
        self._has_end_line |= (is_end_line := text.startswith(_TABLE_END))
        return is_end_line

    def iter_body(self) -> Iterator[Row]:
        yield from super().iter_body()
        if not self._has_end_line:
            message = f"has no line {_TABLE_END}, so it is truncated. Download it again."
            raise make_input_error("file.truncated", message, self.file_name)


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    sample_lines, header_line = _read_preamble(path, file_name, dialect)
    if not isinstance(dialect, Layer):
        resolved = Dialect(format="geo", encoding=dialect.encoding, decimal=dialect.decimal or ".")
        return FrameTable(_build_sample_frame(sample_lines, file_name), file_name, resolved)
    if header_line is None:
        message = (
            "is a GEO series matrix with no measurements, as is usual for sequencing. "
            "Use it as the sample table, and a supplementary file of the series as the layer."
        )
        raise make_input_error("table.empty", message, file_name)
    update = {"separator": "\t", "decimal": dialect.decimal or ".", "header_line": header_line}
    return SeriesTable(path, file_name, dialect.model_copy(update=update))


def _list_tables(path: Path, file_name: str, dialect: Dialect) -> list[TableEntry]:
    has_rows = _read_preamble(path, file_name, dialect)[1] is not None
    return [TableEntry(is_annotation=True), *[TableEntry(is_annotation=False)] * has_rows]


READER = Reader(
    open_table=_open_table,
    suffixes=(),
    is_match=_has_accession_line,
    supports_compression=True,
    list_tables=_list_tables,
)
