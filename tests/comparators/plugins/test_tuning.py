"""Pipelines, grids and unscaled input in a protocol, and the trial fit before the freeze."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import omicfreeze
from omicfreeze.comparators.catalogue import build_method
from omicfreeze.comparators.plugins.pinning import pin_plugin
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import MethodDeclaration
from tests.comparators.builders import make_rows, make_training_set, simulate_cohort
from tests.studies import append_text, get_finding_codes, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")

TRAIN, TEST = slice(60), slice(60, None)
STEP_PATHS = (
    "impute.SimpleImputer",
    "preprocessing.StandardScaler",
    "decomposition.PCA",
    "linear_model.LogisticRegression",
)
STEPS = [{"estimator": f"sklearn.{path}"} for path in STEP_PATHS]
GRID = {"pca__n_components": [1, 3, 8], "logisticregression__C": [0.01, 1, 100]}
PIPELINE_SOURCE = """
from sklearn import decomposition, impute, linear_model, pipeline, preprocessing
model = pipeline.make_pipeline(
    impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(), linear_model.LogisticRegression()
)
"""
RISK_SOURCE = """
class Risk:
    def __init__(self, scale): self.scale = scale
    def fit(self, layers, y, context): pass
    def predict(self, layers): return self.scale * layers["a"][:, 0]
