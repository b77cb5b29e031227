"""Detect compositional layers, and express their parts free of the common denominator and the sequencing depth."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from omicfreeze.arrays import Bools, Floats, Ints, Matrix

type Encoding = Literal["linear", "log2p1", "clr"]
"""How a layer stores its abundances. `log_cpm` is `log2p1` of parts per million."""

MIN_PART_COUNT = 4
MAX_ORDINAL_CODE = 10
"""Integers up to this value may be grades or genotypes rather than counts."""
CLOSURE_TOTALS = (1, 100, 1e6)
PREVALENCE_EXPONENT = 4
"""Downweights rare parts in a reference, because their positive values are truncated at the detection limit."""
ISOLATION_EXPONENT = 4
"""Downweights parts that have a strong association, which a reference would pass on to other pairs."""
MAX_SCREENED_PARTS = 300
DEPTH_TERM_COUNT = 4
CHUNK_CELL_COUNT = 1 << 17


def _is_closed(abundances: Floats | Matrix) -> bool:
    """Return whether rows have one total, or nearly reach one of `CLOSURE_TOTALS`, as after dropping some parts."""
    totals = np.nansum(abundances, axis=1, dtype=np.float64)
    low, median, high = np.quantile(totals[totals > 0], [0, 0.5, 1])
    is_bounded = any(0.8 * total < median and 0.97 * total < high < 1.01 * total for total in CLOSURE_TOTALS)
    return bool(high < 1.001 * low or high < 1.01 or is_bounded)


def detect_encoding(values: Matrix) -> Encoding | None:
    """Return the encoding of the layer `values` if it has counts, proportions or centred log-ratios, or else None."""
    observed = values[~np.isnan(values)]
    if values.shape[1] < MIN_PART_COUNT or not observed.any():
        return None
    if observed.min() < 0:
        tolerance = 1e-4 * np.nansum(np.abs(values), axis=1) + 1e-9
        return "clr" if (np.abs(np.nansum(values, axis=1, dtype=np.float64)) <= tolerance).all() else None
    if (observed == observed.round()).all():
        return "linear" if observed.max() > MAX_ORDINAL_CODE else None
    if observed.max() < 64:
        # Single precision resolves only small counts after a logarithm.
        counts = np.exp2(observed[observed < 10]) - 1
        is_count = counts.any() and np.abs(counts - counts.round()).max() < 0.01
        if is_count or _has_logged_closure(values):
            return "log2p1"
    return "linear" if _is_closed(values) else None


def _has_logged_closure(values: Matrix) -> bool:
    """Return whether the row totals of `values` are less dispersed after inverting `log2p1`, and then closed."""
    abundances = np.expm1(np.log(2) * values.astype(np.float64))
    totals = np.nansum([abundances, values], axis=2)
    restored, stored = np.log(totals[:, totals[0] > 0]).std(axis=1)
    return bool(restored < stored) and _is_closed(abundances)


def decode_logs(values: Matrix, encoding: Encoding) -> Floats:
    """Return log abundances up to a constant per row: -inf for zero, and NaN if missing or the whole row is zero."""
    logs = values.astype(np.float64)
    if encoding == "clr":
        # Zeros share the row's minimum, which `clr` sets to half the least positive value.
        lowest = np.fmin.reduce(logs, axis=1, keepdims=True)
        is_lowest = logs == lowest
        gap = np.min(logs - lowest, axis=1, keepdims=True, where=logs > lowest, initial=np.inf)
        logs[is_lowest & ((is_lowest.sum(axis=1, keepdims=True) > 1) | (np.abs(gap - np.log(2)) < 1e-5))] = -np.inf
    else:
        with np.errstate(divide="ignore"):
            logs = np.log(np.expm1(np.log(2) * logs) if encoding == "log2p1" else logs)
    logs[~np.isfinite(logs).any(axis=1)] = np.nan
    return logs


class LogRatios(NamedTuple):
    """Arrays indexed `[part, sample]`, which depend only on that part and its reference, and not on a row's scale."""

    values: Floats
    """The log-ratio to the reference. All zeros of a part have one value, below its other values."""
    depth: Floats
    """The log-ratio of the reference to its least positive part, which is usually one read."""
    richness: Floats
    """The log of 1 plus the number of positive parts in the reference."""


