"""One linear kernel per layer, and ridge fits on their weighted sum, in the primal or the dual form."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.linear.basis import Basis, compute_principal_axes, get_basis, join_coordinates
from omicfreeze.comparators.linear.products import (
    BLAS_BLOCK_CELLS,
    iter_row_blocks,
    multiply_matrix,
    multiply_transposed,
)
from omicfreeze.comparators.linear.variance_components import VarianceComponents, invert_positive_definite

LEADING_AXIS_COUNT = 256
"""The penalty search treats later axes as independent, which bounds its cost in a large cohort."""
JITTER = 1e-9
"""Keeps a fit defined when its inner fold leaves no training sample."""

type RidgeFit = tuple[Floats, Floats]
"""The slopes on the joined coordinates, and the leave-fold-out predictions."""


class LayerKernels(ABC):
    """The layers' kernels and their factorisations, none of which depends on the outcome.

    The *joined coordinates* are the `axis_count` leading ones of each layer, scaled to a mean squared row norm of one.
    """

    def __init__(self, bases: dict[str, Basis], folds: Ints, axis_count: int) -> None:
        self.bases, self.folds, self.axis_count = bases, folds, axis_count
        self.widths = [basis.get_leading_coordinates(axis_count).shape[1] for basis in bases.values()]
        self.norms = [float(np.sqrt(b.spectrum[:-1].sum() / len(b.coordinates))) or 1.0 for b in bases.values()]
        self.scales = np.repeat(self.norms, self.widths)
        parts = self.split_by_layer(self._factorize_kernels())
        rank = parts[0].shape[1]
        # The last kernel is the noise kernel, the only one on the axes that no layer spans.
        diagonals = np.array([*(np.einsum("ij,ij->j", part, part) for part in parts), np.ones(rank)])
        trailing = np.column_stack([diagonals[:, LEADING_AXIS_COUNT:], np.eye(len(parts) + 1)[-1]])
        counts = np.append(np.ones(trailing.shape[1] - 1), len(folds) - 1 - rank)
        leading = _stack_kernels([part[:, :LEADING_AXIS_COUNT] for part in parts])
        self.components = VarianceComponents(leading, trailing, counts)

    def split_by_layer(self, values: Floats) -> list[Floats]:
        return np.split(values, np.cumsum(self.widths)[:-1])

    def _join_coordinates(self, indices: Ints) -> Floats:
        return np.asarray(join_coordinates(self.bases.values(), indices, self.axis_count) / self.scales)

    def _multiply_transposed(self, values: Floats) -> Floats:
        """Return the inner products of the joined coordinates with the columns of `values`."""
        products = [
            multiply_transposed(basis.get_leading_coordinates(self.axis_count), values[basis.present])
            for basis in self.bases.values()
        ]
        return np.asarray(np.vstack(products) / self.scales[:, None])

    def estimate_variances(self, targets: Floats) -> Floats:
        """Return the variance of each layer, followed by the noise variance."""
        projected = self._project_targets(targets)
        residual_squares = max((targets**2).sum() - (projected**2).sum(), 0)
        squares = np.append((projected[LEADING_AXIS_COUNT:] ** 2).sum(axis=1), residual_squares)
        return self.components.estimate_variances(projected[:LEADING_AXIS_COUNT], squares)

    @abstractmethod
    def _factorize_kernels(self) -> Floats:
        """Return the joined coordinates' inner products with their principal axes, in descending order of variance."""

    @abstractmethod
    def _project_targets(self, targets: Floats) -> Floats: ...

    @abstractmethod
    def fit_ridges(self, targets: Floats, candidates: Iterable[Floats]) -> list[RidgeFit]:
        """Return one fit for each of `candidates`, which are variances like those of `estimate_variances`."""


def _stack_kernels(parts: list[Floats]) -> Floats:
    return np.array([*(part.T @ part for part in parts), np.eye(parts[0].shape[1])])


