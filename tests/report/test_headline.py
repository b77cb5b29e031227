from dataclasses import replace

import pytest

from omicfreeze.aggregation.metrics import CONFOUNDED_REASON
from omicfreeze.report.page import format_concerns, format_headline
from omicfreeze.schemas.across_cohorts import LeaveOneOutRow, MetaAnalysisRow
from omicfreeze.schemas.manifest import FrozenConclusion, FrozenContrast
from tests.report.builders import (
    BETTER,
    EARLIER,
    FAILED,
    IDENTITY,
    UNCLEAR,
    WORSE,
    make_cohort,
    make_entry,
    make_inputs,
    make_table,
    replace_cells,
    replace_table,
)


def declare_primary(a, b):
    return [{"a": a, "b": b, "primary": True}]


def make_family_inputs(*results, **keys):
    return make_inputs(*results, cohorts={name: make_cohort() for name in "abcde"[: len(results)]}, **keys)


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (
            BETTER,
            "Yes: combining layers helps. It predicted relapse better than the best single layer, by 0.100 AUROC "
            "(95% interval 0.040 to 0.160).",
        ),
        (WORSE, "No: combining layers predicted relapse worse than the best single layer."),
        (
            UNCLEAR,
            "No clear difference between combining layers and the best single layer. A gain of more than 0.050 AUROC "
            "is ruled out.",
        ),
        (FAILED, "No answer: combining layers could not be compared with the best single layer."),
    ],
)
def test_each_verdict_has_its_sentence(result, verdict):
    assert format_headline(make_inputs(result))[0] == verdict


def test_size_and_certainty_follow_the_verdict():
    _, amount, certainty = format_headline(make_inputs(BETTER))
    assert amount.startswith("+0.100 AUROC. The 95% interval is +0.040 to +0.160.")
    assert certainty.startswith("p = 0.0020. From 90 samples in 45 groups")


def test_indeterminate_verdict_states_the_compatible_effects():
    assert (
        "not the same as no difference: a loss of 0.030 and a gain of 0.050" in format_headline(make_inputs(UNCLEAR))[2]
    )


def test_a_conditional_finding_does_not_become_the_answer():
    verdict, _, certainty = format_headline(
        make_inputs(UNCLEAR | {"conditional_verdict": "favourable", "conditional_p": 0.001})
    )
    assert verdict.startswith("No clear difference")
    assert "too liberal" in certainty


def test_a_failed_contrast_gives_its_reason_and_no_conclusion():
    inputs = make_inputs(FAILED)
    assert "joint_linear failed" in format_headline(inputs)[1]
    assert "Nothing can be concluded" in format_headline(inputs)[2]
    assert format_concerns(inputs) == ["A primary contrast has no estimate in trial."]


def test_an_estimate_without_a_test_is_not_given_a_p_value():
    untested = UNCLEAR | dict.fromkeys(["low", "high", "p", "p_holm"]) | {"reason": "too few groups"}
    _, amount, certainty = format_headline(make_inputs(untested))
    assert "no interval" in amount
    assert certainty == "No test. Nothing can be concluded in either direction. Note: too few groups."


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (BETTER, "Yes: the best single layer predicted relapse better than combining layers."),
        (
            WORSE,
            "Yes: combining layers helps. It predicted relapse better than the best single layer, by 0.100 AUROC "
            "(95% interval 0.040 to 0.160).",
        ),
        (UNCLEAR, "A gain from combining layers of more than 0.030 AUROC is ruled out."),
    ],
)
def test_reversed_fusion_contrast_keeps_its_meaning(result, expected):
    assert (
        expected in format_headline(make_inputs(result, contrasts=declare_primary("single_linear", "late_fusion")))[0]
    )


FOREST = {"estimator": "sklearn.ensemble.RandomForestClassifier"}
RNA, QUANTILE = {"layers": ["rna"]}, {"step": "quantile_normalise"}


