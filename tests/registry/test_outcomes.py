import numpy as np
import pytest

from tests.registry.builders import STATUS, assert_rejected, build_cohort, get_notes, make_layer, make_sample_table

SURVIVAL = {"time": "months", "event": "status"}


def build_with_outcome(directory, status, task="binary", outcome=STATUS, **columns):
    return build_cohort(directory, make_sample_table(len(status), status=status, **columns), task=task, outcome=outcome)


def test_labels_ignore_case_and_blank_or_excluded_samples_are_accounted_for(tmp_path):
    cohort = build_with_outcome(
        tmp_path, ["ILL", " well", "NA", "Unsure", "ill", ""], outcome=STATUS | {"exclude": "unsure"}
    )
    assert (cohort.ids, cohort.y.tolist()) == (("S-000", "S-001", "S-004"), [[1], [0], [1]])
    assert (cohort.summary.classes, cohort.summary.class_samples) == (("well", "ill"), (1, 2))
    assert [(step.reason, step.dropped) for step in cohort.summary.flow[1:]] == [
        ("status is blank", 2),
        ("status is an excluded value", 1),
    ]


@pytest.mark.parametrize(
    ("status", "labels"),
    [
        (["1.0", "0", "1"], {}),
        (["TRUE", "false", "True"], {}),
        (["2", "1.0", "2.00"], {"positive": 2.0, "negative": 1}),
        (["FALSE", "TRUE", "FALSE"], {"positive": False, "negative": True}),
        (["A", "a", "A"], {"positive": "A", "negative": "a"}),
    ],
)
def test_binary_labels_accept_numbers_booleans_and_text(tmp_path, status, labels):
    assert build_with_outcome(tmp_path, status, outcome={"column": "status", **labels}).y.tolist() == [[1], [0], [1]]


def test_classes_are_sorted_unless_they_are_listed(tmp_path):
    status = ["10", "9", "x", "9.0", "X"]
    inferred = build_with_outcome(tmp_path, status, "multiclass", {"column": "status"})
    assert (inferred.summary.classes, inferred.y[:, 0].tolist()) == (("9", "10", "X"), [1, 0, 2, 0, 2])
    listed = build_with_outcome(tmp_path, status, "multiclass", {"column": "status", "classes": ["x", 10, 9]})
    assert listed.y[:, 0].tolist() == [1, 2, 0, 2, 0]


def test_survival_takes_labelled_events(tmp_path):
    outcome = SURVIVAL | {"positive": "1:DECEASED", "negative": "0:LIVING"}
    cohort = build_with_outcome(
        tmp_path, ["1:DECEASED", "0:LIVING", "0:living"], "survival", outcome, months=[3.5, None, 0]
    )
    assert cohort.y.tolist() == [[3.5, 1], [0, 0]]
    assert cohort.summary.class_samples == (1, 1)


def test_a_measurement_keeps_its_precision_and_can_exclude_a_code(tmp_path):
    outcome = {"column": "status", "exclude": -999}
    assert build_with_outcome(tmp_path, [0.123456789012, -999, 2], "regression", outcome).y.tolist() == [
        [0.123456789012],
        [2],
    ]


@pytest.mark.parametrize(
    ("task", "outcome", "status", "code", "phrase"),
    [
        ("binary", STATUS, ["ill", "well", "odd", "odd", "?!"], "unlisted", "'odd' (2), '?!' (1)"),
        ("binary", STATUS, ["ill", "ill"], "empty_class", "'well'"),
        ("survival", SURVIVAL, ["1", "2"], "unlisted", "'2' (1)"),
        ("survival", SURVIVAL, ["0", "0"], "no_events", "positive"),
        ("survival", {"time": "status", "event": "months"}, ["-1", "4"], "negative_time", "'-1' (1)"),
        ("multiclass", {"column": "status"}, ["a", "b"], "class_count", "binary"),
        ("regression", {"column": "status"}, ["1", ">5", "inf"], "not_numeric", "'>5' (1), 'inf' (1)"),
        ("regression", {"column": "status"}, ["1", "1.0"], "constant", "every sample"),
    ],
)
def test_an_unusable_outcome_is_rejected_with_its_values(tmp_path, task, outcome, status, code, phrase):
    with assert_rejected(f"outcome.{code}", phrase, "main_samples.csv"):
        build_with_outcome(tmp_path, status, task, outcome, months=1)


