"""Fit a factor model to a whole cohort, as one unit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from omicfreeze.analyses.batches import check_confounding
from omicfreeze.analyses.factors.schema import (
    FactorsSpec,
    SealedConvergenceCheck,
    SealedScore,
    SealedVariance,
    SealedWeight,
)
from omicfreeze.analyses.interface import (
    Analysis,
    CohortData,
    PreparedResource,
    SourceFiles,
    UnitInputs,
    UnitKey,
    require_layers,
)
from omicfreeze.analyses.variables.compositions import MAX_ORDINAL_CODE
from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.interface import NonEstimableError, Rows
from omicfreeze.comparators.latent.factor_model import FactorModel, fit_factors, infer_likelihood
from omicfreeze.comparators.scaling import has_layer
from omicfreeze.errors import make_input_error
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note
from omicfreeze.store import layout


def _check_likelihood(layer: str, values: Matrix, likelihood: str) -> Iterator[Note]:
    """Raise `InputError` if `values` are outside the support of `likelihood`, and yield a warning for a poor match."""
    binary, observed = infer_likelihood(values) == "bernoulli", values[~np.isnan(values)]
    non_counts = np.count_nonzero((observed < 0) | (observed != observed.round()))
    prefix = f"likelihoods.{layer} is {likelihood!r}, but the layer has"
    if likelihood == "bernoulli" and not binary:
        non_binary = np.count_nonzero((observed != 0) & (observed != 1))
        message = f"{prefix} {non_binary:,} values other than 0 and 1. Choose another likelihood."
        raise make_input_error("factors.likelihood", message, layout.PROTOCOL_FILE)
    if likelihood == "poisson" and non_counts:
        message = (
            f"{prefix} {non_counts:,} values that are not counts. Use raw counts with no transform, or 'gaussian'."
        )
        raise make_input_error("factors.likelihood", message, layout.PROTOCOL_FILE)
    if likelihood != "bernoulli" and binary:
        message = f"Layer {layer} holds only 0 and 1, which suits the likelihood 'bernoulli' and not {likelihood!r}."
        yield Note(code="factors.likelihood", message=message, warning=True)
    elif likelihood == "gaussian" and not non_counts and observed.max() > MAX_ORDINAL_CODE:
        message = (
            f"Layer {layer} looks like raw counts (whole numbers up to {observed.max():,.0f}), which contradicts its "
            'Gaussian likelihood. Give the layer transform = "log_cpm", or choose the likelihood "poisson".'
        )
        yield Note(code="factors.likelihood", message=message, warning=True)


def _compute_signs(weights: Mapping[str, Floats]) -> Floats:
    """Return the sign of each factor that makes its cubed `weights` sum to a non-negative number."""
    return np.where(sum((layer**3).sum(axis=0) for layer in weights.values()) < 0, -1.0, 1.0)


class FactorAnalysis(Analysis[FactorsSpec]):
    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        data = cohorts[self.spec.cohort]
        layers = data.resolve_layers(self.spec.layers)
        require_layers("likelihoods", self.spec.likelihoods, layers)
        likelihoods = {name: self.spec.likelihoods.get(name) or infer_likelihood(data.layers[name]) for name in layers}
        notes = [
            note for name, kind in likelihoods.items() for note in _check_likelihood(name, data.layers[name], kind)
        ]
        notes += check_confounding(self.spec.cohort, data.y, data.batches)
        shape = {"samples": data.summary.samples, "features": sum(data.layers[name].shape[1] for name in layers)}
        return PreparedResource({"likelihoods": likelihoods, **shape}, notes)

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        iteration_seconds = resource["features"] * self.spec.factors * (5e-8 + 3e-10 * resource["samples"])
        return {("fit",): 0.1 + min(self.spec.iterations, 100) * iteration_seconds}

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        data, likelihoods = inputs.cohorts[self.spec.cohort], inputs.resource["likelihoods"]
        rows = Rows(data.layers).select_layers(likelihoods)
        model = fit_factors(rows, likelihoods, self.spec)
        if not (count := model.scores.shape[1]):
            raise NonEstimableError(f"no factor explains a share of {self.spec.min_variance:g} of any layer's variance")
        weights = {name: np.vstack([b.weights[:, :-1] for b in blocks]) for name, blocks in model.blocks.items()}
        signs, measured = _compute_signs(weights), np.any([has_layer(rows, name) for name in model.blocks], axis=0)
        for name in likelihoods:
            for k, fraction in enumerate(model.explained.get(name, np.zeros(count + 1))):
                yield SealedVariance(factor=(k + 1) % (count + 1), layer=name, variance_explained=fraction)
        yield from self._select_top_weights(model, {name: layer * signs for name, layer in weights.items()}, data)
        for k in range(count):
            for row in np.flatnonzero(measured).tolist():
                yield SealedScore(factor=k + 1, row=row, score=signs[k] * model.scores[row, k])
        yield from (SealedConvergenceCheck(**check._asdict()) for check in model.trace)

    def _select_top_weights(
        self, model: FactorModel, weights: Mapping[str, Floats], data: CohortData
    ) -> Iterator[SealedWeight]:
        for layer, blocks in model.blocks.items():
            columns = np.concatenate([block.scaling.columns for block in blocks])
            for factor, values in enumerate(weights[layer].T, 1):
                for index in np.argsort(-np.abs(values), kind="stable")[: self.spec.top_weights]:
                    feature = data.features[layer][columns[index]]
                    yield SealedWeight(factor=factor, layer=layer, feature=feature, weight=values[index])


ANALYSIS = FactorAnalysis
