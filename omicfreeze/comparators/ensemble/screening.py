"""Sample features in proportion to their evidence of association, once per inner fold and without its outcomes.

Each layer's fraction of informative features is estimated from its z scores. A wide noise layer is therefore rarely
sampled, although its largest z scores resemble those of informative features.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.ensemble.ranks import RankCodes, get_ranked_rows
from omicfreeze.comparators.ensemble.trees import add_products, gather_columns
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.calibration import renumber_inner_folds, standardize_targets
from omicfreeze.comparators.operators.graph import (
    Concatenate,
    Operator,
    SelectColumns,
)
from omicfreeze.comparators.operators.trees import export_ranks
from omicfreeze.comparators.scaling import get_moments

POOL_SIZE = 1024
BIN_WIDTH = 0.125
BIN_CENTRES = np.arange(BIN_WIDTH / 2, 12, BIN_WIDTH)
"""Of the histogram of absolute z scores."""
SIGNAL_SD = 3.0
"""The standard deviation of the z scores of informative features."""
FRACTION_GRID_SIZE = 16
"""The number of grid points for a layer's fraction of informative features."""


@dataclass(frozen=True, eq=False)
class FeaturePool:
    """Features sampled with replacement, in random order. Feature i is column `columns[i]` of layer `layers[i]`."""

    held_out: Bools
    """A mask of the training rows whose outcomes were not used."""
    layers: Ints
    columns: Ints

    def gather_codes(self, rows: Rows, count: int = POOL_SIZE) -> RankCodes:
        codes = np.empty((len(rows), count), dtype=np.int8)
        for layer_index, values in enumerate(rows.layers.values()):
            indices = np.flatnonzero(self.layers[:count] == layer_index)
            gather_columns(cast(RankCodes, values), self.columns[indices], indices, codes)
        return codes

    def export_codes(self, training: Rows, count: int = POOL_SIZE) -> Operator:
        """Return `gather_codes` of the ranks among `training`, with the quantiles of the sampled features only."""
        features, order = np.unique(np.column_stack([self.layers, self.columns])[:count], axis=0, return_inverse=True)
        parts = (
            export_ranks(training, name, features[features[:, 0] == index, 1])
            for index, name in enumerate(training.layers)
        )
        return SelectColumns(Concatenate(tuple(parts)), order)


def round_targets(training: TrainingSet) -> Matrix:
    """Return rounded targets. A last-bit difference could otherwise change one split, and so all later ones."""
    return (np.round(standardize_targets(training) * 1024) / 1024).astype(np.float32, order="C")


def _compute_z_scores(rows: Rows, layer: str, targets: Matrix, folds: Ints) -> Matrix:
    """Return each feature's maximal absolute correlation with a target times sqrt(n), leaving out each fold."""
    sizes = np.bincount(folds)
    with_ones = np.column_stack([targets, np.ones(len(targets), dtype=np.float32)])
    products = np.zeros((len(sizes), with_ones.shape[1], rows.layers[layer].shape[1]), dtype=np.float32)
    add_products(cast(RankCodes, rows.layers[layer]), with_ones, folds, products)
    products = products.sum(axis=0) - products
    masks = (folds != np.arange(len(sizes))[:, None]).astype(np.float64)
    counts = np.maximum(len(folds) - sizes, 1)[:, None]
    means = masks @ targets / counts
    norms = np.sqrt(np.maximum(masks @ targets**2 - counts * means**2, 1e-6))
    covariances = products[:, :-1] - means[..., None].astype(np.float32) * products[:, -1:]
    scale = np.sqrt(len(rows) / np.maximum(get_moments(rows, layer)[2], 1)).astype(np.float32)
    return np.asarray((np.abs(covariances) / norms[..., None].astype(np.float32)).max(axis=1) * scale)


def compute_relevance(z: Matrix, output_count: int) -> Floats:
    """Return each z score times its posterior probability of being informative, under a mixture of two normals.

    The fraction of informative features is averaged over its posterior, with a prior that favours few features.
    """
    bins = np.minimum(z / BIN_WIDTH, len(BIN_CENTRES) - 1).astype(np.int64)
    # Under the null, a z score is the maximum of `output_count` absolute standard normal values.
    cdf = np.cumsum(np.exp(-(BIN_CENTRES**2) / 2))
    null = np.exp(-(BIN_CENTRES**2) / 2) * output_count * (cdf / cdf[-1]) ** (output_count - 1)
    ratio = np.exp(-((BIN_CENTRES / SIGNAL_SD) ** 2) / 2) / SIGNAL_SD / null
    fractions = np.geomspace(0.3 / z.shape[1], 0.5, FRACTION_GRID_SIZE)[:, None]
    mixture = 1 - fractions + fractions * ratio
    evidence = np.array([np.bincount(fold_bins, minlength=len(BIN_CENTRES)) for fold_bins in bins]) @ np.log(mixture).T
    evidence -= np.log(fractions[:, 0] * z.shape[1]) / 2
    posterior = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    probabilities = posterior @ (fractions * ratio / mixture) / posterior.sum(axis=1, keepdims=True)
    return np.take_along_axis(probabilities * BIN_CENTRES, bins, axis=1)


def get_feature_pools(training: TrainingSet) -> list[FeaturePool]:
    def draw_pools() -> list[FeaturePool]:
        rows, folds = get_ranked_rows(training.rows, training.rows), renumber_inner_folds(training)
        targets = round_targets(training)
        weights = [
            compute_relevance(_compute_z_scores(rows, name, targets, folds), targets.shape[1]) for name in rows.layers
        ]
        starts, pools = np.cumsum([0, *(relevance.shape[1] for relevance in weights)]), []
        for fold, cumulative in enumerate(np.hstack(weights).cumsum(axis=1)):
            # Systematic sampling, so that the counts are as nearly proportional to the weights as possible.
            quantiles = (training.stream.derive_child("pool", fold).draw_permutation(POOL_SIZE) + 0.5) / POOL_SIZE
            selected = np.searchsorted(cumulative, quantiles * cumulative[-1])
            layers = np.searchsorted(starts, selected, side="right") - 1
            pools.append(FeaturePool(folds == fold, layers, selected - starts[layers]))
        return pools

    return training.get_or_fit(("pools", *training.rows.layers), draw_pools)
