"""Detect counts whose sequencing depth follows the outcome, and propose a normalisation that removes the depth."""

import math

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.registry.cohort import RawCohort, has_layer
from omicfreeze.schemas.summaries import Note
from omicfreeze.tasks import get_task
from omicfreeze.transforms import BLOCK_CELL_COUNT, iter_row_blocks

MAX_P_VALUE, MIN_CORRELATION = 0.01, 0.1
MIN_INTENSITY = 500
"""If all positive values exceed this, they are intensities: counts include small numbers."""
_MIN_FEATURE_COUNT, _MAX_CALL, _MAX_COPY_NUMBER = 5, 4, 10
_MIN_MARKER_Z_SCORE, _MAX_RETEST_P_VALUE = 3, 0.05
_MIN_DETECTION_CORRELATION, _MIN_SPARSE_FRACTION = 0.3, 0.1
MIN_DEEP_TOTAL = 500_000
"""The median total from which counts are deep, as in bulk RNA-seq. Rarefaction would discard most of their reads."""


def is_count_matrix(values: Matrix) -> bool:
    """Return whether `values` are read counts, and not intensities, 0/1 mutations, genotypes or copy-number calls."""
    subsample = values[:, :: values.size // BLOCK_CELL_COUNT + 1]
    positive = subsample[subsample > 0]
    if values.shape[1] < _MIN_FEATURE_COUNT or not positive.size or (subsample < 0).any():
        return False
    # Only most values are whole numbers, if a quantifier has shared ambiguous reads among features.
    if (positive % 1 == 0).mean() < 0.5 or positive.min() > MIN_INTENSITY:
        return False
    frequencies, upper = (
        np.bincount(positive[positive <= 5].astype(np.int64), minlength=6),
        np.quantile(positive, 0.995),
    )
    if upper <= _MAX_COPY_NUMBER:  # Low counts decline in frequency from 1, whereas copy numbers peak at the ploidy.
        return bool(upper > _MAX_CALL and (np.diff(frequencies[1:]) < 0).all())
    return bool(frequencies[2] < max(0.2 * positive.size, 1.2 * frequencies[[1, 5]].max()))


def _measure_depth(values: Matrix) -> tuple[Floats, Floats]:
    """Return the total count and the number of detected features of each row."""
    blocks = [(np.nansum(b, axis=1, dtype=np.float64), (b > 0).sum(axis=1)) for b in iter_row_blocks(values)]
    totals, detected = zip(*blocks, strict=True)
    return np.concatenate(totals), np.concatenate(detected).astype(np.float64)


def _standardize_ranks(values: Floats) -> Floats:
    """Return the mid-ranks of `values` with mean 0 and norm 1, so that a dot product is Spearman's correlation."""
    ordered = np.sort(values)
    ranks = ordered.searchsorted(values) + ordered.searchsorted(values, side="right") - float(len(values))
    return np.asarray(ranks / max(np.linalg.norm(ranks), 1))


def compute_rank_association(values: Floats, target: Floats, groups: list[str]) -> tuple[float, float]:
    """Return Spearman's correlation, and the p-value of its score test with a variance that is robust to `groups`."""
    products = _standardize_ranks(values) * _standardize_ranks(target)
    scores = np.bincount(np.unique(groups, return_inverse=True)[1], products)
    z = scores.sum() / max(np.linalg.norm(scores), 1e-12)
    return float(products.sum()), math.erfc(abs(z) / math.sqrt(2))


def _detection_follows_depth(totals: Floats, detected: Floats) -> bool:
    return bool(_standardize_ranks(totals) @ _standardize_ranks(detected) > _MIN_DETECTION_CORRELATION)


def _suggest_rarefaction_depth(totals: Floats) -> int:
    """Return the least total that is a tenth of the median or more, rounded down because a protocol is published."""
    depth = int(totals[totals >= max(np.median(totals[totals > 0]) / 10, totals.min())].min())
    return max(1, depth - depth % 10 ** max(len(str(depth)) - 2, 0))


def suggest_depth_normalisation(values: Matrix) -> dict[str, str | int]:
    """Return the layer keys that remove sequencing depth from `values`, without using an outcome.

    Parameters
    ----------
    values : Matrix
        The untransformed measurements, samples by features.

    Returns
    -------
    dict
        Empty unless `values` are counts. Then `transform`, and `rarefy` too if the counts are shallow, sparse whole
        numbers and deeper samples have more non-zero features, which no scaling can undo. `check_depth` still rejects
        deep counts whose zeros follow the outcome.
    """
    if not is_count_matrix(values):
        return {}
    totals, detected = (column[has_layer(values)] for column in _measure_depth(values))
    is_sparse = detected.mean() < (1 - _MIN_SPARSE_FRACTION) * values.shape[1]
    is_shallow = np.median(totals) < MIN_DEEP_TOTAL
    if is_shallow and is_sparse and (totals % 1 == 0).all() and _detection_follows_depth(totals, detected):
        return {"transform": "log_cpm", "rarefy": _suggest_rarefaction_depth(totals)}
    return {"transform": "log_cpm"}


def _find_associated_target(values: Floats, targets: Floats, groups: list[str]) -> Floats | None:
    """Return the column of `targets` that `values` follow most significantly, signed to correlate positively."""
    tests = [compute_rank_association(values, target, groups) for target in targets.T]
    index = min(range(len(tests)), key=lambda index: tests[index][1])
    correlation, p = tests[index]
    is_associated = p * len(tests) < MAX_P_VALUE and abs(correlation) > MIN_CORRELATION
    return np.sign(correlation) * targets[:, index] if is_associated else None


def _is_due_to_few_features(values: Matrix, rows: Ints, target: Floats, groups: list[str]) -> bool:
    """Return whether the totals follow `target` only through a minority of features. Depth would raise them all."""
    ranks, step = _standardize_ranks(target), max(1, BLOCK_CELL_COUNT // len(rows))
    other_totals, marker_count = np.zeros(len(rows)), 0
    for start in range(0, values.shape[1], step):
        counts = np.nan_to_num(values[rows, start : start + step]).astype(np.float64)
        logs = np.log1p(counts)
        is_marker = ranks @ logs > _MIN_MARKER_Z_SCORE * logs.std(axis=0) + 1e-9
        other_totals += counts[:, ~is_marker].sum(axis=1)
        marker_count += int(is_marker.sum())
    correlation, p = compute_rank_association(other_totals, target, groups)
    return 0 < marker_count < values.shape[1] / 2 and (correlation < MIN_CORRELATION or p > _MAX_RETEST_P_VALUE)


def check_depth(raw: RawCohort) -> list[Note]:
    """Reject counts through which a model could learn the outcome from depth. Warn instead if `depth` is "keep"."""
    assert raw.spec.task
    notes = []
    for name, layer in raw.spec.layers.items():
        values = raw.layers[name]
        if not raw.y.size or layer.rarefy or layer.scale not in (None, "linear") or not is_count_matrix(values):
            continue
        rows = np.flatnonzero(has_layer(values))
        totals, detected = (column[rows] for column in _measure_depth(values))
        targets = get_task(raw.spec.task, len(raw.classes)).compute_targets(raw.y[rows])
        groups = [raw.groups[row] for row in rows]
        target = _find_associated_target(totals, targets, groups)
        if target is None or _is_due_to_few_features(values, rows, target, groups):
            continue
        correlation, _ = compute_rank_association(totals, target, groups)
        leaks_through_zeros = (
            _detection_follows_depth(totals, detected)
            and _find_associated_target(detected, targets, groups) is not None
        )
        if layer.transform in ("log_cpm", "clr") and not leaks_through_zeros:
            continue
        summary = f"Layer {name}: the total count of a sample follows the outcome (rank correlation {correlation:.2f})"
        if layer.depth == "keep":
            message = f'{summary}. With depth = "keep", its score includes what the totals alone predict.'
            notes.append(Note(code="design.depth", message=message, warning=True))
            continue
        remedy = 'transform = "log_cpm"'
        if leaks_through_zeros:
            summary += ", and so does its number of zeros, which no transform removes"
            remedy = f"rarefy = {_suggest_rarefaction_depth(totals)} and {remedy}"
        message = (
            f"{summary}. A model would learn the sequencing depth. To remove it, set {remedy}. If the totals are a "
            'real measurement, set depth = "keep".'
        )
        raise make_input_error("design.depth", message, raw.sources[f"layers.{name}"].name)
    return notes
