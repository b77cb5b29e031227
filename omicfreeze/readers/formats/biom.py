"""Read BIOM 1 (JSON) and 2 (HDF5): the sample metadata as a sample table, and the counts as a layer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.readers import files, hdf5, limits
from omicfreeze.readers.annotated import FrameTable, NumericTable, copy_rows
from omicfreeze.readers.table import Reader, Table, TableEntry
from omicfreeze.readers.unsupported import make_unsupported_error
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer

type _Content = tuple[pd.DataFrame, pd.DataFrame, Any]
"""The sample metadata, the observation metadata, and the matrix of samples by observations."""

_JSON_MAGIC = rb'\s*\{\s*"(id|format\w*|type|generated_by|date|comment|rows|columns|matrix_\w+|shape|data)"\s*:'


def _make_frame(ids: list[Any], records: list[Any]) -> pd.DataFrame:
    rows = [
        {key: ";".join(map(str, value)) if isinstance(value, list) else value for key, value in (record or {}).items()}
        for record in records
    ]
    return pd.DataFrame(rows, pd.Index(ids, name="id"))


@contextmanager
def _convert_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        message = f"is a truncated or invalid BIOM file ({error}). Copy or write it again."
        raise make_input_error("file.damaged", message, file_name) from None


def _read_json(path: Path, file_name: str) -> _Content:
    from scipy import sparse

    limits.JSON.check_count(path.stat().st_size, file_name)
    with _convert_errors(file_name):
        document = json.loads(path.read_bytes())
        if "matrix_type" not in document:
            remedy = "Load it with pandas.read_json(), and write the table as CSV or Parquet"
            raise make_unsupported_error("a JSON file that is not BIOM", remedy, file_name)
        samples, observations = (
            _make_frame([item["id"] for item in document[axis]], [item.get("metadata") for item in document[axis]])
            for axis in ("columns", "rows")
        )
        shape, data = (len(samples), len(observations)), np.array(document["data"], np.float64)
        if document["matrix_type"] == "dense":
            return samples, observations, data.T
        rows, columns, values = data.reshape(len(data), 3).T
        return samples, observations, sparse.csr_array((values, (columns.astype(int), rows.astype(int))), shape)


def _read_hdf5_axis(group: Any, file_name: str) -> pd.DataFrame:
    metadata = group.get("metadata", {})
    if not hasattr(metadata, "dtype"):
        return hdf5.read_frame(group["ids"], metadata, file_name)
    ids = hdf5.read_frame(group["ids"], {}, file_name).index.tolist()
    return _make_frame(ids, json.loads(metadata[0]) or [None] * len(ids))  # Version 2.0 stores one JSON string.


def _read_hdf5(path: Path, file_name: str) -> _Content:
    from scipy import sparse

    with hdf5.open_hdf5(path, file_name) as file:
        samples, observations = (_read_hdf5_axis(file[axis], file_name) for axis in ("sample", "observation"))
        datasets = [file["sample/matrix"][name] for name in ("data", "indices", "indptr")]
        limits.CELLS.check_count(max(dataset.size for dataset in datasets), file_name)
        matrix = sparse.csr_array(tuple(dataset[:] for dataset in datasets), (len(samples), len(observations)))
        matrix.check_format(full_check=True)
    return samples, observations, matrix


def _is_hdf5(path: Path, file_name: str) -> bool:
    return files.read_head_bytes(path, file_name)[0].startswith(b"\x89HDF")


def _read_content(path: Path, file_name: str) -> _Content:
    return (_read_hdf5 if _is_hdf5(path, file_name) else _read_json)(path, file_name)


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    samples, observations, matrix = _read_content(path, file_name)
    resolved = Dialect(format="biom", decimal=".")
    if not isinstance(dialect, Layer):
        return FrameTable(samples, file_name, resolved)
    fill_values = _convert_errors(file_name)(lambda output: copy_rows(matrix, output))
    return NumericTable(samples, observations, fill_values, dialect, file_name, resolved)


def _list_tables(path: Path, file_name: str, _: Dialect) -> list[TableEntry]:
    has_metadata = not _read_content(path, file_name)[0].empty
    return [TableEntry(is_annotation=False), *[TableEntry(is_annotation=True)] * has_metadata]


READER = Reader(
    open_table=_open_table,
    suffixes=(".biom", ".qza"),
    magic=hdf5.MAGIC + b"|" + _JSON_MAGIC,
    is_match=lambda path, file_name, _: hdf5.has_node(path, file_name, "observation/matrix"),
    list_tables=_list_tables,
)
