"""ROC, precision-recall and calibration curves, with a number of points independent of the sample size."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.pairs import Ranking, to_dense_codes
from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.schemas.results import CurveRow

ROC_POINT_COUNT = 61
MAX_BIN_COUNT = 10
SAMPLES_PER_BIN = 15

type Points = list[tuple[float, float]]
type CurveName = Literal["roc", "precision_recall", "calibration", "observed"]


def compute_roc_curve(predictions: Floats, positive: Bools) -> tuple[Floats, Floats]:
    """Average the ROC curves of `predictions[repeat, sample]` at even steps of FPR + TPR, preserving the area."""
    steps, ranking = np.linspace(0, 2, ROC_POINT_COUNT), Ranking.from_vectors(-predictions)
    curves = []
    for order, ends in zip(ranking.order, ranking.ends, strict=True):
        fpr, tpr = (np.append(0, np.cumsum(side[order])[ends] / side.sum()) for side in (~positive, positive))
        curves.append([np.interp(steps, fpr + tpr, rate) for rate in (fpr, tpr)])
    fpr, tpr = np.mean(curves, axis=0)
    return fpr, tpr


def _count_from_top(scores: Floats, positive: Bools, strata: Ints) -> tuple[Ints, Floats, Floats]:
    """Return the stratum and its false and true positives at each threshold, within the `strata` with both classes.

    The strata get dense codes. The last of a stratum's thresholds includes all of its samples.
    """
    has_pairs = (np.bincount(strata, positive) * np.bincount(strata, ~positive) > 0)[strata]
    codes, positive = to_dense_codes(strata[has_pairs]), positive[has_pairs]
    ranking = Ranking.from_vectors(-scores[None, has_pairs], codes)
    order, ends, counts = ranking.order[0], ranking.ends[0], []
    for side in ~positive, positive:
        totals = np.bincount(codes, side)
        counts.append((np.cumsum(side[order]) - (np.cumsum(totals) - totals)[codes[order]])[ends])
    return codes[order][ends], counts[0], counts[1]


def _iter_stratum_counts(
    predictions: Floats, positive: Bools, strata: Ints
) -> Iterator[tuple[Ints, Floats, Floats, Floats, Floats]]:
    """Yield `_count_from_top` and each stratum's negatives and positives, for each repeat that has a pair."""
    for scores, codes in zip(predictions, strata, strict=False):
        if np.intersect1d(codes[positive], codes[~positive]).size:
            stratum, false, true = _count_from_top(scores, positive, codes)
            is_last = np.append(np.diff(stratum) > 0, True)
            yield stratum, false, true, false[is_last], true[is_last]


def compute_stratified_roc_curve(predictions: Floats, positive: Bools, strata: Ints) -> Points:
    """Average the ROC curves of `strata[repeat, sample]`, weighted by their pairs, so that the area is their AUROC."""
    steps, curves = np.linspace(0, 2, ROC_POINT_COUNT), []
    for stratum, false, true, negatives, positives in _iter_stratum_counts(predictions, positive, strata):
        fpr, tpr = false / negatives[stratum], true / positives[stratum]
        # TPR - FPR is zero at both ends of a curve, so one interpolation covers the strata laid end to end.
        positions = 2 * np.arange(len(positives))[:, None] + steps
        heights = np.interp(positions, np.append(0, 2 * stratum + fpr + tpr), np.append(0, tpr - fpr))
        curves.append(np.average(heights, axis=0, weights=negatives * positives))
    if not curves:
        return []
    rates = np.clip((steps + np.outer([-1, 1], np.mean(curves, axis=0))) / 2, 0, 1)
    fpr, tpr = np.maximum.accumulate(rates, axis=1)  # Rounding must not turn a flat stretch back.
    return list(zip(fpr.tolist(), tpr.tolist(), strict=True))


