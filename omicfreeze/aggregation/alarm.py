"""The leakage alarm: under permuted outcomes, a method without leakage ranks held-out samples at chance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.special import ndtri

from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import ComparablePairs, Ranking, list_pair_sets, make_unit_weights, to_dense_codes
from omicfreeze.aggregation.scores import to_optional_float
from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.exchangeability import assign_exchangeable_sets
from omicfreeze.schemas.results import AlarmRow, PermutationRow
from omicfreeze.tasks import Task

FALSE_ALARM_RATE = 0.05
"""The family-wise rate for a cohort or a screen without leakage, divided among its cohorts and methods (Bonferroni)."""
FOLD_DEPENDENCE_FACTOR = 2
"""The variance inflation for dependent folds: each fold is training data for the other folds' models."""


@dataclass(frozen=True)
class PairCounts:
    """One method's concordant and comparable pairs of held-out samples."""

    concordant: float
    comparable: float
    variance: float
    """A conservative variance of `concordant` if predictions are independent of held-out outcomes."""

    @classmethod
    def sum_permutations(cls, counts: Sequence[PairCounts]) -> PairCounts:
        """Sum the `counts` of independent permutations."""
        return cls(*np.sum([(each.concordant, each.comparable, each.variance) for each in counts], axis=0).tolist())

    @property
    def concordance(self) -> float:
        return self.concordant / self.comparable

    def compute_limit(self, method_count: int) -> float:
        """Return the critical concordance. It is one-sided, since a concordance under 0.5 is not leakage."""
        return float(0.5 - ndtri(FALSE_ALARM_RATE / method_count) * np.sqrt(self.variance) / self.comparable)


class ExchangeableBlocks:
    """The sets of samples, per repeat, that share a fold and whose outcomes a permutation can exchange.

    Signal remains between the sets: between batches, and between group sizes if `y` varies within groups.
    """

    def __init__(self, task: Task, y: Floats, groups: Ints, folds: Ints, batches: Ints | None = None) -> None:
        sets = assign_exchangeable_sets(y, groups, 0 * groups if batches is None else batches)
        self.task, self.groups = task, groups
        self.codes = [to_dense_codes(repeat_folds * len(groups) + sets) for repeat_folds in folds]

    def count_pairs(self, y: Floats, predictions: Floats, predicted: Bools) -> list[PairCounts]:
        """Count each method's pairs within the blocks where `predicted[method, repeat, sample]` is true."""
        pair_sets, repeats = list_pair_sets(self.task, y), np.flatnonzero(predicted.any(axis=(0, 2)))
        totals = np.zeros((3, len(predicted)))
        for repeat in repeats:
            counts = self._count_repeat(pair_sets, predictions[:, repeat], self.codes[repeat], predicted[:, repeat])
            # Repeats share one outcome, so their standard deviations add, not their variances.
            totals += [*counts[:2], np.sqrt(counts[2])]
        totals[2] = FOLD_DEPENDENCE_FACTOR * totals[2] ** 2
        return [PairCounts(*row) for row in totals.T.tolist()]

    def _count_repeat(
        self, pair_sets: Sequence[ComparablePairs], predictions: Floats, codes: Ints, predicted: Bools
    ) -> Floats:
        weights, first_rows = make_unit_weights(len(codes)), np.unique(codes, return_index=True)[1]
        part_rows, parts = np.unique(codes * len(codes) + self.groups, return_index=True, return_inverse=True)[1:]
        concordant, total_comparable, variance = totals = np.zeros((3, len(predicted), len(first_rows)))
        for pairs in pair_sets:
            upper, lower = 2 * pairs.count_by_member(np.zeros((1, len(codes))), codes, np.arange(len(codes)))[:, 0]
            comparable, by_sample = np.bincount(codes, upper), np.bincount(codes, (upper - lower) ** 2)
            by_group = np.bincount(codes[part_rows], np.bincount(parts, upper - lower) ** 2)
            ranking = Ranking.from_vectors(predictions[:, :, pairs.column], codes)
            concordant += pairs.count_concordant(ranking, weights, codes)[:, :, 0]
            total_comparable += comparable
            # Exact for independent predictions. The ratio inflates it for predictions correlated within groups.
            variance += (by_sample + comparable) / 12 * np.maximum(1, by_group / np.maximum(by_sample, 1))
        # With several classes, each pair of samples is counted for two of them.
        variance *= min(len(pair_sets), 2)
        return np.asarray((totals * predicted[:, first_rows]).sum(axis=2))


def count_cohort_pairs(cohort: CohortRun) -> list[list[PairCounts]]:
    """Return the pair counts of `cohort`, indexed `[permutation][method]`."""
    blocks = ExchangeableBlocks(cohort.task, cohort.y, cohort.groups, cohort.folds, cohort.all_strata.batches)
    return list(map(blocks.count_pairs, cohort.outcomes, cohort.predictions, cohort.predicted, strict=True))


def iter_permutation_rows(cohort: CohortRun, pair_counts: list[list[PairCounts]]) -> Iterator[PermutationRow]:
    repeats = slice(cohort.design.permutation_repeats)
    scores = [dict(zip(cohort.scored_indices, cohort.scorer.score_primary(), strict=True))]
    for y, predictions, predicted in zip(
        cohort.outcomes[1:], cohort.predictions[1:], cohort.predicted[1:], strict=True
    ):
        values = MethodScorer(cohort.task, y, predictions[:, repeats], cohort.all_strata).score_primary()
        is_complete = predicted[:, repeats].all(axis=(1, 2))
        scores.append(dict(compress(zip(cohort.methods, values, strict=True), is_complete)))
    for index, method in enumerate(cohort.methods):
        for permutation, by_method in enumerate(pair_counts):
            complete = method in scores[permutation]
            status, reason = ("estimated", "") if complete else cohort.get_unscored_status(method, permutation)
            # The unpermuted outcome requires every fold. The alarm uses all folds that were fitted.
            has_concordance = by_method[index].comparable and (complete or permutation)
            yield PermutationRow(
                cohort=cohort.name,
                method=method,
                permutation=permutation,
                concordance=by_method[index].concordance if has_concordance else None,
                score=to_optional_float(scores[permutation][method]) if complete else None,
                status=status,
                reason=reason,
            )


def iter_alarm_rows(cohort: CohortRun, pair_counts: list[list[PairCounts]], screen_size: int = 1) -> Iterator[AlarmRow]:
    for index, method in enumerate(cohort.methods):
        permuted = [by_method[index] for by_method in pair_counts[1:] if by_method[index].comparable]
        if permuted:
            columns = _evaluate_alarm(PairCounts.sum_permutations(permuted), len(cohort.methods) * screen_size)
        else:
            columns = _describe_unchecked(cohort, index)
        yield AlarmRow.model_validate(dict(columns, cohort=cohort.name, method=method, permutations=len(permuted)))


def _evaluate_alarm(total: PairCounts, method_count: int) -> dict[str, object]:
    limit = total.compute_limit(method_count)
    columns = {"concordance": total.concordance, "limit": limit, "ringing": total.concordance > limit}
    underpowered = {"status": "non_estimable", "reason": "too few groups and permutations for any leak to ring"}
    return {**columns, **(underpowered if limit >= 1 else {})}


def _describe_unchecked(cohort: CohortRun, index: int) -> dict[str, object]:
    if cohort.predicted[1:, index].any():
        return {"status": "non_estimable", "reason": "no fold holds two samples with different permuted outcomes"}
    status, reason = cohort.get_unscored_status(cohort.methods[index], 1)
    return {"status": status, "reason": reason}
