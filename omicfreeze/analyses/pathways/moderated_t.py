"""The moderated t statistic of Smyth (2004), for many labellings of the samples at once."""

import numpy as np
from scipy.special import digamma, polygamma

from omicfreeze.analyses.batches import center_within_batches
from omicfreeze.arrays import Floats, Ints, Matrix

MIN_RELATIVE_VARIANCE = 1e-5
"""The floor of a variance as a fraction of the median, which keeps its logarithm finite."""


def _invert_trigamma(value: Floats) -> Floats:
    """Solve trigamma(x) = `value` by Newton's method on the reciprocal, which is nearly linear."""
    root = 0.5 + 1 / value
    for _ in range(30):
        trigamma = polygamma(1, root)
        root = root + trigamma * (1 - trigamma / value) / polygamma(2, root)
    return np.asarray(root)


def _shrink_variances(variances: Floats, df: Floats) -> Floats:
    """Return posterior variances `[labelling, gene]` under the prior that matches the moments of log `variances`."""
    floored = np.maximum(variances, MIN_RELATIVE_VARIANCE * np.median(variances, axis=1, keepdims=True) + 1e-300)
    logs = np.log(floored) - digamma(df / 2) + np.log(df / 2)
    excess = logs.var(axis=1, ddof=min(1, len(df) - 1), keepdims=True) - polygamma(1, df / 2).mean()
    half_prior_df = _invert_trigamma(np.maximum(excess, 1e-7))
    prior = np.exp(logs.mean(axis=1, keepdims=True) + digamma(half_prior_df) - np.log(half_prior_df))
    posterior = (2 * half_prior_df * prior + df * variances) / (2 * half_prior_df + df)
    # Without excess dispersion the prior has infinite degrees of freedom, so all genes get the pooled variance.
    return np.asarray(np.where(excess > 0, posterior, floored.mean(axis=1, keepdims=True)))


def compute_moderated_t(values: Matrix, labels: Floats, batches: Ints | None = None) -> Floats:
    """Return the t statistic `[labelling, gene]` of each gene's slope on `labels[labelling, sample]`.

    Each of `batches` has its own intercept. It ignores groups and skips missing `values`. A gene without a residual
    degree of freedom, or with one label in each batch, gets 0.
    """
    batches = np.zeros(len(values), int) if batches is None else batches
    batch_rows = [batches == batch for batch in np.unique(batches)]
    counts = np.array([np.count_nonzero(~np.isnan(values[rows]), axis=0) for rows in batch_rows])
    df = counts.sum(axis=0) - np.count_nonzero(counts, axis=0) - 1.0
    t, usable = np.zeros((len(labels), values.shape[1])), df > 0
    if not usable.any():
        return t
    observed = ~np.isnan(values[:, usable])
    centred = np.nan_to_num(center_within_batches(values[:, usable], batches))
    df, labels = df[usable], labels - labels.mean(axis=1, keepdims=True)
    squares = labels**2 @ observed
    spread = squares.copy()
    for rows, count in zip(batch_rows, counts[:, usable], strict=True):
        spread -= (labels[:, rows] @ observed[rows]) ** 2 / np.maximum(count, 1)
    effects = labels @ centred / np.sqrt(np.where(spread > 1e-9 * squares, spread, np.inf))
    variances = np.maximum((centred**2).sum(axis=0) - effects**2, 0) / df
    t[:, usable] = effects / np.sqrt(_shrink_variances(variances, df))
    return t
