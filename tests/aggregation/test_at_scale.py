"""Error rates by simulation, and large inputs. These need the compiled kernels."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_limits

from omicfreeze.aggregation.bootstrap import bootstrap_metrics
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.significance import Placements
from omicfreeze.aggregation.tables import format_result_csv
from omicfreeze.streams import RandomStream
from scripts.alarm_rates import DESIGNS, simulate_alarms
from tests.aggregation.builders import (
    TASKS,
    CohortFixture,
    compute_tables,
    make_contrast,
    make_noisy_cohort,
    make_outcome,
    make_predictions,
)


def test_intervals_cover_a_known_auroc_in_grouped_data():
    groups, truth = np.repeat(np.arange(60), 3), stats.norm.cdf(1 / np.sqrt(2 * 1.25))
    y, covered = (groups % 2)[:, None] * 1.0, []
    for cohort in map(RandomStream, range(300)):
        p = y + cohort.derive_child("groups").draw_normal((60, 1))[groups] + 0.5 * cohort.draw_normal((180, 1))
        result = bootstrap_metrics(MethodScorer(TASKS["binary"], y, p[None, None]), ["auroc"], groups, cohort, 256)
        interval = result.compute_interval(result.draws[0, 0])
        covered.append(interval.low < truth < interval.high)
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize("task", ["binary", "multiclass", "survival"])
def test_clustered_delong_has_the_nominal_type_1_error(task):
    groups, rejected = np.repeat(np.arange(60), np.arange(60) % 3 + 1), []
    for cohort in range(400):
        y = make_outcome(task, 60, cohort)
        predictions = np.array([make_predictions(task, y, seed=2 * cohort + method) for method in range(2)])
        scorer = MethodScorer(TASKS[task], y[groups], predictions[:, :, groups])
        (a, b), placements = scorer.score_primary(), Placements(scorer, groups)
        rejected.append(abs(a - b) > 1.96 * placements.compute_standard_error(np.subtract(*placements.by_method)))
    assert 0.025 < np.mean(rejected) < 0.085


@pytest.mark.parametrize("design", ["binary, 40 groups of 1 to 4", "regression, varying in 17 groups of 3"])
def test_alarm_rates_with_and_without_leakage(design):
    false_alarm_rate, *detection_rates = np.mean(
        [simulate_alarms(DESIGNS[design], RandomStream("test", cohort)) for cohort in range(20)], axis=0
    )
    assert false_alarm_rate <= 0.05
    assert detection_rates[:3] == [1, 1, 1]


def test_p_value_is_stable_as_repeats_are_added():
    y = make_outcome("binary", 200)
    base_predictions = {
        name: make_predictions("binary", y, strength, 1, seed)
        for seed, (name, strength) in enumerate([("a", 1), ("b", 0.6)])
    }
    p = []
    for repeats in (3, 30):
        jitter = {
            name: 0.8 * base_predictions[name] + 0.2 * RandomStream(name).draw_uniform((repeats, 200, 1))
            for name in base_predictions
        }
        folds = np.tile(np.arange(200) % 2, (repeats, 1))
        tables = compute_tables(CohortFixture("binary", y, jitter, folds=folds), [make_contrast()])
        p.append(tables["contrasts"]["conditional_p"].item())
    assert p[0] / 2 < p[1] < 2 * p[0] < 0.5


@pytest.mark.parametrize("task", ["binary", "survival"])
def test_peak_memory_is_linear_for_145000_predictions(task):
    y = make_outcome(task, 145_000)
    cohort = CohortFixture(
        task, y, {"a": make_predictions(task, y, repeats=1), "b": make_predictions(task, y, repeats=1, seed=1)}
    )
    compute_tables(make_noisy_cohort(task))
    tracemalloc.start()
    row = compute_tables(cohort, [make_contrast()])["contrasts"].iloc[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert -0.02 < row["low"] < row["high"] < 0.02
    assert 0 < row["conditional_p"] < 1
    assert peak < 300e6


def test_results_are_independent_of_threads_and_other_cohorts():
    cohorts = {task: make_noisy_cohort(task, 400, permutations=1) for task in TASKS}
    contrasts = [make_contrast(cohort=task, primary=False) for task in TASKS]
    with threadpool_limits(4):
        together = compute_tables(cohorts, contrasts, bootstraps=200)
    with threadpool_limits(1):
        alone = compute_tables({"regression": cohorts["regression"]}, contrasts[2:3], bootstraps=200)
    assert together.keys() - alone.keys() == {"leaderboard"}
    for name in alone:
        table = together[name]
        assert format_result_csv(table[table["cohort"] == "regression"]) == format_result_csv(alone[name])
