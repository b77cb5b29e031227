"""Read GCTX, the HDF5 form of GCT: its column metadata as a sample table, and its matrix as a layer."""

from pathlib import Path

from omicfreeze.arrays import Matrix
from omicfreeze.readers import hdf5
from omicfreeze.readers.annotated import FrameTable, NumericTable, copy_rows
from omicfreeze.readers.formats.gct import mask_null_values
from omicfreeze.readers.table import Reader, Table, TableEntry
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer

_MATRIX, _SAMPLES, _FEATURES = "0/DATA/0/matrix", "0/META/COL", "0/META/ROW"


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    resolved = Dialect(format="gctx", decimal=".")
    with hdf5.open_hdf5(path, file_name) as file:
        samples, features = (hdf5.read_frame(file[node]["id"], file[node], file_name) for node in (_SAMPLES, _FEATURES))
    samples, notes = mask_null_values(samples)
    if not isinstance(dialect, Layer):
        return FrameTable(samples, file_name, resolved, notes)

    def fill_values(output: Matrix) -> None:
        with hdf5.open_hdf5(path, file_name) as file:
            copy_rows(file[_MATRIX], output)  # It is stored as the transpose of the GCT matrix.

    return NumericTable(samples, mask_null_values(features)[0], fill_values, dialect, file_name, resolved)


def _list_tables(path: Path, file_name: str, _: Dialect) -> list[TableEntry]:
    with hdf5.open_hdf5(path, file_name) as file:
        return [TableEntry(is_annotation=False), *[TableEntry(is_annotation=True)] * (len(file[_SAMPLES]) > 1)]


READER = Reader(
    open_table=_open_table,
    suffixes=(".gctx",),
    magic=hdf5.MAGIC,
    is_match=lambda path, file_name, _: hdf5.has_node(path, file_name, _MATRIX),
    list_tables=_list_tables,
)
