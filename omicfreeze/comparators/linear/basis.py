"""The principal axes of a training set, on which all linear models are fitted.

An L2 penalty and a PLS fit are invariant under rotation, so a model on these axes equals the model on the features.
There are at most min(samples, features) axes, and every outcome and inner fold shares them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import NonEstimableError, Rows
from omicfreeze.comparators.linear.products import BLAS_BLOCK_CELLS, iter_row_blocks, multiply_matrix
from omicfreeze.comparators.operators.arithmetic import (
    export_linear_map,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
)
from omicfreeze.comparators.scaling import Scaling, get_scaling, has_any_layer, has_layer, iter_feature_blocks

MIN_EIGENVALUE_RATIO = 1e-5
"""An eigenvalue below this fraction of a sample's mean squared norm is rounding error, which any penalty suppresses."""


@dataclass(frozen=True, eq=False)
class ScaledLayer:
    """One layer's training values and their scaling."""

    name: str
    values: Matrix
    scaling: Scaling

    def standardize_rows(self, rows: Rows) -> Matrix:
        """Return the standard scores of the held-out `rows`, cached for every basis that includes this layer."""
        standardize = partial(self.scaling.standardize_values, rows.layers[self.name])
        return rows.get_layer_source(self.name).get_or_compute(("standard scores", self), standardize)

    def compute_gram(self) -> Floats:
        gram = np.zeros((len(self.values), len(self.values)))
        for block in iter_feature_blocks(len(self.scaling)):
            scores = self.scaling.standardize_values(self.values, block)
            gram += scores @ scores.T
        return gram

    def compute_cross_gram(self, rows: Rows) -> Floats:
        # In float64, because BLAS rounds a row differently depending on its index in the matrix.
        gram = np.zeros((len(rows), len(self.values)))
        for block in iter_feature_blocks(len(self.scaling)):
            test = self.scaling.standardize_values(rows.layers[self.name], block)
            training = self.scaling.standardize_values(self.values, block)
            gram += test.astype(np.float64) @ training.astype(np.float64).T
        return gram


def _get_scaled_layer(rows: Rows, name: str) -> ScaledLayer:
    source = rows.get_layer_source(name)
    return source.get_or_compute(("layer", name), lambda: ScaledLayer(name, rows.layers[name], get_scaling(rows, name)))


def compute_principal_axes(products: Floats, sample_count: int) -> tuple[Floats, Floats]:
    spectrum, vectors = np.linalg.eigh(products)
    first = np.searchsorted(spectrum, MIN_EIGENVALUE_RATIO * spectrum.sum() / sample_count, side="right")
    return spectrum[first:], vectors[:, first:]


class Basis(ABC):
    """The principal axes of the weighted, concatenated layers, over the samples that have any of them."""

    coordinates: Matrix
    """Shape (samples, axes). The columns are centred and orthogonal, except the last: all ones, for the intercept."""
    spectrum: Matrix
    """The sum of squares of each column of `coordinates`."""

    def __init__(self, rows: Rows, weights: dict[ScaledLayer, float]) -> None:
        self.weights = weights
        self.feature_count = sum(len(layer.scaling) for layer in weights)
        self.present = self.has_any_layer(rows)
        self.coordinates = self._fit_coordinates(rows)
        self.spectrum = np.einsum("ij,ij->j", self.coordinates, self.coordinates)

    def has_any_layer(self, rows: Rows) -> Bools:
        return has_any_layer(rows, (layer.name for layer in self.weights))

    @abstractmethod
    def compute_scores(self, rows: Rows, coefficients: Floats) -> Floats:
        """Return the linear predictor of `rows`, given `coefficients` of shape (outputs, axes)."""

    def get_leading_coordinates(self, axis_count: int) -> Matrix:
        """Return a view of the coordinates on at most `axis_count` axes of largest variance, without the intercept."""
        return self.coordinates[:, -1 - axis_count : -1]

    def export_scores(self, coefficients: Floats) -> Operator:
        """Return `compute_scores` as slopes on the features, which needs no training row."""
        missing = Rows({layer.name: np.full_like(layer.values[:1], np.nan, np.float32) for layer in self.weights})
        terms = ((layer.name, layer.scaling, slopes) for layer, slopes in self.compute_slopes(coefficients).items())
        return export_linear_map(terms, self.compute_scores(missing, coefficients)[0])

    @abstractmethod
    def _fit_coordinates(self, rows: Rows) -> Matrix: ...

    @abstractmethod
    def compute_slopes(self, coefficients: Floats) -> dict[ScaledLayer, Floats]:
        """Convert `coefficients` to slopes on each layer's standardised features, with shape (features, outputs)."""


class PrimalBasis(Basis):
    """Computed from the feature covariance matrix, when there are fewer features than samples."""

    def _fit_coordinates(self, rows: Rows) -> Matrix:
        """Standardise and rotate in one array, so that the peak memory is that of the result."""
        indices, start = np.flatnonzero(self.present), 0
        coordinates = np.ones((len(indices), self.feature_count + 1), dtype=np.float32)
        design = coordinates[:, :-1]
        for layer, weight in self.weights.items():
            part = design[:, start : (start := start + len(layer.scaling))]
            for block in iter_row_blocks(len(indices), layer.values.shape[1]):
                np.multiply(layer.scaling.standardize_values(layer.values[indices[block]]), weight, out=part[block])
        self.mean = design.mean(axis=0, dtype=np.float64)
        design -= self.mean
        self.rotation = compute_principal_axes((design.T @ design).astype(np.float64), len(design))[1].astype(
            np.float32
        )
        null_count = self.feature_count - self.rotation.shape[1]
        for block in iter_row_blocks(len(design), self.feature_count, BLAS_BLOCK_CELLS):
            design[block, null_count:] = design[block] @ self.rotation
        return np.ascontiguousarray(coordinates[:, null_count:])

    def compute_scores(self, rows: Rows, coefficients: Floats) -> Floats:
        slopes = self.compute_slopes(coefficients)
        centre = self.mean @ np.vstack([part / self.weights[layer] for layer, part in slopes.items()])
        scores = sum(multiply_matrix(layer.standardize_rows(rows), part) for layer, part in slopes.items())
        return np.asarray(scores - centre + coefficients[:, -1])

    def compute_slopes(self, coefficients: Floats) -> dict[ScaledLayer, Floats]:
        ends = np.cumsum([len(layer.scaling) for layer in self.weights])
        parts = np.split(multiply_matrix(self.rotation, coefficients[:, :-1].T), ends[:-1])
        return {layer: weight * part for (layer, weight), part in zip(self.weights.items(), parts, strict=True)}