@pytest.mark.parametrize(
    ("full", "reduced", "baseline"),
    [
        (FOREST, FOREST | RNA, "rna alone"),
        (FOREST, FOREST | {"layers": ["rna", "protein"]}, "protein and rna alone"),
        ({"builtin": "forest"}, {"builtin": "forest"} | RNA, "rna alone"),
        ({"builtin": "joint_linear"}, {"builtin": "best_layer"}, "the best single layer"),
        ({"builtin": "masked_fusion"}, {"builtin": "single_neural"} | RNA, "rna alone"),
        (FOREST | {"prepare": [QUANTILE]}, FOREST | RNA | {"prepare": [QUANTILE]}, "rna alone"),
        (FOREST | {"prepare": [QUANTILE | {"layers": ["protein"]}]}, FOREST | RNA, "rna alone"),
        (FOREST | {"prepare": [QUANTILE]}, FOREST | RNA, None),
        (FOREST | {"parameters": {"max_depth": 2}}, FOREST | RNA, None),
        (FOREST, {"estimator": "sklearn.naive_bayes.GaussianNB"} | RNA, None),
        (FOREST | {"layers": ["protein", "lipids"]}, FOREST | RNA, None),
        (FOREST, FOREST, None),
        ({"builtin": "best_layer"}, {"builtin": "best_layer"} | RNA, None),
        ({"builtin": "early_linear"}, {"builtin": "late_fusion", "layers": ["rna", "protein"]}, None),
        ({"predictions": "all.csv"}, {"predictions": "rna.csv"} | RNA, None),
    ],
)
def test_fusion_is_recognised_from_the_methods_and_not_their_names(full, reduced, baseline):
    inputs = make_inputs(
        BETTER,
        cohorts={"trial": make_cohort(["lipids", "protein", "rna"])},
        methods={"joint_linear": full, "best_layer": reduced},
        contrasts=declare_primary("joint_linear", "best_layer"),
    )
    verdict, _, certainty = format_headline(inputs)
    if baseline:
        assert verdict.startswith(f"Yes: combining layers helps. It predicted relapse better than {baseline}, by")
    else:
        assert verdict == "Yes: joint_linear predicted relapse better than best_layer."
    assert ("does not isolate" in certainty) == (baseline is None)


def test_covariate_headline_reports_fusion_and_coverage_apart():
    inputs = make_inputs(BETTER, cohorts={"trial": make_cohort(covariates=["age"])}, layer_sample_count=70)
    verdict, _, _, fusion, coverage = format_headline(inputs)
    assert verdict.startswith("Yes: omics adds to the covariates. It predicted relapse better than using the cov")
    assert fusion.startswith("Without the covariates, combining layers against the best single layer: +0.010 AUROC")
    assert coverage.startswith("Covering more samples is counted apart")


@pytest.mark.parametrize(
    ("b", "expected"), [("single_linear", True), ("single_linear:rna", True), ("best_layer", False)]
)
def test_baseline_without_a_fallback_layer_gets_a_caveat(b, expected):
    contrasts = declare_primary("joint_linear" if b == "best_layer" else "late_fusion", b)
    certainty = format_headline(make_inputs(BETTER, contrasts=contrasts, layer_sample_count=70))[2]
    assert ("may come from covering more samples" in certainty) == expected


@pytest.mark.parametrize(("sample_count", "expected"), [(1249.0, "About 1,200 samples"), (90.4, None), (40.0, None)])
def test_sample_size_is_rounded_and_only_given_above_the_present_size(sample_count, expected):
    verdict = format_headline(make_inputs(UNCLEAR | {"planning_gain": 0.03, "samples_to_decide": sample_count}))[0]
    assert verdict.endswith(f"{expected} would decide whether there is a gain of 0.030." if expected else "ruled out.")


def test_below_margin_is_a_no():
    result = UNCLEAR | {"high": 0.02, "verdict": "below_margin", "margin": 0.03, "margin_p_holm": 0.01}
    verdict, _, certainty = format_headline(make_inputs(result))
    assert verdict.startswith("No: combining layers gains too little over the best single layer to matter.")
    assert "margin of 0.03 AUROC is ruled out" in verdict
    assert certainty.startswith("p = 0.010. That tests a gain of 0.03")
    assert format_headline(make_family_inputs(result, result))[2].startswith("Clear in 2 of 2.")


