from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from statsmodels.duration.survfunc import SurvfuncRight

from omicfreeze.aggregation.clinical.kaplan_meier import FollowUp
from omicfreeze.aggregation.clinical.tables import create_evaluator
from omicfreeze.aggregation.clinical.training import choose_horizon, fit_baseline_hazard
from omicfreeze.aggregation.cohort import load_cohort_run
from omicfreeze.streams import RandomStream
from tests.aggregation.builders import CohortFixture, compute_tables, make_outcome, make_sealed_run

SCIKIT_SURVIVAL = {
    "uno_c": 0.713749885179,
    "time_dependent_auc": 0.837375821645,
    "brier": 0.157640617885,
    "integrated_brier": 0.16745696745,
}
"""From scikit-survival 0.28.0: `concordance_index_ipcw`, `cumulative_dynamic_auc`,
`brier_score` and `integrated_brier_score`, the last two of `predict_risks`. Its integral cannot start at
time 0, so the first trapezoid was added from `brier_score`."""


def make_cohort(sample_count, *, shift=0.0, holdout=False, **spec):
    """Return exponential event and censoring times, and the true log hazard ratios as the predictions of `a`."""
    stream = RandomStream("survival", sample_count)
    scores = shift + stream.derive_child("score").draw_normal(sample_count)
    event_time, censoring_time = -np.log(stream.draw_uniform((2, sample_count))) * [np.exp(-scores), 2 + 0 * scores]
    y = np.column_stack([np.minimum(event_time, censoring_time), event_time <= censoring_time])
    folds = np.arange(sample_count)[None] % (1 if holdout else 3)
    spec |= {"trained_on": "c"} if holdout else {}
    return CohortFixture("survival", y, {"a": scores[None, :, None]}, folds=folds, spec=spec)


def load_evaluator(cohorts, name="c"):
    with make_sealed_run(cohorts) as run:
        return create_evaluator(run.freeze, load_cohort_run(run, name))


def estimate_risk(y, time):
    return 1 - KaplanMeierFitter().fit(*y.T).predict(time)


def test_metrics_match_scikit_survival():
    tables = compute_tables({"c": make_cohort(150, horizon=1.0), "h": make_cohort(200, holdout=True)})
    actual = tables["clinical_metrics"].query("cohort == 'h'").set_index("metric")["estimate"]
    assert actual[list(SCIKIT_SURVIVAL)].to_dict() == pytest.approx(SCIKIT_SURVIVAL, abs=1e-9)


def test_kaplan_meier_with_ties_and_its_variance_match_statsmodels():
    y = make_outcome("survival", 60)
    expected = SurvfuncRight(*y.T)
    estimates = list(FollowUp(y).iter_survival_estimates(np.ones(60), expected.surv_times[:-1]))
    np.testing.assert_allclose([estimate.value for estimate in estimates], expected.surv_prob[:-1])
    errors = [np.linalg.norm(estimate.influence) for estimate in estimates]
    np.testing.assert_allclose(errors, expected.surv_prob_se[:-1])


def test_censoring_weights_with_ties_reproduce_the_kaplan_meier_risk_of_lifelines():
    y, times = make_outcome("survival", 60), np.array([0.0, 5.0, 12.5, 20.2])
    for time, (cases, controls) in zip(times, FollowUp(y).iter_censoring_weights(times), strict=True):
        assert (cases.mean(), controls.mean()) == pytest.approx((estimate_risk(y, time), 1 - estimate_risk(y, time)))


def test_risk_groups_calibration_and_decision_curves_match_lifelines():
    cohort = make_cohort(150, horizon=1.0)
    y, folds, tables = cohort.y, cohort.folds[0], compute_tables(cohort)
    risks = load_evaluator(cohort).predict_risks("a")[-1, 0]
    is_higher = risks > np.array([estimate_risk(y[folds != fold], 1.0) for fold in range(3)])[folds]
    for name, mask in (("lower", ~is_higher), ("higher", is_higher)):
        rows = tables["risk_groups"].groupby("risk_group").get_group(name)
        np.testing.assert_allclose(1 - rows["estimate"], estimate_risk(y[mask], rows["time"].to_numpy()), atol=1e-12)
        assert rows["at_risk"].tolist() == [(y[mask, 0] >= time).sum() for time in rows["time"]]
    bins = np.argsort(risks).reshape(10, -1)
    calibration = tables["horizon_calibration"]
    np.testing.assert_allclose(calibration["estimate"], [estimate_risk(y[rows], 1.0) for rows in bins], atol=1e-12)
    np.testing.assert_allclose(calibration["predicted"], risks[bins].mean(axis=1))
    estimates, risk = tables["clinical_metrics"].set_index("metric")["estimate"], estimate_risk(y, 1.0)
    assert estimates["observed_expected"] == pytest.approx(risk / risks.mean())
    difference = estimate_risk(y[is_higher], 1.0) - estimate_risk(y[~is_higher], 1.0)
    assert estimates["risk_difference"] == pytest.approx(difference)
    curve = tables["decision_curves"]
    np.testing.assert_allclose(curve["treat_all"], risk - (1 - risk) * curve["threshold"] / (1 - curve["threshold"]))


