"""Read Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from omicfreeze.errors import make_input_error
from omicfreeze.readers.columnar import ColumnarTable
from omicfreeze.readers.table import Reader
from omicfreeze.schemas.file_formats import Dialect


@contextmanager
def _convert_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        message = f"is a Parquet file that cannot be read ({error}). Copy or save it again."
        raise make_input_error("file.damaged", message, file_name) from None


class ParquetTable(ColumnarTable):
    def __init__(self, path: Path, file_name: str, dialect: Dialect) -> None:
        with _convert_errors(file_name):
            self._path, self._file = path, pq.ParquetFile(path)
            schema, metadata = self._file.schema_arrow, self._file.metadata
            self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            # Arrow reads each row group in full, regardless of the total in `metadata.num_rows`.
            super().__init__(schema, sum(group.num_rows for group in self._groups), path, file_name, dialect, "parquet")
        self.size_limit.check_count(sum(group.total_byte_size for group in self._groups), file_name)
        self._names = schema.names
        if len(set(self._names)) < len(self._names):
            raise make_input_error("table.repeated_column", "repeats a column name. Make the names unique.", file_name)

    def _plan_text_decoding(self, names: set[str]) -> tuple[list[str], int]:
        """Return the columns to read as dictionaries, and an upper bound on the bytes per row of the other text."""
        dictionary_columns, row_size = [], 1
        for index, column in enumerate(self._file.schema):
            if column.path in names and column.physical_type.endswith("BYTE_ARRAY"):
                chunks = [group.column(index) for group in self._groups]
                if column.length > 0:
                    row_size += column.length
                elif any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks):
                    row_size += max(chunk.total_uncompressed_size for chunk in chunks)
                elif not any("DELTA_LENGTH_BYTE_ARRAY" in chunk.encodings for chunk in chunks):
                    dictionary_columns.append(column.path)
        return dictionary_columns, row_size

    def iter_batches(self, fields: list[int], batch_size: int) -> Iterator[Sequence[pa.Array]]:
        names = [self._names[field] for field in fields]
        with _convert_errors(self.file_name):
            # Repeated text is stored once, so its size must be known before a batch of it is decoded.
            dictionary_columns, row_size = self._plan_text_decoding(set(names))
            batch_size = min(batch_size, self.size_limit.maximum // row_size + 1)
            file = pq.ParquetFile(self._path, metadata=self._file.metadata, read_dictionary=dictionary_columns)
            for batch in file.iter_batches(batch_size, columns=names, use_threads=False):
                yield [batch[name] for name in names]

    def read_fields(self, fields: list[int]) -> Sequence[pa.ChunkedArray]:
        names = [self._names[field] for field in fields]
        with _convert_errors(self.file_name):
            table = self._file.read(names, use_threads=False)
        return [table[name] for name in names]


READER = Reader(open_table=ParquetTable, suffixes=(".parquet",), magic=rb"PAR1[^\n]{0,3}[\x00-\x08]")