def test_scores_within_batches_are_shown_beside_the_unadjusted_ones():
    pair = ["joint_linear", "best_layer"]
    verdict, amount, _ = format_headline(
        replace_cells(make_inputs(BETTER | {"unadjusted": 0.0}), "metrics", pair, unadjusted=0.9)
    )
    assert "0.100 AUROC within batches" in verdict
    assert "Unadjusted for batch: 0.900 and 0.900, a difference of 0.000." in amount


def test_outcome_confounded_with_batch_gets_no_verdict():
    confounded = FAILED | {"status": "non_estimable", "reason": f"best_layer: {CONFOUNDED_REASON}"}
    assert format_headline(make_inputs(confounded))[0].startswith("No answer: outcome and batch cannot be told apart.")


@pytest.mark.parametrize("b", ["early_neural", "single_linear", "missingness_only"])
def test_other_contrasts_claim_nothing_about_fusion(b):
    verdict, _, certainty = format_headline(make_inputs(BETTER, contrasts=declare_primary("masked_fusion", b)))
    assert verdict == f"Yes: masked_fusion predicted relapse better than {b}."
    assert "does not isolate the effect of combining layers" in certainty


@pytest.mark.parametrize(
    ("result", "score", "expected"),
    [
        (BETTER, 0.6, "Yes: rna predicts relapse. It predicted relapse better than chance, by 0.100"),
        (BETTER, 0.49, "No clear evidence that rna predicts relapse better than chance."),
        (UNCLEAR, 0.6, "No clear evidence that rna predicts relapse better than chance."),
    ],
)
def test_one_layer_asks_whether_it_predicts(result, score, expected):
    inputs = make_inputs(result, cohorts={"trial": make_cohort(["rna"])})
    verdict, _, certainty = format_headline(replace_cells(inputs, "metrics", ["best_layer"], estimate=score))
    assert verdict.startswith(expected)
    assert "says nothing about fusion" in certainty


def test_gain_between_methods_at_chance_is_not_said_to_help():
    pair = ["joint_linear", "best_layer"]
    for inputs in (make_inputs(BETTER), make_family_inputs(BETTER, BETTER)):
        assert format_headline(replace_cells(inputs, "metrics", pair, low=0.45))[0].startswith("No evidence of pred")
        assert "layers helps" in format_headline(replace_cells(inputs, "metrics", pair[1:], low=0.45))[0]


def test_without_a_primary_contrast_no_method_wins():
    lines = format_headline(make_inputs(design={"methods": ["early_linear", "missingness_only"]}))
    assert lines[0] == "No primary contrast was registered, so no method is declared better than another."
    assert lines[1].startswith("AUROC 0.500 to 0.800.")


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([BETTER] * 3, "Yes: masked_fusion predicted better than early_neural in all 3 cohorts."),
        ([WORSE] * 2, "No: masked_fusion predicted worse than early_neural in a and b."),
        ([UNCLEAR] * 5, "No clear difference between masked_fusion and early_neural in any of the 5 cohorts."),
        ([FAILED] * 3, "No answer: masked_fusion could not be compared with early_neural in any of the 3 cohorts."),
        (
            [BETTER, UNCLEAR, WORSE, UNCLEAR, FAILED],
            "In 5 cohorts, masked_fusion against early_neural: better in 1 (a), worse in 1 (c), no clear difference "
            "in 2 and no result in 1.",
        ),
    ],
)
def test_every_verdict_of_a_family_is_counted(results, verdict):
    assert (
        format_headline(make_family_inputs(*results, contrasts=declare_primary("masked_fusion", "early_neural")))[0]
        == verdict
    )


def test_two_fusion_contrasts_in_one_cohort_get_separate_verdicts():
    contrasts = declare_primary("late_fusion", "single_linear") + declare_primary("masked_fusion", "single_neural")
    first, second, *_ = format_headline(make_inputs(BETTER, UNCLEAR, contrasts=contrasts))
    assert first == "Yes: combining layers helps in trial. That is late_fusion against single_linear."
    assert second.startswith("No clear difference between combining layers and the best single layer in trial.")


