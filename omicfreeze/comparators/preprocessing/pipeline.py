"""Fit a method after its preprocessing steps.

Steps before the first supervised step are cached for all methods and permutations. A supervised step selects features
with the outcomes that later tune the method, so the predictions are shrunk by nested cross-validation.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

import numpy as np

from omicfreeze.arrays import Bools, Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Method, Model, NonEstimableError, Rows, TrainingSet
from omicfreeze.comparators.linear.elastic_net import ElasticNet
from omicfreeze.comparators.operators.arithmetic import (
    export_weighted_sum,
)
from omicfreeze.comparators.operators.graph import (
    Constant,
    Operator,
)
from omicfreeze.comparators.preprocessing.filters import (
    fit_correlation_filter,
    fit_elastic_net_selector,
    fit_zero_filter,
)
from omicfreeze.comparators.preprocessing.genes import fit_gene_aggregator
from omicfreeze.comparators.preprocessing.imputation import fit_bpca_imputer, fit_neighbour_imputer
from omicfreeze.comparators.preprocessing.normalisation import fit_combat, fit_quantile_normaliser
from omicfreeze.comparators.preprocessing.transform import LayerTransform, export_chain
from omicfreeze.comparators.scaling import has_layer
from omicfreeze.schemas.preparation import Step

SHRINKAGE_FACTORS = np.linspace(0.02, 1, 50)
"""All are positive, so that shrinking preserves the ranking of the predictions."""


@dataclass(frozen=True, eq=False)
class ShrunkModel:
    model: Model
    baseline: Floats
    factor: float

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count + 1

    @property
    def details(self) -> Mapping[str, float]:
        return {**self.model.details, "trust": self.factor}

    def predict(self, rows: Rows) -> Floats:
        return self.baseline + self.factor * (self.model.predict(rows) - self.baseline)

    def export_operator(self) -> Operator:
        sources = [self.model.export_operator(), Constant(self.baseline)]
        return export_weighted_sum(sources, [self.factor, 1 - self.factor])


def select_nested_training_set(training: TrainingSet, mask: Bools, fold: int) -> TrainingSet:
    """Return the rows in `mask`, tuned on the remaining inner folds. A single remaining fold is split by group."""
    groups, inner = training.groups[mask], training.inner_folds[mask]
    inner = np.unique(inner, return_inverse=True)[1] if np.ptp(inner) else np.unique(groups, return_inverse=True)[1] % 2
    stream = training.stream.derive_child("without inner fold", fold)
    return TrainingSet(training.rows.take(mask), training.y[mask], inner, groups, training.task, stream)


def fit_shrunk_model(fit: Callable[[TrainingSet], Model], training: TrainingSet) -> ShrunkModel:
    """Repeat `fit` without each inner fold, and shrink towards the baseline by the factor of least inner loss."""
    task, baseline = training.task, training.task.compute_baseline(training.y)
    deviations = np.zeros((len(training.y), task.output_count))
    for fold in np.unique(training.inner_folds).tolist():
        held_out = training.inner_folds == fold
        with suppress(NonEstimableError):
            nested = select_nested_training_set(training, ~held_out, fold)
            deviations[held_out] = fit(nested).predict(training.rows.take(held_out)) - task.compute_baseline(nested.y)
    predictions = baseline + SHRINKAGE_FACTORS[:, None, None] * deviations
    losses = task.compute_losses(training.y, predictions.clip(0, 1) if task.class_count else predictions)
    return ShrunkModel(fit(training), baseline, float(SHRINKAGE_FACTORS[losses.argmin()]))


UNSUPERVISED_STEPS: dict[str, Callable[..., LayerTransform]] = {
    "combat": fit_combat,
    "drop_zeros": fit_zero_filter,
    "impute_bpca": fit_bpca_imputer,
    "impute_neighbours": fit_neighbour_imputer,
    "prune_correlated": fit_correlation_filter,
    "quantile_normalise": fit_quantile_normaliser,
    "sum_to_genes": fit_gene_aggregator,
}
SECONDS_PER_CELL: dict[str, Callable[[TrainingShape], float]] = {
    "combat": lambda _: 3e-8,
    "drop_zeros": lambda _: 4e-9,
    "impute_bpca": lambda _: 1.7e-7,
    "impute_neighbours": lambda shape: 5e-8 + shape.row_count * (1.5e-10 + 1.2e-7 / shape.feature_count),
    "prune_correlated": lambda shape: 1e-8 + shape.feature_count * (8e-12 + 1.8e-9 / shape.row_count),
    "quantile_normalise": lambda shape: 2e-7 + 6e-5 / shape.feature_count,
    "sum_to_genes": lambda _: 3e-8,
}
TYPICAL_SELECTED_COUNT = 30
TYPICAL_FIT_COUNT = 5
"""The cost of `fit_shrunk_model`, in fits on the full training set."""

type TransformChain = tuple[LayerTransform, ...]


def _apply_chain(chain: Sequence[LayerTransform], rows: Rows) -> Rows:
    for transform in chain:
        rows = rows.replace_layers(transform.apply(rows))
    return rows


def _fit_chain(steps: Sequence[Step], rows: Rows, layer: str) -> tuple[TransformChain, Rows]:
    chain = []
    for step in steps:
        chain.append(UNSUPERVISED_STEPS[step.step](rows, layer, **step.settings))
        rows = chain[-1].apply(rows)
    return tuple(chain), rows


def _get_shared_chains(steps: Sequence[Step], rows: Rows) -> tuple[dict[str, TransformChain], Rows]:
    """Return each layer's cached chain of unsupervised `steps`, and the transformed `rows`."""
    chains, parts = {}, []
    for layer in rows.layers:
        if layer_steps := tuple(step.model_copy(update={"layers": ()}) for step in steps if layer in step.layers):
            chains[layer], part = rows.get_layer_source(layer).get_or_compute(
                (layer_steps, layer), partial(_fit_chain, layer_steps, rows, layer)
            )
            parts.append(part)
    return chains, rows.get_or_compute(("prepared", *steps, *rows.layers), lambda: rows.replace_layers(*parts))


