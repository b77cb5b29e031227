"""Run a stress test. One unit analyses the original data, and the others attacked or resampled data sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import comb
from typing import Any

import numpy as np

from omicfreeze.analyses.causal.correlations import (
    compute_correlation,
    require_independent_columns,
    standardize_columns,
)
from omicfreeze.analyses.causal.observations import Observations, load_observations, prepare_graph_analysis
from omicfreeze.analyses.causal.pc import compute_equivalence_class, run_pc, to_edge_marks
from omicfreeze.analyses.causal.schema import Pair, SealedGraph, format_graph
from omicfreeze.analyses.interface import (
    Analysis,
    CohortData,
    PreparedResource,
    SourceFiles,
    UnitInputs,
    UnitKey,
    get_draw_range,
    require_layers,
    split_into_units,
)
from omicfreeze.analyses.stress import graph_files, working_graph
from omicfreeze.analyses.stress.attacks import ATTACKS, AttackTarget
from omicfreeze.analyses.stress.learners import GraphLearners, compute_default_penalty, list_arrows
from omicfreeze.analyses.stress.schema import (
    ALL_LAYERS,
    CONSERVATIVE_GRAPH,
    REFERENCE_CLASS,
    REFERENCE_GRAPH,
    RESAMPLING,
    SealedRelearning,
    StressSpec,
)
from omicfreeze.analyses.variables.adjustments import plan_adjustments
from omicfreeze.analyses.variables.compute import OUTCOME, Variable, make_variables_error, select_variables
from omicfreeze.arrays import Bools, Floats
from omicfreeze.comparators.interface import NonEstimableError
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note

MAX_VARIABLES = 100
MAX_GRAPHS, MAX_PAIRS = 1_000_000, 250_000_000
"""Limits on the totals over all relearned graphs."""
SECONDS_PER_UNIT = 5
SECONDS_PER_VARIABLE = {"pc": 6e-5, "linear_sem": 6e-5, "nonlinear_sem": 2e-4, "glasso": 5e-4, "fci": 6e-3}
ORIGINAL = "original"


class Baseline:
    """The results on the original data. The working graph is `assumed`, or else PC's graph oriented by `tiers`."""

    def __init__(self, spec: StressSpec, observations: Observations, tiers: Floats, assumed: Bools | None) -> None:
        require_independent_columns(observations.values, observations.names)
        self.observations = observations
        scores, test = standardize_columns(observations.values), observations.make_test(spec)
        correlation = compute_correlation(scores)
        self.pc_graph = run_pc(correlation, test)
        graph = self.pc_graph if assumed is None else assumed
        order = working_graph.find_causal_order(graph, tiers, tiers_first=assumed is None)
        self.working_graph = working_graph.orient_by_order(graph, order)
        self.learners = GraphLearners(scores, test, order, spec.penalty or compute_default_penalty(test))
        self.graphs = {learner: self.learners.learn_graph(learner) for learner in spec.learners}
        self._edges = {learner: list_arrows(learned_graph, order) for learner, learned_graph in self.graphs.items()}
        self._effects = {
            learner: self.learners.estimate_effects(learner, learned_graph, self._edges[learner])
            for learner, learned_graph in self.graphs.items()
        }

    def make_target(self, attacked: Bools) -> AttackTarget:
        learners, groups = self.learners, self.observations.groups
        return AttackTarget(learners.values, learners.correlation, groups, self.working_graph, learners.order, attacked)

    def relearn_graphs(self, values: Floats) -> Iterator[dict[str, Any]]:
        """Yield each learner's graph on `values`, with mean absolute changes. Skip learners that are not estimable."""
        test = replace(self.learners.test, sample_size=len(values) / self.observations.design_effect)
        learners = replace(self.learners, values=values, test=test)
        size = len(learners.order)
        correlation_change = np.abs(learners.correlation - self.learners.correlation).sum() / (size * (size - 1))
        for learner, original_effects in self._effects.items():
            try:
                graph = learners.learn_graph(learner)
            except NonEstimableError:
                continue
            effects = learners.estimate_effects(learner, graph, self._edges[learner])
            effect_change = np.abs(effects - original_effects).sum() / max(len(effects), 1)
            changes = {"correlation_change": correlation_change, "effect_change": effect_change}
            yield {"learner": learner, "graph": format_graph(graph)} | changes


def _get_layer_names(variables: Sequence[Variable]) -> list[str]:
    return [variable["layer"] or OUTCOME for variable in variables]