def test_many_different_contrasts_make_one_sentence():
    others = ["early_linear", "early_neural", "latent_pls", "single_neural"]
    inputs = make_inputs(BETTER, *[UNCLEAR] * 3, contrasts=[declare_primary("late_fusion", b)[0] for b in others])
    assert format_headline(inputs)[0].endswith("against the second: better in 1 and no clear difference in 3.")


def test_nominal_significance_without_holm_significance_is_indeterminate():
    nominal = BETTER | {"p": 0.04, "p_holm": 0.08, "verdict": "indeterminate"}
    verdict, _, certainty = format_headline(make_family_inputs(nominal, UNCLEAR))
    assert verdict.startswith("No clear difference")
    assert certainty.startswith("Clear in 0 of 2.")
    assert "The difference in a passes the test before that adjustment, but not after." in certainty


@pytest.mark.parametrize(
    ("result", "low", "expected"),
    [
        (BETTER, 0.7, "Yes: combining layers helps, on average over 3 cohorts. The mean difference is +0.100 AUROC"),
        (BETTER, 0.4, "No evidence of prediction"),
        (UNCLEAR, 0.7, "No clear difference between combining layers and the best single layer, on average over 3"),
        (FAILED, 0.7, "No answer: combining layers could not be compared with the best single layer in any cohort."),
    ],
)
def test_conclusion_across_cohorts_is_the_headline(result, low, expected):
    inputs = make_inputs(cohorts={name: make_cohort() for name in "abc"}, contrasts=[{"across_cohorts": True}])
    pair = {"a": "joint_linear", "b": "best_layer", "primary": True}
    manifest = inputs.manifest.model_copy(update={"conclusions": (FrozenConclusion(cohorts=tuple("abc"), **pair),)})
    mean = pair | result | {"metric": "auroc", "cohort_count": 3, "conclusion": 1}
    tables = {
        "meta_analysis": make_table("meta_analysis", [mean], MetaAnalysisRow),
        "leave_one_out": make_table("leave_one_out", [], LeaveOneOutRow),
    }
    inputs = replace(inputs, manifest=manifest, tables=inputs.tables | tables)
    assert format_headline(replace_cells(inputs, "metrics", [pair["a"], pair["b"]], low=low))[0].startswith(expected)


def test_study_without_problems_has_no_concerns():
    assert format_concerns(make_inputs(BETTER)) == []


def test_the_leakage_alarm_comes_before_the_answer():
    inputs = replace_cells(make_inputs(BETTER), "alarms", ["early_linear"], ringing=True)
    assert format_headline(inputs)[0].startswith("The leakage alarm rang. Do not rely")
    assert format_concerns(inputs)[0].startswith("The leakage alarm rang for early_linear in trial")


def test_a_smoke_run_is_not_a_result():
    inputs = make_inputs(BETTER, smoke=True)
    assert format_headline(inputs)[0] == "Smoke run: a trial of the set-up, not a result."
    assert len(format_concerns(inputs)) == 1


def test_synthetic_evidence_is_announced_and_synthetic_controls_are_not():
    synthetic = {"task": "binary", "synthetic": {}}
    assert format_headline(make_inputs(BETTER, cohorts={"trial": synthetic}))[0].startswith("Synthetic data")
    assert (
        format_concerns(make_inputs(BETTER, cohorts={"trial": make_cohort(), "null": synthetic | {"role": "control"}}))
        == []
    )


def test_methods_without_a_leakage_check_are_a_concern():
    assert "nothing was checked for leakage" in format_concerns(make_inputs(BETTER, design={"permutations": 0}))[0]
    inputs = replace_cells(make_inputs(BETTER), "alarms", ["latent_pls"], status="failed")
    assert format_concerns(inputs) == ["The leakage alarm could not check latent_pls in trial."]
    inputs = make_inputs(BETTER, methods={"rival": {"predictions": "rival.csv"}})
    assert format_concerns(inputs) == [
        "The predictions of rival were made elsewhere, and are not verified for leakage."
    ]


