"""The sets of samples among which a permutation exchanges outcomes. Fitting and the leakage alarm share them."""

import numpy as np
import pandas as pd

from omicfreeze.arrays import Floats, Ints
from omicfreeze.tasks import Task

MIN_INFORMATIVE_GROUPS = 10


def is_constant_within_groups(y: Floats, groups: Ints) -> bool:
    first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)[1:]
    return np.array_equal(y, y[first_rows][codes])


def assign_batch_blocks(y: Floats, groups: Ints, batches: Ints) -> Ints:
    """Return dense codes of the batches or, if a group has one outcome, of each group's set of batches."""
    codes = np.unique(batches, return_inverse=True)[1]
    if not is_constant_within_groups(y, groups) or is_constant_within_groups(codes.astype(np.float64), groups):
        return codes
    batch_sets = pd.Series(codes).groupby(groups).agg(lambda members: str(sorted(set(members))))
    return np.asarray(pd.factorize(batch_sets)[0][groups])


def assign_exchangeable_sets(y: Floats, groups: Ints, batches: Ints) -> Ints:
    """Return codes of the sets. If `y` varies within groups, only groups of equal size in a batch exchange outcomes."""
    blocks = assign_batch_blocks(y, groups, batches)
    if is_constant_within_groups(y, groups):
        return blocks
    parts, sizes = np.unique(blocks * len(groups) + groups, return_inverse=True, return_counts=True)[1:]
    return np.unique(blocks * (len(groups) + 1) + sizes[parts], return_inverse=True)[1]


def is_determined_by_batch(task: Task, y: Floats, groups: Ints, batches: Ints) -> bool:
    """Return whether the outcome varies too little within `batches` to be told apart from them.

    That is under 2% of its variance, or under half of it and less than ten groups' worth.
    """
    targets = pd.DataFrame(task.compute_targets(y))
    within = float(((targets - targets.groupby(batches).transform("mean")) ** 2).to_numpy().sum())
    total = float(((targets - targets.mean()) ** 2).to_numpy().sum())
    return within < total * float(np.clip(MIN_INFORMATIVE_GROUPS / len(np.unique(groups)), 0.02, 0.5))
