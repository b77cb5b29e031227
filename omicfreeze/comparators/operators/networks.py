"""Operators for the layers of neural networks, independent of the memory layout of the training kernels."""

import numpy as np
from scipy import sparse, special

from omicfreeze.arrays import Ints
from omicfreeze.comparators.operators.graph import Operator, Scope, Values


class FillMissing(Operator):
    """`source`, with `fill_values` in the cells that are missing in `reference`."""

    disclosure = (
        "It holds a mean or median of each feature that it imputes. A median may be the value of one training sample."
    )

    source: Operator
    reference: Operator
    fill_values: Values

    def compute_values(self, scope: Scope) -> Values:
        return np.where(np.isnan(scope.evaluate(self.reference)), self.fill_values, scope.evaluate(self.source))


class CountObserved(Operator):
    """One column: the number of observed values, or `minimum` if that is larger, raised to `power`."""

    source: Operator
    minimum: int
    power: int

    def compute_values(self, scope: Scope) -> Values:
        counts = (~np.isnan(scope.evaluate(self.source))).sum(axis=1, keepdims=True, dtype=np.float64)
        return np.asarray(np.maximum(counts, self.minimum) ** self.power)


class SparseAffine(Operator):
    """An affine map whose slopes are a CSR matrix of shape (outputs, columns of `source`)."""

    source: Operator
    slopes: Values
    indices: Ints
    row_pointers: Ints
    intercepts: Values

    def compute_values(self, scope: Scope) -> Values:
        values = scope.evaluate(self.source).astype(np.float64)
        matrix = sparse.csr_array(
            (self.slopes, self.indices, self.row_pointers), (len(self.intercepts), values.shape[1])
        )
        matrix.check_format(full_check=True)
        return np.asarray(values @ matrix.T + self.intercepts)


class Gelu(Operator):
    source: Operator

    def compute_values(self, scope: Scope) -> Values:
        values = scope.evaluate(self.source)
        return np.asarray(values * special.ndtr(values))


class LayerNorm(Operator):
    source: Operator
    gains: Values
    biases: Values
    epsilon: float

    def compute_values(self, scope: Scope) -> Values:
        values = scope.evaluate(self.source)
        scale = self.gains / np.sqrt(values.var(axis=1, keepdims=True) + self.epsilon)
        return np.asarray((values - values.mean(axis=1, keepdims=True)) * scale + self.biases)


class MaskedSoftmax(Operator):
    """The softmax of `source` over the columns in which `mask` is positive, and 0 in the others."""

    source: Operator
    mask: Operator

    def compute_values(self, scope: Scope) -> Values:
        mask = scope.evaluate(self.mask) > 0
        logits = np.where(mask, scope.evaluate(self.source), np.finfo(np.float32).min)
        return np.asarray(special.softmax(logits, axis=1) * mask)
