"""Digests of missingness, with which an auditor verifies the input masks of each fit without the data."""

import hashlib
from collections.abc import Mapping

import numpy as np

from omicfreeze.arrays import Ints, Matrix

CELLS_PER_BLOCK = 1 << 20


def hash_row_masks(values: Matrix) -> Ints:
    """Return a 64-bit hash of the NaN mask of each row of `values`."""
    step = CELLS_PER_BLOCK // max(values.shape[1], 1) + 1
    blocks = (np.packbits(np.isnan(values[start : start + step]), axis=1) for start in range(0, len(values), step))
    hashes = b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for block in blocks for row in block)
    return np.frombuffer(hashes, dtype="<i8")


def compute_mask_digest(training: Mapping[str, Ints], held_out: Mapping[str, Ints]) -> str:
    """Return the digest of one fit, from the `hash_row_masks` of its `training` and `held_out` rows by layer."""
    digest = hashlib.sha256()
    for masks in (training, held_out):
        for layer in sorted(masks):
            digest.update(masks[layer].astype("<i8").tobytes())
    return digest.hexdigest()