class StressAnalysis(Analysis[StressSpec]):
    @property
    def libraries(self) -> Mapping[str, str]:
        return {"causal-learn": "causal"} if "fci" in self.spec.learners else {}

    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        spec, data = self.spec, cohorts[self.spec.cohort]
        variables = select_variables(spec, data, MAX_VARIABLES, with_outcome=spec.with_outcome)
        layers = _get_layer_names(variables)
        require_layers("layer_order", spec.layer_order, set(layers))
        tiers = [spec.layer_order.index(layer) if layer in spec.layer_order else None for layer in layers]
        assumed = spec.assumed and graph_files.load_assumed_arrows(files["assumed"], spec.assumed, variables)
        reference, unknown = list[Pair](), list[str]()
        if spec.reference:
            reference, unknown = graph_files.load_matching_arrows(files["reference"], spec.reference, variables)
        attacked = self._resolve_attacked_layers(variables)
        adjustments = plan_adjustments(spec, data, variables) if self.adjusts_confounders else {}
        prepared = prepare_graph_analysis(
            spec, data, variables, attacked=attacked, tiers=tiers, assumed=assumed, reference=reference, **adjustments
        )
        if not unknown:
            return prepared
        names = format_examples(unknown)
        message = f"The reference's arrows at {names} are left out, because `variables` does not choose them"
        return replace(prepared, notes=[*prepared.notes, Note(code="graph.partial", message=message, warning=True)])

    def _resolve_attacked_layers(self, variables: Sequence[Variable]) -> list[str]:
        spec, layers = self.spec, set(_get_layer_names(variables))
        if ALL_LAYERS in layers and len(layers) > 1:
            message = f"The layer name {ALL_LAYERS!r} is reserved for attacks on every layer. Rename the layer."
            raise make_variables_error("layer", message)
        require_layers("attacked", spec.attacked, {ALL_LAYERS, *layers})
        attacked = sorted(set(spec.attacked) or {ALL_LAYERS, *(layers if len(layers) > 1 else ())})
        graph_count = len(spec.learners) * len(spec.attacks) * len(attacked) * len(spec.strengths) * spec.data_sets
        if graph_count > (limit := min(MAX_GRAPHS, MAX_PAIRS // comb(len(variables), 2))):
            raise make_variables_error(
                "count",
                f"This would learn {graph_count:,} graphs, and the limit for {len(variables)} variables is {limit:,}. "
                "Lower `data_sets`, or list fewer `attacked` layers, `strengths` or `learners`.",
            )
        return attacked

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        spec, size = self.spec, len(resource["variables"])
        seconds = size * (sum(SECONDS_PER_VARIABLE[learner] for learner in spec.learners) + 1e-7 * resource["samples"])
        attack_seconds = seconds * len(spec.strengths)
        unit_size = max(2, int(SECONDS_PER_UNIT / attack_seconds))
        units: dict[UnitKey, float] = {(ORIGINAL,): seconds + 1e-4 * size**2}
        units |= split_into_units(spec.data_sets, unit_size * len(spec.strengths), seconds, RESAMPLING, ALL_LAYERS)
        for attack in spec.attacks:
            for layer in resource["attacked"]:
                units |= split_into_units(spec.data_sets, unit_size, attack_seconds, attack, layer)
        return units

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        resource, size = inputs.resource, len(inputs.resource["variables"])
        assumed = graph_files.to_adjacency_matrix(resource["assumed"], size) if resource["assumed"] else None
        tiers = np.array(resource["tiers"], float)
        baseline = Baseline(self.spec, load_observations(self.spec, inputs), tiers, assumed)
        if key == (ORIGINAL,):
            yield from _iter_baseline_records(baseline, resource["reference"])
            return
        attack, layer = map(str, key[:2])
        original_rows = list(baseline.relearn_graphs(baseline.learners.values))
        for data_set, strength, values in self._generate_data_sets(key, baseline, inputs):
            setting = {"attack": attack, "layer": layer, "strength": strength, "data_set": data_set}
            is_original = np.array_equal(values, baseline.learners.values)
            for row in original_rows if is_original else baseline.relearn_graphs(values):
                yield SealedRelearning.model_validate(setting | row)

    def _generate_data_sets(
        self, key: UnitKey, baseline: Baseline, inputs: UnitInputs
    ) -> Iterator[tuple[int, float, Floats]]:
        attack, layer = map(str, key[:2])
        layers = _get_layer_names(inputs.resource["variables"])
        target = baseline.make_target(np.array([layer in (ALL_LAYERS, name) for name in layers]))
        for data_set in get_draw_range(key):
            stream = inputs.stream.derive_child(attack, layer, data_set)
            if attack == RESAMPLING:
                yield data_set, 0, baseline.observations.sample_half(stream).values
            else:
                perturb = ATTACKS[attack](target, stream)
                yield from ((data_set, strength, perturb(strength)) for strength in self.spec.strengths)


def _iter_baseline_records(baseline: Baseline, reference: list[Pair]) -> Iterator[Record]:
    graphs = {str(learner): graph for learner, graph in baseline.graphs.items()}
    graphs[CONSERVATIVE_GRAPH] = working_graph.build_conservative_graph(baseline.learners, baseline.pc_graph)
    if reference:
        arrows = graph_files.to_adjacency_matrix(reference, len(baseline.working_graph))
        graphs[REFERENCE_GRAPH] = to_edge_marks(arrows)
        if not graph_files.find_cycle(reference):
            graphs[REFERENCE_CLASS] = to_edge_marks(compute_equivalence_class(arrows))
    yield from (SealedGraph(learner=name, resample=0, graph=format_graph(graph)) for name, graph in graphs.items())
    learners, arrows = baseline.learners, baseline.working_graph
    yield from working_graph.iter_pair_records(learners, arrows)
    yield from working_graph.iter_equation_records(learners, arrows, baseline.observations.groups)


ANALYSIS = StressAnalysis
