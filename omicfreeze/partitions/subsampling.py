"""Nested subsets of the groups of a training set, which the seed and the frozen partitions determine."""

import numpy as np

from omicfreeze.arrays import Floats, Ints
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task


def subsample_groups(
    task: Task, y: Floats, groups: Ints, share: float, inner_fold_count: int, stream: RandomStream
) -> tuple[Ints, Ints]:
    """Return the indices of the rows of the fraction `share` of `groups`, and their inner folds.

    A group's stratum is its rarest class, or whether it has an event. Each stratum is rounded up, so that no class is
    lost. With the same `stream`, a larger `share` selects a superset.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    strata = np.zeros(codes.max() + 1, dtype=np.int64)
    for stratum, rows in enumerate(sorted(task.get_required_rows(y).values(), key=len, reverse=True), 1):
        strata[codes[rows]] = stratum
    order, sizes = np.lexsort((stream.draw_permutation(len(strata)), strata)), np.bincount(strata)
    ranks = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[strata[order]]
    selected_groups = order[ranks < share * sizes[strata[order]]]
    inner_folds = np.full(len(strata), -1)
    inner_folds[selected_groups] = np.arange(len(selected_groups)) % inner_fold_count
    indices = np.flatnonzero(inner_folds[codes] >= 0)
    return indices, inner_folds[codes[indices]]


def derive_subsampling_stream(fit_stream: RandomStream, repeat: int, fold: int) -> RandomStream:
    return fit_stream.derive_child("learning_curve", repeat, fold)
