"""Run IDA on a cohort, and on random halves of its groups."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from omicfreeze.analyses.causal.correlations import compute_correlation
from omicfreeze.analyses.causal.effects import estimate_possible_effects
from omicfreeze.analyses.causal.observations import Observations, load_observations, prepare_graph_analysis
from omicfreeze.analyses.causal.pc import run_pc, to_edge_marks
from omicfreeze.analyses.causal.schema import SealedGraph, format_graph
from omicfreeze.analyses.ida.schema import IdaSpec, SealedEffect
from omicfreeze.analyses.interface import (
    Analysis,
    CohortData,
    PreparedResource,
    SourceFiles,
    UnitInputs,
    UnitKey,
    get_draw_range,
    split_into_units,
)
from omicfreeze.analyses.variables.adjustments import plan_adjustments
from omicfreeze.analyses.variables.compute import get_variable_index, make_variables_error, select_variables
from omicfreeze.comparators.interface import NonEstimableError
from omicfreeze.schemas.record import Record

MAX_VARIABLES = 2000
RESAMPLES_PER_UNIT = 26


class IdaAnalysis(Analysis[IdaSpec]):
    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        spec, data = self.spec, cohorts[self.spec.cohort]
        if spec.outcome is None and not data.summary.get_task().has_outcome:
            message = f'Cohort {spec.cohort!r} has no outcome. Name one of the variables, with outcome = "...".'
            raise make_variables_error("outcome", message)
        variables = select_variables(spec, data, MAX_VARIABLES, with_outcome=spec.outcome is None)
        outcome = len(variables) - 1 if spec.outcome is None else get_variable_index("outcome", spec.outcome, variables)
        adjustments = plan_adjustments(spec, data, variables) if self.adjusts_confounders else {}
        return prepare_graph_analysis(spec, data, variables, outcome=outcome, **adjustments)

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        variable_count = len(resource["variables"])
        return split_into_units(
            1 + self.spec.resamples, RESAMPLES_PER_UNIT, 2e-4 * variable_count + 4e-7 * variable_count**2
        )

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        observations = load_observations(self.spec, inputs)
        for resample in get_draw_range(key):
            try:
                subsample = observations.get_resample(resample, inputs.stream)
                yield from self._estimate_effects(subsample, inputs.resource["outcome"], resample)
            except NonEstimableError:
                if not resample:
                    raise

    def _estimate_effects(self, observations: Observations, outcome: int, resample: int) -> Iterator[Record]:
        correlation, deviations = compute_correlation(observations.values), observations.values.std(axis=0)
        graph = run_pc(correlation, observations.make_test(self.spec))
        yield SealedGraph(learner="pc", resample=resample, graph=format_graph(to_edge_marks(graph)))
        for cause in np.flatnonzero(np.arange(len(graph)) != outcome).tolist():
            possible = estimate_possible_effects(graph, correlation, cause, outcome)
            yield SealedEffect(
                resample=resample,
                variable=cause,
                smallest=possible.smallest,
                lowest=possible.effects.min(),
                highest=possible.effects.max(),
                unadjusted=correlation[cause, outcome],
                scale=deviations[outcome] / deviations[cause] if deviations[cause] else 0,
                path="all" if possible.has_path.all() else "some" if possible.has_path.any() else "none",
            )


ANALYSIS = IdaAnalysis