def test_failed_fits_are_a_concern_but_non_estimable_ones_are_not():
    row = {"method": "latent_pls", "code": "method.exception", "reason": "boom", "fits": 3, "real_fits": 1}
    assert format_concerns(replace_table(make_inputs(BETTER), "failures", row | {"status": "failed"}))[0].startswith(
        "3 fits failed"
    )
    assert format_concerns(replace_table(make_inputs(BETTER), "failures", row | {"status": "non_estimable"})) == []


@pytest.mark.parametrize(
    ("late", "expected"), [(True, ["The protocol was amended once after results existed."]), (False, [])]
)
def test_an_amendment_is_a_concern_once_results_existed(late, expected):
    assert format_concerns(make_inputs(BETTER, ledger=[make_entry("amend", results_existed=late)])) == expected


def test_a_former_primary_contrast_is_named():
    former = FrozenContrast(cohort="trial", a="masked_fusion", b="early_neural", primary=True, purpose="registered")
    assert "masked_fusion minus early_neural" in format_concerns(make_inputs(BETTER, former=[former]))[0]


def test_each_kind_of_design_warning_is_shown_once():
    duplicates = {"code": "design.duplicates_in_layer", "message": "Twins.", "warning": True}
    batch = {"code": "design.batch_confounded", "message": "Batch follows outcome", "warning": True}
    notes = [duplicates, duplicates, duplicates, batch, {"code": "layer.unused", "message": "Harmless."}]
    assert format_concerns(make_inputs(BETTER, notes=notes)) == [
        "Twins. 2 more warnings are of this kind.",
        "Batch follows outcome.",
    ]


def test_predictive_missingness_and_a_reversed_anchor_are_concerns():
    inputs = replace_cells(make_inputs(BETTER), "metrics", ["missingness_only"], estimate=0.7, low=0.6)
    assert "missing values predicts the outcome in trial (AUROC 0.700)" in format_concerns(inputs)[0]
    anchor = {"label": "TP53", "layer": "rna", "feature": "7157", "direction": "higher", "samples": 90}
    assert (
        "TP53 in trial"
        in format_concerns(replace_table(make_inputs(BETTER), "anchors", anchor | {"verdict": "opposite"}))[0]
    )


@pytest.mark.parametrize(
    ("keys", "event", "reason"),
    [
        ({}, make_entry("start", holdouts={"outside": IDENTITY}), None),
        ({}, make_entry("smoke"), None),
        ({}, make_entry("smoke", holdouts={"another": EARLIER}), None),
        ({"exploratory": "used in development."}, make_entry("smoke"), "the protocol says so (used in development)"),
        ({}, make_entry("smoke", holdouts={"outside": EARLIER}), "a smoke run predicted it"),
        ({}, make_entry("smoke", holdouts={"old name": IDENTITY}), "a smoke run predicted it"),
        (
            {},
            make_entry("start", EARLIER, holdouts={"old name": IDENTITY}),
            "a run under an earlier freeze predicted it",
        ),
    ],
)
def test_previously_predicted_holdout_is_exploratory(keys, event, reason):
    inputs = make_inputs(
        BETTER, cohorts={"trial": make_cohort(), "outside": make_cohort(trained_on="trial", **keys)}, ledger=[event]
    )
    assert format_concerns(inputs) == ([f"The holdout outside is exploratory, because {reason}."] if reason else [])
    assert (
        f"In the {'exploratory ' * bool(reason)}holdout outside the difference was +0.010" in format_headline(inputs)[1]
    )


@pytest.mark.parametrize(("high", "is_stated"), [(0.05, True), (0.027, False)])
def test_no_sample_size_is_given_for_a_gain_that_is_ruled_out(high, is_stated):
    inputs = make_inputs(UNCLEAR | {"high": high, "planning_gain": 0.03, "samples_to_decide": 560})
    assert ("About 560 samples" in format_headline(inputs)[0]) == is_stated


def test_the_answer_names_the_layer_that_was_selected_most_often():
    uses = [
        {"method": "best_layer", "layer": layer, "weight": weight, "lowest": 0, "highest": 1}
        for layer, weight in (("protein", 0.2), ("rna", 0.8))
    ]
    inputs = replace_table(make_inputs(UNCLEAR), "layer_use", *uses)
    assert "The best layer was rna in 80% of the fits." in format_headline(inputs)[1]
