"""Literature anchors: tests of named features against the outcome, independent of any method."""

from collections.abc import Iterator

import numpy as np

from omicfreeze.aggregation import significance
from omicfreeze.aggregation.bootstrap import count_minority_groups
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.metrics import MethodScorer, compute_concordance
from omicfreeze.aggregation.pairs import Ranking, list_pair_sets, make_unit_weights, to_dense_codes
from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.cohorts import Anchor
from omicfreeze.schemas.results import AnchorRow
from omicfreeze.tasks import Binary, Task


def iter_anchor_rows(cohort: CohortRun, *, within_batches: bool = True) -> Iterator[AnchorRow]:
    within_batches &= cohort.summary.batches > 1
    rows = [
        _test_anchor(cohort, index, anchor, within_batches=within_batches)
        for index, anchor in enumerate(cohort.spec.anchors)
    ]
    for row, p_holm in zip(rows, significance.adjust_holm([row.p for row in rows], len(rows)), strict=True):
        if row.concordance is None or p_holm is None:
            yield row
            continue
        is_expected = (row.concordance > 0.5) == (row.direction == "higher")
        is_significant = significance.is_significant(p_holm)
        verdict = ("as_expected" if is_expected else "opposite") if is_significant else "indeterminate"
        yield row.model_copy(update={"p_holm": p_holm, "verdict": verdict})


def count_pairs_within_batches(task: Task, y: Floats, values: Floats, groups: Ints, batches: Ints) -> Floats:
    """Return the concordant and the comparable pairs of samples of one batch, each as `[side of the pair, group]`."""
    counts = np.zeros((2, 2, groups.max() + 1))
    for rows in (batches == batch for batch in np.unique(batches)):
        weights, (batch_groups, bins) = make_unit_weights(rows.sum()), np.unique(groups[rows], return_inverse=True)
        for pairs in list_pair_sets(task, y[rows]):
            for index, (side, sign) in enumerate(((pairs, 1), (pairs.mirror, -1))):
                ranking = Ranking.from_vectors(sign * values[None, rows])
                counts[0, index, batch_groups] += side.count_concordant(ranking, weights, bins)[0, :, 0]
                counts[1, index, batch_groups] += side.count_comparable(weights, bins)[:, 0]
    return counts


def _test_anchor(cohort: CohortRun, index: int, anchor: Anchor, *, within_batches: bool) -> AnchorRow:
    """Test the feature's concordance with the clustered DeLong error and t. Missing values are ignored."""
    values = cohort.samples[f"anchor:{index}"].to_numpy(np.float64)
    observed = ~np.isnan(values)
    task, y, groups = cohort.task, cohort.y[observed], to_dense_codes(cohort.groups[observed])
    if task.class_count:
        task, y = Binary(2), (y == task.class_count - 1) * 1.0
    scorer = MethodScorer(task, y, values[observed].reshape(1, 1, len(y), 1))
    minority_count = count_minority_groups(scorer.vectors.pairs, groups)
    row = AnchorRow(
        cohort=cohort.name,
        label=anchor.label or anchor.feature,
        layer=anchor.layer,
        feature=anchor.feature,
        direction=anchor.direction,
        samples=len(y),
    )
    if minority_count < 2:
        reason = "the feature is observed in fewer than two groups on one side of the outcome"
        return row.model_copy(update={"status": "non_estimable", "reason": reason})
    if within_batches:
        batches = cohort.samples["batch"].to_numpy()[observed]
        concordant, comparable = count_pairs_within_batches(task, y, values[observed], groups, batches)
        minority_count = int(np.count_nonzero(comparable, axis=1).min())
        df = int(np.count_nonzero(comparable.sum(axis=0))) - 1
        if minority_count < 2:
            reason = "the outcome varies within batches in too few groups, so it cannot be told apart from the batch"
            return row.model_copy(update={"status": "non_estimable", "reason": reason})
        concordance = float(concordant.sum() / comparable.sum())
        influences = (concordant - concordance * comparable).sum(axis=0) / comparable[0].sum()
        error = float(np.sqrt(minority_count / (minority_count - 1) * (influences @ influences)))
    else:
        concordance = compute_concordance(scorer.vectors, make_unit_weights(len(y))).item()
        placements = significance.Placements(scorer, groups)
        error, df = placements.compute_standard_error(placements.by_method[0]), int(groups.max())
    low, high = significance.compute_t_interval(concordance, error, df, (0, 1))
    p = significance.compute_two_sided_p(concordance - 0.5, error, df, minority_count)
    return row.model_copy(update={"concordance": concordance, "low": low, "high": high, "p": p})
