"""A pathway autoencoder, whose first layer connects a feature only to its pathways, and `pathway_neural`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.derived import DerivedFeatureModel, FeatureExtractor, fit_on_derived_features
from omicfreeze.comparators.linear.ridge import estimate_tuning_seconds
from omicfreeze.comparators.neural import architectures
from omicfreeze.comparators.neural.builder import count_vectors
from omicfreeze.comparators.neural.export import export_slots
from omicfreeze.comparators.neural.features import PreparedInputs, make_dense_inputs
from omicfreeze.comparators.neural.fitting import OutcomeEncoding, TrainedNetwork, Trainer
from omicfreeze.comparators.neural.losses import Loss
from omicfreeze.comparators.neural.membership import MIN_LARGE_PATHWAY_GENES, GeneSets, Membership, build_membership
from omicfreeze.comparators.neural.simd import LANES
from omicfreeze.comparators.operators.arithmetic import (
    IfObserved,
    Multiply,
    export_scaling,
)
from omicfreeze.comparators.operators.graph import (
    Concatenate,
    Constant,
    Operator,
)
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.streams import RandomStream

TRAINING_STEPS = 1000
"""Optimiser steps, rounded up to whole epochs. A fixed epoch count would undertrain on a small study."""
MAX_ANNOTATED_GENES = 12_000
"""The approximate maximum gene count of a pathway collection, for cost estimates."""


def prepare_encoder_inputs(rows: Rows, membership: Membership) -> PreparedInputs:
    """Return z-scores with zero for a missing value, which the reconstruction loss ignores."""
    layers = [(rows.layers[layer], scaling) for layer, scaling in membership.scalings.items()]
    inputs = make_dense_inputs([scaling.standardize_values(values) for values, scaling in layers])
    is_observed = np.hstack([~np.isnan(values[:, scaling.columns]) for values, scaling in layers])
    return PreparedInputs(inputs, np.flatnonzero(is_observed.any(axis=1)), bool(is_observed.all()))


@dataclass(frozen=True, eq=False)
class Encoder:
    membership: Membership
    trained: TrainedNetwork
    units: range
    signs: Floats

    def compute_activations(self, rows: Rows) -> Matrix:
        """Return pre-GELU activations, samples by pathways. A sample with no observed feature gets a row of NaN."""
        prepared = prepare_encoder_inputs(rows, self.membership)
        activations = self.trained.evaluate_slots(prepared, self.units.start, len(self.units))
        values = np.full((len(rows), len(self.units)), np.nan, np.float32)
        values[prepared.observed_rows] = self.signs * activations
        return values

    def export_operator(self) -> Operator:
        scores = tuple(export_scaling(layer, scaling) for layer, scaling in self.membership.scalings.items())
        inputs = [(Concatenate(scores), len(self.membership.feature_genes))]
        activations = export_slots(self.trained.network, self.trained.state.parameters[0], self.units, inputs)
        features = tuple(each.source for each in scores)
        return IfObserved(Multiply((activations, Constant(self.signs))), features, Constant(np.full(1, np.nan)))


def _compute_signs(activations: Floats, scores: Matrix, pathway_features: list[Ints]) -> Floats:
    """Return the sign that makes each unit increase with the mean z-score of its features. It is arbitrary before."""
    means = np.column_stack([scores[:, columns].mean(axis=1) for columns in pathway_features])
    return np.where(((activations - activations.mean(axis=0)) * means).sum(axis=0) < 0, -1.0, 1.0)


def fit_encoder(rows: Rows, membership: Membership, stream: RandomStream) -> Encoder:
    """Train the autoencoder to reconstruct the observed features of `rows`. No outcome is used."""
    prepared, pathway_features = prepare_encoder_inputs(rows, membership), membership.list_pathway_features()
    observed_rows, feature_count = prepared.observed_rows, len(membership.feature_genes)
    network, units = architectures.build_autoencoder(pathway_features, feature_count)
    no_outcome = OutcomeEncoding(Loss.RECONSTRUCTION, feature_count, np.zeros((len(rows), 2), np.float32), np.asarray)
    trainer = Trainer(network, prepared.inputs, no_outcome, stream.draw_uint64(LANES // 2))
    epochs = -(-TRAINING_STEPS // count_vectors(len(observed_rows)))
    trained = trainer.train_network(observed_rows, observed_rows[:0], epochs)
    activations = trained.evaluate_slots(prepared, units.start, len(units))
    signs = _compute_signs(activations, prepared.inputs.features[observed_rows], pathway_features)
    return Encoder(membership, trained, units, signs)


@dataclass(frozen=True)
class PathwayNeural:
    """The tuned linear model on the activations of the large pathways. All permutations share the autoencoder."""

    resource: Path
    """The frozen resource file of a pathway analysis."""

    def _derive_activations(self, stream: RandomStream, rows: Rows) -> FeatureExtractor:
        gene_sets = GeneSets(**json.loads(self.resource.read_bytes())["gene_sets"])
        encoder = fit_encoder(rows, build_membership(rows, gene_sets, MIN_LARGE_PATHWAY_GENES), stream)
        details = {"pathways": len(encoder.units)}
        parameter_count = encoder.trained.network.parameter_count
        return FeatureExtractor(encoder.compute_activations, encoder.export_operator, parameter_count, details)

    def fit(self, training: TrainingSet) -> DerivedFeatureModel:
        # Use only the protocol's seed: the other stream names depend on which permutation is fitted first.
        stream = RandomStream(training.stream.names[0], "pathway_neural")
        return fit_on_derived_features("pathways", partial(self._derive_activations, stream), training)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        annotated = sum(min(width, MAX_ANNOTATED_GENES) for width in shape.widths.values())
        return [shape.make_cost("pathways", 1.5e-7 * TRAINING_STEPS * annotated, estimate_tuning_seconds(shape))]


def build(spec: MethodSpec, study_directory: Path) -> PathwayNeural:
    """Build the method from the frozen gene sets that `spec` names."""
    return PathwayNeural(study_directory / str(spec.parameters["gene_sets"]))
