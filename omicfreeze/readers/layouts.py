"""The interface of a format that is a convention within a table, such as an Olink export in CSV, xlsx or Parquet."""

from collections.abc import Callable
from dataclasses import dataclass

from omicfreeze.readers.table import Table
from omicfreeze.schemas.file_formats import Dialect


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A module of `omicfreeze.readers.formats` may define this as its `READER`, in place of a `Reader`.

    Attributes
    ----------
    is_match : callable
        Return whether a table, opened by the reader of its file, has this layout.
    convert_table : callable
        Given that table and the declared dialect, return the table to read.
    suffixes : tuple of str
        As in `Reader`.
    """

    is_match: Callable[[Table], bool]
    convert_table: Callable[[Table, Dialect], Table]
    suffixes: tuple[str, ...] = ()
