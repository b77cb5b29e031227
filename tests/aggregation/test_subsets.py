import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from omicfreeze.aggregation.subsets import iter_batch_rows, iter_subgroup_rows
from tests.aggregation.builders import load_cohort, make_failure, make_noisy_cohort


def test_subgroups_against_scikit_learn():
    cohort = make_noisy_cohort(
        "binary", 16, strengths=(0, 0.2), groups=np.arange(16) // 2, fits={("a", 0, 0, 0): make_failure()}
    )
    codes = np.array([0] * 12 + [1, -1, -1, -1])
    cohort.samples, cohort.summary = {"subgroup:sex": codes}, {"subgroups": {"sex": ["f", "m", "unseen"]}}
    rows = {(row.level, row.method): row for row in iter_subgroup_rows(load_cohort(cohort, scoring="pooled"))}
    row, expected = (
        rows["f", "b"],
        np.mean([roc_auc_score(cohort.y[:12], repeat[:12]) for repeat in cohort.predictions["b"]]),
    )
    assert (row.column, row.samples, row.groups, row.metric, row.reason) == ("sex", 12, 6, "auroc", "")
    assert row.conditional_low < row.estimate == pytest.approx(expected)
    assert row.estimate < row.conditional_high
    assert (rows["f", "a"].status, rows["f", "a"].reason) == ("failed", "fit raised")
    for level, samples in (("m", 1), ("unseen", 0)):
        assert (rows[level, "b"].status, rows[level, "b"].samples) == ("non_estimable", samples)
        assert "one class" in rows[level, "b"].reason


def test_batches_against_scikit_learn():
    batches = np.array([0] * 7 + [1] * 3 + [2] * 2)
    cohort = make_noisy_cohort("regression", strengths=(1,), repeats=1, folds=batches[None], spec={"split": "batch"})
    rows = list(iter_batch_rows(load_cohort(cohort)))
    expected = [r2_score(cohort.y[batches == n], cohort.predictions["a"][0, batches == n]) for n in range(3)]
    assert [(row.batch, row.samples) for row in rows] == [(0, 7), (1, 3), (2, 2)]
    assert [row.estimate for row in rows] == pytest.approx(expected)
    assert rows[2].reason.startswith("no interval")


def test_cross_validation_folds_give_no_batch_rows():
    assert list(iter_batch_rows(load_cohort(make_noisy_cohort("regression")))) == []
