"""What the summaries across cohorts need from each cohort, which is far smaller than its predictions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from omicfreeze.aggregation.overlap import CohortEstimate, Membership
from omicfreeze.aggregation.scores import CohortScores
from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.across_cohorts import MIXED_METRIC
from omicfreeze.schemas.manifest import FrozenContrast
from omicfreeze.tasks import Task

CONCORDANCE_RANGE = 0.5
"""The distance from chance to a perfect concordance."""


@dataclass(frozen=True)
class CohortEvidence:
    task: Task
    membership: Membership
    methods: list[str]
    scores: dict[str, float]
    """The primary metric of each method that has one."""
    influence: dict[str, Floats]
    """The groups' terms in the error of each of `scores`."""
    differences: dict[tuple[str, str], CohortEstimate]
    """The contrasts of conclusions that have an interval."""
    is_confounded: bool

    def get_scale(self, metric: str) -> float:
        """Return the factor that converts a difference in the cohort's primary metric to `metric`."""
        return CONCORDANCE_RANGE / (1 - self.task.chance_score) if metric == MIXED_METRIC else 1.0


def select_metric(tasks: Collection[Task]) -> str:
    """Return the metric in which cohorts with `tasks` are averaged."""
    metrics = {task.primary_metric for task in tasks}
    return metrics.pop() if len(metrics) == 1 else MIXED_METRIC


def get_max_difference(metric: str) -> float:
    """Return the largest possible difference in `metric`. A mixed metric is bounded like AUROC."""
    return math.inf if metric == "r2" else 1.0


def rescale_estimate(estimate: CohortEstimate, scale: float) -> CohortEstimate:
    """Return `estimate` of a difference that is multiplied by `scale`."""
    powers = {"estimate": 1, "slope": 1, "resolution": 1, "variance": 2, "max_growth": 2}
    fields = {name: getattr(estimate.model, name) * scale**power for name, power in powers.items()}
    return replace(estimate, model=replace(estimate.model, **fields))


def collect_evidence(scores: CohortScores, contrasts: Sequence[FrozenContrast], links: Ints) -> CohortEvidence:
    """Extract the evidence of one cohort, with the differences of those of its `contrasts` that conclusions need."""
    cohort, estimates = scores.cohort, scores.bootstrap.estimates[0]
    membership = Membership.from_arrays(cohort.groups, links, cohort.y)
    indices = {method: index for method, index in cohort.scored_indices.items() if not np.isnan(estimates[index])}
    influence = {method: scores.repeat_covariance.jackknife_terms[index] for method, index in indices.items()}
    differences = {}
    for a, b in ((each.a, each.b) for each in contrasts if each.across_cohorts and not cohort.is_confounded):
        if {a, b} <= indices.keys() and (model := scores.estimate_metric(0, indices[a], indices[b]).model):
            differences[a, b] = CohortEstimate(model, influence[a] - influence[b], membership)
    by_method = {method: float(estimates[index]) for method, index in indices.items()}
    return CohortEvidence(
        cohort.task, membership, cohort.methods, by_method, influence, differences, cohort.is_confounded
    )
