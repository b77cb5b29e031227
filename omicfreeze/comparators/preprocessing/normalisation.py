"""ComBat batch adjustment (Johnson, Li and Rabinovic 2007) and quantile normalisation (Bolstad and others 2003).

ComBat uses parametric priors and no covariates: a batch's shift and variance in each feature are shrunk towards their
means over all features.
"""

from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.interface import NO_BATCH, Rows
from omicfreeze.comparators.operators.graph import (
    Operator,
    ReadLayer,
    Scope,
    Values,
)
from omicfreeze.comparators.preprocessing.transform import LayerTransform
from omicfreeze.comparators.scaling import compute_moments, has_layer


def _compute_relative_ranks(observed: Matrix) -> Floats:
    """Return ranks scaled to [0, 1]. Ties get their mean rank, and a single value gets 0.5."""
    inverse, counts = np.unique(observed, return_inverse=True, return_counts=True)[1:]
    ranks = counts.cumsum() - (counts + 1) / 2
    return np.asarray(ranks[inverse] / (len(observed) - 1)) if len(observed) > 1 else np.full(len(observed), 0.5)


class NormalizeQuantiles(Operator):
    """Each value's quantile within its row, mapped to the distribution of the sorted values in `reference`."""

    source: Operator
    reference: Floats

    def compute_values(self, scope: Scope) -> Values:
        result, grid = scope.evaluate(self.source).copy(), np.linspace(0, 1, len(self.reference))
        for row_values in result:
            is_observed = ~np.isnan(row_values)
            row_values[is_observed] = np.interp(_compute_relative_ranks(row_values[is_observed]), grid, self.reference)
        return result


def fit_quantile_normaliser(rows: Rows, layer: str) -> LayerTransform:
    """Map each row to the training rows' mean distribution. NaN is assumed missing at random, and stays NaN."""
    values, present = rows.layers[layer], np.flatnonzero(has_layer(rows, layer))
    grid, reference = np.linspace(0, 1, values.shape[1]), np.zeros(values.shape[1])
    for row in present:
        observed = np.sort(values[row, ~np.isnan(values[row])])
        reference += np.interp(grid, np.linspace(0, 1, len(observed)), observed) / len(present)
    return LayerTransform(layer, rows.features[layer], NormalizeQuantiles(ReadLayer(layer), reference))


MAX_ITERATIONS = 200
TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class _BatchEffect:
    """The effect of one batch, on the scale of the pooled standard scores."""

    shift: Floats
    variance: Floats


def _estimate_batch_effect(count: Floats, shift: Floats, squares: Floats) -> _BatchEffect | None:
    """Return posterior means from each feature's within-batch moments, or None if under two have a variance."""
    shifts, variances = shift[count > 0], squares[count > 1] / (count[count > 1] - 1)
    if len(variances) < 2:
        return None
    shift_variance, mean = shifts.var(ddof=1), variances.mean()
    shape = 2 + mean**2 / max(variances.var(ddof=1), 1e-12)
    variance = np.where(count > 1, squares / np.maximum(count - 1, 1), mean)
    for _ in range(MAX_ITERATIONS):
        shrunk = (count * shift_variance * shift + variance * shifts.mean()) / (count * shift_variance + variance)
        residual_squares = squares + count * (shift - shrunk) ** 2
        variance, previous = (residual_squares / 2 + mean * (shape - 1)) / (count / 2 + shape - 1), variance
        if np.abs(variance / previous - 1).max() < TOLERANCE:
            break
    return _BatchEffect(shrunk, variance)


def fit_combat(rows: Rows, layer: str) -> LayerTransform:
    """Adjust each batch with at least two training samples to the pooled mean and variance.

    Samples of other batches, and features that are constant within some batch, are not changed.
    """
    values, batches = rows.layers[layer], np.where(has_layer(rows, layer), rows.batches, NO_BATCH)
    codes, sizes = np.unique(batches[batches != NO_BATCH], return_counts=True)
    codes, sizes = codes[sizes > 1], sizes[sizes > 1]
    if len(codes) < 2:
        return LayerTransform(layer, rows.features[layer], ReadLayer(layer))
    by_batch = np.stack([compute_moments(values[batches == code]) for code in codes], axis=1)
    columns = np.flatnonzero(((by_batch[0] < 2) | (by_batch[2] > 0)).all(axis=0) & by_batch[2].any(axis=0))
    count, mean, squares = by_batch[:, :, columns]
    centre = np.average(mean, axis=0, weights=sizes[:, None] * (count > 0))
    # sva divides by n - 1 if the layer has any missing value, and by n otherwise.
    spread = np.sqrt(squares.sum(axis=0) / (count.sum(axis=0) - (count < sizes[:, None]).any()))
    estimates = map(_estimate_batch_effect, count, (mean - centre) / spread, squares / spread**2, strict=True)
    effects = dict(zip(codes.tolist(), estimates, strict=True))

    def adjust_rows(new_rows: Rows) -> Matrix:
        result = new_rows.layers[layer].copy()
        for code, effect in effects.items():
            if effect:
                cells = np.ix_(new_rows.batches == code, columns)
                result[cells] = centre + (result[cells] - centre - spread * effect.shift) / np.sqrt(effect.variance)
        return result

    return LayerTransform(layer, rows.features[layer], ReadLayer(layer), adjust_rows)
