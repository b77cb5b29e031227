"""The operator that projects samples onto the factors of a factor model."""

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.latent.factor_blocks import BLOCK_BY_LIKELIHOOD, FeatureBlock
from omicfreeze.comparators.latent.factor_model import FactorModel
from omicfreeze.comparators.operators.graph import Operator, ReadLayer, Scope, SelectColumns, Values
from omicfreeze.comparators.scaling import Scaling

MIN_FEATURES_PER_COLUMN = 64
"""A block holds one matrix of factors by factors per feature, which all samples share."""


class ProjectFactors(Operator):
    """The posterior mean factor scores. Every tuple has one item per block of features."""

    factor_count: int
    sources: tuple[Operator, ...]
    likelihoods: tuple[str, ...]
    centres: tuple[Matrix, ...]
    spreads: tuple[Matrix, ...]
    weights: tuple[Floats, ...]
    """Shape (features, factors + 1), with the intercept last."""
    variances: tuple[Floats, ...]
    noise_precisions: tuple[Floats, ...]

    def count_workspace_columns(self) -> int:
        feature_count = sum(map(len, self.centres))
        return (self.factor_count + 1) ** 2 * (1 + feature_count // MIN_FEATURES_PER_COLUMN)

    def _build_block(self, index: int, values: Values) -> FeatureBlock:
        scaling = Scaling(np.arange(values.shape[1]), self.centres[index], self.spreads[index])
        block = BLOCK_BY_LIKELIHOOD[self.likelihoods[index]](scaling, values[:0])
        # `reshape` rejects an array of another size, which the kernels would index out of bounds.
        shape = len(scaling), self.factor_count + 1
        block.weights, block.variances = self.weights[index].reshape(shape), self.variances[index].reshape(shape)
        block.noise_precision = self.noise_precisions[index].reshape(len(scaling))
        return block

    def compute_values(self, scope: Scope) -> Values:
        layers = {str(index): scope.evaluate(source) for index, source in enumerate(self.sources)}
        blocks = {name: [self._build_block(int(name), values)] for name, values in layers.items()}
        return FactorModel(blocks, np.empty((0, self.factor_count)), {}, []).project_rows(Rows(layers))


def export_factors(model: FactorModel) -> Operator:
    likelihoods = {block_type: name for name, block_type in BLOCK_BY_LIKELIHOOD.items()}
    layers, blocks = zip(*((name, block) for name, blocks in model.blocks.items() for block in blocks), strict=True)
    return ProjectFactors(
        model.scores.shape[1],
        tuple(
            SelectColumns(ReadLayer(name), block.scaling.columns) for name, block in zip(layers, blocks, strict=True)
        ),
        tuple(likelihoods[type(block)] for block in blocks),
        tuple(block.scaling.centre for block in blocks),
        tuple(block.scaling.spread for block in blocks),
        tuple(block.weights for block in blocks),
        tuple(block.variances for block in blocks),
        tuple(block.noise_precision for block in blocks),
    )
