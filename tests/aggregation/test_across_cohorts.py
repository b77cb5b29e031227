from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from omicfreeze.aggregation.leaderboard import compute_critical_difference, compute_share_interval
from omicfreeze.aggregation.tables import compute_result_tables
from omicfreeze.schemas.manifest import FrozenConclusion
from tests.aggregation.builders import (
    CohortFixture,
    make_contrast,
    make_failure,
    make_outcome,
    make_predictions,
    make_sealed_run,
)


def make_cohorts(*tasks):
    cohorts = {}
    for seed, task in enumerate(tasks):
        y = make_outcome(task, 40, seed)
        predictions = {m: make_predictions(task, y, 2 - n, seed=10 * seed + n) for n, m in enumerate("abc")}
        cohorts[f"c{seed}"] = CohortFixture(task, y, predictions)
    return cohorts


def compute_tables(cohorts, *, margin=None, extra_contrasts=()):
    contrasts = [make_contrast("a", "c", cohort=name, primary=False) | {"across_cohorts": True} for name in cohorts]
    conclusion = FrozenConclusion(a="a", b="c", cohorts=tuple(cohorts), primary=True, margin=margin)
    with make_sealed_run(cohorts, sorted([*contrasts, *extra_contrasts], key=lambda each: each["cohort"])) as run:
        manifest = run.freeze.manifest.model_copy(update={"conclusions": (conclusion,)})
        return compute_result_tables(replace(run, freeze=replace(run.freeze, manifest=manifest)))


def get_scores(tables):
    metrics = tables["metrics"].query("metric in ('auroc', 'r2', 'c_index')")
    return metrics.pivot_table(index="cohort", columns="method", values="estimate")


def test_r2_counts_half_only_beside_concordances():
    for tasks, metric, scales in (
        (("binary", "survival", "regression"), "concordance", [1, 1, 0.5]),
        (("regression", "regression"), "r2", [1, 1]),
    ):
        tables = compute_tables(make_cohorts(*tasks))
        row, differences = tables["meta_analysis"].iloc[0], tables["contrasts"]["estimate"] * scales
        assert (row["metric"], row["estimate"]) == (metric, pytest.approx(differences.mean()))
        expected = (differences.sum() - differences) / (len(tasks) - 1)
        assert tables["leave_one_out"]["estimate"].tolist() == pytest.approx(expected.tolist())


def test_conclusions_share_the_holm_family_of_primary_contrasts():
    tables = compute_tables(make_cohorts(*["binary"] * 4), extra_contrasts=[make_contrast("a", "b", cohort="c0")])
    row, primary = tables["meta_analysis"].iloc[0], tables["contrasts"].query("primary").iloc[0]
    expected = multipletests([row["p"], primary["p"]], method="holm")[1]
    assert [row["p_holm"], primary["p_holm"]] == pytest.approx(expected)
    assert (row["verdict"], set(tables["contrasts"].query("not primary")["verdict"])) == ("favourable", {"context"})


def test_a_margin_above_the_interval_is_ruled_out():
    assert compute_tables(make_cohorts(*["binary"] * 4), margin=0.9)["meta_analysis"]["verdict"][0] == "below_margin"


def test_failures_count_against_a_method():
    cohorts = make_cohorts(*["binary"] * 6)
    for name in ("c4", "c5"):
        cohorts[name].fits["a", 0, 0, 0] = make_failure()
        cohorts[name].predictions["c"] = make_predictions("binary", cohorts[name].y, 3)
    tables = compute_tables(cohorts)
    row, board = tables["meta_analysis"].iloc[0], tables["leaderboard"].set_index("method")
    assert (row["cohort_count"], row["low"] > 0, row["verdict"]) == (4, True, "indeterminate")
    assert row["reason"] == "no estimate in 2 of 6 cohorts (c4, c5)"
    scores = get_scores(tables)
    assert board.loc["a", "failed_count"] == 2
    assert board.loc["a", "mean_rank"] == pytest.approx(scores.fillna(-1).rank(axis=1, ascending=False)["a"].mean())
    assert board.loc["a", "distance"] == pytest.approx((scores.max(axis=1) - scores["a"].fillna(0.5)).mean())


def test_a_conclusion_that_failed_everywhere_has_a_row():
    cohorts = make_cohorts("binary", "binary")
    for cohort in cohorts.values():
        cohort.fits["a", 0, 0, 0] = make_failure()
    row = compute_tables(cohorts)["meta_analysis"].iloc[0]
    assert (row["status"], row["cohort_count"], row["verdict"]) == ("failed", 0, "")


def test_leaderboard_against_scipy():
    cohorts = make_cohorts("binary", "survival", "multiclass", "binary")
    cohorts["c0"].predictions["b"] = cohorts["c0"].predictions["a"]
    cohorts["c1"].predictions["extra"] = make_predictions("survival", cohorts["c1"].y, 50)
    tables = compute_tables(cohorts)
    board, scores = tables["leaderboard"].set_index("method"), get_scores(tables)[["a", "b", "c"]]
    assert list(board.index) == ["a", "b", "c", "extra"]
    assert board.loc["extra", ["cohort_count", "mean_rank"]].tolist() == [1, 1]
    ranks = stats.rankdata(-scores, axis=1).mean(axis=0)
    assert board["mean_rank"][:3].tolist() == pytest.approx(ranks)
    assert board["win_rate"][:3].tolist() == pytest.approx((3 - ranks) / 2)
    expected = stats.ttest_1samp(scores.max(axis=1) - scores["c"], 0).confidence_interval()
    assert board.loc["c", ["distance_low", "distance_high"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("win_count", [0, 3, 10])
def test_share_interval_against_clopper_and_pearson(win_count):
    expected = stats.binomtest(win_count, 10).proportion_ci()
    assert compute_share_interval((np.arange(10) < win_count) * 1.0, 10) == pytest.approx(expected)


def test_critical_difference_of_two_methods_is_the_normal_sign_test():
    assert compute_critical_difference(2, 16) == pytest.approx(stats.norm.ppf(0.975) / 4)
    assert compute_critical_difference(5, 30) == pytest.approx(3.858 / 2**0.5 * (5 * 6 / (6 * 30)) ** 0.5, rel=1e-3)