@dataclass(frozen=True, eq=False)
class PipelineModel:
    preprocess: Callable[[Rows], Rows]
    chain: Sequence[LayerTransform]
    """The transforms that `preprocess` applies."""
    model: Model
    widths: dict[str, int]

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count

    @property
    def details(self) -> Mapping[str, float]:
        """The feature counts after a supervised step override those after the earlier steps."""
        return {f"features:{layer}": width for layer, width in self.widths.items()} | dict(self.model.details)

    def predict(self, rows: Rows) -> Floats:
        return self.model.predict(self.preprocess(rows))

    def export_operator(self) -> Operator:
        return export_chain(self.chain, self.model.export_operator())


def _count_features(rows: Rows) -> dict[str, int]:
    return {layer: values.shape[1] * bool(has_layer(rows, layer).any()) for layer, values in rows.layers.items()}


def _apply_shared_chains(chains: Mapping[str, TransformChain], rows: Rows) -> Rows:
    parts = [
        rows.get_layer_source(name).get_or_compute(chain, partial(_apply_chain, chain, rows.select_layers([name])))
        for name, chain in chains.items()
    ]
    return rows.get_or_compute(("prepared", *chains.values(), *rows.layers), lambda: rows.replace_layers(*parts))


def _fit_supervised_steps(steps: Sequence[Step], method: Method, training: TrainingSet) -> PipelineModel:
    """Fit `steps`, of which the first is supervised, and then `method`."""
    chain: list[LayerTransform] = []
    for step in steps:
        if step.uses_outcome:
            fit_selector = partial(fit_elastic_net_selector, training.select_layers(step.layers))
            transforms = training.get_or_fit(step, fit_selector)
        else:
            transforms = [UNSUPERVISED_STEPS[step.step](training.rows, layer, **step.settings) for layer in step.layers]
        # These rows are not cached, because they differ between permutations.
        training = replace(training, rows=_apply_chain(transforms, training.rows), _cache={})
        chain += transforms
    return PipelineModel(partial(_apply_chain, chain), chain, method.fit(training), _count_features(training.rows))


@dataclass(frozen=True)
class PipelineMethod:
    steps: tuple[Step, ...]
    method: Method

    def fit(self, training: TrainingSet) -> PipelineModel:
        shared_steps = tuple(takewhile(lambda step: not step.uses_outcome, self.steps))
        chains, rows = _get_shared_chains(shared_steps, training.rows)
        training, later_steps = training.replace_rows(rows, shared_steps), self.steps[len(shared_steps) :]
        fit_supervised = partial(_fit_supervised_steps, later_steps, self.method)
        model = fit_shrunk_model(fit_supervised, training) if later_steps else self.method.fit(training)
        transforms = [transform for chain in chains.values() for transform in chain]
        return PipelineModel(partial(_apply_shared_chains, chains), transforms, model, _count_features(rows))


def estimate_pipeline_costs(
    steps: Sequence[Step], estimate_method: Callable[[TrainingShape], list[Cost]], shape: TrainingShape
) -> list[Cost]:
    """Estimate costs, assuming that only a supervised step removes features. Later work recurs for each outcome."""
    total: list[Cost] = []
    for index, step in enumerate(steps):
        step_shape = replace(shape, widths={layer: shape.widths[layer] for layer in step.layers})
        if step.uses_outcome:
            narrowed = {layer: min(width, TYPICAL_SELECTED_COUNT) for layer, width in step_shape.widths.items()}
            costs, shape = ElasticNet.estimate_costs(step_shape), replace(shape, widths={**shape.widths, **narrowed})
        else:
            rate = SECONDS_PER_CELL[step.step]
            costs = [
                layer.make_cost(step.step, layer.cell_count * rate(layer), 0, 4 * layer.cell_count)
                for layer in step_shape.split_by_layer()
            ]
        total += _adjust_costs(steps[: index + step.uses_outcome], costs)
    return total + _adjust_costs(steps, estimate_method(shape))


def _adjust_costs(steps: Sequence[Step], costs: list[Cost]) -> list[Cost]:
    if any(step.uses_outcome for step in steps):
        totals = [(cost, TYPICAL_FIT_COUNT * (cost.fixed_seconds + cost.seconds_per_outcome)) for cost in costs]
        costs = [replace(cost, fixed_seconds=0, seconds_per_outcome=seconds) for cost, seconds in totals]
    return [replace(cost, name=f"{cost.name} after {steps}") for cost in costs]
