from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from omicfreeze.aggregation.clinical.classification import BinaryEvaluator, estimate_mcc
from omicfreeze.aggregation.clinical.tables import create_evaluator
from omicfreeze.aggregation.cohort import load_cohort_run
from tests.aggregation.builders import compute_tables, make_failure, make_noisy_cohort, make_sealed_run

BINARY_ORACLES = {
    "sensitivity": metrics.recall_score,
    "specificity": lambda y, predicted: metrics.recall_score(~y, ~predicted),
    "ppv": metrics.precision_score,
    "npv": lambda y, predicted: metrics.precision_score(~y, ~predicted),
    "f1": metrics.f1_score,
    "mcc": metrics.matthews_corrcoef,
}


def get_estimates(tables, cohort="c"):
    rows = tables["clinical_metrics"].query("method == 'a' and cohort == @cohort")
    return rows.set_index(["metric", "label"])["estimate"]


def predict_classes(fixture):
    with make_sealed_run(fixture) as run:
        evaluator = create_evaluator(run.freeze, load_cohort_run(run, "c"))
    assert isinstance(evaluator, BinaryEvaluator)
    return evaluator.predict_classes("a")


def test_binary_metrics_and_confusion_match_scikit_learn():
    cohort = make_noisy_cohort("binary", 61, strengths=(0.7,))
    y, tables = cohort.y[:, 0] == 1, compute_tables(cohort)
    thresholds = np.array([[y[folds != fold].mean() for fold in folds] for folds in cohort.folds])
    predicted, estimates = cohort.predictions["a"][:, :, 0] > thresholds, get_estimates(tables)
    for metric, oracle in BINARY_ORACLES.items():
        assert estimates[metric, ""] == pytest.approx(np.mean([oracle(y, repeat) for repeat in predicted]))
    assert estimates["threshold", ""] == pytest.approx(thresholds.mean())
    expected = np.mean([metrics.confusion_matrix(y, repeat) for repeat in predicted], axis=0)
    assert tables["confusion"]["samples"].tolist() == expected.ravel().tolist()


def test_multiclass_metrics_and_confusion_match_scikit_learn():
    cohort = make_noisy_cohort("multiclass", 70, strengths=(0.5,), repeats=1)
    y, probabilities, tables = cohort.y[:, 0], cohort.predictions["a"][0], compute_tables(cohort)
    predicted, estimates = probabilities.argmax(axis=1), get_estimates(tables)
    assert estimates["mcc", ""] == pytest.approx(metrics.matthews_corrcoef(y, predicted))
    assert estimates["f1", ""] == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    for code, label in enumerate(["low", "middle", "high"]):
        for metric in BINARY_ORACLES.keys() - {"mcc"}:
            assert estimates[metric, label] == pytest.approx(BINARY_ORACLES[metric](y == code, predicted == code))
    expected = metrics.confusion_matrix(y, predicted, normalize="true")
    np.testing.assert_allclose(tables["confusion"]["share"], expected[expected > 0])


def test_class_aurocs_average_to_the_primary_metric():
    tables = compute_tables(make_noisy_cohort("multiclass", 60))
    primary = tables["metrics"].query("method == 'a' and metric == 'auroc'")["estimate"].item()
    assert get_estimates(tables)["auroc"].mean() == pytest.approx(primary)


def test_mcc_influence_is_the_derivative_of_scikit_learns_weighted_mcc():
    observed, predicted = np.random.default_rng(0).integers(3, size=(2, 30))
    predicted[:12] = observed[:12]
    estimate = estimate_mcc(observed, predicted[None], 3)
    shifted = [metrics.matthews_corrcoef(observed, predicted, sample_weight=1 + step) for step in 1e-6 * np.eye(30)]
    np.testing.assert_allclose(estimate.influence, (np.array(shifted) - estimate.value) / 1e-6, atol=1e-6)


def test_net_benefit_matches_the_counts_of_scikit_learn():
    cohort = make_noisy_cohort("binary", 50, strengths=(0.7,), repeats=1)
    y, risks = cohort.y[:, 0] == 1, cohort.predictions["a"][0, :, 0]
    for row in compute_tables(cohort)["decision_curves"].itertuples():
        (_, false_count), (_, true_count) = metrics.confusion_matrix(y, risks > row.threshold)
        odds = row.threshold / (1 - row.threshold)
        assert row.estimate == pytest.approx((true_count - odds * false_count) / 50)
        assert row.treat_all == pytest.approx(0.5 - 0.5 * odds)


def test_held_out_outcomes_and_other_folds_predictions_do_not_change_a_predicted_class():
    cohort = make_noisy_cohort("binary", 40, repeats=1)
    held_out = cohort.folds[0][:, None] == 0
    # Refitting on the changed outcomes would change the predictions of the other fold.
    predictions = {"a": np.where(held_out, cohort.predictions["a"], 1 - cohort.predictions["a"])}
    before = predict_classes(cohort)[0]
    after = predict_classes(replace(cohort, y=np.where(held_out, 1.0, cohort.y), predictions=predictions))[0]
    assert after[held_out[:, 0]].tolist() == before[held_out[:, 0]].tolist()
    assert not after[~held_out[:, 0]].any()  # Their training prevalence is now 1.


def test_a_holdout_uses_the_prevalence_of_its_training_cohort():
    training = make_noisy_cohort("binary", 20)
    training.y = (np.arange(20)[:, None] < 5) * 1.0
    holdout = make_noisy_cohort("binary", 30, repeats=1, folds=np.zeros((1, 30), int), spec={"trained_on": "c"})
    assert get_estimates(compute_tables({"c": training, "h": holdout}), "h")["threshold", ""] == pytest.approx(0.25)


def test_a_prediction_of_the_training_prevalence_is_negative_and_has_no_mcc():
    cohort = make_noisy_cohort("binary", 400, strengths=(1,), repeats=1)
    cohort.y = np.arange(400)[:, None] // 2 % 2 * 1.0
    cohort.predictions["a"][:] = 0.5 + 1e-8 * cohort.y
    rows = compute_tables(cohort)["clinical_metrics"].set_index("metric")
    assert rows.index[rows["status"] == "non_estimable"].tolist() == ["ppv", "mcc"]
    expected = proportion_confint(200, 200, method="wilson")
    assert rows.loc["specificity", ["conditional_low", "conditional_high"]].tolist() == pytest.approx(
        expected, abs=5e-4
    )


@pytest.mark.parametrize("task", ["binary", "multiclass", "survival"])
def test_a_failed_method_has_every_metric_row(task):
    rows = compute_tables(make_noisy_cohort(task, 30, fits={("b", 0, 1, 0): make_failure()}))["clinical_metrics"]
    scored, failed = (rows[rows["method"] == method] for method in "ab")
    assert failed["metric"].tolist() == scored["metric"].tolist()
    assert (set(scored["status"]), set(failed["status"])) == ({"estimated"}, {"failed"})