class DualBasis(Basis):
    """Computed from the sum of the layers' Gram matrices, when there are at least as many features as samples."""

    def _fit_coordinates(self, rows: Rows) -> Matrix:
        gram = np.zeros((len(rows), len(rows)))
        for layer, weight in self.weights.items():
            # A narrow layer's Gram matrix is larger than the layer and cheap to recompute, so it is not cached.
            is_wide, source = len(layer.scaling) >= len(rows), rows.get_layer_source(layer.name)
            layer_gram = source.get_or_compute(("gram", layer), layer.compute_gram) if is_wide else layer.compute_gram()
            gram += weight**2 * layer_gram
            del layer_gram  # Free it before the eigendecomposition.
        gram = gram[np.ix_(self.present, self.present)]
        self.mean = gram.mean(axis=0)
        gram -= self.mean
        gram -= gram.mean(axis=1, keepdims=True)
        spectrum, vectors = compute_principal_axes(gram, len(gram))
        self.rotation = vectors / np.sqrt(spectrum)
        coordinates = np.ones((len(vectors), len(spectrum) + 1), dtype=np.float32)
        np.multiply(vectors, np.sqrt(spectrum), out=coordinates[:, :-1])
        return coordinates

    def compute_scores(self, rows: Rows, coefficients: Floats) -> Floats:
        coordinates = rows.get_or_compute(("coordinates", self), partial(self._project_rows, rows))
        return coordinates @ coefficients[:, :-1].T + coefficients[:, -1]

    def _project_rows(self, rows: Rows) -> Floats:
        gram = np.zeros((len(rows), len(self.present)))
        for layer, weight in self.weights.items():
            source = rows.get_layer_source(layer.name)
            gram += weight**2 * source.get_or_compute(("cross gram", layer), partial(layer.compute_cross_gram, rows))
        return np.asarray((gram[:, self.present] - self.mean) @ self.rotation)

    def compute_slopes(self, coefficients: Floats) -> dict[ScaledLayer, Floats]:
        dual_coefficients = np.zeros((len(self.present), len(coefficients)))
        dual_coefficients[self.present] = self.rotation @ coefficients[:, :-1].T
        slopes = {layer: np.empty((len(layer.scaling), len(coefficients))) for layer in self.weights}
        for layer, weight in self.weights.items():
            for block in iter_feature_blocks(len(layer.scaling)):
                scores = layer.scaling.standardize_values(layer.values, block)
                slopes[layer][block] = weight**2 * (scores.T @ dual_coefficients)
        return slopes


def join_coordinates(bases: Collection[Basis], indices: Ints, axis_count: int) -> Matrix:
    """Concatenate the leading coordinates of the training rows at `indices`, with zeros where a row lacks a basis."""
    parts = [basis.get_leading_coordinates(axis_count) for basis in bases]
    joined, start = np.zeros((len(indices), sum(part.shape[1] for part in parts)), dtype=np.float32), 0
    for basis, part in zip(bases, parts, strict=True):
        is_present, columns = basis.present[indices], slice(start, start := start + part.shape[1])
        joined[is_present, columns] = part[basis.present.cumsum()[indices[is_present]] - 1]
    return joined


def list_observed_layers(rows: Rows) -> list[str]:
    """Return the layers that some sample has. Raise `NonEstimableError` if there is none."""
    names = [name for name in rows.layers if has_layer(rows, name).any()]
    if not names:
        raise NonEstimableError(f"no training sample has a value in {' or '.join(rows.layers)}")
    return names


def get_basis(rows: Rows, *, block_scaled: bool = False) -> Basis:
    """Return the cached basis of the training `rows`. `block_scaled` gives every layer the same total variance."""
    names = list_observed_layers(rows)
    layers = [_get_scaled_layer(rows, name) for name in names]
    widths = [max(len(layer.scaling), 1) for layer in layers]
    weights = {
        layer: (min(widths) / width) ** 0.5 if block_scaled else 1.0
        for layer, width in zip(layers, widths, strict=True)
    }

    def fit_basis() -> Basis:
        return (PrimalBasis if sum(widths) < has_any_layer(rows, names).sum() else DualBasis)(rows, weights)

    return rows.get_or_compute(("basis", *weights.items()), fit_basis)


def estimate_basis_cost(shape: TrainingShape, name: str = "basis") -> Cost:
    """A primal basis holds coordinates and a rotation, and a dual one also Gram matrices and held-out coordinates."""
    square = shape.rank**2
    seconds = shape.cell_count * (1e-8 + 3.6e-11 * shape.rank if shape.is_primal else 4e-9 + 1.5e-11 * shape.rank)
    memory = 4.5 * shape.cell_count + 4 * square if shape.is_primal else 24 * square
    return shape.make_cost(name, seconds + 2e-10 * shape.rank**3, 0, memory, (36 if shape.is_primal else 24) * square)
