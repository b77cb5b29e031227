"""Plug-in methods, from their declaration to a prediction."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import omicfreeze
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import NonEstimableError
from omicfreeze.comparators.plugins.contract import check_method
from omicfreeze.comparators.plugins.estimators import EstimatorMethod, supports_task
from omicfreeze.comparators.plugins.pinning import pin_plugin
from omicfreeze.errors import InputError, IntegrityError
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import MethodDeclaration
from omicfreeze.store import filesystem
from tests.comparators.builders import make_rows, make_training_set, simulate_cohort, standardize_with_sklearn

EXAMPLE = Path(__file__).parents[3] / "examples" / "own-method"
TRAIN, TEST = slice(60), slice(60, None)
DECLARATION = {"file": "plugin.py", "object": "Plugin"}
SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
import numpy as np
import counter

@dataclass
class Plugin:
    step: int = 1

    def fit(self, layers, y, context):
        counter.fits += self.step
        self.arguments = layers, y, context
        self.details_, self.parameters_ = {"step": self.step}, 7

    def predict(self, layers):
        import counter
        return np.full(len(layers["a"]), counter.fits)
"""
needs_awk = pytest.mark.skipif(not shutil.which("awk"), reason="needs awk")


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    (directory / "plugin.py").write_text(SOURCE)
    (directory / "counter.py").write_text("import sklearn.base\nfits = 0\n")
    return directory


def freeze_plugin(directory, **declaration):
    method = MethodDeclaration(**declaration)
    parameters = method.model_dump(include={"estimator", "file", "object", "parameters"})
    code = pin_plugin(method, directory)
    return MethodSpec(name="plugin", kind=method.kind, layers=("a", "b"), parameters=parameters, code=code)


def fit_plugin(spec, directory, task, layers, y):
    return catalogue.build_method(spec, directory).fit(make_training_set(task, layers, y, TRAIN))


def test_the_file_its_imported_siblings_and_their_libraries_are_pinned(study):
    for name in ("genes.txt", "unused.py"):
        (study / name).write_text("TP53")
    assert freeze_plugin(study, **DECLARATION, uses=["genes.txt"]).code == {
        **{f"file:{name}": filesystem.hash_file(study / name) for name in ("genes.txt", "plugin.py", "counter.py")},
        "library:numpy": np.__version__,
        "library:scikit-learn": sklearn.__version__,
    }


def test_every_module_of_a_sibling_package_is_pinned(study):
    (study / "counter").mkdir()
    (study / "counter.py").rename(study / "counter/state.py")
    (study / "counter/__init__.py").write_text("from .state import fits")
    assert {"file:counter/__init__.py", "file:counter/state.py"} < set(freeze_plugin(study, **DECLARATION).code)
    assert "counter.state" not in sys.modules


