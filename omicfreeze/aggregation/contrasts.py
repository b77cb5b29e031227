"""Paired differences between methods, with their tests and verdicts."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from omicfreeze.aggregation import significance
from omicfreeze.aggregation.bootstrap import count_minority_groups
from omicfreeze.aggregation.metrics import CONFOUNDED_REASON, MethodScorer
from omicfreeze.aggregation.procedures import INTERVAL_PROCEDURES
from omicfreeze.aggregation.scores import SIGN_FLIP_METRIC, CohortScores, to_optional_float
from omicfreeze.arrays import Ints
from omicfreeze.schemas.manifest import FrozenContrast
from omicfreeze.schemas.results import ContrastRow
from omicfreeze.streams import RandomStream

SCORE_RESOLUTION = 1e-6
"""Differences that stay under this are solver tolerance, which no test may find significant."""
DEFAULT_PLANNING_GAIN = 0.03


def iter_contrast_rows(
    scores: CohortScores, contrasts: Sequence[FrozenContrast], family_size: int = 1
) -> Iterator[ContrastRow]:
    """Yield one cohort's `contrasts`, without the adjusted p-values and verdicts of `assign_verdicts`."""
    cohort, metric = scores.cohort, scores.cohort.task.primary_metric
    problems = [_describe_non_estimable(scores, contrast) for contrast in contrasts]
    index_pairs = [
        (cohort.scored_indices[contrast.a], cohort.scored_indices[contrast.b])
        for contrast, problem in zip(contrasts, problems, strict=True)
        if not problem
    ]
    p_values = compute_conditional_p_values(
        cohort.scorer, cohort.groups, index_pairs, cohort.stream.derive_child("signs"), cohort.design.sign_flips
    )
    tests = zip(index_pairs, p_values, strict=True)
    for contrast, problem in zip(contrasts, problems, strict=True):
        test = "sign_flip" if metric == SIGN_FLIP_METRIC else "delong"
        columns: dict[str, object] = {**problem} or _estimate_difference(scores, contrast, *next(tests), family_size)
        if {contrast.a, contrast.b} <= cohort.scored_indices.keys():
            a, b = (scores.unadjusted_scores[cohort.scored_indices[name]] for name in (contrast.a, contrast.b))
            columns["unadjusted"] = to_optional_float(a - b)
        labels = contrast.model_dump(exclude={"across_cohorts"})
        yield ContrastRow.model_validate({**labels, "metric": metric, "test": test, **columns})


def _describe_non_estimable(scores: CohortScores, contrast: FrozenContrast) -> dict[str, str]:
    """Return the status and reason if `contrast` has no estimate. "failed" takes precedence."""
    cohort, problems = scores.cohort, []
    for method in (contrast.a, contrast.b):
        if method not in cohort.scored_indices:
            problems.append((*cohort.get_unscored_status(method), method))
        elif np.isnan(scores.bootstrap.estimates[0, cohort.scored_indices[method]]):
            problems.append(("non_estimable", cohort.scorer.get_undefined_reason(cohort.task.primary_metric), method))
    if not problems:
        return {"status": "non_estimable", "reason": CONFOUNDED_REASON} if cohort.is_confounded else {}
    status, reason, method = min(problems)
    return {"status": status, "reason": f"{method}: {reason}"}


def compute_conditional_p_values(
    scorer: MethodScorer, groups: Ints, index_pairs: Sequence[tuple[int, int]], stream: RandomStream, flip_count: int
) -> Sequence[float | None]:
    """Test each pair of methods in `index_pairs` for equal primary metrics, ignoring training variability.

    R² uses sign flips of per-group squared errors, and other metrics DeLong's test clustered by `groups`.
    """
    minority_count, metric = count_minority_groups(scorer.vectors.pairs, groups), scorer.vectors.task.primary_metric
    if minority_count < 2 or not index_pairs:
        return [None] * len(index_pairs)
    if metric == SIGN_FLIP_METRIC:
        vectors = scorer.vectors
        squares = vectors.centred_residuals[0] ** 2 if vectors.strata.has_batches else vectors.squared_errors
        errors = scorer.average_repeats(squares)
        differences = np.array([np.bincount(groups, errors[b] - errors[a]) for a, b in index_pairs], np.float64)
        return [float(p) for p in significance.compute_sign_flip_p(differences, stream, flip_count)]
    placements, estimates = significance.Placements(scorer, groups), scorer.score_primary()
    by_method = placements.by_method
    standard_errors = [placements.compute_standard_error(by_method[a] - by_method[b]) for a, b in index_pairs]
    return [
        significance.compute_two_sided_p(estimates[a] - estimates[b], error, math.inf, minority_count)
        for (a, b), error in zip(index_pairs, standard_errors, strict=True)
    ]


