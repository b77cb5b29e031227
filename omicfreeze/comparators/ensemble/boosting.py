"""Least-squares gradient boosting of shallow, extremely randomised trees.

There is one model per inner fold, on that fold's feature pool. The models advance together, so their out-of-fold error
selects the round count without a separate search.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.ensemble.forest import MIN_SAMPLES_SPLIT, Trees, make_tree_scorer
from omicfreeze.comparators.ensemble.ranks import RankCodes, get_ranked_rows
from omicfreeze.comparators.ensemble.screening import get_feature_pools, round_targets
from omicfreeze.comparators.ensemble.trees import Nodes
from omicfreeze.comparators.interface import TrainingSet
from omicfreeze.comparators.linear.calibration import Scorer

LEARNING_RATE = 0.15
TREES_PER_ROUND = 4
"""A round adds the mean of this many trees, each grown on the same residuals."""
MIN_SPLIT_FRACTION = 0.4
"""A node with a smaller fraction of the tree's rows is a leaf."""
MIN_ROUNDS = 10
MAX_ROUNDS = 60
EARLY_STOPPING_ROUNDS = 4
MIN_IMPROVEMENT = 0.001
"""Boosting stops when `EARLY_STOPPING_ROUNDS` rounds lower the out-of-fold squared error by less than this fraction."""


def merge_rounds(rounds: Sequence[Trees]) -> Trees:
    """Return trees whose mean score is `LEARNING_RATE` times the sum of the scores of `rounds`."""
    sizes = np.array([len(trees.nodes.child) for trees in rounds])
    column, cut, child, mean = map(np.concatenate, zip(*(trees.nodes for trees in rounds), strict=True))
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    is_root = np.arange(len(child)) - starts < np.repeat([trees.count for trees in rounds], sizes)
    order = np.argsort(~is_root, kind="stable")
    child = np.where(child > 0, order.argsort()[starts + child], 0).astype(np.int32)
    mean = mean * np.float32(LEARNING_RATE * len(rounds))
    return Trees(int(is_root.sum()), Nodes(column[order], cut[order], child[order], mean[order]))


@dataclass(eq=False)
class FoldBooster:
    codes: RankCodes
    training_rows: Ints
    residuals: Matrix
    """Of all rows, including the held-out ones."""
    seed: int
    rounds: list[Trees] = field(default_factory=list)

    def add_round(self) -> None:
        min_split = max(MIN_SAMPLES_SPLIT, int(MIN_SPLIT_FRACTION * len(self.training_rows)))
        seed = self.seed ^ len(self.rounds)
        trees = Trees.from_codes(self.codes, self.residuals, self.training_rows, TREES_PER_ROUND, seed, min_split)
        self.residuals -= LEARNING_RATE * trees.score_codes(self.codes)
        self.rounds.append(trees)


def fit_boosting(training: TrainingSet) -> Scorer:
    rows, targets = get_ranked_rows(training.rows, training.rows), round_targets(training)
    pools, boosters = get_feature_pools(training), []
    for fold, pool in enumerate(pools):
        seed = training.stream.derive_child("boosting", fold).seed
        boosters.append(FoldBooster(pool.gather_codes(rows), np.flatnonzero(~pool.held_out), targets.copy(), seed))
    residuals: Floats = np.empty(targets.shape)
    errors: list[float] = []
    while len(errors) < MAX_ROUNDS:
        for booster, pool in zip(boosters, pools, strict=True):
            booster.add_round()
            residuals[pool.held_out] = booster.residuals[pool.held_out]
        errors.append(float((residuals**2).sum()))
        if len(errors) >= MIN_ROUNDS and errors[-1] >= (1 - MIN_IMPROVEMENT) * errors[-1 - EARLY_STOPPING_ROUNDS]:
            break
    return make_tree_scorer(training, [merge_rounds(booster.rounds) for booster in boosters], targets - residuals)
