import numpy as np
import pytest

import omicfreeze
from tests.studies import write_cohort, write_study

DESIGN = "folds = 3\nrepeats = 1\ncontrast_repeats = 3\ninner_folds = 2\nbootstraps = 20\npermutations = 0\n"


def test_curves_and_class_aurocs_agree_with_the_metrics_under_batches_and_extra_repeats(tmp_path):
    graded = write_cohort(tmp_path, "graded", task="multiclass", patients=45)
    methods = '["joint_linear", "best_layer", "early_linear"]'
    write_study(tmp_path, methods=methods, design=DESIGN, patients=45, keys='batch = "site"', extra_toml=graded)
    omicfreeze.freeze(tmp_path)
    tables = omicfreeze.run(tmp_path, jobs=1).tables
    expected = tables["metrics"].set_index(["cohort", "method", "metric"])["estimate"]
    for (cohort, method), curves in tables["curves"].groupby(["cohort", "method"]):
        areas = [np.trapezoid(roc["y"], roc["x"]) for _, roc in curves.query("curve == 'roc'").groupby("label")]
        assert np.mean(areas) == pytest.approx(expected[cohort, method, "auroc"], abs=1e-3)
        if cohort == "main":
            precision = curves.query("curve == 'precision_recall'")["y"]
            assert precision.mean() == pytest.approx(expected[cohort, method, "auprc"])
    by_class = tables["clinical_metrics"].query("metric == 'auroc'").groupby("method")["estimate"].mean()
    assert by_class.to_dict() == pytest.approx(expected["graded", :, "auroc"].to_dict())
