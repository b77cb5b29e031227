"""The files of the layer cache: a matrix, or a view that selects rows of another matrix."""

import json
from pathlib import Path

import numpy as np

from omicfreeze.arrays import Ints, Matrix

VIEW_SUFFIX = ".view"


def serialize_view(base_digest: str, rows: Ints) -> bytes:
    return json.dumps([base_digest, rows.tolist()], separators=(",", ":")).encode()


def load_layer(path: Path, rows: Ints | slice = slice(None)) -> Matrix:
    """Return `rows` of the layer that is cached as `path`, or as a view beside it. Other rows are not read."""
    if not path.exists():
        base_digest, base_rows = json.loads(path.with_suffix(VIEW_SUFFIX).read_bytes())
        path, rows = path.with_stem(base_digest), np.array(base_rows, dtype=np.int64)[rows]
    return np.asarray(np.load(path, mmap_mode="r"))[rows]
