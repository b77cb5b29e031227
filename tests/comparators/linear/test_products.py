import tracemalloc

import numpy as np
import pytest

from omicfreeze.comparators.linear import basis
from omicfreeze.comparators.linear.products import multiply_matrix, multiply_transposed
from tests.comparators.builders import make_rows, simulate_cohort, standardize_with_sklearn


@pytest.mark.parametrize("shape", [(5000, 40), (3, 70_000), (6, 0)])
def test_products_in_row_blocks_against_numpy(shape):
    generator = np.random.default_rng(0)
    matrix = generator.standard_normal(shape, dtype=np.float32)
    left, right = (generator.standard_normal((size, 3)) for size in shape)
    np.testing.assert_allclose(multiply_matrix(matrix, right), matrix @ right, atol=1e-9)
    np.testing.assert_allclose(multiply_transposed(matrix, left), matrix.T @ left, atol=1e-9)


def test_rotation_in_row_blocks_keeps_the_inner_products_of_collinear_features(monkeypatch):
    monkeypatch.setattr(basis, "BLAS_BLOCK_CELLS", 100)
    layers = simulate_cohort("regression", 90, (4, 9))[0]
    layers["copy"] = layers["a"]
    coordinates = basis.get_basis(make_rows(layers)).coordinates
    scores = standardize_with_sklearn(layers, slice(None))
    assert coordinates.shape == (90, 14)
    np.testing.assert_allclose(coordinates @ coordinates.T, scores @ scores.T + 1, atol=1e-3)


def test_a_primal_basis_allocates_little_more_than_its_coordinates(monkeypatch):
    monkeypatch.setattr(basis, "BLAS_BLOCK_CELLS", 10_000)
    basis.get_basis(make_rows(simulate_cohort("regression", 20, (4,))[0]))  # Loads the compiled kernel.
    rows = make_rows(simulate_cohort("regression", 20_000, (50, 50))[0])
    tracemalloc.start()
    try:
        coordinates, peak_bytes = basis.get_basis(rows).coordinates, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.3 * coordinates.nbytes
