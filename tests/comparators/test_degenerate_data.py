"""Degenerate features and outcomes, on which naive scaling or solvers fail."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import r2_score, roc_auc_score

from omicfreeze.comparators.interface import NonEstimableError
from omicfreeze.comparators.plugins.contract import check_prediction
from tests.comparators.builders import (
    JOINT_KINDS,
    LINEAR_KINDS,
    OTHER_KINDS,
    TASKS,
    fit_method,
    make_rows,
    make_training_set,
    simulate_cohort,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRAIN, TEST = slice(60), slice(60, None)
VALUE_BASED_KINDS = [kind for kind in LINEAR_KINDS if kind != "missingness_only"] + [*JOINT_KINDS[:2], *OTHER_KINDS]
COLUMNS = {
    "normal": lambda noise: noise,
    "constant": lambda noise: np.full_like(noise, 0.1),
    "empty": lambda noise: np.full_like(noise, np.nan),
    "one mutation": lambda noise: noise == noise.max(),
    "one value": lambda noise: np.where(noise == noise.max(), 1, np.nan),
    "half missing": lambda noise: np.where(noise > 0, noise, np.nan),
    "rounding noise": lambda noise: np.where(noise == noise.max(), 3e5, 1e-13 * noise),
    "outlier": lambda noise: np.where(noise == noise.max(), -33, 0.01 * noise),
    "huge": lambda noise: 3e38 * np.sign(noise),
    "tiny": lambda noise: 1e-42 * noise,
    "copy": lambda noise: np.arange(len(noise)),
}


def fit_and_predict(kind, task, layers, y):
    return fit_method(kind, make_training_set(task, layers, y, TRAIN)).predict(make_rows(layers, TEST))


@settings(max_examples=150)
@given(
    task=st.sampled_from(TASKS),
    samples=st.integers(2, 40),
    columns=st.lists(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=12), min_size=1, max_size=3),
    tied_fraction=st.sampled_from([0, 0.9, 1]),
    seed=st.integers(0, 1000),
)
def test_degenerate_columns_and_imbalanced_outcomes_give_valid_predictions(task, samples, columns, tied_fraction, seed):
    rng, total = np.random.default_rng(seed), samples + 10
    layers = {
        name: np.column_stack([COLUMNS[kind](rng.normal(size=total)) for kind in kinds])
        for name, kinds in zip("abc", columns, strict=False)
    }
    y = simulate_cohort(task, total, seed=seed)[1]
    y[rng.random(total) < tied_fraction] = y[0]
    training, held_out = make_training_set(task, layers, y, slice(samples)), make_rows(layers, slice(samples, None))
    for kind in (*LINEAR_KINDS, *JOINT_KINDS, OTHER_KINDS[seed % len(OTHER_KINDS)], "factor_linear"):
        try:
            model = fit_method(kind, training)
        except NonEstimableError:
            assert kind == "missingness_only" or all(np.isnan(x[:samples]).all() for x in layers.values())
            continue
        prediction = model.predict(held_out)
        assert check_prediction(prediction, 10, training.task) is None
        assert np.abs(prediction).max() < 1000
        assert np.isfinite(list(model.details.values())).all()


@pytest.mark.parametrize("kind", VALUE_BASED_KINDS)
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_prediction_is_equivariant_to_outcome_scale_and_offset(kind, unit, offset):
    layers, y = simulate_cohort("regression", missing=True)
    converted = (fit_and_predict(kind, "regression", layers, y * unit + offset) - offset) / unit
    np.testing.assert_allclose(converted, fit_and_predict(kind, "regression", layers, y), atol=1e-3)


@pytest.mark.parametrize("kind", VALUE_BASED_KINDS)
def test_prediction_is_invariant_to_feature_scale(kind):
    layers, y = simulate_cohort("binary")
    converted = {name: values * np.logspace(-12, 12, values.shape[1]) for name, values in layers.items()}
    np.testing.assert_allclose(
        fit_and_predict(kind, "binary", converted, y), fit_and_predict(kind, "binary", layers, y), atol=1e-3
    )


@pytest.mark.parametrize("kind", VALUE_BASED_KINDS)
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_perfectly_separated_classes_are_predicted_with_near_certainty(kind, task):
    y = simulate_cohort(task)[1]
    targets = np.eye(3)[y[:, 0].astype(int)]
    prediction = fit_and_predict(kind, task, {"a": targets}, y)
    np.testing.assert_allclose(prediction, targets[TEST] if task == "multiclass" else y[TEST], atol=0.03)


@pytest.mark.parametrize("kind", VALUE_BASED_KINDS)
@pytest.mark.parametrize("label", [0, 1])
def test_a_training_set_of_one_class_predicts_that_class(kind, label):
    layers, y = simulate_cohort("binary")
    np.testing.assert_allclose(fit_and_predict(kind, "binary", layers, np.full_like(y, label)), label, atol=1e-4)


def predict_cross_validated(kind, task, layers, y, groups):
    prediction = np.empty(len(y))
    for fold in range(5):
        held_out = groups % 5 == fold
        training = make_training_set(task, layers, y[:, None], ~held_out)
        training.inner_folds[:] = np.unique(groups[~held_out], return_inverse=True)[1] % 5
        prediction[held_out] = fit_method(kind, training).predict(make_rows(layers, held_out))[:, 0]
    return prediction


@pytest.mark.parametrize("kind", ["early_linear", "latent_pls"])
def test_rounding_noise_in_cell_free_rna_does_not_collapse_r2(kind, shared_data):
    samples = pd.read_csv(shared_data / "pregnancy_ghaemi/samples.csv", index_col=0)
    rna = pd.read_csv(shared_data / "pregnancy_ghaemi/CellfreeRNA.csv.gz", index_col=0).loc[samples.index]
    y, groups = samples["gestational_age_weeks"].to_numpy(), pd.factorize(samples["subjectID"])[0]
    assert r2_score(y, predict_cross_validated(kind, "regression", {"rna": rna.to_numpy()}, y, groups)) > -0.5


@pytest.mark.parametrize(("file", "min_auroc"), [("proteomics", 0.8), ("CNA", 0.55)])
def test_microsatellite_instability_is_predicted_despite_missing_values_and_outliers(file, min_auroc, shared_data):
    samples = pd.read_csv(shared_data / "cptac_ucec/samples.csv", index_col=0)
    tumours = samples[samples["Proteomics_Tumor_Normal"] == "Tumor"].sort_values("MSI_status", kind="stable")
    values = pd.read_csv(shared_data / f"cptac_ucec/{file}.cct.gz", sep="\t", index_col=0)[tumours.index].T
    y = (tumours["MSI_status"] == "MSI-H").to_numpy(float)
    prediction = predict_cross_validated("early_linear", "binary", {"x": values.to_numpy()}, y, np.arange(len(y)))
    assert roc_auc_score(y, prediction) > min_auroc
