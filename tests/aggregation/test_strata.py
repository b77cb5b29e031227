"""Scoring within folds and batches, against libraries applied to each stratum."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from lifelines.utils.concordance import _concordance_summary_statistics as count_lifelines_pairs
from scipy import stats
from sklearn import metrics

from omicfreeze.aggregation.curves import compute_stratified_roc_curve
from omicfreeze.aggregation.influence import compute_influence
from omicfreeze.aggregation.metrics import CONFOUNDED_REASON, MethodScorer
from omicfreeze.aggregation.pairs import make_unit_weights
from omicfreeze.aggregation.significance import Placements
from omicfreeze.aggregation.strata import Strata
from omicfreeze.streams import RandomStream
from tests.aggregation.builders import (
    TASKS,
    CohortFixture,
    compute_tables,
    make_contrast,
    make_failure,
    make_noisy_cohort,
    make_outcome,
    make_predictions,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_strata(sample_count, batch_count=2, repeat_count=2):
    folds = np.array([RandomStream("folds", r).draw_permutation(sample_count) % 3 for r in range(repeat_count)])
    return Strata.from_codes(folds, np.arange(sample_count) % batch_count - 1)


def list_masks(codes):
    return [codes == code for code in np.unique(codes)]


def compute_auroc(y, p, codes):
    masks = [mask for mask in list_masks(codes) if np.ptp(y[mask] * 1)]
    pair_counts = [y[mask].sum() * (len(y[mask]) - y[mask].sum()) for mask in masks]
    return np.average([metrics.roc_auc_score(y[mask], p[mask]) for mask in masks], weights=pair_counts)


def compute_auprc(y, p, codes):
    masks = [mask for mask in list_masks(codes) if np.ptp(y[mask])]
    values = [metrics.average_precision_score(y[mask], p[mask]) for mask in masks]
    return np.average(values, weights=[y[mask].sum() for mask in masks])


def compute_c_index(y, p, codes):
    counts = [count_lifelines_pairs(y[mask, 0], -p[mask], y[mask, 1]) for mask in list_masks(codes)]
    concordant, tied, comparable = np.sum(counts, axis=0)
    return (concordant + tied / 2) / comparable


def compute_spearman(y, p, codes):
    ranks = [[stats.rankdata(v[mask]) - (mask.sum() + 1) / 2 for mask in list_masks(codes)] for v in (y, p)]
    return stats.pearsonr(*map(np.concatenate, ranks)).statistic


def compute_r2(y, p, codes):
    indicators = np.column_stack(list_masks(codes)) * 1.0
    return 1 - sm.OLS(y - p, indicators).fit().ssr / sm.OLS(y, indicators).fit().ssr


ORACLES = {
    ("binary", "auroc"): compute_auroc,
    ("binary", "auprc"): compute_auprc,
    ("multiclass", "auroc"): lambda y, p, codes: np.mean([compute_auroc(y == c, p[:, c], codes) for c in range(3)]),
    ("survival", "c_index"): compute_c_index,
    ("regression", "spearman"): compute_spearman,
    ("regression", "r2"): compute_r2,
}


@pytest.mark.parametrize(("task", "metric"), ORACLES)
def test_weighted_metrics_of_ragged_repeats_against_libraries(task, metric):
    y, strata = make_outcome(task, 48), make_strata(48)
    if task == "binary":
        y[strata.codes[0] == 0] = 1
    predictions = [make_predictions(task, y, 0.6, repeats, seed=repeats) for repeats in (1, 2)]
    weights = np.hstack([make_unit_weights(48), RandomStream(1).draw_integers(3, (48, 2)).astype(np.uint8)])
    actual = MethodScorer(TASKS[task], y, predictions, strata).score([metric], weights)[0]
    for method, draw in np.ndindex(actual.shape):
        rows = np.repeat(np.arange(48), weights[:, draw])
        by_repeat = zip(predictions[method], strata.folds if metric == "auprc" else strata.codes, strict=False)
        expected = [ORACLES[task, metric](y[rows].squeeze(), p[rows].squeeze(), codes[rows]) for p, codes in by_repeat]
        assert actual[method, draw] == pytest.approx(np.mean(expected), abs=1e-9)


def test_r2_without_batches_is_pooled_over_folds():
    y = make_outcome("regression", 30)
    predictions = make_predictions("regression", y)
    actual = MethodScorer(TASKS["regression"], y, [predictions], make_strata(30, 1)).score_primary()
    assert actual == pytest.approx([np.mean([metrics.r2_score(y, p) for p in predictions])])


@pytest.mark.parametrize("batch_count", [1, 2])
@pytest.mark.parametrize("task", TASKS)
def test_influence_terms_against_a_jackknife_of_groups(task, batch_count):
    y, groups, strata = make_outcome(task, 240), np.arange(240) // 3, make_strata(240, batch_count, 1)
    scorer = MethodScorer(TASKS[task], y, [make_predictions(task, y, repeats=1)], strata)
    weights = (groups[:, None] != np.arange(80)).astype(np.uint8)
    expected = scorer.score_primary() - scorer.score([TASKS[task].primary_metric], weights)[0, 0]
    influence = compute_influence(scorer, groups)
    actual = influence.contributions[0] / (1 - influence.leverage)
    assert np.linalg.norm(actual - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize("task", ["binary", "multiclass", "survival"])
def test_delong_within_strata_against_a_jackknife(task):
    y, groups, strata = make_outcome(task, 300), np.arange(300), make_strata(300)
    if task == "multiclass":  # A class that fills a batch has no pairs, and is not part of the mean.
        strata = Strata.from_codes(strata.folds, (y[:, 0] == 2).astype(np.int64))
    scorer = MethodScorer(TASKS[task], y, [make_predictions(task, y)], strata)
    left_out = scorer.score([TASKS[task].primary_metric], 1 - np.eye(300, dtype=np.uint8))[0, 0]
    placements = Placements(scorer, groups)
    actual = placements.compute_standard_error(placements.by_method[0])
    assert actual == pytest.approx(np.sqrt(299 * left_out.var()), rel=0.03)


def test_the_area_under_the_roc_curve_is_the_auroc_within_strata():
    y, strata = make_outcome("binary", 90), make_strata(90)
    predictions = make_predictions("binary", y)[:, :, 0] + strata.codes
    expected = np.mean([compute_auroc(y[:, 0], p, codes) for p, codes in zip(predictions, strata.codes, strict=True)])
    assert metrics.auc(
        *np.transpose(compute_stratified_roc_curve(predictions, y[:, 0] == 1, strata.codes))
    ) == pytest.approx(expected, abs=0.01)


def make_site_cohort(task, outcome_shift):
    """Return a cohort in which method `a` predicts only the batch, and `b` a constant."""
    batches = np.arange(120) // 60
    signal = (np.arange(120) % 60 + 0.5) / 60 + outcome_shift * (batches - 0.5)
    y = (signal > 0.5) * 1.0 if task == "binary" else signal
    a = np.tile(0.2 + 0.6 * batches[:, None], (2, 1, 1))
    return CohortFixture(task, y[:, None], {"a": a, "b": 0 * a + 0.5}, samples={"batch": batches})


@pytest.mark.parametrize(("task", "oracle"), [("binary", compute_auroc), ("regression", None)])
def test_predicting_the_batch_gains_only_in_the_unadjusted_score(task, oracle):
    cohort = make_site_cohort(task, 0.6)
    tables = compute_tables(cohort, [make_contrast()])
    row, contrast = tables["metrics"].iloc[0], tables["contrasts"].iloc[0]
    y, p = cohort.y[:, 0], cohort.predictions["a"][0, :, 0]
    expected = np.mean([oracle(y, p, folds) for folds in cohort.folds]) if oracle else metrics.r2_score(y, p)
    assert (row["estimate"], row["unadjusted"]) == pytest.approx((TASKS[task].chance_score, expected), abs=1e-9)
    assert (contrast["estimate"], contrast["verdict"]) == (pytest.approx(0, abs=1e-9), "indeterminate")
    assert contrast["unadjusted"] > 0.2


@pytest.mark.parametrize(("task", "outcome_shift"), [("binary", 2), ("binary", 0.97), ("regression", 10)])
def test_an_outcome_that_the_batch_determines_gets_no_verdict(task, outcome_shift):
    row = compute_tables(make_site_cohort(task, outcome_shift), [make_contrast()])["contrasts"].iloc[0]
    assert (row["status"], row["verdict"]) == ("non_estimable", "")
    assert CONFOUNDED_REASON in row["reason"]


def iter_degenerate_cohorts(task):
    rows = np.arange(12)
    base = make_noisy_cohort(task, permutations=1, samples=12)
    failures = {(method, 0, 0, 0): make_failure() for method in "ab"}
    perfect = make_predictions(task, base.y, strength=1e6)
    changes = [
        {"samples": {"batch": rows % 3, "subgroup:sex": rows // 11}, "summary": {"subgroups": {"sex": list("fmx")}}},
        {"samples": {"batch": rows, "subgroup:sex": rows % 2}},
        {"folds": np.array([rows, rows[::-1]])},
        {"fits": failures},
        {"predictions": {"a": perfect, "b": np.full_like(perfect, 1 / 3)}},
        {"groups": rows // 6, "folds": np.array([rows // 6, 1 - rows // 6])},
        {"spec": {"trained_on": "c0"}},
    ]
    for first, second in combinations(changes, 2):
        yield replace(base, **(first | second))


@pytest.mark.parametrize("task", TASKS)
def test_degenerate_cohorts_give_ordered_intervals_or_reasons(task):
    cohorts = {f"c{index}": cohort for index, cohort in enumerate(iter_degenerate_cohorts(task))}
    tables = compute_tables(cohorts, [make_contrast(cohort=name, margin=0.05) for name in cohorts])
    for rows in (tables["metrics"], tables["contrasts"]):
        assert (rows["estimate"].notna() == (rows["status"] == "estimated")).all()
        assert not (rows["low"] > rows["high"]).any()
        assert (rows["reason"][rows["low"].isna()] != "").all()
