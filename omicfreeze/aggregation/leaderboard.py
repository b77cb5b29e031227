"""Rank the methods over cohorts. It is descriptive: no interval is adjusted for the number of methods."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from omicfreeze.aggregation.bootstrap import TAIL_PROBABILITY
from omicfreeze.aggregation.contrasts import SCORE_RESOLUTION
from omicfreeze.aggregation.evidence import CohortEvidence, get_max_difference, select_metric
from omicfreeze.aggregation.overlap import CohortEstimate, assign_units, combine_estimates
from omicfreeze.aggregation.random_effects import TRAINING_VARIANCE_FACTOR, fit_random_effects
from omicfreeze.aggregation.repeat_covariance import SamplingModel
from omicfreeze.aggregation.significance import compute_t_interval
from omicfreeze.arrays import Floats
from omicfreeze.schemas.across_cohorts import LeaderboardRow
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.results import CostSummaryRow


@dataclass(frozen=True)
class Standing:
    """One method in one cohort."""

    cohort: str
    has_failed: bool
    win_rate: float
    rival_count: int
    field_size: int
    distance: float
    lead: CohortEstimate
    """Its score minus the mean of the field, whose correlation between cohorts stands for that of its rank."""


def compute_leaderboard(
    manifest: Manifest, evidence: Mapping[str, CohortEvidence], costs: Sequence[CostSummaryRow]
) -> list[LeaderboardRow]:
    specs = manifest.protocol.cohorts
    cohorts = {
        name: cohort
        for name, cohort in evidence.items()
        if specs[name].role != "control" and specs[name].exploratory is None
        if cohort.scores and not cohort.is_confounded
    }
    if not cohorts:
        return []
    metric = select_metric([cohort.task for cohort in cohorts.values()])
    common = set.intersection(*(set(cohort.methods) for cohort in cohorts.values()))
    standings = defaultdict(list)
    for name, cohort in cohorts.items():
        field = sorted(common) if len(common) > 1 else cohort.methods
        for method, standing in _iter_standings(name, cohort, field, cohort.get_scale(metric)):
            standings[method].append(standing)
    by_key = {(row.cohort, row.method): row for row in costs}
    rows = [_summarize_method(method, each, metric, by_key) for method, each in standings.items()]
    effective_count = min((row.effective_count for row in rows if row.method in common), default=1)
    if len(common) > 1 and effective_count > 1:
        update = {"critical_difference": compute_critical_difference(len(common), effective_count)}
        rows = [row.model_copy(update=update) if row.method in common else row for row in rows]
    return sorted(rows, key=lambda row: (row.method not in common, round(row.mean_rank, 9), row.method))


def _iter_standings(
    name: str, cohort: CohortEvidence, field: Collection[str], scale: float
) -> Iterator[tuple[str, Standing]]:
    lowest = min(cohort.task.chance_score, *cohort.scores.values())
    scores = {method: scale * cohort.scores.get(method, lowest) for method in cohort.methods}
    no_influence = np.zeros(cohort.membership.groups.max() + 1)
    influence = {method: scale * cohort.influence.get(method, no_influence) for method in cohort.methods}
    mean_score, mean_influence = (np.mean([each[method] for method in field], axis=0) for each in (scores, influence))
    best = max(scores[method] for method in field)
    for method in cohort.methods:
        wins = [_compare_methods(cohort.scores, method, rival) for rival in field if rival != method]
        terms = influence[method] - mean_influence
        variance = TRAINING_VARIANCE_FACTOR * float((terms**2).sum())
        model = SamplingModel(scores[method] - mean_score, 0, variance, 0, 0, 0, max(len(terms) - 1, 1))
        lead = CohortEstimate(model, terms, cohort.membership)
        win_rate, has_failed = sum(wins) / max(len(wins), 1), method not in cohort.scores
        yield method, Standing(name, has_failed, win_rate, len(wins), len(field), best - scores[method], lead)


def _compare_methods(scores: Mapping[str, float], method: str, rival: str) -> float:
    """Return 1 for a win of `method`, 0.5 for a tie and 0 for a loss. A method without a score loses to any score."""
    a, b = (scores.get(name, -math.inf) for name in (method, rival))
    return 0.5 if math.isclose(a, b, abs_tol=SCORE_RESOLUTION) else float(a > b)


def _summarize_method(
    method: str, standings: Sequence[Standing], metric: str, costs: Mapping[tuple[str, str], CostSummaryRow]
) -> LeaderboardRow:
    units = assign_units([each.lead.membership for each in standings])
    by_cohort = np.array(
        [(each.win_rate, (1 - each.win_rate) * (each.field_size - 1), each.distance) for each in standings]
    )
    win_rates, losses, distances = np.array([by_cohort[unit].mean(axis=0) for unit in units]).T
    effective_count = fit_random_effects(combine_estimates([each.lead for each in standings])).effective_count
    columns = {"mean_rank": 1 + losses.mean(), "distance": distances.mean(), "effective_count": effective_count}
    if has_rivals := all(each.rival_count for each in standings):
        columns["win_rate"] = win_rates.mean()
    if has_rivals and len(units) > 1:
        max_losses = max(each.field_size for each in standings) - 1
        # The spread misses the error that units share, which the ratio of the two counts restores.
        error = math.sqrt(distances.var(ddof=1) * (len(units) - 1) / len(units) / max(effective_count - 1, 1e-3))
        limit = max(get_max_difference(metric), np.abs(distances).max())
        bounds = 0 if distances.min() >= 0 else -limit, limit
        intervals = {
            "win_rate": compute_share_interval(win_rates, effective_count),
            "mean_rank": [1 + max_losses * end for end in compute_share_interval(losses / max_losses, effective_count)],
            "distance": compute_t_interval(distances.mean(), error, len(units) - 1, bounds),
        }
        for name, (low, high) in intervals.items():
            columns |= {f"{name}_low": low, f"{name}_high": high}
    if timed := [row for each in standings if (row := costs.get((each.cohort, method))) and row.fits]:
        columns["cpu_seconds"] = math.fsum(row.cpu_seconds for row in timed)
        columns["cpu_seconds_per_fit"] = math.fsum(row.cpu_seconds / row.fits for row in timed) / len(timed)
    counts = {"cohort_count": len(standings), "failed_count": sum(each.has_failed for each in standings)}
    return LeaderboardRow.model_validate({"method": method, "metric": metric, **counts, **columns})


def compute_share_interval(shares: Floats, effective_count: float) -> tuple[float, float]:
    """Return a 95% interval for the mean of `shares` in [0, 1]. For zeros and ones it is Clopper and Pearson's.

    Each limit is a quantile of the Bayesian bootstrap with one more observation at that end of the range, approximated
    by the beta distribution with the same two moments. So a method that always wins still has an interval.
    """

    def compute_lower_limit(values: Floats) -> float:
        mean, square = (effective_count / (effective_count + 1) * float(each.mean()) for each in (values, values**2))
        if mean < 1e-12:
            return 0.0
        size = mean * (1 - mean) * (effective_count + 2) / (square - mean**2) - 1
        return float(betaincinv(mean * size, (1 - mean) * size, TAIL_PROBABILITY))

    return compute_lower_limit(shares), 1 - compute_lower_limit(1 - shares)


def compute_critical_difference(method_count: int, cohort_count: float) -> float:
    """Return the least difference between two mean ranks that Nemenyi's test finds at 5%."""
    from scipy.stats import studentized_range

    quantile = float(studentized_range.ppf(1 - 2 * TAIL_PROBABILITY, method_count, math.inf))
    return quantile * math.sqrt(method_count * (method_count + 1) / (12 * cohort_count))
