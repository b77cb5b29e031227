"""Open HDF5 files, in which AnnData, MuData, BIOM 2 and GCTX are stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits

MAGIC = rb"\x89HDF"


def import_extra(module_name: str, file_name: str) -> Any:
    try:
        return import_module(module_name)
    except ImportError:
        message = "reading HDF5 (AnnData, MuData, BIOM 2 and GCTX) needs an extra: install `omicfreeze[mudata]`."
        raise make_input_error("file.needs_extra", message, file_name) from None


@contextmanager
def open_hdf5(path: Path, file_name: str) -> Iterator[Any]:
    try:
        with import_extra("h5py", file_name).File(path, "r") as file:
            yield file
    except (OSError, KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
        message = f"is a truncated or invalid HDF5 file ({error}). Copy or write it again."
        raise make_input_error("file.damaged", message, file_name) from None


def has_node(path: Path, file_name: str, node: str) -> bool:
    with open_hdf5(path, file_name) as file:
        return node in file


def _read_vector(dataset: Any, file_name: str) -> list[Any]:
    """Return one value per row. A row of several strings, such as the ranks of a lineage, is joined by semicolons."""
    limits.ROWS.check_count(len(dataset), file_name)
    limits.TEXT_CELLS.check_count(dataset.size, file_name)
    if dataset.dtype.kind not in "OS":
        return list(np.asarray(dataset).astype(str).astype(np.float64) if dataset.dtype.kind == "f" else dataset[:])
    texts = dataset.asstr("utf-8")[:]
    return [";".join(filter(None, row)) for row in texts] if texts.ndim > 1 else list(texts)


def read_frame(ids: Any, metadata: Any, file_name: str) -> pd.DataFrame:
    """Return the datasets of the group `metadata` as columns, indexed by the dataset `ids`."""
    columns = {name: _read_vector(dataset, file_name) for name, dataset in metadata.items() if dataset != ids}
    return pd.DataFrame(columns, pd.Index(_read_vector(ids, file_name), name="id"))
