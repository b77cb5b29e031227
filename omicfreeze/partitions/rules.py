"""Stored partitions, and the validation of their invariants."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omicfreeze.arrays import Ints
from omicfreeze.errors import Finding
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze


@dataclass(frozen=True)
class Split:
    """One training set with its inner folds, and the rows held out from it."""

    repeat: int
    fold: int
    training: Ints
    inner: Ints
    held_out: Ints


@dataclass(frozen=True)
class Partitions:
    outer: pd.DataFrame
    inner: pd.DataFrame

    @classmethod
    def from_freeze(cls, freeze: Freeze, cohort: str) -> Partitions:
        return cls(freeze.read_partition(cohort, "outer"), freeze.read_partition(cohort, "inner"))

    def iter_splits(self) -> Iterator[Split]:
        held_out, training = _index_splits(self.outer), _index_splits(self.inner)
        test_rows = self.outer["row"].to_numpy(np.int64)
        rows, inner = (self.inner[column].to_numpy(np.int64) for column in ("row", "inner"))
        for key, test_indices in held_out.items():
            indices = training.get(key, test_indices[:0])
            yield Split(*key, rows[indices], inner[indices], test_rows[test_indices])


def _index_splits(table: pd.DataFrame) -> dict[tuple[int, int], Ints]:
    """Return the ascending row indices of each repeat and fold of `table`, sorted by repeat and fold."""
    repeat, fold = (table[column].to_numpy(np.int64) for column in ("repeat", "fold"))
    order = np.lexsort((fold, repeat))
    parts = np.split(order, np.flatnonzero(np.diff(repeat[order]) | np.diff(fold[order])) + 1)
    return {(int(repeat[part[0]]), int(fold[part[0]])): part for part in parts if len(part)}


def find_training_rows(groups: Ints, held_out: Ints) -> Ints:
    """Return the rows whose group has no row in `held_out`."""
    return np.flatnonzero(~np.isin(groups, groups[held_out]))


def make_partition_key(fold: Ints) -> bytes:
    """Return a key of the assignment `fold` that is invariant under relabelling of the folds."""
    _, first, codes = np.unique(fold, return_index=True, return_inverse=True)
    return first[codes].tobytes()


def check_partitions(freeze: Freeze, cohort: str) -> list[Finding]:
    """Return a finding for each violated invariant. The stored tables must have their columns, with integer types."""
    spec, partitions = freeze.manifest.protocol.cohorts[cohort], Partitions.from_freeze(freeze, cohort)
    samples = freeze.read_samples(cohort)
    outer_file, inner_file = (layout.get_partition_file(cohort, name) for name in ("outer", "inner"))
    violations = _iter_outer_violations(freeze, cohort, partitions.outer, samples)
    findings = [Finding(code, message, outer_file) for code, message in violations]
    if any(finding.code == "partition.incomplete" for finding in findings):
        return findings
    groups = (freeze.read_samples(spec.trained_on) if spec.trained_on else samples)["group"].to_numpy()
    fold_count, listed_row_count = freeze.manifest.protocol.design.inner_folds, 0
    for split in partitions.iter_splits():
        expected_rows = np.arange(len(groups)) if spec.trained_on else find_training_rows(groups, split.held_out)
        listed_row_count += len(split.training)
        for code, message in _iter_inner_violations(split, expected_rows, groups, fold_count):
            findings.append(Finding(code, f"in repeat {split.repeat}, fold {split.fold}, {message}", inner_file))
    if listed_row_count != len(partitions.inner):
        findings.append(Finding("partition.incomplete", "lists folds that do not exist.", inner_file))
    return findings


def _iter_outer_violations(
    freeze: Freeze, cohort: str, outer: pd.DataFrame, samples: pd.DataFrame
) -> Iterator[tuple[str, str]]:
    spec, frozen = freeze.manifest.protocol.cohorts[cohort], freeze.manifest.cohorts[cohort]
    groups, sample_count = samples["group"].to_numpy(), len(samples)
    repeat, row = np.divmod(np.arange(len(outer)), max(sample_count, 1))
    if len(outer) != frozen.repeats * sample_count or not np.array_equal(
        outer[["repeat", "row", "group"]], np.column_stack([repeat, row, groups[row]])
    ):
        yield "partition.incomplete", "does not list each row once, with its group, in each repeat."
        return
    task = freeze.get_task(cohort)
    required_rows = task.get_required_rows(samples[list(task.outcome_columns)].to_numpy()).values()
    repeats_by_key: dict[bytes, int] = {}
    for number, fold in enumerate(outer["fold"].to_numpy().reshape(frozen.repeats, sample_count)):
        if not _has_every_fold(fold, frozen.folds):
            yield "partition.incomplete", f"repeat {number} does not have {frozen.folds} folds."
        if (first_number := repeats_by_key.setdefault(make_partition_key(fold), number)) != number:
            yield "partition.identical_repeats", f"repeats {first_number} and {number} are the same partition."
        if spec.split == "batch":
            if not np.array_equal(fold, samples["batch"]):
                yield "partition.batches", "its folds are not the batches."
        elif _has_split_group(fold, groups):
            yield "partition.group_split", f"repeat {number} has a group in more than one fold."
        elif not all(_has_every_fold(fold[rows], frozen.folds) for rows in required_rows if frozen.folds > 1):
            yield "partition.unbalanced", f"repeat {number} has a fold that lacks a class."


def _iter_inner_violations(
    split: Split, expected_rows: Ints, groups: Ints, fold_count: int
) -> Iterator[tuple[str, str]]:
    is_expected = np.array_equal(split.training, expected_rows)
    if not is_expected and (extra_count := len(np.setdiff1d(split.training, expected_rows))):
        yield "partition.inner_outside", f"the inner folds hold {extra_count} row(s) from outside the training set."
    elif not is_expected or not _has_every_fold(split.inner, fold_count):
        yield "partition.incomplete", f"the training set is not divided, in order, into {fold_count} inner folds."
    elif _has_split_group(split.inner, groups[expected_rows]):
        yield "partition.inner_group_split", "a group is in more than one inner fold."


def _has_every_fold(fold: Ints, fold_count: int) -> bool:
    labels = np.unique(fold)
    return len(labels) == fold_count and np.array_equal(labels, np.arange(fold_count))


def _has_split_group(fold: Ints, groups: Ints) -> bool:
    _, first, codes = np.unique(groups, return_index=True, return_inverse=True)
    return not np.array_equal(fold, fold[first][codes])