"""


def fit_declaration(directory, training, **keys):
    method = MethodDeclaration(**keys)
    code, parameters = pin_plugin(method, directory, [training.task.name]), {"parameters": {}} | keys
    spec = MethodSpec(name="x", kind=method.kind, layers=tuple(training.rows.layers), parameters=parameters, code=code)
    return build_method(spec, directory).fit(training)


@pytest.mark.parametrize(
    "keys",
    [
        {"estimator": "sklearn.pipeline.Pipeline", "parameters": {"steps": STEPS}},
        {"file": "plugin.py", "object": "model"},
    ],
)
def test_a_tuned_pipeline_matches_grid_search_of_scikit_learn(keys, tmp_path):
    (tmp_path / "plugin.py").write_text(PIPELINE_SOURCE)
    layers, y = simulate_cohort("binary", widths=(4, 12), missing=True)
    training, values = make_training_set("binary", layers, y, TRAIN), np.hstack(list(layers.values()), dtype=float)
    model = fit_declaration(tmp_path, training, grid=GRID, input="raw", **keys)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), PCA(), LogisticRegression())
    search = GridSearchCV(pipeline, GRID, scoring="neg_log_loss", cv=PredefinedSplit(training.inner_folds))
    expected = search.fit(values[TRAIN], y[TRAIN, 0]).predict_proba(values[TEST])[:, 1:]
    assert model.details == {f"grid:{name}": value for name, value in search.best_params_.items()}
    np.testing.assert_allclose(model.predict(make_rows(layers, TEST)), expected, atol=1e-9)
    np.testing.assert_allclose(model.export_operator()(make_rows(layers, TEST)), expected, atol=1e-9)


def test_a_class_is_tuned_by_concordance_for_survival(tmp_path):
    (tmp_path / "plugin.py").write_text(RISK_SOURCE)
    time = np.arange(1.0, 41)
    training = make_training_set("survival", {"a": time[:, None]}, np.column_stack([time, time % 3 > 0]))
    model = fit_declaration(tmp_path, training, file="plugin.py", object="Risk", grid={"scale": [1, 0, -1000]})
    assert model.details == {"grid:scale": -1000}


def test_nested_estimators_get_the_seed_and_only_pipeline_steps_get_the_folds(tmp_path):
    layers, y = simulate_cohort("regression", widths=(3, 3))
    selector = {"score_func": {"function": "sklearn.feature_selection.f_regression"}, "k": 3}
    steps = [
        ["scale", {"estimator": "sklearn.preprocessing.MinMaxScaler", "parameters": {"feature_range": [0, 2]}}],
        ["select", {"estimator": "sklearn.feature_selection.SelectKBest", "parameters": selector}],
        ["lasso", {"estimator": "sklearn.linear_model.LassoCV"}],
    ]
    training = make_training_set("regression", layers, y)
    lasso = fit_declaration(
        tmp_path, training, estimator="sklearn.pipeline.Pipeline", parameters={"steps": steps}
    ).estimator["lasso"]
    assert isinstance(lasso.random_state, int)
    assert lasso.cv[1][1].tolist() == list(range(1, 80, 5))
    bagged = fit_declaration(
        tmp_path,
        training,
        estimator="sklearn.ensemble.BaggingRegressor",
        parameters={"estimator": steps[2][1], "n_estimators": 1},
    )
    assert bagged.estimator.estimator.cv is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"builtin": "blend", "grid": {"a": [1]}}, "tunes itself"),
        ({"estimator": "x", "grid": {"a": []}}, "at least 1"),
        ({"estimator": "x", "grid": {"a": [1]}, "parameters": {"a": 1}}, "in both"),
        ({"estimator": "x", "grid": {name: list(range(9)) for name in "abcd"}}, "6,561 combinations"),
    ],
)
def test_an_invalid_grid_is_rejected(keys, message):
    with pytest.raises(ValidationError, match=message):
        MethodDeclaration(**keys)


@pytest.mark.parametrize(
    ("declaration", "code"),
    [
        ('estimator = "sklearn.naive_bayes.MultinomialNB"', "method.cannot_fit"),
        ('estimator = "sklearn.naive_bayes.MultinomialNB"\ninput = "unscaled"', None),
        ('estimator = "sklearn.naive_bayes.MultinomialNB"\ninput = "raw"', "method.cannot_fit"),
        ('estimator = "sklearn.neighbors.KNeighborsClassifier"\nparameters.n_neighbors = 70', None),
        ('estimator = "sklearn.neighbors.KNeighborsClassifier"\ngrid.n_neighbors = [3, 500]', "method.cannot_fit"),
        ('estimator = "sklearn.svm.SVC"\ngrid.C = [1, -1]', "method.parameters"),
        ('estimator = "sklearn.svm.SVC"\ngrid.cost = [1]', "method.parameters"),
    ],
)
def test_only_an_estimator_that_can_fit_is_frozen(declaration, code, tmp_path):
    write_study(tmp_path, patients=60)
    for path in (tmp_path / "main_rna.csv", tmp_path / "main_protein.csv"):
        np.exp(pd.read_csv(path, index_col=0)).to_csv(path)
    append_text(tmp_path / "protocol.toml", f"[methods.mine]\n{declaration}\n")
    if code is None:
        assert omicfreeze.freeze(tmp_path)
        return
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.freeze(tmp_path)
    assert get_finding_codes(raised) == {code}
    assert not (tmp_path / "freeze").exists()


STALLING_ESTIMATOR = """
import os, time
from sklearn.linear_model import LogisticRegression

class Estimator(LogisticRegression):
    def fit(self, X, y):
        super().fit(X, y)
        {statement}
"""


@pytest.mark.parametrize(("statement", "code"), [("time.sleep(3600)", None), ("os.abort()", "method.cannot_fit")])
def test_the_trial_fit_has_a_timeout_and_survives_a_crash(statement, code, tmp_path, monkeypatch):
    monkeypatch.setattr("omicfreeze.execution.preflight.TRIAL_TIMEOUT_SECONDS", 1 if code is None else 60)
    write_study(tmp_path, extra_toml='[methods.mine]\nfile = "mine.py"\nobject = "Estimator"\ninput = "unscaled"\n')
    (tmp_path / "mine.py").write_text(STALLING_ESTIMATOR.format(statement=statement))
    if code is None:
        assert omicfreeze.freeze(tmp_path)
        return
    with pytest.raises(omicfreeze.InputError, match="crashed") as raised:
        omicfreeze.freeze(tmp_path)
    assert get_finding_codes(raised) == {code}
