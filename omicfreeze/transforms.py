"""Transforms of a layer. Each is a function of one sample, so none can leak information between folds."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix

BLOCK_CELL_COUNT = 1 << 20


def iter_row_blocks(values: Matrix) -> Iterator[Matrix]:
    """Yield views of about `BLOCK_CELL_COUNT` cells, so that no temporary array is as large as `values`."""
    step = max(1, BLOCK_CELL_COUNT // max(1, values.shape[1]))
    return (values[start : start + step] for start in range(0, len(values), step))


def _compute_log2p1(values: Floats) -> Floats:
    return np.asarray(np.log1p(values) / np.log(2))


def _compute_log_cpm(values: Floats) -> Floats:
    total = np.nansum(values, axis=1, keepdims=True)
    return _compute_log2p1(values * 1e6 / np.where(total > 0, total, 1))


def _compute_clr(values: Floats) -> Floats:
    """Return centred log-ratios. Zeros become half the row's least positive value, so the row's scale is irrelevant."""
    min_positive = np.min(values, axis=1, keepdims=True, where=values > 0, initial=np.inf)
    logs = np.log(np.maximum(values / np.where(np.isinf(min_positive), 1, min_positive), 0.5))
    observed_count = np.maximum((~np.isnan(logs)).sum(axis=1, keepdims=True), 1)
    return np.asarray(logs - np.nansum(logs, axis=1, keepdims=True) / observed_count)


def _draw_subsample(counts: Ints, depth: int) -> Ints:
    """Draw `depth` of `counts` without replacement, by hypergeometric splits down a binary tree of the features."""
    seed = np.frombuffer(hashlib.sha256(counts.astype("<i8").tobytes()).digest(), "<u4")
    generator = np.random.RandomState(seed)  # Unlike `Generator`, its stream is the same in every NumPy release.
    levels = [np.pad(counts, (0, (1 << (len(counts) - 1).bit_length()) - len(counts)))]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    drawn = np.array([depth], np.int64)
    for totals in reversed(levels[:-1]):
        left, is_drawn = np.zeros_like(drawn), drawn > 0
        left[is_drawn] = generator.hypergeometric(totals[::2][is_drawn], totals[1::2][is_drawn], drawn[is_drawn])
        drawn = np.column_stack([left, drawn - left]).ravel()
    return drawn[: len(counts)]


def rarefy_counts(values: Matrix, depth: int) -> None:
    """Subsample in place each row whose rounded counts exceed `depth` in total. A row's counts seed its draw.

    Zeros take no part, because a long table has a feature only if some other sample does.
    """
    for row in values:
        is_counted = np.rint(row, out=row) > 0
        counts = row[is_counted].astype(np.int64)
        row[is_counted] = _draw_subsample(counts, depth) if counts.sum() > depth else counts


TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "log2p1": _compute_log2p1,
    "clr": _compute_clr,
    "log_cpm": _compute_log_cpm,
}


def apply_transform(values: Matrix, name: str | None) -> Matrix:
    """Apply the transform `name` to `values` in place. Canonicalize zeros and NaNs, because the result is hashed."""
    for block in iter_row_blocks(values):
        if name:
            block[:] = TRANSFORMS[name](block.astype(np.float64))
        block += 0
        np.copyto(block, np.nan, where=np.isnan(block))
    return values