def test_decimal_commas_are_read_beside_an_excluded_word(tmp_path):
    outcome = {"column": "status", "exclude": "unbekannt"}
    cohort = build_with_outcome(tmp_path, ["1,5", "unbekannt", "1.200,25", "1.300"], "regression", outcome)
    assert cohort.y[:, 0].tolist() == [1.5, 1200.25, 1300]


def test_an_excluded_event_code_never_drops_a_time_of_that_length(tmp_path):
    status = [0, 1, 9, 1, 0]
    with assert_rejected("outcome.ambiguous_exclusion", "lists 9", "'months'", "`where`"):
        build_with_outcome(tmp_path, status, "survival", SURVIVAL | {"exclude": 9}, months=[3, 9, 4, 20, 5])
    cohort = build_with_outcome(tmp_path, status, "survival", SURVIVAL | {"exclude": 9}, months=[3, 9, 9, 2, 5])
    assert cohort.y[:, 0].tolist() == [3, 2, 5]


@pytest.mark.parametrize(
    "status", [["Dead", "alive"], ["1:DECEASED", "0:LIVING"], ["event", "censored"], ["Yes", "no"]]
)
def test_status_words_need_no_lists(tmp_path, status):
    assert build_with_outcome(tmp_path, status, "survival", SURVIVAL, months=[2, 3]).y.tolist() == [[2, 1], [3, 0]]


@pytest.mark.parametrize("marker", ["", "--", "'--"])
def test_time_in_two_columns(tmp_path, marker):
    status = ["Dead", "Alive", "Dead", "Alive", "Dead"]
    columns = {"months": [5, marker, 7, marker, marker], "follow_up": [4, 20, marker, 30, 9]}
    cohort = build_with_outcome(tmp_path, status, "survival", SURVIVAL | {"censoring_time": "follow_up"}, **columns)
    assert cohort.y.tolist() == [[5, 1], [20, 0], [7, 1], [30, 0]]
    with assert_rejected("outcome.lost_class", "2 of the 2 censored", "`censoring_time`"):
        build_with_outcome(tmp_path, status, "survival", SURVIVAL, **columns)
    assert build_with_outcome(tmp_path, status, "survival", SURVIVAL | {"uncensored": True}, **columns).ids == (
        "S-000",
        "S-002",
    )


def test_losing_most_censored_samples_needs_a_declaration(tmp_path):
    status, months = [1] * 5 + [0] * 12, [*range(1, 7), *[None] * 11]
    with assert_rejected("outcome.lost_class", "11 of the 12"):
        build_with_outcome(tmp_path, status, "survival", SURVIVAL, months=months)
    cohort = build_with_outcome(tmp_path, status, "survival", SURVIVAL | {"drop_blank_times": True}, months=months)
    assert cohort.summary.class_samples == (1, 5)


def test_cohort_without_censoring_is_rejected(tmp_path):
    with assert_rejected("outcome.no_censoring", "uncensored = true", "fill_blanks"):
        build_with_outcome(tmp_path, [1, None, 1], "survival", SURVIVAL, months=[1, 2, 3])


@pytest.mark.parametrize("name", ["censorship", "CNSR", "is_alive"])
def test_censoring_indicator_needs_the_lists(tmp_path, name):
    samples, outcome = make_sample_table(2, months=[2, 3], **{name: [0, 1]}), {"time": "months", "event": name}
    with assert_rejected("outcome.event_direction", name):
        build_cohort(tmp_path, samples, task="survival", outcome=outcome)
    cohort = build_cohort(tmp_path, samples, task="survival", outcome=outcome | {"positive": 0, "negative": 1})
    assert (cohort.y.tolist(), get_notes(cohort)) == ([[2, 1], [3, 0]], {})
    swapped = build_cohort(tmp_path, samples, task="survival", outcome=outcome | {"positive": 1, "negative": 0})
    assert get_notes(swapped)["outcome.event_direction"].warning


def test_class_without_any_layer_must_be_excluded(tmp_path):
    samples = make_sample_table(status=np.resize(list("abcd"), 12))
    layers = {"rna": make_layer(samples.index[samples.status != "d"])}
    with assert_rejected("outcome.lost_class", "'d' (3)"):
        build_cohort(tmp_path, samples, layers, task="multiclass", outcome={"column": "status"})
    cohort = build_cohort(tmp_path, samples, layers, task="multiclass", outcome={"column": "status", "exclude": "d"})
    assert cohort.summary.classes == ("a", "b", "c")
