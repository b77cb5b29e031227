"""Float64 products of a tall float32 matrix. Rows are converted in blocks, where NumPy would copy the whole matrix."""

from collections.abc import Iterator

import numpy as np

from omicfreeze.arrays import Floats, Matrix

CACHE_BLOCK_CELLS = 2**16
"""The block size for elementwise work and thin products, which fits in the CPU cache."""
BLAS_BLOCK_CELLS = 2**23
"""The block size for products with a square matrix, which is large enough for the full BLAS rate."""


def iter_row_blocks(row_count: int, column_count: int, cell_count: int = CACHE_BLOCK_CELLS) -> Iterator[slice]:
    step = max(cell_count // max(column_count, 1), 1)
    return (slice(start, start + step) for start in range(0, row_count, step))


def multiply_matrix(matrix: Matrix, factor: Floats) -> Floats:
    """Return `matrix @ factor`."""
    product = np.empty((len(matrix), factor.shape[1]))
    for block in iter_row_blocks(*matrix.shape):
        product[block] = matrix[block].astype(np.float64) @ factor
    return product


def multiply_transposed(matrix: Matrix, factor: Floats) -> Floats:
    """Return `matrix.T @ factor`."""
    product = np.zeros((factor.shape[1], matrix.shape[1]))
    for block in iter_row_blocks(*matrix.shape):
        product += factor[block].T @ matrix[block].astype(np.float64)
    return product.T