def _estimate_difference(
    scores: CohortScores, contrast: FrozenContrast, indices: tuple[int, int], p: float | None, family_size: int
) -> dict[str, object]:
    difference, margin = scores.estimate_metric(0, *indices, p), contrast.margin
    columns = difference.to_columns() | {"conditional_p": p, "p": difference.inference.p}
    if (model := difference.model) and margin is not None:
        margin_p = model.compute_p(margin) if model.estimate < margin else 1.0
        # A holdout reports its percentile interval, which must exclude the margin too.
        percentile_p = 2 * float((difference.draws >= margin).mean()) * scores.cohort.is_holdout
        columns["margin_p"] = min(max(margin_p, percentile_p), 1.0)
    if model and contrast.primary and scores.procedure == INTERVAL_PROCEDURES["repeat_covariance"]:
        gain = margin or max(model.estimate, DEFAULT_PLANNING_GAIN)
        sample_count = len(scores.cohort.y) * model.compute_size_factor(gain, family_size, is_margin=margin is not None)
        columns |= {"planning_gain": gain, "samples_to_decide": sample_count}
    if len(difference.draws) and np.abs(difference.draws).max() < SCORE_RESOLUTION:
        columns |= {"conditional_p": 1.0, "p": 1.0, "reason": "the two methods' scores are identical in every draw"}
    return columns


def assign_verdicts(rows: Sequence[ContrastRow], family_size: int, multiplicity: str = "holm") -> Iterator[ContrastRow]:
    """Adjust the primary `rows` in a family of `family_size`, and assign verdicts to all estimates."""
    columns = {}
    for prefix in ("", "conditional_", "margin_"):
        p_values = [getattr(row, f"{prefix}p") if row.primary else None for row in rows]
        columns[f"{prefix}p_holm"] = significance.adjust_holm(p_values, family_size)
        if multiplicity == "benjamini_hochberg":
            columns[f"{prefix}q"] = significance.adjust_benjamini_hochberg(p_values, family_size)
    for index, row in enumerate(rows):
        adjusted = row.model_copy(update={name: values[index] for name, values in columns.items()})
        verdicts = {"conditional_verdict": _get_conditional_verdict(adjusted), "verdict": _get_verdict(adjusted)}
        yield adjusted.model_copy(update=verdicts)


def _classify_direction(estimate: float, p: float | None) -> str:
    if p is None or not significance.is_significant(p):
        return "indeterminate"
    return "favourable" if estimate > 0 else "unfavourable"


def _get_verdict(row: ContrastRow) -> str:
    if row.estimate is None:
        return ""
    if not row.primary:
        return "context"
    direction = _classify_direction(row.estimate, row.adjusted_p)
    margin_p = row.adjusted_margin_p
    if row.margin is None or margin_p is None or not significance.is_significant(margin_p):
        return direction
    # A clear difference that is smaller than the margin does not matter in either direction.
    return direction if direction == "unfavourable" and row.estimate <= -row.margin else "below_margin"


def _get_conditional_verdict(row: ContrastRow) -> str:
    if row.estimate is None:
        return ""
    if row.conditional_low is None or row.conditional_high is None:
        return "indeterminate"
    above, below = row.conditional_low > SCORE_RESOLUTION, row.conditional_high < -SCORE_RESOLUTION
    by_interval = "favourable" if above else "unfavourable" if below else "indeterminate"
    if by_interval != _classify_direction(row.estimate, row.conditional_p):
        return "discordant"
    return _classify_direction(row.estimate, row.adjusted_conditional_p) if row.primary else by_interval
