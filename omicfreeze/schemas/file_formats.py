"""The registered file formats, and the dialect that a protocol declares and a manifest records for a file."""

from typing import Annotated, Final, Literal

from pydantic import AfterValidator, Field

from omicfreeze.schemas.record import Record

Orientation = Literal["samples_in_rows", "features_in_rows"]
FileFormat = Literal[
    "text", "gct", "xlsx", "parquet", "h5ad", "h5mu", "feather", "gctx", "biom", "geo", "adat", "olink", "maf", "rdata"
]
"""The registry of file formats. Each name is a module of `omicfreeze.readers.formats` that defines `READER`."""
DecimalMark = Literal[".", ","]
READER_VERSION: Final = 2


def _validate_separator(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t"}.get(value, value)
    if len(value) != 1 or value in '"\r\n\0':
        raise ValueError('must be one character other than a quote or a line end, such as ",", ";" or "\\t"')
    return value


class Dialect(Record):
    """How a file is parsed. An omitted key is detected; the manifest records every key that applies to the format."""

    format: FileFormat | None = None
    """The file format. It is detected from the content, so a protocol never needs to set it."""
    encoding: str | None = None
    """The text encoding, such as `"shift_jis"`. UTF-8, Windows-1252, and UTF-16 or UTF-32 with a byte-order mark are
    detected.
    """
    separator: Annotated[str, AfterValidator(_validate_separator)] | None = None
    """The character between cells. Tab, semicolon, comma, vertical bar and runs of spaces are detected."""
    decimal: DecimalMark | None = None
    """The decimal mark. Set it if reading stops with `number.ambiguous`."""
    header_line: Annotated[int, Field(ge=0)] | None = None
    """The line or sheet row with the column names, from 1. By default, the first that is not a title or comment. With 0
    the table has no header, and its columns are named `@1`, `@2` and so on.
    """
    orientation: Orientation | None = Field(default=None, exclude_if=lambda value: value is None)
    """`"features_in_rows"` for a sample table with one column per sample. It is detected if the names that the protocol
    uses are in the first column.
    """
    sheet: str | None = None
    """The sheet of a workbook. Required if several visible sheets contain a table."""
    modality: str | None = None
    """The modality of a MuData file. Required if it has several."""
    member: str | None = None
    """The file within a ZIP archive: its path, or the end of it. Required if there are several."""
    element: str | None = None
    """The table within an R file, such as `"counts"` or `"train/mrna"`, or an AnnData matrix other than `X`, such as
    `"layers/counts"` or `"raw/X"`. Required if there are several, and none is `X`.
    """
    reader_version: Literal[1, 2] | None = None
    """The version of the rules that decode the file, which a refit reuses. A protocol never needs to set it."""

    def selects_table(self, resolved: Dialect) -> bool:
        """Return whether these keys select the table that `resolved` describes, given the same file."""
        is_member = self.member is None or f"/{resolved.member}".endswith(f"/{self.member}")
        return is_member and self.sheet in (None, resolved.sheet) and self.element in (None, resolved.element)
