"""Find the best labelled and plain DAGs of a cohort's discrete variables, and of random halves of its groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from omicfreeze.analyses.causal.labelled_dags import Family, StructureSearch, count_configurations
from omicfreeze.analyses.causal.observations import (
    Observations,
    load_observations,
    prepare_graph_analysis,
    select_complete_cases,
)
from omicfreeze.analyses.causal.pc import to_edge_marks
from omicfreeze.analyses.causal.schema import DagLearner, SealedGraph, format_graph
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
from omicfreeze.analyses.ldag.schema import LdagSpec, SealedLabel, SealedScore
from omicfreeze.analyses.variables.adjustments import plan_adjustments
from omicfreeze.analyses.variables.compute import get_variable_index, make_variables_error, select_variables
from omicfreeze.arrays import Bools, Floats
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note

MAX_VARIABLES, MAX_LEVELS = 8, 4
RESAMPLES_PER_UNIT = 26


def _compute_effective_counts(observations: Observations, levels: Sequence[Floats]) -> Floats:
    """Return the contingency table of `observations`, divided by their design effect."""
    codes = np.column_stack(list(map(np.searchsorted, levels, observations.values.T, strict=True)))
    return count_configurations(codes, tuple(map(len, levels))) / observations.design_effect


class LdagAnalysis(Analysis[LdagSpec]):
    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        spec, data = self.spec, cohorts[self.spec.cohort]
        variables = select_variables(spec, data, MAX_VARIABLES, with_outcome=spec.with_outcome)
        for variable, column in zip(variables, select_complete_cases(spec, data, variables, {}).values.T, strict=True):
            if (levels := len(np.unique(column))) > MAX_LEVELS:
                raise make_variables_error(
                    "continuous",
                    f"{variable['name']!r} has {levels:,} distinct values, and a labelled DAG takes up to "
                    f"{MAX_LEVELS}. For presence and absence, choose it with `above = 0`.",
                )
        roots = [get_variable_index("roots", name, variables) for name in spec.roots]
        prepared = prepare_graph_analysis(spec, data, variables, roots=roots)
        adjustments = plan_adjustments(spec, data, variables)
        confounders = [f"the depth and denominator of {layer}" for layer in adjustments.get("compositions", {})]
        confounders += ["the batch"] * ("batches" in adjustments)
        messages = (f"A labelled DAG is not adjusted for {name}, which can make an edge" for name in confounders)
        notes = [Note(code="ldag.unadjusted", message=message, warning=True) for message in messages]
        return replace(prepared, notes=[*prepared.notes, *notes])

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        seconds = 1e-3 + 1.2e-4 * 2 ** len(resource["variables"])
        return split_into_units(1 + self.spec.resamples, RESAMPLES_PER_UNIT, seconds)

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        observations, resamples = load_observations(self.spec, inputs), get_draw_range(key)
        levels = [np.unique(column) for column in observations.values.T]
        subsamples = (observations.get_resample(resample, inputs.stream) for resample in resamples)
        counts = np.array([_compute_effective_counts(subsample, levels) for subsample in subsamples])
        level_names = [
            [f"{name} = {level:g}" for level in values] for name, values in zip(observations.names, levels, strict=True)
        ]
        for learner in get_args(DagLearner):
            search = StructureSearch(counts, self.spec, learner == "labelled_dag", inputs.resource["roots"])
            best = search.find_best_structures()
            for index, resample in enumerate(resamples):
                # An edge is directed only if all best structures have that arrow.
                in_all, in_any = best.arrows_in_all[index], best.arrows_in_any[index]
                graph = in_all | (in_any | in_any.T) & ~in_all.T
                yield SealedGraph(learner=learner, resample=resample, graph=format_graph(to_edge_marks(graph)))
                for source, target, context in _iter_labels(search, index, best.arrows_in_first[index], level_names):
                    yield SealedLabel(resample=resample, source=source, target=target, context=context)
                if not resample:
                    yield SealedScore(learner=learner, log_score=best.score[index])


def _iter_labels(
    search: StructureSearch, data_set: int, arrows: Bools, level_names: list[list[str]]
) -> Iterator[tuple[int, int, str]]:
    for child, incoming in enumerate(arrows.T):
        parents = np.flatnonzero(incoming).tolist()
        for label in search.find_best_labels(data_set, Family(child, tuple(parents))):
            others = [parent for index, parent in enumerate(parents) if index != label.parent]
            context = " and ".join(
                level_names[other][level] for other, level in zip(others, label.context, strict=True)
            )
            yield parents[label.parent], child, context


ANALYSIS = LdagAnalysis