def compute_stratified_precision_curve(predictions: Floats, positive: Bools, strata: Ints) -> Points:
    """Return the mean precision in even bins of recall, by their upper ends. The mean of the bins is the AUPRC.

    The `strata[repeat, sample]` are weighted by their positives.
    """
    recalls, curves = np.linspace(0, 1, ROC_POINT_COUNT), []
    for stratum, false, true, _, positives in _iter_stratum_counts(predictions, positive, strata):
        starts = np.cumsum(positives) - positives
        totals = np.append(0, starts[stratum] + true)
        sums = np.append(0, np.cumsum(np.diff(totals) * true / (true + false)))
        integrals = np.interp(starts[:, None] + positives[:, None] * recalls, totals, sums)
        curves.append(np.diff(integrals.sum(axis=0)) / np.diff(recalls) / positives.sum())
    return (
        list(zip(recalls[1:].tolist(), np.clip(np.mean(curves, axis=0), 0, 1).tolist(), strict=True)) if curves else []
    )


def _compute_pooled_curves(predictions: Floats, positive: Bools) -> tuple[Points, Points]:
    """Return the ROC curve of all samples together, and the precision-recall curve that it implies."""
    fpr, tpr = compute_roc_curve(predictions, positive)
    true_positives = tpr[1:] * positive.sum()
    precision = true_positives / (true_positives + fpr[1:] * (~positive).sum())
    roc = list(zip(fpr.tolist(), tpr.tolist(), strict=True))
    return roc, list(zip(tpr[1:].tolist(), precision.tolist(), strict=True))


def bin_predictions(predictions: Floats) -> list[Bools]:
    """Return one mask `[repeat, sample]` per quantile bin of `predictions`. Ties share a bin."""
    bin_count = int(np.clip(predictions.shape[1] // SAMPLES_PER_BIN, 2, MAX_BIN_COUNT))
    sorted_values, starts = np.sort(predictions, axis=None), [0]
    for start in np.searchsorted(
        sorted_values, sorted_values[np.arange(1, bin_count) * len(sorted_values) // bin_count]
    ):
        # Ties can leave a bin of under half the usual size below them. It would be noisy, so it is merged.
        if 2 * bin_count * (start - starts[-1]) >= len(sorted_values):
            starts.append(start)
    codes = np.searchsorted(sorted_values[starts[1:]], predictions, side="right")
    return [codes == code for code in range(len(starts))]


def estimate_event_probability(y: Floats, horizon: float) -> float:
    """Return one minus the Kaplan-Meier survival of `y` at time `horizon`."""
    time, event = y.T
    times, events = np.unique(time[(event == 1) & (time <= horizon)], return_counts=True)
    at_risk = len(time) - np.searchsorted(np.sort(time), times)
    return float(1 - np.prod(1 - events / at_risk))


def _compute_calibration_curve(predictions: Floats, y: Floats) -> Points:
    """Pair each bin's mean prediction with its mean `y` or, if censored, its event risk at the median time."""
    horizon = float(np.median(y[:, 0]))
    points = []
    for mask in bin_predictions(predictions):
        bin_y = y[np.nonzero(mask)[1]]
        observed = estimate_event_probability(bin_y, horizon) if y.shape[1] > 1 else float(bin_y.mean())
        points.append((float((predictions[mask] / mask.sum()).sum()), observed))
    return points


def _iter_curves(cohort: CohortRun, predictions: Floats) -> Iterator[tuple[CurveName, str, Points]]:
    if not cohort.task.class_count:
        yield "observed", "", _compute_calibration_curve(predictions[:, :, 0], cohort.y)
        return
    for pairs in cohort.scorer.vectors.pairs:
        label = cohort.summary.classes[pairs.column] if cohort.task.output_count > 1 else ""
        scores, positive = predictions[:, :, pairs.column], pairs.upper
        if cohort.design.scoring == "pooled":
            roc, precision_recall = _compute_pooled_curves(scores, positive)
        else:
            roc = compute_stratified_roc_curve(scores, positive, cohort.all_strata.codes)
            precision_recall = compute_stratified_precision_curve(scores, positive, cohort.all_strata.folds)
        yield "roc", label, roc
        yield "precision_recall", label, precision_recall
        yield "calibration", label, _compute_calibration_curve(scores, positive[:, None].astype(np.float64))


def iter_curve_rows(cohort: CohortRun) -> Iterator[CurveRow]:
    for method, predictions in cohort.complete_predictions.items():
        for curve, label, points in _iter_curves(cohort, predictions):
            for x, y in points:
                yield CurveRow(cohort=cohort.name, method=method, curve=curve, label=label, x=x, y=y)
