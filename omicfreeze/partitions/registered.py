"""Derive the inputs that a freeze registers for each fit: its observed or permuted outcomes, and its masks."""

import numpy as np
import pandas as pd

from omicfreeze.arrays import Floats, Ints
from omicfreeze.exchangeability import assign_batch_blocks
from omicfreeze.partitions.masks import compute_mask_digest
from omicfreeze.partitions.rules import Partitions
from omicfreeze.partitions.subsampling import derive_subsampling_stream, subsample_groups
from omicfreeze.schemas.learning_curve import TRAINING_SHARES
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.store.sealed import Freeze
from omicfreeze.streams import RandomStream


def permute_outcome(y: Floats, groups: Ints, stream: RandomStream, batches: Ints | None = None) -> Floats:
    """Permute the rows of `y` within `batches`, preserving its dependence within `groups` (codes from zero).

    If a group spans batches, it exchanges outcomes only with groups that have the same batches.
    """
    if batches is None or np.ptp(batches) == 0:
        return _permute_groups(y, groups, stream)
    blocks = assign_batch_blocks(y, groups, batches)
    permuted = y.copy()
    for block, rows in enumerate(np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])):
        block_groups = np.unique(groups[rows], return_inverse=True)[1]
        permuted[rows] = _permute_groups(y[rows], block_groups, stream.derive_child("batch", block))
    return permuted


def _permute_groups(y: Floats, groups: Ints, stream: RandomStream) -> Floats:
    first_rows, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
    group_order = stream.derive_child("groups").draw_permutation(len(sizes))
    if np.array_equal(y, y[first_rows][groups]):
        return y[first_rows[group_order]][groups]
    # Sort the rows by group size twice, breaking ties in order and at random, and pair the two orders.
    target_rows = np.lexsort((groups, sizes[groups]))
    row_order = stream.derive_child("rows").draw_permutation(len(y))
    source_rows = np.lexsort((row_order, group_order[groups], sizes[groups]))
    return y[source_rows][np.argsort(target_rows)]


def build_outcomes(freeze: Freeze, cohort: str, permutation_count: int) -> Floats:
    """Return the observed outcome of `cohort`, stacked with `permutation_count` permutations of it."""
    samples = freeze.read_samples(cohort)
    y = samples[list(freeze.get_task(cohort).outcome_columns)].to_numpy(np.float64)
    stream = RandomStream(freeze.manifest.protocol.seed, "permutation", freeze.manifest.cohorts[cohort].stream)
    groups = samples["group"].to_numpy()
    batches = samples["batch"].to_numpy() if freeze.manifest.protocol.design.scoring == "within_fold" else None
    permuted = (permute_outcome(y, groups, stream.derive_child(k), batches) for k in range(1, permutation_count + 1))
    return np.stack([y, *permuted])


def get_fit_stream(manifest: Manifest, cohort: str) -> RandomStream:
    """From format 3, a holdout has the stream of its training cohort, so that `fit` gives the model that it tested."""
    training = manifest.protocol.cohorts[cohort].trained_on if manifest.format >= 3 else None
    return RandomStream(manifest.protocol.seed, "fit", manifest.cohorts[training or cohort].stream)


def count_subsampled_rows(freeze: Freeze, cohort: str) -> dict[tuple[int, int, float], int]:
    """Return the size of each training subset of a learning curve, by repeat, fold and share."""
    protocol, task, sizes = freeze.manifest.protocol, freeze.get_task(cohort), {}
    samples = freeze.read_samples(protocol.cohorts[cohort].trained_on or cohort)
    y, groups = samples[list(task.outcome_columns)].to_numpy(np.float64), samples["group"].to_numpy()
    fit_stream = get_fit_stream(freeze.manifest, cohort)
    for split in Partitions.from_freeze(freeze, cohort).iter_splits():
        stream, rows = derive_subsampling_stream(fit_stream, split.repeat, split.fold), split.training
        for share in TRAINING_SHARES:
            indices = subsample_groups(task, y[rows], groups[rows], share, protocol.design.inner_folds, stream)[0]
            sizes[split.repeat, split.fold, share] = len(indices)
    return sizes


def compute_registered_mask_digests(freeze: Freeze, cohort: str) -> dict[tuple[str, int, int], str]:
    """Return the mask digest that each fit must record, by method, repeat and fold."""
    frozen = freeze.manifest.cohorts[cohort]

    def get_masks(table: pd.DataFrame) -> dict[str, Ints]:
        return {layer: table[f"mask:{layer}"].to_numpy() for layer in frozen.summary.layers}

    training, held_out = get_masks(freeze.read_training_samples(cohort)), get_masks(freeze.read_samples(cohort))
    return {
        (method.name, split.repeat, split.fold): compute_mask_digest(
            {layer: training[layer][split.training] for layer in method.layers},
            {layer: held_out[layer][split.held_out] for layer in method.layers},
        )
        for split in Partitions.from_freeze(freeze, cohort).iter_splits()
        for method in frozen.methods
    }


def describe_mask_mismatches(freeze: Freeze, cohort: str, fits: pd.DataFrame) -> str | None:
    """Return a message if any registered fit in `fits` recorded a different mask digest."""
    registered = compute_registered_mask_digests(freeze, cohort)
    recorded = zip(*(fits[column].tolist() for column in ("method", "repeat", "fold", "mask")), strict=True)
    if mismatches := sorted({(m, r, f) for m, r, f, mask in recorded if registered.get((m, r, f), mask) != mask}):
        first = "{} in repeat {}, fold {}".format(*mismatches[0])
        return f"{len(mismatches)} unit(s) were not given the frozen missingness, the first {first}."
    return None