def test_fits_share_no_state_and_leave_no_files_or_modules(study, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    spec = freeze_plugin(study, **DECLARATION, parameters={"step": 2})
    (layers, y), path = simulate_cohort("regression"), list(sys.path)
    for _ in range(2):
        model = fit_plugin(spec, study, "regression", layers, y)
        assert model.predict(make_rows(layers, TEST)).tolist() == [[2]] * 20
    assert (model.details, model.parameter_count) == ({"step": 2}, 7)
    assert sorted(file.name for file in study.rglob("*")) == ["counter.py", "plugin.py"]
    assert sys.path == path
    assert "counter" not in sys.modules


def test_a_class_receives_plain_arrays_and_the_frozen_inner_folds(study):
    layers, y = simulate_cohort("survival", missing=True)
    training = make_training_set("survival", layers, y, TRAIN).select_layers(["a"])
    received, outcome, context = (
        catalogue.build_method(freeze_plugin(study, **DECLARATION), study).fit(training).instance.arguments
    )
    np.testing.assert_array_equal(received.pop("a"), layers["a"][TRAIN])
    assert not received
    assert outcome.tolist() == [(bool(event), time) for time, event in y[TRAIN]]
    assert (context.task, list(context.features)) == ("survival", ["a"])
    assert [validation.tolist() for _, validation in context.splits] == [list(range(fold, 60, 5)) for fold in range(5)]
    assert all(sorted([*train, *validation]) == list(range(60)) for train, validation in context.splits)


def test_joblib_runs_sequentially_inside_a_class(study):
    jobs = "self.workers = joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(4))"
    (study / "plugin.py").write_text(SOURCE.replace("counter.fits += self.step", f"import joblib, os; {jobs}"))
    assert (
        fit_plugin(freeze_plugin(study, **DECLARATION), study, "binary", *simulate_cohort("binary")).instance.workers
        == [os.getpid()] * 4
    )


def test_a_file_that_changes_after_the_freeze_is_never_run(study):
    spec = freeze_plugin(study, **DECLARATION)
    catalogue.build_method(spec, study)
    (study / "counter.py").write_text("fits = 1")
    with pytest.raises(IntegrityError, match=r"counter\.py: differs"):
        catalogue.build_method(spec, study)


@pytest.mark.parametrize(
    ("source", "declaration", "code", "message"),
    [
        (SOURCE, {"file": "plugn.py"}, "file_missing", "Did you mean 'plugin.py'"),
        (SOURCE, {"uses": ["genes.txt"]}, "file_missing", "genes.txt"),
        (SOURCE, {"object": "plugin"}, "no_object", "Did you mean 'Plugin'"),
        (SOURCE, {"object": None}, "no_object", "Plugin"),
        (SOURCE, {"parameters": {"steps": 1}}, "parameters", "steps"),
        (SOURCE.replace("y, context):", "y):"), {}, "signature", "fit(self, layers, y, context)"),
        (SOURCE.replace("def predict", "def guess"), {}, "signature", "predict(self, layers)"),
        ("class Plugin(:", {}, "syntax", "line 1"),
        ("import not_installed_here", {}, "import", "not_installed_here"),
        ("raise SystemExit(3)", {}, "import", "SystemExit"),
    ],
)
def test_a_bad_class_is_refused_at_the_freeze(study, source, declaration, code, message):
    (study / "plugin.py").write_text(source)
    with pytest.raises(InputError) as error:
        freeze_plugin(study, **DECLARATION | declaration)
    assert error.value.findings[0].code == f"method.{code}"
    assert message in str(error.value)


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_link_out_of_the_study_is_refused(study):
    (study / "counter.py").symlink_to((study / "counter.py").rename(study.parent / "elsewhere.py"))
    with pytest.raises(InputError, match="out of the study"):
        freeze_plugin(study, **DECLARATION)


@pytest.mark.parametrize(
    ("estimator", "parameters", "task", "code", "message"),
    [
        ("sklearn.svm.SVK", {}, "binary", "import", "SVK"),
        ("not a path", {}, "binary", "import", "full path"),
        ("math.sqrt", {}, "binary", "not_estimator", "math.sqrt"),
        ("sklearn.svm.SVC", {"kernal": "rbf"}, "binary", "parameters", "Did you mean 'kernel'"),
        ("sklearn.svm.SVC", {"C": -1}, "binary", "parameters", "Got -1"),
        ("sklearn.ensemble.RandomForestClassifier", {"max_features": "half"}, "binary", "parameters", "max_features"),
        ("sklearn.svm.SVC", {}, "regression", "wrong_task", "regressor"),
        ("sklearn.svm.SVR", {}, "survival", "wrong_task", "survival estimator"),
        ("sklearn.decomposition.PCA", {}, "survival", "wrong_task", "survival estimator"),
    ],
)
def test_a_bad_estimator_is_refused_at_the_freeze(tmp_path, estimator, parameters, task, code, message):
    with pytest.raises(InputError) as error:
        pin_plugin(MethodDeclaration(estimator=estimator, parameters=parameters), tmp_path, [task])
    assert error.value.findings[0].code == f"method.{code}"
    assert message in str(error.value)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_an_estimator_matches_the_same_pipeline_in_sklearn(task, tmp_path):
    layers, y = simulate_cohort(task, missing=True)
    features = standardize_with_sklearn(layers, TRAIN)
    reference = (Ridge if task == "regression" else LogisticRegression)(tol=1e-8).fit(features[TRAIN], y[TRAIN, 0])
    expected = getattr(reference, "predict_proba", reference.predict)(features[TEST]).reshape(20, -1)
    spec = freeze_plugin(
        tmp_path, estimator=f"sklearn.linear_model.{type(reference).__name__}", parameters={"tol": 1e-8}
    )
    prediction = fit_plugin(spec, tmp_path, task, layers, y).predict(make_rows(layers, TEST))
    np.testing.assert_allclose(prediction, expected[:, int(task == "binary") :], atol=1e-4)
    assert spec.code == {"library:scikit-learn": sklearn.__version__}


@pytest.mark.parametrize("name", ["svm.LinearSVC", "linear_model.RidgeClassifierCV"])
def test_a_classifier_without_probabilities_is_calibrated(name, tmp_path):
    layers, y = simulate_cohort("binary")
    model = fit_plugin(freeze_plugin(tmp_path, estimator=f"sklearn.{name}"), tmp_path, "binary", layers, y)
    prediction = model.predict(make_rows(layers, TEST))
    assert 0 < prediction.min() < prediction.max() < 1
    assert roc_auc_score(y[TEST], prediction) > 0.7


def test_random_state_and_cv_are_set_only_when_none(tmp_path):
    layers, y = simulate_cohort("regression", widths=(3, 3))
    spec = freeze_plugin(tmp_path, estimator="sklearn.linear_model.LassoCV", parameters={"random_state": 4})
    estimator = fit_plugin(spec, tmp_path, "regression", layers, y).estimator
    assert estimator.random_state == 4
    assert estimator.cv[1][1].tolist() == list(range(1, 60, 5))


def test_an_estimator_handles_absent_classes():
    layers, y = simulate_cohort("multiclass")
    method = EstimatorMethod(LogisticRegression())
    training = make_training_set("multiclass", layers, np.where(y == 1, 2, y))
    prediction = method.fit(training).predict(training.rows)
    assert prediction.any(axis=0).tolist() == [True, False, True]
    with pytest.raises(NonEstimableError, match="one class"):
        method.fit(make_training_set("multiclass", layers, 0 * y))


def test_a_survival_estimator_receives_records_of_event_and_time():
    class Risk(BaseEstimator):
        def fit(self, features, y):
            self.coef_ = -np.log(y["time"][y["event"]]) @ features[y["event"]]

        def predict(self, features):
            return features @ self.coef_

    assert supports_task(Risk(), "survival")
    assert check_method(Risk, "survival") == []


@needs_awk
def test_the_example_classes_satisfy_the_contract():
    assert check_method(runpy.run_path(str(EXAMPLE / "factors.py"))["LayerFactors"]) == []
    command = runpy.run_path(str(EXAMPLE / "command.py"))["Command"]
    assert check_method(command, parameters={"program": ["awk", "-f"], "script": "centroids.awk"}) == []


@needs_awk
def test_the_example_study_runs_and_each_method_finds_the_signal(tmp_path):
    study = shutil.copytree(EXAMPLE, tmp_path / "study")
    protocol = study / "protocol.toml"
    protocol.write_text(protocol.read_text().replace("[design]", "[design]\nfolds = 3\nrepeats = 1\npermutations = 0"))
    omicfreeze.freeze(study)
    omicfreeze.run(study, jobs=1)
    auroc = pd.read_csv(study / "results/metrics.csv").query("metric == 'auroc'").set_index("method")["estimate"]
    assert (auroc[["forest", "factors", "centroids"]] > 0.65).all()
    assert not list(study.rglob("__pycache__"))
