"""Correlate variables within batches, and the parts of a composition through ratios to disjoint references.

A composition is split into three blocks. If absolute abundances are independent, so are two parts' ratios to different
blocks that contain neither the other part, whatever the denominator. A pair gets the weakest of its correlations over
such choices of blocks, so that a true association with a member of one reference does not spread to other pairs.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from omicfreeze.analyses.batches import standardize_within_batches
from omicfreeze.analyses.network.correlations import (
    PAIR_STATISTICS,
    ScoredVariables,
    correlate_pairs,
    score_variables,
    screen_weak_pairs,
)
from omicfreeze.analyses.variables.compositions import DEPTH_TERM_COUNT, Composition, rank_rows, remove_depth
from omicfreeze.arrays import Bools, Floats, Ints

BLOCK_COUNT = 3
WHOLE_LAYER = BLOCK_COUNT
"""The shift that stands for a reference of all other parts, with an adjustment for the total depth alone.

A block's depth shares sampling error with its reference, which would link its ratios to a variable that follows depth.
"""
SHIFTS = np.array(
    [
        [(1, 2), (2, 1), (2, 1)],
        [(0, 0), (0, 1), (2, 0)],
        [(0, 0), (0, 2), (1, 0)],
        [(0, 0), (1, 1), (WHOLE_LAYER, WHOLE_LAYER)],
    ]
)
"""`[relation, choice, variable]`: the offset from each variable's own block to that of its reference.

The relation is the second part's block minus the first's, or `UNRELATED` unless they are parts of one composition.
"""
UNRELATED = 3
EFFECTIVE_SAMPLES = PAIR_STATISTICS.index("effective_samples")


@dataclass(frozen=True)
class SelectedParts:
    """The variables that are the `parts` of `composition`."""

    composition: Composition
    parts: Ints
    is_binarized: bool = False
    """Whether the variables keep their values, and are adjusted only for depth."""


@dataclass(frozen=True)
class AdjustedVariables:
    """The variables of a network. In `scored`, a part has one row for each reference, and any other variable one."""

    scored: ScoredVariables
    rows: Ints
    """`[shift, variable]`: the row in `scored`."""
    blocks: Ints
    compositions: Ints
    """The index of each variable's composition, or -1."""
    batch_count: int

    def _get_relations(self, a: Ints, b: Ints) -> Ints:
        is_related = (self.compositions[a] == self.compositions[b]) & (self.compositions[a] >= 0)
        return np.where(is_related, (self.blocks[b] - self.blocks[a]) % BLOCK_COUNT, UNRELATED)

    def screen_weak_pairs(self, a: slice, b: slice, rate: float) -> Bools:
        """Return the mask `[a, b]` of pairs that fail the t test at `rate` with their first choice of references.

        Each of the slices `a` and `b` lies within one layer.
        """
        weak = screen_weak_pairs(self.scored, a, b, rate)
        if self.compositions[a.start] == self.compositions[b.start] >= 0:
            shifted = screen_weak_pairs(self.scored, self.rows[1, a], self.rows[2, b], rate)
            np.copyto(weak, shifted, where=self.blocks[a, None] == self.blocks[b])
        return weak

    def correlate_pairs(self, a: Ints, b: Ints) -> Floats:
        """Return `PAIR_STATISTICS` as `[statistic, pair]`. The correlation is 0 if references disagree on its sign."""
        if self.batch_count == 1 and self.compositions.max() < 0:
            return correlate_pairs(self.scored, a, b)
        has_part = np.maximum(self.compositions[a], self.compositions[b]) >= 0
        shifts = SHIFTS[self._get_relations(a, b)]
        statistics = correlate_pairs(self.scored, self.rows[shifts[:, 0, 0], a], self.rows[shifts[:, 0, 1], b])
        pairs = np.flatnonzero(has_part)
        for a_shifts, b_shifts in shifts[pairs, 1:].transpose(1, 2, 0):
            other = correlate_pairs(self.scored, self.rows[a_shifts, a[pairs]], self.rows[b_shifts, b[pairs]])
            current = statistics[0, pairs]
            is_weaker = (np.abs(other[0]) < np.abs(current)) | np.isnan(current)
            statistics[:, pairs[is_weaker]] = other[:, is_weaker]
            statistics[0, pairs[current * other[0] < 0]] = 0
        sample_count = self.scored.values.shape[1]
        term_counts = self.batch_count - 1 + DEPTH_TERM_COUNT * has_part
        statistics[EFFECTIVE_SAMPLES] *= np.maximum(sample_count - term_counts, 1) / sample_count
        return statistics


def adjust_variables(
    values: Floats,
    groups: Ints,
    batches: Ints,
    compositions: Mapping[int, SelectedParts],
    *,
    ranked: bool,
) -> AdjustedVariables:
    """Score `values[sample, variable]`. `compositions` maps the index of a layer's first variable to its parts."""
    variable_count, batch_count = values.shape[1], len(np.unique(batches))
    rows = np.tile(np.arange(variable_count), (BLOCK_COUNT + 1, 1))
    blocks, composition_indices = np.zeros(variable_count, int), np.full(variable_count, -1)
    matrices = [rank_rows(values.T) if ranked and batch_count > 1 else values.T]
    matrices[0] = matrices[0].copy() if compositions else matrices[0]
    for index, (start, selected) in enumerate(compositions.items()):
        variables = slice(start, start + len(selected.parts))
        scores, blocks[variables] = _score_parts(selected, values.T[variables], ranked=ranked)
        composition_indices[variables], matrices[0][variables] = index, scores[0]
        for shift in range(1, BLOCK_COUNT + 1):
            rows[shift, variables] = sum(map(len, matrices)) + np.arange(len(selected.parts))
            matrices.append(scores[shift])
    stacked = (np.vstack(matrices) if compositions else matrices[0]).T
    # Ranking residuals again would order a part's zeros by depth or batch.
    is_ranked = np.zeros(stacked.shape[1], bool)
    is_ranked[:variable_count] = (composition_indices < 0) & (ranked and batch_count == 1)
    if batch_count > 1:
        stacked = standardize_within_batches(stacked, batches)
    return AdjustedVariables(
        score_variables(stacked, groups, ranked=is_ranked), rows, blocks, composition_indices, batch_count
    )


def _score_parts(selected: SelectedParts, values: Floats, *, ranked: bool) -> tuple[Floats, Ints]:
    """Return the depth-adjusted scores `[shift, part, sample]` of `selected`, and the block of each part."""
    blocks = selected.composition.assign_blocks(BLOCK_COUNT)
    own_blocks, scores = blocks[selected.parts], np.empty((BLOCK_COUNT + 1, *values.shape))
    for block in range(BLOCK_COUNT + 1):
        stop, is_whole = 0, block == WHOLE_LAYER
        for ratios in selected.composition.iter_log_ratios(selected.parts, (blocks == block) | is_whole):
            chunk = np.arange(stop, stop := stop + len(ratios.values))
            targets = values[chunk] if selected.is_binarized else rank_rows(ratios.values) if ranked else ratios.values
            shifts = WHOLE_LAYER if is_whole else (block - own_blocks[chunk]) % BLOCK_COUNT
            total_depth = selected.composition.total_depth
            terms = ratios._replace(depth=total_depth, richness=0 * total_depth) if is_whole else ratios
            scores[shifts, chunk] = remove_depth(targets, terms)
    return scores, own_blocks
