"""Build a cohort's outer and inner partitions, with each group in one fold and the folds balanced."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations, cycle

import numpy as np
import pandas as pd

from omicfreeze.arrays import Floats, Ints
from omicfreeze.errors import InputError, make_input_error
from omicfreeze.partitions.rules import Partitions, find_training_rows, make_partition_key
from omicfreeze.schemas.protocol import Design
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

MAX_ATTEMPTS = 200
MAX_BATCHES = 100
MIN_IMPROVEMENT = 1e-9


def assign_groups(loads: Floats, fold_count: int, stream: RandomStream) -> Ints:
    """Return the fold of each group, balancing the column totals of `loads` (groups by quantities) across folds.

    Groups with equal loads are assigned round-robin in random order. A local search by moves and swaps then minimizes
    the sum of squared fold totals, so the result is a random local optimum and not a unique global one.
    """
    order = stream.derive_child("order").draw_permutation(len(loads))
    load_classes = _rank_rows(loads)
    load_classes = stream.derive_child("kinds").draw_permutation(int(load_classes.max()) + 1)[load_classes]
    order = order[np.argsort(load_classes[order], kind="stable")]
    fold = _search_folds(loads[order], load_classes[order], fold_count)
    return stream.derive_child("labels").draw_permutation(fold_count)[fold][np.argsort(order)]


def _rank_rows(values: Floats) -> Ints:
    """Return the dense lexicographic rank of each row. `numpy.unique(axis=0)` does so several times as slowly."""
    order = np.lexsort(values.T[::-1])
    ranks, ordered = np.zeros(len(values), np.int64), values[order]
    ranks[order[1:]] = (ordered[1:] != ordered[:-1]).any(axis=1).cumsum()
    return ranks


class _FoldSummary:
    """The total load of the groups `members`, and the `candidates` among them for a move: one per load class."""

    def __init__(self, loads: Floats, load_classes: Ints, members: Ints) -> None:
        classes, is_first = load_classes[members], np.ones(len(members), np.bool_)
        is_first[1:] = classes[1:] != classes[:-1]
        self.total, self.candidates = loads[members].sum(axis=0), members[is_first]
        # The last row is a zero load, which turns a swap into a move.
        self.candidate_loads = np.zeros((len(self.candidates) + 1, loads.shape[1]))
        self.candidate_loads[:-1] = loads[self.candidates]


def _search_folds(loads: Floats, load_classes: Ints, fold_count: int) -> Ints:
    """Assign groups, sorted by `load_classes`, round-robin, and improve pairs of folds until no pair improves."""
    fold = np.arange(len(loads)) % fold_count

    def summarize_fold(index: int) -> _FoldSummary:
        return _FoldSummary(loads, load_classes, (fold == index).nonzero()[0])

    summaries, pairs = list(map(summarize_fold, range(fold_count))), list(combinations(range(fold_count), 2))
    unchecked_pairs = set(pairs)
    for a, b in cycle(pairs):
        if not unchecked_pairs:
            break
        if (a, b) in unchecked_pairs and (move := _find_best_move(summaries[a], summaries[b])):
            fold[move[0]], fold[move[1]] = b, a
            summaries[a], summaries[b] = summarize_fold(a), summarize_fold(b)
            unchecked_pairs.update(pair for pair in pairs if a in pair or b in pair)
        else:
            unchecked_pairs.discard((a, b))
    return fold


def _find_best_move(a: _FoldSummary, b: _FoldSummary) -> tuple[Ints, Ints] | None:
    """Return the groups, at most one each, that leave `a` and `b` in the best move or swap, if it is an improvement."""
    difference, outgoing, incoming = a.total - b.total, a.candidate_loads, b.candidate_loads
    change = (
        (outgoing * (outgoing - difference)).sum(axis=1)[:, None]
        + (incoming * (incoming + difference)).sum(axis=1)
        - 2 * np.einsum("is,js->ij", outgoing, incoming)
    )
    from_a, from_b = divmod(int(change.argmin()), len(incoming))
    if change[from_a, from_b] > -MIN_IMPROVEMENT:
        return None
    return a.candidates[from_a : from_a + 1], b.candidates[from_b : from_b + 1]


@dataclass(frozen=True)
class Population:
    """The samples to be partitioned, in row order."""

    name: str
    ids: Sequence[str]
    y: Floats
    groups: Ints
    batches: Ints
    task: Task
    labels: Sequence[str]

    def make_private_stream(self, seed: int) -> RandomStream:
        """Return a stream keyed by the ids and outcomes. With a public key, stratified folds would reveal outcomes."""
        secret = json.dumps([list(self.ids), self.y.tolist(), self.groups.tolist()])
        return RandomStream(seed, "partitions", self.name, hashlib.sha256(secret.encode()).hexdigest())

    def make_error(self, code: str, message: str) -> InputError:
        return make_input_error(code, f"cohort {self.name!r}: {message}")


def build_cross_validation(population: Population, design: Design, seed: int, extra_repeats: int = 0) -> Partitions:
    """Build `design.repeats` distinct partitions, and up to `extra_repeats` more, as far as the groups allow."""
    _require_groups(population, np.arange(len(population.y)), design.folds, design.folds, "design.folds")
    stream = population.make_private_stream(seed)
    repeats: dict[bytes, Ints] = {}
    for repeat in range(design.repeats + extra_repeats):
        try:
            fold = _draw_repeat(population, design.folds, repeats, stream.derive_child("outer", repeat))
        except InputError:
            if repeat < design.repeats:
                raise
            break
        repeats[make_partition_key(fold)] = fold
    return _add_inner_folds(population, list(repeats.values()), design, stream)


def build_batch_partitions(population: Population, design: Design, seed: int) -> Partitions:
    """Build leave-one-batch-out partitions."""
    batches = population.batches
    if batches.min() < 0:
        message = f"leaving batches out needs a `batch` for every sample, and {(batches < 0).sum()} have none."
        raise population.make_error("partition.batches", message)
    if not 2 <= (count := int(batches.max()) + 1) <= MAX_BATCHES:
        message = f"leaving batches out needs 2 to {MAX_BATCHES} batches, and there are {count}."
        raise population.make_error("partition.batches", message)
    stream = population.make_private_stream(seed).derive_child("batches")
    return _add_inner_folds(population, [batches], design, stream)


def build_holdout_partitions(holdout: Population, training: Population, design: Design, seed: int) -> Partitions:
    """Build one outer fold of all `holdout` rows, whose training set is all of `training`."""
    stream = training.make_private_stream(seed).derive_child("external")
    inner = _assign_inner_folds(training, np.arange(len(training.y)), design.inner_folds, stream)
    outer = _make_outer_table([np.zeros_like(holdout.groups)], holdout.groups)
    return Partitions(outer, _make_inner_table([(0, 0, np.arange(len(inner)), inner)]))


def _require_groups(population: Population, rows: Ints, fold_count: int, min_class_groups: int, key: str) -> None:
    groups = population.groups[rows]
    scope = "" if len(rows) == len(population.y) else " in one training set"
    if (count := len(np.unique(groups))) < fold_count:
        message = f"there are {count} groups{scope}, fewer than the {fold_count} of {key}. Use fewer folds."
        raise population.make_error("partition.few_groups", message)
    for code, members in population.task.get_required_rows(population.y[rows]).items():
        if (count := len(np.unique(groups[members]))) < min_class_groups:
            message = (
                f"class {population.labels[code]!r} has {len(members)} samples from {count} groups{scope}, and "
                f"{key} = {fold_count} needs {min_class_groups} groups. Use fewer folds, or merge or exclude the class."
            )
            raise population.make_error("partition.rare_class", message)


def assign_balanced_folds(
    population: Population, rows: Ints, fold_count: int, stream: RandomStream, class_weight: int = 0
) -> Ints:
    """Return the fold of each of `rows`, balancing sizes, strata and (more with `class_weight`) groups per class."""
    y = population.y[rows]
    groups = np.unique(population.groups[rows], return_inverse=True)[1]
    strata = population.task.assign_strata(y, fold_count)
    members = [groups[strata == stratum] for stratum in np.unique(strata)] + [groups]
    class_groups = [
        np.unique(groups[indices]) for indices in population.task.get_required_rows(y).values() if len(indices)
    ]
    counts = np.column_stack([np.bincount(indices, minlength=groups.max() + 1) for indices in members + class_groups])
    weights = np.array([1.0] * len(members) + [0.1 + class_weight] * len(class_groups))
    return assign_groups(counts * np.sqrt(weights / counts.sum(axis=0)), fold_count, stream)[groups]


def _draw_repeat(
    population: Population, fold_count: int, previous_keys: Collection[bytes], stream: RandomStream
) -> Ints:
    rows = np.arange(len(population.y))
    required_rows = [rows, *population.task.get_required_rows(population.y).values()]
    for attempt in range(MAX_ATTEMPTS):
        fold = assign_balanced_folds(
            population, rows, fold_count, stream.derive_child(attempt), class_weight=attempt**2
        )
        if (
            all(len(np.unique(fold[indices])) == fold_count for indices in required_rows)
            and make_partition_key(fold) not in previous_keys
        ):
            return fold
    if not previous_keys:
        message = f"its groups cannot be split into {fold_count} folds that each have every class. Lower design.folds."
        raise population.make_error("partition.rare_class", message)
    message = (
        f"its {population.groups.max() + 1} groups give only {len(previous_keys)} different balanced "
        f"partition(s) into {fold_count} folds. Set design.repeats = {len(previous_keys)}, or lower design.folds."
    )
    raise population.make_error("partition.identical_repeats", message)


def _assign_inner_folds(population: Population, rows: Ints, fold_count: int, stream: RandomStream) -> Ints:
    _require_groups(population, rows, fold_count, 2, "design.inner_folds")
    return assign_balanced_folds(population, rows, fold_count, stream)


def _add_inner_folds(population: Population, repeats: list[Ints], design: Design, stream: RandomStream) -> Partitions:
    splits = []
    for repeat, outer in enumerate(repeats):
        for fold in range(outer.max() + 1):
            rows = find_training_rows(population.groups, np.flatnonzero(outer == fold))
            inner = _assign_inner_folds(
                population, rows, design.inner_folds, stream.derive_child("inner", repeat, fold)
            )
            splits.append((repeat, fold, rows, inner))
    return Partitions(_make_outer_table(repeats, population.groups), _make_inner_table(splits))


def _make_outer_table(repeats: list[Ints], groups: Ints) -> pd.DataFrame:
    repeat, row = np.divmod(np.arange(len(repeats) * len(groups)), len(groups))
    return pd.DataFrame({"repeat": repeat, "row": row, "group": groups[row], "fold": np.concatenate(repeats)})


def _make_inner_table(splits: list[tuple[int, int, Ints, Ints]]) -> pd.DataFrame:
    """Each of `splits` is a repeat, an outer fold, its training rows and their inner folds."""
    repeats, folds, rows, inner = zip(*splits, strict=True)
    sizes = list(map(len, rows))
    keys = {"repeat": np.repeat(repeats, sizes), "fold": np.repeat(folds, sizes)}
    return pd.DataFrame({**keys, "row": np.concatenate(rows), "inner": np.concatenate(inner)})
