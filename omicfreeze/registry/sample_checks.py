"""Design checks for invalid samples: near-duplicates across groups, summary rows, and shifted rows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.summaries import Note
from omicfreeze.streams import RandomStream

IDENTICAL_DISTANCE, COPY_DISTANCE, NEAR_DISTANCE, DISTINCT_DISTANCE = 1e-5, 0.01, 0.1, 0.3
"""Squared distances between two profiles, as fractions of that between unrelated profiles of equal norm."""
ROWS_PER_BLOCK = 500
MAX_EXHAUSTIVE_SAMPLES, MAX_LEAF_SIZE, PROJECTION_TREE_COUNT = 10_000, 2000, 4

SKEW_RATIO = 1.25
"""A feature whose mean exceeds this multiple of its median is log-transformed."""

_SUMMARY_LABEL = re.compile(r"(?i)(mean|average|median|sum|(grand )?totals?|st(d|andard)?\W*dev\w*)\W*")

ROW_SHIFTS = (-2, -1, 1, 2)
MAX_SHIFT_SAMPLES, MIN_SHIFT_SAMPLES = 300, 20
MIN_AGREEMENT_EXCESS, MIN_AGREEMENT_RATIO = 7.0, 1.25
"""Relative to the unshifted agreement, because adjacent rows are similar anyway in a file sorted by class."""


def _make_feature_slice(feature_count: int, max_count: int) -> slice:
    return slice(None, None, -(-feature_count // max_count))


@dataclass(frozen=True)
class Profiles:
    """The standardised samples of one layer."""

    scores: Matrix
    """Distances from the feature's median in standard deviations, at most three; zero where missing."""
    observed: Matrix

    @classmethod
    def from_values(cls, values: Matrix) -> Profiles:
        varying = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
        matrix = values[:, varying].astype(np.float64)
        observed = ~np.isnan(matrix)
        counts = observed.sum(axis=0)
        middle = (counts - 1) // 2, np.arange(len(counts))
        median = np.sort(matrix, axis=0)[middle]
        # On a linear scale, a few large values make all other samples look like duplicates.
        skewed = (np.nanmean(matrix, axis=0) > SKEW_RATIO * median) & (median > 0) & ~(matrix < 0).any(axis=0)
        matrix[:, skewed] = np.log1p(10 * matrix[:, skewed] / median[skewed])
        centred = np.nan_to_num(matrix - np.sort(matrix, axis=0)[middle])
        scores = np.clip(centred / np.sqrt((centred**2).sum(axis=0) / counts), -3, 3)
        return cls(scores.astype(np.float32), observed.astype(np.float32))

    @cached_property
    def dimensions(self) -> Floats:
        """For each sample, the effective number of dimensions in which it differs from the median sample."""
        subsample = self.scores[:: len(self.scores) // 300 + 1]
        subsample = subsample - subsample.mean(axis=0)
        gram = (subsample @ subsample.T).astype(np.float64)
        effective_rank = np.trace(gram) ** 2 / max((gram**2).sum(), 1e-12)
        return np.asarray(effective_rank * (self.scores != 0).sum(axis=1) / max(self.scores.shape[1], 1))


def reject_summary_rows(ids: Sequence[str]) -> None:
    """Reject ids such as `Mean` or `Total`, which indicate a spreadsheet's summary row."""
    if matches := list(filter(_SUMMARY_LABEL.fullmatch, ids)):
        message = f"The sample ids include {format_examples(matches)}, which indicates a summary row. Delete it."
        raise make_input_error("design.summary_row", message)


def _compute_floor_shares(values: Matrix) -> Floats:
    """Return the fraction of each row that repeats its minimum, if most rows have a minimum of their own.

    A centred log-ratio maps all zeros of a sample to one such value, so together they are one dimension.
    """
    minima = np.fmin.reduce(values, axis=1, keepdims=True)
    repeat_counts = np.maximum((values == minima).sum(axis=1) - 1, 0)
    return np.asarray(repeat_counts / values.shape[1] * (2 * len(np.unique(minima)) > len(values)))


@dataclass(frozen=True)
class _LayerIndex:
    profiles: Profiles
    thresholds: Floats
    """The maximum distance of each sample's duplicate. Negative if the sample has too little information."""

    @classmethod
    def from_values(cls, values: Matrix) -> _LayerIndex:
        profiles = Profiles.from_values(values)
        # Limit chance matches, which are frequent in few dimensions, to about one cohort in a hundred.
        dimensions = profiles.dimensions * (1 - _compute_floor_shares(values))
        by_chance = (0.02 / len(values) ** 2) ** (2 / np.maximum(dimensions, 1)) / math.e
        distinct = (np.diff(np.sort(values, axis=1), axis=1) > 0).sum(axis=1) + 1
        is_informative = (np.minimum(distinct, (profiles.scores != 0).sum(axis=1)) >= 6) | (profiles.dimensions >= 20)
        return cls(profiles, np.where(is_informative, np.clip(by_chance, 10 * IDENTICAL_DISTANCE, NEAR_DISTANCE), -1))

    def _compute_distances(self, rows: Ints, candidates: Ints) -> tuple[Matrix, Matrix, Bools]:
        """Return each pair's squared distance on shared cells, its null expectation, and whether enough are shared."""
        left, left_mask = self.profiles.scores[rows], self.profiles.observed[rows]
        # If `rows` is `candidates`, the products are symmetric and take half the time.
        right, right_mask = (
            (left, left_mask)
            if rows is candidates
            else (self.profiles.scores[candidates], self.profiles.observed[candidates])
        )
        left_squares, right_squares = left**2, right**2
        expected = total = left_squares.sum(axis=1)[:, None] + right_squares.sum(axis=1)
        if not (left_mask.all() and right_mask.all()):
            expected = left_squares @ right_mask.T
            expected += expected.T if rows is candidates else left_mask @ right_squares.T
        return expected - 2 * (left @ right.T), expected, expected > total / 2

    def find_near_pairs(self, rows: Ints, candidates: Ints) -> Bools:
        squared, expected, comparable = self._compute_distances(rows, candidates)
        distance = np.divide(squared, expected, out=np.ones_like(squared), where=comparable)
        thresholds = np.minimum(self.thresholds[rows, None], self.thresholds[candidates], dtype=np.float32)
        near = distance <= thresholds
        # Members of a tight cluster are all alike. A duplicate is far closer than the sample's other neighbours.
        clustered = np.flatnonzero(near.sum(axis=1) > 1)
        rank = min(max(12, len(candidates) // 10), len(candidates) // 2)
        local_scale = np.partition(distance[clustered], rank, axis=1)[:, rank, None]
        near[clustered] &= distance[clustered] <= np.maximum(thresholds[clustered] * local_scale, IDENTICAL_DISTANCE)
        return np.asarray(near)

    def find_copied_pairs(self, rows: Ints, candidates: Ints) -> Bools:
        """Return the pairs that differ by little more than rounding. Sparse samples can be near, yet no copies."""
        squared, expected, _ = self._compute_distances(rows, candidates)
        return np.asarray(squared <= COPY_DISTANCE * expected)

    def find_distinct_pairs(self, rows: Ints, candidates: Ints) -> Bools:
        squared, expected, _ = self._compute_distances(rows, candidates)
        return np.asarray((squared > DISTINCT_DISTANCE * expected) & (squared > 0.05 * self.profiles.scores.shape[1]))

    def iter_blocks(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield blocks of rows with their candidates: all rows, or in a large cohort the leaves of projection trees."""
        rows = np.arange(len(self.thresholds))
        if len(rows) > MAX_EXHAUSTIVE_SAMPLES:
            for tree in range(PROJECTION_TREE_COUNT):
                yield from ((leaf, leaf) for leaf in self._split_by_projection(rows, RandomStream("near", tree)))
        else:
            yield from ((rows[start : start + ROWS_PER_BLOCK], rows) for start in range(0, len(rows), ROWS_PER_BLOCK))

    def _split_by_projection(self, rows: Ints, stream: RandomStream) -> list[Ints]:
        """Bisect `rows` recursively along random directions, which seldom separate similar samples."""
        if len(rows) <= MAX_LEAF_SIZE:
            return [rows]
        scores = self.profiles.scores[rows]
        order = np.argsort(scores @ stream.draw_normal(scores.shape[1]).astype(np.float32), kind="stable")
        left, right = np.array_split(rows[order], 2)
        leaves = self._split_by_projection(left, stream.derive_child(0))
        return leaves + self._split_by_projection(right, stream.derive_child(1))


@dataclass(frozen=True)
class Duplicates:
    partners: Ints
    """For each sample, the index of a duplicate in another group that no layer distinguishes from it, or -1."""
    partial_counts: dict[str, int]
    """By layer, the number of samples that have a duplicate there although another layer differs."""


def find_duplicates(layers: Mapping[str, Sequence[Matrix]], groups: Ints) -> Duplicates:
    """Find near-duplicates across `groups`. Each layer is a sequence of row blocks, such as training and holdout."""
    max_features = int(np.clip(1e10 / len(groups) ** 2, 200, 1500))  # Bounds the search to seconds.
    indexes = {
        name: _LayerIndex.from_values(
            np.vstack([part[:, _make_feature_slice(part.shape[1], max_features)] for part in parts])
        )
        for name, parts in layers.items()
    }
    partners, partial = np.full(len(groups), -1, dtype=np.int64), {}
    for name, layer in indexes.items():
        in_layer = np.zeros(len(groups), dtype=bool)
        for block, candidates in layer.iter_blocks():
            near = layer.find_near_pairs(block, candidates) & (groups[block, None] != groups[candidates])
            rows, near = block[near.any(axis=1)], near[near.any(axis=1)]
            if len(rows):
                distinct = np.any([other.find_distinct_pairs(rows, candidates) for other in indexes.values()], axis=0)
                confirmed = near & ~distinct
                partners[rows] = np.where(confirmed.any(axis=1), candidates[confirmed.argmax(axis=1)], partners[rows])
                in_layer[rows] |= (near & distinct & layer.find_copied_pairs(rows, candidates)).any(axis=1)
        if in_layer.any():
            partial[name] = int(in_layer.sum())
    return Duplicates(partners, partial)


def check_duplicates(
    duplicates: Duplicates, ids: Sequence[str], justification: str | None, *, holdout: bool
) -> list[Note]:
    """Reject duplicates that no layer distinguishes, unless `justification` is set. Return notes on the others."""
    code, scope = (
        ("transport.duplicates", "across the holdout and its training cohort")
        if holdout
        else ("design.duplicates", "in another group")
    )
    notes = [
        Note(
            code=f"{code}_in_layer",
            message=f"Layer {name}: {count} samples have a near-duplicate {scope}, though other layers differ. "
            "Copied or filled-in rows can leak the outcome.",
            warning=True,
        )
        for name, count in duplicates.partial_counts.items()
    ]
    pairs = [(ids[row], ids[partner]) for row, partner in enumerate(duplicates.partners.tolist()) if partner >= 0]
    if not pairs:
        return notes
    summary = f"{len(pairs)} samples have a near-duplicate {scope}, and no layer tells them apart"
    if justification:
        message = f"{summary}. They are declared distinct: {justification}"
        return [*notes, Note(code=code, message=message, warning=True)]
    example_pairs = list(dict.fromkeys(f"{min(pair)!r} and {max(pair)!r}" for pair in pairs))[:3]
    advice = "Leave them out of one cohort" if holdout else "Name a `group` column that keeps them together"
    raise make_input_error(
        code,
        f"{summary} (such as {'; '.join(example_pairs)}). A model would be tested on its training samples. "
        f'{advice}, or state why they are different people with distinct_samples = "...".',
    )


def check_row_shifts(layers: Mapping[str, Matrix], file_indices: Mapping[str, Ints]) -> list[Note]:
    """Return a note for each pair of layers whose sample similarities agree better after one is shifted in its file.

    Deleting a cell in a spreadsheet causes such a shift. It is undetectable between unrelated layers. `file_indices`
    has each sample's index in each layer's file, or -1.
    """
    notes: dict[frozenset[str], Note] = {}
    for name in file_indices if len(file_indices) > 1 else ():
        rows = np.flatnonzero(file_indices[name] >= 0)
        rows = rows[np.argsort(file_indices[name][rows])][-MAX_SHIFT_SAMPLES:]  # A shift extends to the file's end.
        grams = {other: _compute_similarities(layers[other], rows) for other in file_indices}
        for other in sorted(set(grams) - {name}):
            shared = np.flatnonzero(file_indices[other][rows] >= 0)
            scores = {
                shift: _compute_agreement(grams[name], grams[other], file_indices[name][rows], shared, shift)
                for shift in (0, *ROW_SHIFTS)
            }
            best = max(ROW_SHIFTS, key=scores.__getitem__)
            if scores[best] > max(MIN_AGREEMENT_EXCESS + max(scores[0], 0), MIN_AGREEMENT_RATIO * scores[0]):
                message = (
                    f"The layers {name} and {other} agree better when one is moved by {abs(best)} along its file. "
                    "Check that the values of each still stand beside the right ids."
                )
                notes.setdefault(frozenset((name, other)), Note(code="design.shifted", message=message, warning=True))
    return list(notes.values())


def _compute_similarities(values: Matrix, rows: Ints) -> Floats:
    scores = Profiles.from_values(values[rows, _make_feature_slice(values.shape[1], 300)]).scores.astype(np.float64)
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-12)
    return np.asarray(scores @ scores.T)


def _compute_agreement(moved: Floats, fixed: Floats, file_indices: Ints, shared: Ints, shift: int) -> float:
    """Return the correlation between two layers' sample similarities after `shift`, in standard errors."""
    _, fixed_rows, moved_rows = np.intersect1d(file_indices[shared] + shift, file_indices, return_indices=True)
    if len(moved_rows) < MIN_SHIFT_SAMPLES:
        return 0.0
    first, second = np.triu_indices(len(moved_rows), 1)
    a, b = moved[moved_rows[first], moved_rows[second]], fixed[shared[fixed_rows][first], shared[fixed_rows][second]]
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12) * np.sqrt(len(a)))
