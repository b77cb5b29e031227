"""Design checks for outcome leakage: features that copy the outcome, and confounded batches or missing values."""

import math

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.exchangeability import is_determined_by_batch
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import Cohort, RawCohort
from omicfreeze.schemas.summaries import Note
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task
from omicfreeze.transforms import BLOCK_CELL_COUNT, iter_row_blocks

MAX_P_VALUE = 0.001
MIN_EXPLAINED_VARIANCE = 0.05

COPY_CORRELATION, CLOSE_CORRELATION = 0.995, 0.97
SCREENING_ROW_COUNT = 48
MIN_OBSERVED_COUNT = 12


def check_horizon(y: Floats, horizon: float) -> None:
    """Reject a `horizon` that has no event of the survival outcome `y` before it, or no follow-up after it."""
    first_event, last_time = y[y[:, 1] == 1, 0].min(initial=np.inf), y[:, 0].max()
    if not first_event <= horizon < last_time:
        raise make_input_error(
            "design.horizon",
            f"The cohort has horizon={horizon:g}; expected a time from its first event ({first_event:g}) to before the "
            f"end of its follow-up ({last_time:g}). Give it in the units of `outcome.time`.",
        )


def check_outcome_copies(cohort: Cohort, markers: tuple[str, ...]) -> list[Note]:
    """Reject features that copy the outcome unless `markers` lists them, and return notes on near-copies."""
    notes = []
    for name in cohort.layers:
        if features := _reject_copies(cohort, name, cohort.summary.get_task(), markers):
            message = (
                f"Layer {name}: {format_examples(features)} follows the outcome almost exactly. Check that it is known "
            )
            notes.append(Note(code="design.outcome_marker", message=f"{message}before the outcome.", warning=True))
    return notes


def reject_untransformed_copies(cohort: RawCohort) -> None:
    """Reject copies of the outcome in layers whose transform uses each sample's total, and so would conceal them."""
    for name in cohort.layers:
        if cohort.get_transform(name) not in (None, "log2p1"):
            _reject_copies(cohort, name, cohort.spec.get_task(), cohort.spec.outcome_markers)


def _reject_copies(cohort: Cohort | RawCohort, name: str, task: Task, markers: tuple[str, ...]) -> list[str]:
    """Reject the undeclared copies in the layer `name`. Return the declared ones and the near-copies."""
    is_ordered = task.is_continuous or task.is_censored
    masks = [_find_copies(cohort.layers[name], y, is_ordered and not column) for column, y in enumerate(cohort.y.T)]
    copies, near_copies = (
        [cohort.features[name][column] for column in np.flatnonzero(mask)] for mask in np.any(masks, axis=0)
    )
    if undeclared := [feature for feature in copies if feature not in markers]:
        raise make_input_error(
            "design.outcome_copy",
            f"In the layer {name!r}, {format_examples(undeclared)} is a copy of the outcome, or computed from it "
            "alone. List its column in the layer's `ignore`, or remove it from `covariates`. If it is a real "
            "measurement, list it in `outcome_markers`.",
        )
    return [*copies, *near_copies]


