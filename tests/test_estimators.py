import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from lifelines.utils import concordance_index
from sklearn.compose import make_column_selector
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import check_estimator

from omicfreeze.estimators import MultiOmicsClassifier, MultiOmicsRegressor, MultiOmicsSurvival
from omicfreeze.methods import BUILT_IN_METHODS
from tests.comparators.builders import simulate_cohort

LAYERS = {"a": make_column_selector("^a"), "b": [f"b{index}" for index in range(20)]}
GENE_SETS = {f"set{start}": LAYERS["b"][start : start + 10] for start in range(10)}
GROUPS = np.arange(80) // 2


def simulate_frame(task):
    layers, y = simulate_cohort(task, widths=(6, 20), missing=True)
    frame = pd.concat([pd.DataFrame(values).add_prefix(name) for name, values in layers.items()], axis=1)
    return frame.assign(note="text"), y


@pytest.mark.parametrize("estimator_class", [MultiOmicsClassifier, MultiOmicsRegressor, MultiOmicsSurvival])
def test_the_estimator_passes_the_checks_of_scikit_learn(estimator_class):
    results = check_estimator(estimator_class(), on_fail=None, on_skip=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize("method", BUILT_IN_METHODS)
def test_each_method_fits_a_frame_and_survives_pickling(method):
    frame, y = simulate_frame("binary")
    labels = np.array(["no", "yes"])[y[:, 0].astype(int)]
    estimator = MultiOmicsClassifier(method, LAYERS, gene_sets=GENE_SETS).fit(frame, labels, GROUPS)
    probabilities = pickle.loads(pickle.dumps(estimator)).predict_proba(frame)
    np.testing.assert_array_equal(probabilities, estimator.predict_proba(frame))
    assert estimator.score(frame, labels) > (0.5 if method in ("intercept_only", "missingness_only") else 0.65)


def test_groups_stay_in_one_inner_fold_within_a_grid_search():
    frame, y = simulate_frame("regression")
    search = GridSearchCV(
        MultiOmicsRegressor(layers=LAYERS), {"method": ["early_linear", "late_fusion"]}, cv=GroupKFold(2)
    )

    with sklearn.config_context(enable_metadata_routing=True):
        search.estimator.set_fit_request(groups=True)
        folds = search.fit(frame, y[:, 0], groups=GROUPS).best_estimator_.inner_folds_
    assert folds[::2].tolist() == folds[1::2].tolist()
    assert set(folds) == set(range(5))


def test_survival_accepts_each_form_of_outcome_and_scores_as_lifelines():
    frame, y = simulate_frame("survival")
    records = np.rec.fromarrays([y[:, 1] == 1, y[:, 0]], names="status,days")
    estimator = MultiOmicsSurvival("early_linear", LAYERS, prepare=["impute_bpca"])
    risks = [
        estimator.fit(frame, each).predict(frame) for each in (y, records, pd.DataFrame(y, columns=["time", "event"]))
    ]
    np.testing.assert_array_equal(risks[1:], [risks[0]] * 2)
    assert estimator.score(frame, records) == pytest.approx(concordance_index(y[:, 0], -risks[0], y[:, 1]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "blnd"}, "Did you mean 'blend'"),
        ({"layers": {"a": ["a0", "zz"]}}, "zz"),
        ({"layers": {"a": []}}, "selects no column"),
        ({"layers": LAYERS, "method": "pathway_neural"}, "gene_sets"),
        ({"layers": LAYERS, "prepare": ["combat"]}, "batches"),
        ({"inner_folds": 1}, "at least 2"),
    ],
)
def test_an_invalid_parameter_is_refused(parameters, message):
    frame, y = simulate_frame("regression")
    with pytest.raises(ValueError, match=message):
        MultiOmicsRegressor(**parameters).fit(frame, y[:, 0])
