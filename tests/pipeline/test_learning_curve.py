import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import learning_curve

import omicfreeze
from omicfreeze.errors import InputError
from omicfreeze.partitions.subsampling import derive_subsampling_stream, subsample_groups
from omicfreeze.report.sections.learning_curve import describe_trend
from omicfreeze.schemas.learning_curve import TRAINING_SHARES, LearningCurveRow
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import get_task
from tests.studies import list_fit_batches, reuse_worker, write_cohort, write_study

ANALYSIS = 'analyses = ["learning_curve"]'
DESIGN = "folds = 3\nrepeats = 1\ncontrast_repeats = 2\ninner_folds = 2\nbootstraps = 50\npermutations = 1\n"
PLUGIN = """
import numpy as np
from sklearn.linear_model import Ridge


class RidgeMethod:
    def __init__(self, min_rows=0):
        self.min_rows = min_rows

    def fit(self, layers, y, context):
        if len(y) < self.min_rows:
            raise ValueError("too few rows")
        self.model = Ridge().fit(np.nan_to_num(layers["rna"]), y)
        return self

    def predict(self, layers):
        return 1 / (1 + np.exp(0.5 - self.model.predict(np.nan_to_num(layers["rna"]))))
"""
METHOD = """
[methods.ridge]
file = "ridge.py"
object = "RidgeMethod"
parameters = {{ min_rows = {} }}
[[contrasts]]
a = "ridge"
b = "intercept_only"
primary = true
"""


@pytest.fixture(scope="module", autouse=True)
def shared_worker():
    with reuse_worker():
        yield


def run_plugin_study(directory, min_rows=0):
    methods = '["intercept_only", "early_linear"]'
    write_study(
        directory, methods=methods, design=DESIGN, patients=36, keys=ANALYSIS, extra_toml=METHOD.format(min_rows)
    )
    (directory / "ridge.py").write_text(PLUGIN)
    omicfreeze.freeze(directory)
    return omicfreeze.run(directory, jobs=1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = tmp_path_factory.mktemp("curve")
    return study, run_plugin_study(study)


def test_scores_equal_scikit_learns_learning_curve_on_the_same_subsets(finished):
    study, results = finished
    batches = {(batch.repeat, batch.fold): batch for batch in list_fit_batches(study)}.values()
    x = np.nan_to_num(pd.read_csv(study / "main_rna.csv", index_col=0).sort_index(axis=1).to_numpy(np.float32))
    y = (pd.read_csv(study / "main_samples.csv")["status"] == "ill").to_numpy(float)
    scores, sizes = [], []
    for batch in batches:
        training, stream = batch.training, derive_subsampling_stream(batch.stream, batch.repeat, batch.fold)
        arguments = (batch.task, training.outcomes[0], training.groups)
        subsets = [subsample_groups(*arguments, share, 2, stream)[0] for share in (*TRAINING_SHARES, 1)]
        # scikit-learn trains on prefixes, so this order reproduces the subsets only if they are nested.
        order = training.rows[pd.unique(np.concatenate(subsets))]
        split_sizes, _, split_scores = learning_curve(
            Ridge(),
            x,
            y,
            train_sizes=[len(subset) for subset in subsets],
            cv=[(order, batch.test.rows)],
            scoring=lambda model, x, y: roc_auc_score(y, model.predict(x)),
        )
        scores.append(split_scores[:, 0])
        sizes.append(split_sizes)
    expected, table = np.mean(scores, axis=0), results.tables["learning_curve"]  # All folds have as many pairs.
    score, gain = (table[(table["a"] == "ridge") & (table["b"] == b)] for b in ("", "intercept_only"))
    assert score["estimate"].tolist() == pytest.approx(expected)
    assert score["training_samples"].tolist() == pytest.approx(np.mean(sizes, axis=0))
    assert gain["estimate"].tolist() == pytest.approx(expected - 0.5)
    for rows in score[:3], gain[:3]:
        assert rows["change"].tolist() == pytest.approx(expected[3] - expected[:3])
        assert ((rows["change_low"] < rows["change"]) & (rows["change"] < rows["change_high"])).all()


def test_the_last_point_is_the_contrast_and_other_tables_have_no_subsets(finished):
    study, results = finished
    columns = ["estimate", "low", "high", "conditional_low", "conditional_high"]
    last = results.tables["learning_curve"].iloc[-1]
    assert last[columns].tolist() == pytest.approx(results.contrasts.query("primary").iloc[0][columns].tolist())
    assert set(results.metrics["method"]) == {"early_linear", "intercept_only", "ridge"}
    assert "The gain of ridge over intercept_only" in next(study.rglob("report.html")).read_text()


def test_a_failure_on_a_small_subset_is_counted_and_leaves_other_points(tmp_path):
    results = run_plugin_study(tmp_path, min_rows=20)
    rows = results.tables["learning_curve"].query("a == 'ridge'")
    assert rows["status"].tolist() == ["failed", "estimated", "estimated", "estimated"] * 2
    assert "too few rows" in rows["reason"].iloc[0]
    assert results.failed_fits == 1
    assert not omicfreeze.verify(tmp_path).findings


@pytest.mark.parametrize("task", ["regression", "multiclass", "survival"])
def test_cohorts_and_holdouts_of_each_task_have_curves_that_verify(tmp_path, task):
    holdout = write_cohort(tmp_path, "external", task=task, seed=1, keys=f'trained_on = "main"\n{ANALYSIS}')
    methods = '["joint_linear", "best_layer"]'
    write_study(tmp_path, methods=methods, design=DESIGN, task=task, keys=ANALYSIS, extra_toml=holdout)
    omicfreeze.freeze(tmp_path)
    table = omicfreeze.run(tmp_path, jobs=1).tables["learning_curve"]
    assert table.groupby("cohort").size().to_dict() == {"external": 12, "main": 12}
    assert "failed" not in set(table["status"])
    assert table.query("share == 0.5")["change_low"].notna().all()
    assert not omicfreeze.verify(tmp_path).findings


def test_a_curve_without_a_contrast_is_refused(tmp_path):
    with pytest.raises(InputError, match="learning_curve needs"):
        omicfreeze.freeze(write_study(tmp_path, methods='["early_linear"]', keys=ANALYSIS))


def test_subsets_keep_whole_groups_every_class_and_balanced_inner_folds():
    groups = np.repeat(np.arange(40) * 3, np.arange(40) % 3 + 1)
    y = (groups < 9)[:, None] * 1.0
    for share, positive_count, negative_count in (0.25, 1, 10), (0.5, 2, 19), (0.75, 3, 28):
        rows, inner = subsample_groups(get_task("binary"), y, groups, share, 5, RandomStream("subset"))
        assert np.array_equal(rows, np.flatnonzero(np.isin(groups, groups[rows])))
        by_group = pd.DataFrame({"y": y[rows, 0], "inner": inner}).groupby(groups[rows])
        assert (by_group.nunique() == 1).all(axis=None)
        assert by_group.first()["y"].value_counts().to_dict() == {1: positive_count, 0: negative_count}
        assert np.ptp(np.bincount(by_group.first()["inner"])) <= 1


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.01, 0.1, "still rises"), (-0.1, -0.01, "falls"), (-0.1, 0.1, "no clear change"), (None, None, "no estimable")],
)
def test_the_trend_follows_the_interval(low, high, expected):
    keys = {"cohort": "main", "a": "a", "b": "", "metric": "auroc", "share": 0.5}
    assert expected in describe_trend(LearningCurveRow(**keys, change=low, change_low=low, change_high=high))