class Composition:
    """A layer of relative abundances, from the `logs[sample, part]` of `decode_logs`.

    A reference is a weighted mean of the centred logs of a set of parts, over those that are positive in the sample.
    """

    def __init__(self, logs: Floats) -> None:
        self.logs = np.ascontiguousarray(logs.T)
        self.present: Bools = np.isfinite(self.logs)
        counts = self.present.sum(axis=1)
        self.prevalence = counts / max(int(counts.max()), 1)
        weights, means = self.prevalence**PREVALENCE_EXPONENT, np.zeros((len(counts), 1))
        filled, divisors = np.where(self.present, self.logs, 0), np.maximum(counts, 1)[:, None]
        weight_sums = np.maximum(weights @ self.present, 1e-300)
        for _ in range(10):
            offsets = weights @ (filled - means * self.present) / weight_sums
            means = (filled.sum(axis=1) - self.present @ offsets)[:, None] / divisors
        self.centred = (filled - means) * self.present
        residuals = (self.centred - offsets) * self.present
        variances = (residuals**2).sum(axis=1) / divisors[:, 0]
        self.weights = weights / (variances + np.average(variances, weights=weights + 1e-300) / 2 + 1e-12)
        self.weights *= _compute_isolation(residuals, self.weights) ** ISOLATION_EXPONENT

    def assign_blocks(self, block_count: int) -> Ints:
        """Return each part's block. Parts are assigned round-robin by prevalence, which balances the blocks."""
        return np.asarray(np.argsort(np.argsort(-self.prevalence, kind="stable")) % block_count)

    @cached_property
    def total_depth(self) -> Floats:
        """The log-ratio of each sample's total to its least positive part, which for counts is the log read count."""
        lowest = np.min(self.logs, axis=0, where=self.present, initial=np.inf)
        return np.asarray(np.log(np.maximum(np.nansum(np.exp(self.logs - lowest), axis=0), 1)))

    def iter_log_ratios(self, parts: Ints, reference: Bools) -> Iterator[LogRatios]:
        """Yield chunks of the log-ratios of `parts` to the mask `reference`. No part is in its own reference."""
        members = self.present & reference[:, None]
        weights = self.weights * reference
        totals, weight_sums, richness = weights @ self.centred, weights @ self.present, members.sum(axis=0)
        lowest, second_lowest = np.partition(np.where(members, self.logs, np.inf), 1, axis=0)[:2]
        for chunk in np.array_split(parts, min(len(parts), 1 + len(parts) * len(totals) // CHUNK_CELL_COUNT)):
            logs, centred, present = self.logs[chunk], self.centred[chunk], self.present[chunk]
            own_weights, counts = weights[chunk, None] * present, richness - members[chunk]
            offsets = (totals - own_weights * centred) / np.maximum(weight_sums - own_weights, 1e-12)
            # Without a reference, a positive value is known only to be positive, so it gets the part's mean.
            ratios = np.where(counts > 0, centred - offsets, 0)
            floors = np.min(ratios, axis=1, keepdims=True, where=present, initial=0) - np.log(2)
            limits = np.where(members[chunk] & (logs == lowest), second_lowest, lowest)
            depth = np.where(counts > 0, offsets - limits, np.nan)
            yield LogRatios(
                np.where(np.isnan(logs), np.nan, np.where(present, ratios, floors)).round(5),
                np.where(counts > 0, depth, np.fmin.reduce(depth, axis=1, keepdims=True)),
                np.log1p(counts),
            )


def _compute_isolation(residuals: Floats, weights: Floats) -> Floats:
    """Return 1 minus the maximum r² of each of `residuals[part]` with another part among the largest `weights`."""
    scores = _standardize_rows(residuals) / np.sqrt(residuals.shape[1])
    screened = np.argsort(-weights, kind="stable")[:MAX_SCREENED_PARTS]
    squares = (scores[screened] @ scores.T) ** 2
    squares[np.arange(len(screened)), screened] = 0
    return np.asarray(np.maximum(1 - squares.max(axis=0), 0.2))


def rank_rows(values: Floats) -> Floats:
    return pd.DataFrame(values.T).rank().to_numpy().T


def remove_depth(values: Floats, ratios: LogRatios) -> Floats:
    """Return the residuals of `values[part, sample]` on quadratics in the `depth` and `richness` of `ratios`."""
    observed = ~np.isnan(values)
    depth, richness = (_standardize_rows(np.where(observed, term, np.nan)) for term in (ratios.depth, ratios.richness))
    design = np.stack([observed, depth, richness, depth**2, richness**2], axis=1)
    # Subtracting the minimum keeps a constant row exactly constant.
    targets = np.nan_to_num(values - np.fmin.reduce(values, axis=1, keepdims=True))
    coefficients = np.matvec(np.linalg.pinv(design @ design.mT, 1e-10, hermitian=True), np.matvec(design, targets))
    return np.where(observed, (targets - np.vecmat(coefficients, design)).round(9), np.nan)


def _standardize_rows(values: Floats) -> Floats:
    """Return the standard scores of each row of `values`, with 0 for NaN and for a row constant up to rounding."""
    observed = ~np.isnan(values)
    counts = np.maximum(observed.sum(axis=1, keepdims=True), 1)
    centred = np.where(observed, values - np.nansum(values, axis=1, keepdims=True) / counts, 0)
    deviations = np.sqrt((centred**2).sum(axis=1, keepdims=True) / counts)
    return np.asarray(centred / np.where(deviations > 1e-4, deviations, np.inf))
