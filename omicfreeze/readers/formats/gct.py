"""Read GCT: delimited text below a version line and a shape line."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.readers import files, limits
from omicfreeze.readers.formats.text import DelimitedTable
from omicfreeze.readers.sheets import CELL_DELIMITER, Row, Sheet
from omicfreeze.readers.table import Reader, TableEntry, format_examples
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

_VERSION_LINE = re.compile(r'"?#1\.[23]"?[\s,;]*$')
_NULL_VALUES = ("-666", "-666.0", -666)


def mask_null_values(metadata: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Return `metadata` with blanks for the null value of GCT and GCTX, and a note if there are any."""
    is_null = metadata.isin(_NULL_VALUES)
    names = format_examples(metadata.columns[is_null.any()].tolist())
    message = f"GCT's null value -666 is read as missing in {is_null.sum().sum():,} cells, of {names}."
    notes = [Note(code="table.null_value", message=message)] if names else []
    return metadata.astype(object).mask(is_null, ""), notes


class GctTable(DelimitedTable):
    """Version 1.2 has one Description column. Version 1.3 declares its descriptor columns and annotation rows."""

    file_format = "gct"
    orientation = "features_in_rows"

    def __init__(self, path: Path, file_name: str, dialect: Dialect) -> None:
        super().__init__(path, file_name, dialect.model_copy(update={"header_line": 3}))

    def _read_header(self) -> None:
        shape = next(islice(self.iter_rows(), 1, 2), (2, ""))[1].replace(CELL_DELIMITER, " ").split()
        if len(shape) not in (2, 4) or not all(re.fullmatch(r"[0-9]{1,12}", count) for count in shape):
            message = "line 2 of a GCT file must give its numbers of rows and columns."
            raise make_input_error("gct.shape", message, self.file_name)
        self._feature_count, sample_count, descriptor_count, self.annotation_count = [*map(int, shape), 1, 0][:4]
        limits.check_shape(self._feature_count, sample_count, self.file_name)
        super()._read_header()
        self._check_count(sample_count, len(self.columns) - 1 - descriptor_count, "samples")
        self.descriptor_columns = range(1 + descriptor_count)

    def _check_count(self, expected: int, actual: int, unit: str) -> None:
        if expected != actual:
            message = (
                f"line 2 declares {expected} {unit}, but the file has {actual}. "
                "If it is truncated, fetch it again. If it was edited, correct line 2."
            )
            raise make_input_error("gct.shape", message, self.file_name)

    def iter_body(self) -> Iterator[Row]:
        row_count = 0
        for row in islice(super().iter_body(), self.annotation_count, None):
            row_count += 1
            yield row
        self._check_count(self._feature_count, row_count, "features")

    def read_sample_table(self, dialect: Dialect) -> Sheet:
        """Return the annotation rows of version 1.3, transposed to one row per sample."""
        annotations = [text.split(CELL_DELIMITER) for _, text in islice(super().iter_body(), self.annotation_count)]
        start = len(self.descriptor_columns)
        frame = pd.DataFrame([row[start:] for row in annotations], [row[0] for row in annotations]).T
        frame, notes = (frame, []) if dialect.reader_version == 1 else mask_null_values(frame)
        rows = [[self.columns[0], *frame.columns], *frame.set_axis(self.columns[start:]).itertuples()]
        table = Sheet(lambda: enumerate(map(CELL_DELIMITER.join, rows), 3), self.file_name, self.dialect)
        table.notes = notes
        return table


def _has_version_line(path: Path, file_name: str, dialect: Dialect) -> bool:
    return bool(_VERSION_LINE.match(files.read_first_line(path, file_name, dialect)))


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Sheet:
    table = GctTable(path, file_name, dialect)
    return table.read_sample_table(dialect) if table.annotation_count and not isinstance(dialect, Layer) else table


def _list_tables(path: Path, file_name: str, dialect: Dialect) -> list[TableEntry]:
    if GctTable(path, file_name, dialect).annotation_count:
        return [TableEntry(is_annotation=False), TableEntry(is_annotation=True)]
    return [TableEntry()]


READER = Reader(
    open_table=_open_table,
    suffixes=(".gct",),
    is_match=_has_version_line,
    supports_compression=True,
    list_tables=_list_tables,
)
