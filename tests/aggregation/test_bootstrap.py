import warnings
from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from omicfreeze.aggregation.bootstrap import (
    BootstrapResult,
    bootstrap_metrics,
    compute_between_repeat_variance,
    draw_block,
    draw_groups,
)
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import ComparablePairs
from omicfreeze.streams import RandomStream
from tests.aggregation.builders import TASKS, make_outcome, make_predictions

STREAM = RandomStream("bootstrap")


def compute_interval(draws):
    with warnings.catch_warnings(action="error"):
        return BootstrapResult(*np.empty((3, 0))).compute_interval(np.array(draws, dtype=float))


def make_scorer(y, task="binary"):
    y = np.array(y, dtype=float).reshape(len(y), -1)
    return MethodScorer(TASKS[task], y, np.array([make_predictions(task, y, seed=seed) for seed in range(2)]))


def test_a_draw_resamples_groups_with_replacement():
    groups = np.array([2, 0, 0, 1, 2, 2])
    expected = [np.bincount(picks, minlength=3)[groups] for picks in STREAM.draw_integers(3, (7, 3))]
    assert draw_groups(STREAM, groups, 7).T.tolist() == np.array(expected).tolist()


def test_draws_that_lack_a_class_are_redrawn_and_counted():
    y, groups = np.array([0, 0, 1, 1, 2, 2]), np.arange(6)
    weights, redrawn = draw_block(STREAM, groups, [ComparablePairs.from_values(y == code) for code in range(3)], 20)
    expected, attempt_count = [], 0
    for attempt in range(100):
        picks = STREAM.derive_child(attempt).draw_integers(6, (20 - len(expected), 6))
        expected += [np.bincount(draw, minlength=6).tolist() for draw in picks if len(set(y[draw])) == 3]
        attempt_count += len(picks)
    assert sorted(weights.T.tolist()) == sorted(expected)
    assert redrawn == attempt_count - 20 > 0


def test_paired_draws_against_scikit_learn():
    y, groups = np.array([0, 0, 1, 0, 1, 0, 0]), np.array([0, 0, 1, 2, 3, 3, 4])
    actual = bootstrap_metrics(scorer := make_scorer(y), ["auroc"], 10 * groups + 3, STREAM, 66)
    blocks = [
        draw_block(STREAM.derive_child(block), groups, scorer.vectors.pairs, size) for block, size in enumerate((64, 2))
    ]
    weights = np.hstack([block[0] for block in blocks])
    assert (actual.draws.shape, actual.redraw_count, actual.reason) == ((1, 2, 66), blocks[0][1] + blocks[1][1], "")
    for method, repeats in enumerate(scorer.vectors.predictions.reshape(2, 2, 7)):
        assert actual.estimates[0, method] == pytest.approx(np.mean([roc_auc_score(y, p) for p in repeats]))
        for draw in (0, 63, 65):
            expected = np.mean([roc_auc_score(y, p, sample_weight=weights[:, draw]) for p in repeats])
            assert actual.draws[0, method, draw] == pytest.approx(expected)


@pytest.mark.parametrize("task", ["regression", "survival"])
def test_every_draw_has_a_primary_metric(task):
    y = [[1], [1], [2], [2]] if task == "regression" else [[1, 1], [1, 1], [2, 0], [3, 0]]
    actual = bootstrap_metrics(make_scorer(y, task), [TASKS[task].primary_metric], np.arange(4), STREAM, 40)
    assert actual.redraw_count > 0
    assert np.isfinite(actual.draws).all()


@pytest.mark.parametrize("y", [[1, 1, 0, 0, 0], [0, 0, 0, 0, 0]])
def test_a_class_in_fewer_than_two_groups_has_no_interval(y):
    actual = bootstrap_metrics(make_scorer(y), ["brier"], np.array([0, 0, 1, 2, 3]), STREAM, 10)
    assert (actual.draws.shape, actual.redraw_count) == ((1, 2, 0), 0)
    assert actual.compute_interval(actual.draws[0, 0]).reason.startswith("no interval: fewer than two groups")


def test_redrawing_is_bounded(monkeypatch):
    monkeypatch.setattr("omicfreeze.aggregation.bootstrap.MAX_DRAW_ATTEMPTS", 1)
    actual = bootstrap_metrics(
        make_scorer(make_outcome("multiclass", 6), "multiclass"), ["auroc"], np.arange(6), STREAM, 30
    )
    assert (actual.draws.size, actual.reason) == (0, "a draw still lacked a class after 1 attempts")
    assert 0 < actual.redraw_count < 30


def test_between_repeat_variance_against_theory():
    by_repeat = (
        5 * STREAM.derive_child("shared").draw_normal(4000)
        + 2 * STREAM.draw_normal((3, 4000))
        + np.array([[0], [9], [1]])
    )
    by_repeat[1, 7] = np.nan
    assert compute_between_repeat_variance(by_repeat) == pytest.approx(4, rel=0.05)
    assert compute_between_repeat_variance(np.array([[0.0, 2, 4], [0, 0, 0]])) == 2
    assert compute_between_repeat_variance(by_repeat[:1]) is None


def test_only_the_first_repeats_are_stored():
    y = make_outcome("binary", 8)
    scorers = (MethodScorer(TASKS["binary"], y, make_predictions("binary", y, repeats=n)[None]) for n in (6, 5))
    actual, first = (bootstrap_metrics(scorer, ["brier"], np.arange(8), STREAM, 9) for scorer in scorers)
    np.testing.assert_allclose(actual.by_repeat[0].mean(axis=1), first.draws[:, 0])


def test_the_interval_is_the_percentile_one():
    assert astuple(compute_interval(np.arange(201))) == (
        5,
        pytest.approx(195),
        pytest.approx(np.sqrt(201 * 202 / 12)),
        "",
    )


def test_undefined_draws_are_ignored_up_to_the_tail_probability():
    assert astuple(compute_interval([np.nan, *range(39)]))[::3] == (pytest.approx(0.95), "undefined in 1 of 40 draws")
    assert astuple(compute_interval([np.nan, *range(38)])) == (
        None,
        None,
        None,
        "no interval: undefined in 1 of 39 draws",
    )


@pytest.mark.parametrize("value", [0, 0.1, -1e9 / 3])
def test_constant_draws_have_a_reason(value):
    actual = compute_interval([value] * 11)
    assert astuple(actual)[:3] == (value, value, 0)
    assert "same value" in actual.reason


def test_a_tiny_scale_is_not_treated_as_zero_variance():
    assert compute_interval([1e-20, 3e-20]).standard_error == pytest.approx(np.sqrt(2) * 1e-20, rel=1e-9, abs=0)


def test_an_overflowing_variance_has_no_interval():
    assert astuple(compute_interval([-1e200, 0])) == (None, None, None, "no interval: the values are too large")
