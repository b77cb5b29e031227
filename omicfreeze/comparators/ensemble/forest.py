"""A forest of extremely randomised trees.

Each inner fold is excluded from an equal share of the trees and from their feature screening. This replaces the
bootstrap, and gives group-aware out-of-fold scores at no extra cost.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.ensemble.ranks import RankCodes, get_ranked_rows
from omicfreeze.comparators.ensemble.screening import get_feature_pools, round_targets
from omicfreeze.comparators.ensemble.trees import Nodes, add_leaf_means, grow_trees
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.calibration import CalibratedModel, Scorer, fit_calibrated_model
from omicfreeze.comparators.operators.arithmetic import (
    export_mean,
)
from omicfreeze.comparators.operators.graph import (
    Operator,
)
from omicfreeze.comparators.operators.trees import export_trees

TREE_COUNT = 500
MIN_SAMPLES_SPLIT = 8


@dataclass(frozen=True, eq=False)
class Trees:
    count: int
    nodes: Nodes

    @classmethod
    def from_codes(cls, codes: RankCodes, targets: Matrix, rows: Ints, count: int, seed: int, min_split: int) -> Trees:
        max_nodes = count * (2 * len(rows) + 1)
        column, cut, child = np.empty((3, max_nodes), dtype=np.int32)
        nodes = Nodes(column, cut, child, np.empty((max_nodes, targets.shape[1]), dtype=np.float32))
        node_count = grow_trees(codes, targets, rows.copy(), count, min_split, nodes, np.uint64(seed))
        return cls(count, Nodes._make(array[:node_count].copy() for array in nodes))

    def score_codes(self, codes: RankCodes) -> Floats:
        sums = np.zeros((len(codes), self.nodes.mean.shape[1]))
        add_leaf_means(codes, self.count, self.nodes, sums)
        return sums / self.count


def make_tree_scorer(training: TrainingSet, fold_trees: Sequence[Trees], out_of_fold: Floats) -> Scorer:
    """Return the mean of `fold_trees`, which has one item per feature pool of `training`."""
    rows, pools = training.rows, get_feature_pools(training)

    def score_rows(new_rows: Rows) -> Floats:
        new_rows = get_ranked_rows(new_rows, training.rows)
        scores = [trees.score_codes(pool.gather_codes(new_rows)) for trees, pool in zip(fold_trees, pools, strict=True)]
        return np.asarray(np.mean(scores, axis=0))

    def export_operator() -> Operator:
        pairs = zip(fold_trees, pools, strict=True)
        return export_mean(
            [export_trees(pool.export_codes(training.rows), trees.count, trees.nodes) for trees, pool in pairs]
        )

    counts = np.bincount(np.concatenate([pool.layers for pool in pools]), minlength=len(rows.layers))
    details = {f"weight:{name}": count / counts.sum() for name, count in zip(rows.layers, counts, strict=True)}
    return Scorer(
        score_rows, out_of_fold, sum(len(trees.nodes.child) for trees in fold_trees), details, export_operator
    )


def fit_forest(training: TrainingSet) -> Scorer:
    rows, targets = get_ranked_rows(training.rows, training.rows), round_targets(training)
    pools = get_feature_pools(training)
    out_of_fold, fold_trees = np.empty(targets.shape), []
    for fold, pool in enumerate(pools):
        codes, seed = pool.gather_codes(rows), training.stream.derive_child("trees", fold).seed
        tree_count, indices = math.ceil(TREE_COUNT / len(pools)), np.flatnonzero(~pool.held_out)
        min_split = max(MIN_SAMPLES_SPLIT, len(indices) // 50)
        fold_trees.append(Trees.from_codes(codes, targets, indices, tree_count, seed, min_split))
        out_of_fold[pool.held_out] = fold_trees[-1].score_codes(codes[pool.held_out])
    return make_tree_scorer(training, fold_trees, out_of_fold)


class Forest:
    def fit(self, training: TrainingSet) -> CalibratedModel:
        return fit_calibrated_model(training, fit_forest)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        fit_seconds = 6e-5 * shape.row_count + shape.feature_count * (2e-7 + 3e-10 * shape.row_count)
        return [shape.make_cost("forest", 2e-8 * shape.cell_count, 0.002 + shape.output_count * fit_seconds)]
