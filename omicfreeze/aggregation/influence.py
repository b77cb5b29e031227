"""Each group's contribution to the error of the primary metric, in each repeat."""

from dataclasses import dataclass

import numpy as np

from omicfreeze.aggregation.metrics import MethodScorer, PredictionVectors
from omicfreeze.aggregation.strata import compute_stratum_means
from omicfreeze.arrays import Floats, Ints


@dataclass(frozen=True)
class Influence:
    """The linearised primary metric of some prediction vectors."""

    contributions: Floats
    """`[vector, group]`. Their sum of squares estimates the conditional variance."""
    fold_free_contributions: Floats
    """The same against all samples of the batch, so that they vary between repeats only through the training data."""
    leverage: Floats
    """`[group]`: its share of the metric's denominator."""


def _sum_by_group(values: Floats, groups: Ints) -> Floats:
    return np.array([np.bincount(groups, row) for row in values])


def _linearize_ratio(numerators: Floats, denominators: Floats, totals: Floats) -> Floats:
    """Return each group's term in the error of `sum(numerators) / sum(denominators)`, given `totals[vector, 1]`."""
    with np.errstate(all="ignore"):
        ratio = numerators.sum(axis=1, keepdims=True) / denominators.sum(axis=1, keepdims=True)
        return np.asarray((numerators - ratio * denominators) / totals)


def _linearize_concordance(vectors: PredictionVectors, predictions: Floats, codes: Ints, groups: Ints) -> Floats:
    """Return the terms and the shares `[2, vector, group]` of a concordance within `codes`, averaged over classes."""
    by_class = []
    for pairs in vectors.pairs:
        scores = predictions[:, :, pairs.column]
        concordant, comparable = (pairs.count_by_member(v, codes, groups).sum(axis=0) for v in (scores, 0 * scores))
        totals = comparable.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            by_class.append([_linearize_ratio(concordant, 2 * comparable, totals), 2 * comparable / totals])
    counts = np.isfinite(by_class).sum(axis=0)
    return np.asarray(np.nansum(by_class, axis=0) / np.maximum(counts, 1))


def _linearize_r2(vectors: PredictionVectors, codes: Ints | None, groups: Ints) -> Floats:
    """Return the terms and the shares `[2, vector, group]` of R², about the means of `codes` if they are given."""
    y = np.broadcast_to(vectors.y, vectors.codes.shape)
    errors, squares, counts = vectors.squared_errors, (y - y.mean()) ** 2, np.ones(y.shape)
    totals = squares.sum(axis=1, keepdims=True)
    if codes is not None:
        residuals = y - vectors.predictions[:, :, 0]
        (residual_means, sizes), (means, _) = (compute_stratum_means(values, codes) for values in (residuals, y))
        totals = ((y - means) ** 2).sum(axis=1, keepdims=True)
        # Removing a sample moves its stratum's mean too.
        errors, squares = (v**2 * sizes / np.maximum(sizes - 1, 1) for v in (residuals - residual_means, y - means))
        counts = 1 - 1 / sizes
    errors, squares, counts = (_sum_by_group(values, groups) for values in (errors, squares, counts))
    with np.errstate(invalid="ignore"):
        shares = counts / counts.sum(axis=1, keepdims=True)
    return np.nan_to_num([-_linearize_ratio(errors, squares, totals), shares], posinf=0, neginf=0)


def _standardize_within_folds(vectors: PredictionVectors) -> Floats:
    """Remove the offset and the scale of each fold's model, which no comparison within a fold depends on."""
    folds, columns = vectors.strata.folds[vectors.repeats], []
    for values in np.moveaxis(vectors.predictions, 2, 0):
        centred = values - compute_stratum_means(values, folds)[0]
        deviations = np.sqrt(compute_stratum_means(centred**2, folds)[0])
        is_constant = deviations <= 1e-12 * np.abs(values).max(axis=1, keepdims=True)
        # Rounded, so that a last-bit difference between machines cannot reorder two folds' tied scores.
        columns.append(np.where(is_constant, 0, centred / np.where(is_constant, 1, deviations)).round(6))
    return np.stack(columns, axis=2)


def compute_influence(scorer: MethodScorer, groups: Ints) -> Influence:
    """Linearise the primary metric of each vector of `scorer`. `groups` are dense codes."""
    vectors = scorer.vectors
    batches = np.broadcast_to(vectors.strata.batches - vectors.strata.batches.min(), vectors.codes.shape)
    if vectors.task.is_continuous:
        has_batches = vectors.strata.has_batches
        terms, shares = _linearize_r2(vectors, vectors.codes if has_batches else None, groups)
        fold_free = _linearize_r2(vectors, batches, groups)[0] if has_batches else terms
    else:
        terms, shares = _linearize_concordance(vectors, vectors.predictions, vectors.codes, groups)
        fold_free = _linearize_concordance(vectors, _standardize_within_folds(vectors), batches, groups)[0]
    return Influence(terms, fold_free, shares[np.unique(vectors.repeats, return_index=True)[1]].mean(axis=0))
