"""The complete cases from which a graph is learned, and their effective sample size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omicfreeze.analyses.causal.correlations import require_independent_columns, standardize_columns
from omicfreeze.analyses.causal.pc import FisherZTest
from omicfreeze.analyses.interface import CohortData, PreparedResource, UnitInputs
from omicfreeze.analyses.variables.adjustments import Adjustments, adjust_graph_values, iter_adjustment_notes
from omicfreeze.analyses.variables.compute import Variable, extract_values, make_variables_error, subsample_groups
from omicfreeze.analyses.variables.schema import PcSearchSpec, VariablesSpec
from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators.interface import NonEstimableError
from omicfreeze.schemas.summaries import Note
from omicfreeze.streams import RandomStream

MIN_SAMPLES, MIN_GROUPS = 20, 10


@dataclass(frozen=True)
class Observations:
    """The samples in which no variable is missing."""

    names: list[str]
    values: Floats
    groups: Ints
    """Zero-based group codes."""
    design_effect: float

    @property
    def effective_sample_size(self) -> float:
        return len(self.values) / self.design_effect

    def make_test(self, spec: PcSearchSpec) -> FisherZTest:
        return FisherZTest(self.names, self.effective_sample_size, spec.alpha, spec.largest_set)

    def sample_half(self, stream: RandomStream) -> Observations:
        rows = subsample_groups(self.groups, 0.5, stream)
        return replace(self, values=self.values[rows], groups=self.groups[rows])

    def get_resample(self, index: int, stream: RandomStream) -> Observations:
        """Return a random half of the groups or, for `index` 0, all samples after checking their columns."""
        if index:
            return self.sample_half(stream.derive_child("resample", index))
        require_independent_columns(self.values, self.names)
        return self


def estimate_design_effect(values: Floats, groups: Ints) -> float:
    """Return the factor by which grouping inflates the variance of a correlation, for the most affected pair.

    This is Moulton's factor, with intraclass correlations (ICC) from a one-way ANOVA. It is 1 for groups of size 1.
    """
    sizes, sample_count = np.bincount(groups), len(groups)
    if len(sizes) == sample_count:
        return 1.0
    scores = standardize_columns(values)
    means = np.column_stack([np.bincount(groups, column) for column in scores.T]) / sizes[:, None]
    between = sizes @ means**2 / (len(sizes) - 1)
    within = ((scores - means[groups]) ** 2).sum(axis=0) / (sample_count - len(sizes))
    weighted_size = sizes @ sizes / sample_count
    total = between + ((sample_count - weighted_size) / (len(sizes) - 1) - 1) * within
    icc = np.sort(np.maximum(between - within, 0) / np.where(total > 0, total, 1))
    return float(1 + (weighted_size - 1) * icc[-1] * icc[-2])


def select_complete_cases(
    spec: VariablesSpec, data: CohortData, variables: Sequence[Variable], adjustments: Adjustments
) -> Observations:
    values = adjust_graph_values(extract_values(spec, data, variables), spec, data, variables, adjustments)
    names, missing = [variable["name"] for variable in variables], np.isnan(values)
    complete = ~missing.any(axis=1)
    codes, groups = np.unique(data.groups[complete], return_inverse=True)
    if len(groups) < MIN_SAMPLES or len(codes) < MIN_GROUPS:
        missing_counts = missing.sum(axis=0)
        most_missing = f"{names[missing_counts.argmax()]!r} is missing in {missing_counts.max()}"
        advice = f" {most_missing}. Leave out such variables, as `prevalence = 1` does." if missing_counts.any() else ""
        raise make_variables_error(
            "samples",
            f"{len(groups)} samples of {len(codes)} groups have every variable, and a graph needs {MIN_SAMPLES} "
            f"samples of {MIN_GROUPS} groups.{advice}",
        )
    design_effect = estimate_design_effect(values[complete], groups)
    if "batches" in adjustments:  # Each further batch mean costs one degree of freedom.
        design_effect *= len(groups) / (len(groups) + 1 - len(np.unique(data.batches[complete])))
    return Observations(names, values[complete], groups, design_effect)


def load_observations(spec: VariablesSpec, inputs: UnitInputs) -> Observations:
    return select_complete_cases(spec, inputs.cohorts[spec.cohort], inputs.resource["variables"], inputs.resource)


def prepare_graph_analysis(
    spec: VariablesSpec, data: CohortData, variables: Sequence[Variable], **resource: Any
) -> PreparedResource:
    """Return the resource to freeze (`variables`, sample counts and the keys `resource`), with notes on the samples.

    `resource` includes the keys of `Adjustments` that apply.
    """
    observations = select_complete_cases(spec, data, variables, resource)
    notes = [*_iter_notes(observations, data), *iter_adjustment_notes(spec, data, variables, resource)]
    counts = {"samples": len(observations.groups), "groups": int(observations.groups.max()) + 1}
    effective_size = {"independent_samples": round(observations.effective_sample_size, 3)}
    return PreparedResource({"variables": variables, **counts, **effective_size, **resource}, notes)


def _iter_notes(observations: Observations, data: CohortData) -> Iterator[Note]:
    samples, groups = len(observations.groups), observations.groups.max() + 1
    message = f"The search has {len(observations.names):,} variables and {samples:,} samples"
    if groups < samples:
        message += f" of {groups:,} groups, which count as {observations.effective_sample_size:,.0f} independent ones"
    yield Note(code="variables.chosen", message=message)
    if dropped_count := len(data.groups) - samples:
        message = f"{dropped_count:,} of {len(data.groups):,} samples lack a variable and are left out"
        yield Note(code="variables.incomplete", message=message, warning=dropped_count > samples / 4)
    try:
        require_independent_columns(observations.values, observations.names)
    except NonEstimableError as error:
        yield Note(code="variables.collinear", message=str(error), warning=True)
