"""Tables of typed Arrow columns, for Parquet, Feather and R."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from omicfreeze.arrays import Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.readers.cells import clean_cell
from omicfreeze.readers.table import (
    UNNAMED_FIRST_COLUMN,
    Block,
    Table,
    encode_text,
    format_examples,
    make_block,
    normalize_header,
)
from omicfreeze.schemas.file_formats import Dialect, FileFormat
from omicfreeze.schemas.summaries import Note

_COLUMNS_PER_BATCH = 2000
_CELLS_PER_BATCH = 200_000
_BYTES_PER_NUMBER, _BYTES_PER_TEXT_CELL = 4, 100


def is_numeric(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_boolean(dtype))


def _get_decoded_size(column: pa.Array) -> int:
    """Return the size of `column` in bytes once its dictionary, if any, is decoded."""
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return int(column.nbytes)
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)


class ColumnarTable(Table):
    """The fields of `schema`. An index that pandas stored becomes the first columns."""

    def __init__(
        self, schema: pa.Schema, row_count: int, path: Path, file_name: str, dialect: Dialect, file_format: FileFormat
    ) -> None:
        self.file_name, self.dialect = file_name, Dialect(format=file_format, decimal=dialect.decimal or ".")
        self._row_count, self._types = row_count, schema.types
        limits.COLUMNS.check_count(len(schema), file_name)
        limits.LONG_ROWS.check_count(row_count, file_name)
        self.size_limit = limits.get_expansion_limit(path, dialect)
        self.size_limit.check_count(row_count * len(schema) * _BYTES_PER_NUMBER, file_name)
        levels, names = (schema.pandas_metadata or {}).get("index_columns", []), schema.names
        ranges = {
            str(level["name"] or ""): range(level["start"], level["stop"], level["step"])
            for level in levels
            if isinstance(level, dict) and self._is_id_range(level, dialect)
        }
        # The metadata is stale if the table was filtered outside pandas.
        ranges = {name: values for name, values in ranges.items() if len(values) == row_count}
        if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
            message = f"Columns of lists or records are left out: {format_examples(nested)}."
            self.notes = [Note(code="table.nested_columns", message=message)]
        fields = [index for index, dtype in enumerate(self._types) if not pa.types.is_nested(dtype)]
        fields.sort(key=lambda index: names[index] not in levels)
        self._sources: list[int | range] = [*ranges.values(), *fields]
        labels = ["" if names[index].startswith("__index_level_") else clean_cell(names[index]) for index in fields]
        self.columns = normalize_header([*ranges, *labels])
        if not self.columns:
            raise make_input_error("table.empty", "has no column of numbers or text.", file_name)

    def _is_id_range(self, level: dict[str, object], dialect: Dialect) -> bool:
        """Return whether a RangeIndex holds ids. The default one, 0, 1, ..., would match numeric ids by accident."""
        if level["name"] is not None or getattr(dialect, "id", None) == UNNAMED_FIRST_COLUMN:
            return True
        return (level["start"], level["step"]) != (0, 1) and dialect.reader_version != 1

    @abstractmethod
    def iter_batches(self, fields: list[int], batch_size: int) -> Iterator[Sequence[pa.Array]]:
        """Yield the schema's `fields`, at most `batch_size` rows at a time."""

    @abstractmethod
    def read_fields(self, fields: list[int]) -> Sequence[pa.ChunkedArray]:
        """Return all rows of the schema's numeric `fields`."""

    def _iter_columns(self, column_indices: Ints) -> Iterator[list[pa.Array]]:
        sources = [self._sources[index] for index in column_indices]
        fields = [source for source in sources if isinstance(source, int)]
        row_offset, size = 0, self._row_count * len(sources) * _BYTES_PER_TEXT_CELL
        self.size_limit.check_count(size, self.file_name)
        if not fields:
            yield [pa.array(source) for source in sources]
            return
        for batch in self.iter_batches(fields, _CELLS_PER_BATCH // len(sources) + 1):
            size += sum(map(_get_decoded_size, batch))
            self.size_limit.check_count(size, self.file_name)
            rows, arrays = slice(row_offset, row_offset + len(batch[0])), map(_decode_dictionary, batch)
            yield [pa.array(source[rows]) if isinstance(source, range) else next(arrays) for source in sources]
            row_offset = rows.stop

    def iter_blocks(self, column_indices: Ints) -> Iterator[Block]:
        limits.check_shape(self._row_count, len(self._types), self.file_name)
        row_offset = 0
        for columns in self._iter_columns(column_indices):
            yield make_block([column.to_pylist() for column in columns], self.dialect.decimal or ".", row_offset)
            row_offset += len(columns[0])

    def read_column_chunks(self, column_indices: Ints) -> list[list[pa.Array]]:
        batches = self._iter_columns(column_indices)
        return [[encode_text(self._format_column(column)) for column in columns] for columns in batches]

    def _format_column(self, column: pa.Array) -> pa.Array:
        """Return `column` itself if Arrow's cast to text parses to the same values, and otherwise its text."""
        dtype, decimal = column.type, self.dialect.decimal or "."
        is_text = pa.types.is_string(dtype) or pa.types.is_large_string(dtype)
        if is_text or pa.types.is_integer(dtype) or (dtype in (pa.float32(), pa.float64()) and decimal == "."):
            return column
        return make_block([column.to_pylist()], decimal).cells

    def read_numeric_columns(self) -> tuple[Matrix, Ints]:
        limits.check_shape(self._row_count, len(self._types), self.file_name)
        fields = {
            index: source
            for index, source in enumerate(self._sources)
            if isinstance(source, int) and is_numeric(self._types[source])
        }
        numbers = np.empty((len(self.columns), self._row_count), np.float32)
        with np.errstate(over="ignore"):
            for indices in batched(fields, _COLUMNS_PER_BATCH, strict=False):
                for index, column in zip(indices, self.read_fields([fields[i] for i in indices]), strict=True):
                    numbers[index] = column.to_numpy().astype(np.float64)
        return numbers.T, np.array(list(fields), np.int64)


def _decode_dictionary(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


class ArrowTable(ColumnarTable):
    """A table that is in memory."""

    def __init__(self, table: pa.Table, path: Path, file_name: str, dialect: Dialect, file_format: FileFormat) -> None:
        super().__init__(table.schema, table.num_rows, path, file_name, dialect, file_format)
        self._table = table

    def iter_batches(self, fields: list[int], batch_size: int) -> Iterator[Sequence[pa.Array]]:
        return (batch.columns for batch in self._table.select(fields).to_batches(batch_size) if len(batch))

    def read_fields(self, fields: list[int]) -> Sequence[pa.ChunkedArray]:
        return [self._table.column(field) for field in fields]