def test_predicted_risks_approach_those_of_the_cox_model_of_lifelines():
    cohort = make_cohort(1500, horizon=1.0)
    frame = pd.DataFrame({"time": cohort.y[:, 0], "event": cohort.y[:, 1], "score": cohort.predictions["a"].ravel()})
    expected = 1 - CoxPHFitter().fit(frame, "time", "event").predict_survival_function(frame, [1.0]).to_numpy()[0]
    assert np.abs(load_evaluator(cohort).predict_risks("a")[-1, 0] - expected).mean() < 0.025


def test_a_centred_model_predicts_the_higher_risk_of_a_shifted_holdout():
    evaluator = load_evaluator({"c": make_cohort(2000, horizon=1.0), "h": make_cohort(500, shift=1, holdout=True)}, "h")
    evaluator.centred_methods = ["a"]
    expected = 1 - np.exp(-np.exp(evaluator.cohort.scored_predictions.ravel()))
    assert np.abs(evaluator.predict_risks("a")[-1, 0] - expected).max() < 0.04


@pytest.mark.parametrize("scale", [0, 1, 1e6])
def test_the_baseline_reproduces_the_training_survival_at_any_offset_and_scale(scale):
    survival = np.array([1, 0.999, 0.5, 0.01, 0])
    ratios, hazard = fit_baseline_hazard(900 + scale * np.linspace(-2, 3, 50), survival, is_centred=False)
    np.testing.assert_allclose(np.exp(-hazard[:, None] * ratios).mean(axis=1), survival, atol=1e-8)


def test_held_out_outcomes_and_other_folds_predictions_do_not_change_a_predicted_risk():
    cohort = make_cohort(90, horizon=1.0)
    held_out = cohort.folds[0] == 0
    predictions = {"a": np.where(held_out[:, None], cohort.predictions["a"], -cohort.predictions["a"])}
    changed = replace(cohort, y=np.where(held_out[:, None], [0.01, 1], cohort.y), predictions=predictions)
    before, after = load_evaluator(cohort), load_evaluator(changed)
    np.testing.assert_array_equal(*(evaluator.predict_risks("a")[:, 0, held_out] for evaluator in (before, after)))
    np.testing.assert_allclose(after.null_risks[:, 0, held_out], before.null_risks[:, 0, held_out])
    assert (after.null_risks[-1, 0, ~held_out] > before.null_risks[-1, 0, ~held_out]).all()


def test_the_outcomes_of_a_holdout_change_neither_its_horizon_nor_its_risks():
    training, holdout = make_cohort(90), make_cohort(60, holdout=True)
    changed = replace(holdout, y=np.column_stack([2 * holdout.y[::-1, 0], 1 - holdout.y[:, 1]]))
    before, after = (load_evaluator({"c": training, "h": cohort}, "h") for cohort in (holdout, changed))
    assert before.horizon == after.horizon == load_evaluator(training).horizon
    np.testing.assert_array_equal(before.predict_risks("a"), after.predict_risks("a"))


@pytest.mark.parametrize(
    ("event_times", "expected"),
    [([100, 200, 300, 1234, 1500], 1200), ([2011, 2012, 2013, 2014, 2015], 2014), ([1, 3000, 3000], 1), ([3000], None)],
)
def test_the_default_horizon_has_events_before_it_and_follow_up_after_it(event_times, expected):
    y = np.array([*((time, 1.0) for time in event_times), *[(3000, 0)] * 20])
    assert choose_horizon(y, 3000) == expected


def test_the_default_horizon_is_shortened_only_for_a_holdout_that_ends_before_it():
    y = np.column_stack([np.arange(1.0, 11), np.ones(10)])
    assert [choose_horizon(y, last_time) for last_time in (10, 7.5, 5.5)] == [7, 7, 4]


@pytest.mark.parametrize(("horizon", "reason"), [(1e6, "end of follow-up"), (1e-9, "no event")])
def test_a_horizon_outside_the_follow_up_is_not_estimable(horizon, reason):
    tables = compute_tables(make_cohort(30, horizon=horizon))
    assert tables["clinical_metrics"]["reason"].str.contains(reason).all()
    assert set(tables["clinical_metrics"]["status"]) == {"non_estimable"}
    assert tables["risk_groups"].empty


def test_constant_scores_have_no_skill_and_one_risk_group():
    cohort = make_cohort(60)
    cohort.predictions["a"][:] = 3
    tables = compute_tables(cohort)
    rows = tables["clinical_metrics"].set_index("metric")
    assert rows["estimate"][["uno_c", "integrated_brier_skill"]].tolist() == pytest.approx([0.5, 0], abs=1e-9)
    assert rows["status"]["risk_difference"] == "non_estimable"
    assert set(tables["risk_groups"]["risk_group"]) == {"lower"}