class PrimalKernels(LayerKernels):
    """For fewer coordinates than samples. It stores one Gram matrix per inner fold, and nothing per sample."""

    def _factorize_kernels(self) -> Floats:
        size = len(self.scales) + 1  # The last coordinate is the intercept.
        self.grams = np.zeros((self.folds.max() + 2, size, size))
        """Of the samples outside each inner fold, and then of all samples."""
        for fold, gram in enumerate(self.grams[:-1]):
            indices = np.flatnonzero(self.folds == fold)
            for block in iter_row_blocks(len(indices), size, BLAS_BLOCK_CELLS):
                design = np.column_stack([self._join_coordinates(indices[block]), np.ones(len(indices[block]))])
                gram += design.T @ design
            self.grams[-1] += gram
        for gram in self.grams[:-1]:
            np.subtract(self.grams[-1], gram, out=gram)
        spectrum, rotation = compute_principal_axes(self.grams[-1, :-1, :-1], len(self.folds))
        self.projection = (rotation / np.sqrt(spectrum))[:, ::-1].T.copy()
        return np.asarray((rotation * np.sqrt(spectrum))[:, ::-1].copy())

    def _project_targets(self, targets: Floats) -> Floats:
        return self.projection @ self._multiply_transposed(targets)

    def fit_ridges(self, targets: Floats, candidates: Iterable[Floats]) -> list[RidgeFit]:
        masked = np.hstack([targets * (self.folds != fold)[:, None] for fold in range(len(self.grams))])
        moments = np.split(np.vstack([self._multiply_transposed(masked), masked.sum(axis=0)]), len(self.grams), axis=1)
        return [self._fit_ridge(moments, variances) for variances in candidates]

    def _fit_ridge(self, moments: list[Floats], variances: Floats) -> RidgeFit:
        penalties, solutions = np.append(np.repeat(variances[-1] / variances[:-1], self.widths), JITTER), []
        for gram, moment in zip(self.grams, moments, strict=True):
            system = gram.copy()
            system[np.diag_indices_from(system)] += penalties
            solutions.append(lapack.dposv(system.T, moment, lower=True, overwrite_a=True)[1])
        fold_solutions = np.hstack(solutions[:-1])
        scores = np.tile(fold_solutions[-1], (len(self.folds), 1))
        parts = self.split_by_layer(fold_solutions[:-1] / self.scales[:, None])
        for basis, slopes in zip(self.bases.values(), parts, strict=True):
            scores[basis.present] += multiply_matrix(basis.get_leading_coordinates(self.axis_count), slopes)
        return solutions[-1][:-1], scores.reshape(len(scores), len(solutions) - 1, -1)[
            np.arange(len(scores)), self.folds
        ]


class DualKernels(LayerKernels):
    """For at least as many coordinates as samples. It stores the kernels on their joint principal axes."""

    def _factorize_kernels(self) -> Floats:
        joined = self._join_coordinates(np.arange(len(self.folds)))
        self.axes = compute_principal_axes(joined @ joined.T, len(joined))[1][:, ::-1].copy()
        rotated = joined.T @ self.axes
        self.kernels = _stack_kernels(self.split_by_layer(rotated))
        return rotated

    def _project_targets(self, targets: Floats) -> Floats:
        return self.axes.T @ targets

    def fit_ridges(self, targets: Floats, candidates: Iterable[Floats]) -> list[RidgeFit]:
        return [self._fit_ridge(targets, variances) for variances in candidates]

    def _fit_ridge(self, targets: Floats, variances: Floats) -> RidgeFit:
        """The leave-fold-out residuals follow in closed form from the full fit's hat matrix."""
        precision = invert_positive_definite(np.tensordot(variances, self.kernels, 1))
        projected, hat = self._project_targets(targets), np.eye(len(precision)) - variances[-1] * precision
        residuals = targets - self.axes @ (hat @ projected)
        for fold in range(self.folds.max() + 1):
            axes = self.axes[held_out := self.folds == fold]
            complement = (1 + JITTER) * np.eye(len(axes)) - 1 / len(targets) - axes @ hat @ axes.T
            residuals[held_out] = np.linalg.solve(complement, residuals[held_out])
        products = self._multiply_transposed(self.axes @ (precision @ projected))
        return np.repeat(variances[:-1], self.widths)[:, None] * products, targets - residuals


def build_layer_kernels(rows: Rows, folds: Ints, axis_count: int) -> LayerKernels:
    bases = {name: get_basis(rows.select_layers([name])) for name in rows.layers}
    width = sum(basis.get_leading_coordinates(axis_count).shape[1] for basis in bases.values())
    return (PrimalKernels if width < len(rows) else DualKernels)(bases, folds, axis_count)
