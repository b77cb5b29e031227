"""Standardisation that is fitted on training rows only, and applied to one block of features at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.interface import Rows
from omicfreeze.compiled import compile_kernel

MAX_STANDARD_SCORE = 5.0
"""Without clipping, a feature with only rounding noise in the training rows can reach 1e13 in a held-out row."""
FEATURE_BLOCK_SIZE = 2048
_FLOAT32 = np.finfo(np.float32)


def iter_feature_blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + FEATURE_BLOCK_SIZE) for start in range(0, count, FEATURE_BLOCK_SIZE))


def has_layer(rows: Rows, layer: str) -> Bools:
    """Return a mask of the `rows` that have any observed value in `layer`."""

    def compute_mask() -> Bools:
        values = rows.layers[layer]
        return np.asarray(~np.isnan(np.fmax.reduce(values, axis=1, initial=np.nan, dtype=np.float32)))

    return rows.get_layer_source(layer).get_or_compute(("has layer", layer), compute_mask)


def has_any_layer(rows: Rows, layers: Iterable[str]) -> Bools:
    return np.asarray(np.any([has_layer(rows, layer) for layer in layers], axis=0))


@dataclass(frozen=True, eq=False)
class Scaling:
    """The mean (`centre`) and standard deviation (`spread`) of the `columns` that vary among the training rows."""

    columns: Ints
    centre: Matrix
    spread: Matrix

    def __len__(self) -> int:
        return len(self.columns)

    def select_features(self, indices: Ints) -> Scaling:
        return Scaling(self.columns[indices], self.centre[indices], self.spread[indices])

    def standardize_values(self, values: Matrix, block: slice = slice(None)) -> Matrix:
        """Return clipped standard scores of `columns[block]`, with 0 (the training mean) for a missing value."""
        scores = values.take(self.columns[block], axis=1).astype(np.float32, copy=False)
        _standardize_in_place(scores, self.centre[block], self.spread[block])
        return scores


@compile_kernel()
def _standardize_in_place(values: Matrix, centre: Matrix, spread: Matrix) -> None:
    limit, zero = np.float32(MAX_STANDARD_SCORE), np.float32(0)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            score = (values[row, column] - centre[column]) / spread[column]
            score = limit if score > limit else score
            score = -limit if score < -limit else score
            values[row, column] = score if score == score else zero


@compile_kernel()
def _accumulate_moments(values: Matrix, count: Floats, mean: Floats, squares: Floats) -> None:
    """Run Welford's algorithm over the observed `values`. `count`, `mean` and `squares` must start at zero."""
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            is_observed = values[row, column] == values[row, column]
            deviation = values[row, column] - mean[column] if is_observed else 0.0
            count[column] += is_observed
            step = deviation / max(count[column], 1.0)
            mean[column] += step
            squares[column] += deviation * (deviation - step)


def compute_moments(values: Matrix) -> Floats:
    """Return each feature's observed count, mean and sum of squared deviations, with shape (3, features)."""
    sums = np.zeros((3, values.shape[1]))
    _accumulate_moments(values, *sums)
    return sums


def get_moments(rows: Rows, layer: str) -> Floats:
    return rows.get_layer_source(layer).get_or_compute(("moments", layer), lambda: compute_moments(rows.layers[layer]))


def get_scaling(rows: Rows, layer: str) -> Scaling:
    def fit_scaling() -> Scaling:
        count, mean, squares = get_moments(rows, layer)
        spread = np.sqrt(squares / np.maximum(count, 1))
        # A standard deviation within the last bit of the mean is rounding error.
        columns = np.flatnonzero(spread > _FLOAT32.eps * np.abs(mean) + _FLOAT32.tiny)
        return Scaling(columns, mean[columns].astype(np.float32), spread[columns].astype(np.float32))

    return rows.get_layer_source(layer).get_or_compute(("scaling", layer), fit_scaling)
