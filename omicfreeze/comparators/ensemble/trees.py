"""Compiled kernels for extremely randomised regression trees (Geurts, Ernst and Wehenkel 2006) on one-byte codes.

The columns are in random order, so a node's candidate columns can be contiguous and evaluated with SIMD instructions.
The private kernels are inlined, so that numba can remove the reference counting of their array arguments.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.ensemble.prefetch import prefetch_address
from omicfreeze.comparators.ensemble.ranks import RankCodes
from omicfreeze.compiled import compile_kernel

CANDIDATE_COUNT = 32
MAX_SPLIT_ATTEMPTS = 3
"""A node becomes a leaf after this many draws of candidate columns without a valid split."""
PREFETCH_ROWS = 12
"""How far ahead a split loads its rows, whose addresses the CPU cannot predict."""
ROW_BLOCK_SIZE = 64
"""Rows are scored in blocks, whose codes stay in the CPU cache for all trees."""


class Nodes(NamedTuple):
    """The nodes of several trees. The first entries are the roots."""

    column: NDArray[np.int32]
    cut: NDArray[np.int32]
    """Twice the split threshold."""
    child: NDArray[np.int32]
    """The index of the left child, or 0 for a leaf. The right child is at the next index."""
    mean: Matrix


@compile_kernel(forceinline=True)
def _draw_integer(state: NDArray[np.uint64], count: int) -> int:
    """Draw uniformly from `range(count)`, using the top bits of Knuth's 64-bit linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64((state[0] >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)))


@compile_kernel(forceinline=True)
def _find_differing_row(targets: Matrix, rows: Ints, row: int, start: int) -> int:
    """Return the first of `rows`, cyclically from `start`, whose targets differ from those of `row`, or -1."""
    for index in range(start - len(rows), start):
        for output in range(targets.shape[1]):
            if targets[rows[index], output] != targets[row, output]:
                return int(rows[index])
    return -1


@compile_kernel(forceinline=True)
def _find_best_split(
    codes: RankCodes, targets: Matrix, mean: Matrix, rows: Ints, offset: int, row_a: int, row_b: int, scratch: Matrix
) -> int:
    """Return the best candidate column from `offset` on, or -1 if none lowers the squared error.

    Each column is split midway between its codes in `row_a` and `row_b`.
    """
    cuts, right_counts, right_sums, gains = scratch[0], scratch[1], scratch[2], scratch[3]
    codes_a, codes_b = codes[row_a, offset:], codes[row_b, offset:]
    for j in range(len(cuts)):
        cuts[j], gains[j] = np.float32(0.5) * (np.float32(codes_a[j]) + np.float32(codes_b[j])), 0
    for output in range(len(mean)):
        right_counts[:], right_sums[:] = 0, 0
        for index, row in enumerate(rows):
            address = np.int64(codes.ctypes.data) + rows[min(index + PREFETCH_ROWS, len(rows) - 1)] * codes.strides[0]
            prefetch_address(address + offset)
            prefetch_address(address + offset + CANDIDATE_COUNT - 1)
            row_codes, residual = codes[row, offset:], targets[row, output] - mean[output]
            for j in range(len(cuts)):
                is_right = np.float32(np.float32(row_codes[j]) > cuts[j])
                right_counts[j] += is_right
                right_sums[j] += is_right * residual
        for j in range(len(cuts)):
            balance = right_counts[j] * (np.float32(len(rows)) - right_counts[j])
            gains[j] += right_sums[j] * right_sums[j] / balance if balance else np.float32(0)
    best_column, max_gain = -1, np.float32(0)
    for j in range(len(cuts)):
        best_column, max_gain = (offset + j, gains[j]) if gains[j] > max_gain else (best_column, max_gain)
    return best_column


@compile_kernel(forceinline=True)
def _partition_rows(codes: RankCodes, rows: Ints, column: int, cut: int) -> int:
    """Move the `rows` of the left child to the front, and return their count."""
    left_count = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index], rows[left_count] = rows[left_count], row
        left_count += 2 * codes[row, column] <= cut
    return left_count


@compile_kernel()
def grow_trees(
    codes: RankCodes, targets: Matrix, rows: Ints, tree_count: int, min_split: int, nodes: Nodes, seed: np.uint64
) -> int:
    """Fill `nodes` with trees on `rows`, and return the node count. A node with under `min_split` rows is a leaf."""
    node_count, state = tree_count, np.full(1, seed)
    stack, scratch = np.empty((len(rows) + 1, 3), np.int64), np.empty((4, CANDIDATE_COUNT), np.float32)
    for tree in range(tree_count):
        stack[0, 0], stack[0, 1], stack[0, 2], size = tree, 0, len(rows), 1
        while size:
            size -= 1
            node, start, stop = stack[size, 0], stack[size, 1], stack[size, 2]
            node_rows, mean, nodes.child[node] = rows[start:stop], nodes.mean[node], 0
            for output in range(len(mean)):
                total = 0.0
                for row in node_rows:
                    total += targets[row, output]
                mean[output] = total / max(len(node_rows), 1)
            for _ in range(MAX_SPLIT_ATTEMPTS if len(node_rows) >= min_split else 0):
                row_a = node_rows[_draw_integer(state, len(node_rows))]
                row_b = _find_differing_row(targets, node_rows, row_a, _draw_integer(state, len(node_rows)))
                if row_b < 0:
                    break
                offset = _draw_integer(state, codes.shape[1] - CANDIDATE_COUNT + 1)
                column = _find_best_split(codes, targets, mean, node_rows, offset, row_a, row_b, scratch)
                if column >= 0:
                    cut = np.int64(codes[row_a, column]) + codes[row_b, column]
                    nodes.column[node], nodes.cut[node], nodes.child[node] = column, cut, node_count
                    middle = start + _partition_rows(codes, node_rows, column, cut)
                    stack[size, 0], stack[size, 1], stack[size, 2] = node_count, start, middle
                    stack[size + 1, 0], stack[size + 1, 1], stack[size + 1, 2] = node_count + 1, middle, stop
                    node_count, size = node_count + 2, size + 2
                    break
    return node_count


@compile_kernel()
def add_leaf_means(codes: RankCodes, tree_count: int, nodes: Nodes, sums: Floats) -> None:
    """Add to `sums` the mean of the leaf that each row of `codes` reaches in each tree."""
    for start in range(0, len(codes), ROW_BLOCK_SIZE):
        for tree in range(tree_count):
            for row in range(start, min(start + ROW_BLOCK_SIZE, len(codes))):
                node = tree
                while nodes.child[node]:
                    node = nodes.child[node] + (2 * codes[row, nodes.column[node]] > nodes.cut[node])
                for output in range(sums.shape[1]):
                    sums[row, output] += nodes.mean[node, output]


@compile_kernel()
def add_products(codes: RankCodes, targets: Matrix, folds: Ints, products: Matrix) -> None:
    """Add each fold's sums of target times code to `products`, of shape (folds, outputs, features)."""
    for row in range(len(codes)):
        for output in range(targets.shape[1]):
            fold, target = folds[row], targets[row, output]
            for column in range(codes.shape[1]):
                products[fold, output, column] += target * np.float32(codes[row, column])


@compile_kernel()
def gather_columns(source: RankCodes, columns: Ints, destinations: Ints, codes: RankCodes) -> None:
    """Compute `codes[:, destinations] = source[:, columns]`, which is slow in NumPy for int8."""
    for row in range(len(source)):
        for index in range(len(columns)):
            codes[row, destinations[index]] = source[row, columns[index]]
