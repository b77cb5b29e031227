"""Size limits on input files. Each is above the sizes that occur in cohort studies."""

from dataclasses import dataclass
from pathlib import Path

from omicfreeze.errors import make_input_error
from omicfreeze.schemas.file_formats import Dialect


@dataclass(frozen=True)
class Limit:
    maximum: int
    unit: str
    remedy: str = "Filter or split the table"

    def check_count(self, count: int, file_name: str) -> None:
        if count > self.maximum:
            message = f"holds more than {self.maximum:,} {self.unit}, which is the limit. {self.remedy}."
            raise make_input_error("table.too_large", message, file_name)


ROWS = Limit(5_000_000, "rows", "Filter or split the table. If it is a long table, set `id`, `feature_id` and `value`")
LONG_ROWS = Limit(200_000_000, "rows of a long table")
COLUMNS = Limit(2_000_000, "columns")
CELLS = Limit(1_000_000_000, "cells")
TEXT_CELLS = Limit(50_000_000, "cells of text")
LINE = Limit(64_000_000, "characters in one row")
TEXT = Limit(16_000_000_000, "bytes of uncompressed text")
WORKBOOK = Limit(1_000_000_000, "bytes of uncompressed workbook")
SHEET_CELLS = Limit(50_000_000, "cells in one sheet's used range")
JSON = Limit(500_000_000, "bytes of JSON", "Convert it with `biom convert --to-hdf5`")
R_DATA = Limit(4_000_000_000, "bytes of uncompressed R data", "Save the table with arrow::write_parquet()")

_MIN_EXPANDED_SIZE, _MAX_EXPANSION_RATIO = 64_000_000, 500


def get_expansion_limit(path: Path, dialect: Dialect) -> Limit:
    """Return the limit on the decoded size of a binary file, which keeps its cost proportional to its size on disk."""
    maximum = max(_MIN_EXPANDED_SIZE, _MAX_EXPANSION_RATIO * path.stat().st_size)
    if dialect.reader_version == 1 or maximum > TEXT.maximum:
        return TEXT
    return Limit(maximum, "bytes when decoded, for its size on disk", "If that is intended, save the table as CSV")


def check_shape(row_count: int, column_count: int, file_name: str) -> None:
    ROWS.check_count(row_count, file_name)
    COLUMNS.check_count(column_count, file_name)
    CELLS.check_count(row_count * column_count, file_name)