def _find_copies(values: Matrix, y: Floats, is_ordered: bool) -> Bools:
    """Return masks of the features that copy `y` and that nearly do. A subsample screens out most features first."""
    order = np.argsort(y, kind="stable")
    subsample = order[np.unique(np.linspace(0, len(y) - 1, SCREENING_ROW_COUNT).astype(np.int64))]
    candidates = [
        columns[_is_function(block, y[subsample], is_ordered) | (_compute_correlations(block, y[subsample]) > 0.85)]
        for columns in _split_columns(np.arange(values.shape[1]), len(subsample))
        for block in [values[np.ix_(subsample, columns)]]
    ]
    masks = np.zeros((2, values.shape[1]), dtype=bool)
    for columns in _split_columns(np.concatenate(candidates), len(y)):
        block = values[np.ix_(order, columns)]
        observed = (~np.isnan(block)).sum(axis=0)
        varies = np.fmax.reduce(block, axis=0) > np.fmin.reduce(block, axis=0)
        usable = varies & (observed >= max(MIN_OBSERVED_COUNT, len(y) // 4))
        # Without the two extremes, since one outlier that both share would make any feature correlate.
        correlation = np.where(usable, _compute_correlations(block[1:-1], y[order][1:-1]), 0)
        copies = correlation > COPY_CORRELATION
        for column in np.flatnonzero(usable & _is_function(block, y[order], is_ordered)):
            copies[column] = _is_beyond_chance(block[:, column], values.shape[1])
        masks[:, columns] = copies, (correlation > CLOSE_CORRELATION) & ~copies & (observed > len(y) // 2)
    return masks


def _split_columns(columns: Ints, rows: int) -> list[Ints]:
    step = max(1, BLOCK_CELL_COUNT // rows)
    return [columns[start : start + step] for start in range(0, len(columns), step)]


def _is_function(values: Matrix, y: Floats, is_ordered: bool) -> Bools:
    """Return whether each feature is a function of the sorted `y`, and a monotone one if `is_ordered`."""
    starts = np.flatnonzero(np.diff(y, prepend=np.nan) != 0)
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    reverses = (low < np.fmax.accumulate(low)).any(axis=0) & (low > np.fmin.accumulate(low)).any(axis=0)
    return np.asarray(~(high > low).any(axis=0) & ~(reverses & is_ordered))


def _compute_correlations(values: Matrix, y: Floats) -> Floats:
    """Return each feature's absolute correlation with `y`, over the samples in which it is observed."""
    observed = ~np.isnan(values)
    counts = np.maximum(observed.sum(axis=0), 1)
    x, t = (np.where(observed, side, 0).astype(np.float64) for side in (values, y[:, None]))
    x, t = ((side - side.sum(axis=0) / counts) * observed for side in (x, t))
    spread = np.sqrt((x * x).sum(axis=0) * (t * t).sum(axis=0))
    return np.asarray(np.abs((x * t).sum(axis=0)) / np.where(spread > 0, spread, 1))


def _is_beyond_chance(feature: Matrix, feature_count: int) -> bool:
    """Exclude chance matches among `feature_count` features, such as a mutation in the one most extreme patient."""
    counts = np.unique(feature[~np.isnan(feature)], return_counts=True)[1]
    log_permutations = math.lgamma(counts.sum() + 1) - sum(math.lgamma(count + 1) for count in counts)
    return log_permutations > math.log(100 * feature_count)


def compute_explained_variance(values: Floats, codes: Ints) -> tuple[float, float]:
    """Return the adjusted R² and the p-value of a one-way ANOVA of `values` by `codes`."""
    _, members, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    between, within = len(sizes) - 1, len(values) - len(sizes)
    if between < 1 or within < 1 or values.min() == values.max():
        return 0.0, 1.0
    from scipy.special import fdtrc

    residual = ((values - (np.bincount(members, values) / sizes)[members]) ** 2).sum()
    total = ((values - values.mean()) ** 2).sum()
    ratio = (total - residual) / between / max(residual / within, 1e-12 * total)
    return float(1 - residual / within / values.var(ddof=1)), float(fdtrc(between, within, max(ratio, 0)))


def _measure_association(values: Floats, codes: Ints) -> float:
    """Return the adjusted R² over complete pairs, or 0 unless it passes `MAX_P_VALUE` and `MIN_EXPLAINED_VARIANCE`."""
    complete = ~np.isnan(values) & (codes >= 0)
    r2, p = compute_explained_variance(values[complete], codes[complete])
    # The F test gives false positives if very few values differ from the mode, as when two samples lack a layer.
    non_modal_count = complete.sum() - np.unique(values[complete], return_counts=True)[1].max(initial=0)
    return r2 if p < MAX_P_VALUE and r2 > MIN_EXPLAINED_VARIANCE and non_modal_count >= 5 else 0.0


def check_confounding(cohort: Cohort) -> list[Note]:
    """Return notes on associations of batch, missingness and outcome. One sample per group ensures independence."""
    shuffled = RandomStream("design checks").draw_permutation(len(cohort.y))
    rows = shuffled[np.unique(cohort.groups[shuffled], return_index=True)[1]]
    task = cohort.summary.get_task()
    y, batches = cohort.y[rows], cohort.batches[rows]
    strata = task.assign_strata(y, max(1, len(y) // 4))
    notes = []
    confounded = max(_measure_association(target, batches) for target in task.compute_targets(y).T)
    is_determined = bool(np.ptp(cohort.batches)) and is_determined_by_batch(
        task, cohort.y, cohort.groups, cohort.batches
    )
    if is_determined:
        message = (
            "Outcome and batch cannot be told apart: too few samples of one batch differ in outcome. With scoring "
            "within batches, the default, this cohort gets no verdict. It needs batches in which the outcome varies."
        )
        notes.append(Note(code="design.batch_confounded", message=message, warning=True))
    elif confounded:
        message = (
            f"Batch explains {confounded:.0%} of the outcome's variance, so a model may learn the batch. Scoring "
            "within batches, the default, gives no credit for that; unadjusted and pooled scores do."
        )
        notes.append(Note(code="design.batch_confounded", message=message, warning=True))
    for name, values in cohort.layers.items():
        missing = np.concatenate([np.isnan(block).mean(axis=1) for block in iter_row_blocks(values)])[rows]
        ranks = np.where(missing < 1, np.searchsorted(np.sort(missing), missing), np.nan)
        by_outcome, by_batch = (
            max(_measure_association(ranks, codes), _measure_association(1.0 * (missing == 1), codes))
            for codes in (strata, batches)
        )
        if by_outcome:
            message = (
                f"Layer {name}: what is missing follows the outcome ({by_outcome:.0%} of its variance). "
                "Compare each method with missingness_only."
            )
            notes.append(Note(code="design.missingness_outcome", message=message, warning=True))
        if by_batch:
            message = f"Layer {name}: what is missing follows the batch ({by_batch:.0%} of its variance)."
            notes.append(
                Note(code="design.missingness_batch", message=message, warning=is_determined or bool(confounded))
            )
    return notes
