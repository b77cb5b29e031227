"""Read Feather version 2, which is the Arrow IPC file format."""

from pathlib import Path

import pyarrow as pa

from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.readers.columnar import ArrowTable
from omicfreeze.readers.table import Reader
from omicfreeze.schemas.file_formats import Dialect


def _open_table(path: Path, file_name: str, dialect: Dialect) -> ArrowTable:
    size_limit, size, batches = limits.get_expansion_limit(path, dialect), 0, []
    try:
        with pa.ipc.open_file(path, options=pa.ipc.IpcReadOptions(use_threads=False)) as file:
            for index in range(file.num_record_batches):
                batches.append(file.get_batch(index))
                size_limit.check_count(size := size + batches[-1].get_total_buffer_size(), file_name)
            table = pa.Table.from_batches(batches, file.schema)
        table.validate(full=True)
        return ArrowTable(table, path, file_name, dialect, "feather")
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        message = f"is a Feather file that cannot be read ({error}). Copy or save it again."
        raise make_input_error("file.damaged", message, file_name) from None


READER = Reader(open_table=_open_table, suffixes=(".feather", ".arrow"), magic=rb"ARROW1\0\0")
