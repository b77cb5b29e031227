from pathlib import Path

import pandas as pd
import pytest

from benchmarks.calibration import running, trials
from benchmarks.calibration.populations import Scenario
from benchmarks.calibration.summary import summarize_designs


def test_a_resumed_study_recomputes_only_missing_chunks_and_detects_the_signal(monkeypatch, tmp_path, capsys):
    scenarios = {"tiny": Scenario("regression", 60, (0.9, 0), features=6, informative=3, folds=2)}
    monkeypatch.setattr(running, "CHUNK_SIZE", 2)
    monkeypatch.setattr(trials, "REPEATS", 3)
    running.run_trials(tmp_path, Path(), scenarios, 4)
    expected = running.load_trials(tmp_path)
    (tmp_path / "default.tiny.2.parquet").unlink()
    capsys.readouterr()
    running.run_trials(tmp_path, Path(), scenarios, 4)
    assert len(capsys.readouterr().out.splitlines()) == 1
    pd.testing.assert_frame_equal(running.load_trials(tmp_path), expected)
    design = summarize_designs(expected).set_index(["a", "b", "repeats"]).loc["best_layer:a", "best_layer:b", 3]
    assert (design["cohorts"], design["gains"]) == (4, 1)
    assert design["truth"] > 0.5


def test_coverage_and_rejections_are_counted_against_the_mean_test_score():
    names = {"scenario": "tiny", "family": "default", "a": "x", "b": "y", "repeats": 20}
    cohorts = pd.DataFrame(
        {"truth": [0, 0.4, 0, 0.4], "estimate": [0.2, 0.45, 0.6, -0.15], "p": [0.01, 1, 1, None], **names}
    )
    (design,) = summarize_designs(
        cohorts.assign(low=cohorts["estimate"] - 0.1, high=cohorts["estimate"] + 0.1)
    ).itertuples()
    assert (design.truth, design.width) == pytest.approx((0.2, 0.2))
    assert (design.coverage, design.gains, design.losses, design.conditional_rejects) == (0.25, 0.75, 0.25, 0.25)
