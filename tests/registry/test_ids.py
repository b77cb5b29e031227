import pytest
from hypothesis import given
from hypothesis import strategies as st

from omicfreeze.registry.ids import IdMatcher, find_id_indices
from tests.registry.builders import assert_rejected, build_cohort, get_notes, make_layer, make_sample_table


def match_ids(ids, labels, pattern=None):
    resolved = IdMatcher(ids, pattern).resolve_labels(labels, set(ids), "layer.csv")
    return find_id_indices(labels, resolved, ids, "layer.csv").tolist()


@pytest.mark.parametrize(
    ("sample_id", "label"),
    [
        ("C3L-00006", " c3l-00006 "),
        ("C3L-00006", "C3L.00006"),
        ("22 Rv1", "X22.Rv1"),
        ("007", "X7"),
        ("TCGA-3C-AAAU-01", "TCGA.3C.AAAU.01A.11R.A41B.07"),
        ("TCGA-3C-AAAU", "TCGA-3C-AAAU-01A"),
        ("TCGA-3C-AAAU-01", "TCGA-3C-AAAU"),
    ],
)
def test_variant_of_an_id_is_matched(sample_id, label):
    assert match_ids([sample_id, "other"], ["stranger", label]) == [1, -1]


@pytest.mark.parametrize(
    ("sample_id", "label"),
    [("S1", "S10"), ("B.1.11", "B.11.1"), ("1.1", "1.10"), ("TCGA-3C-AAAU-01", "TCGA-3C-AAAU-11")],
)
def test_another_sample_is_not_matched(sample_id, label):
    assert match_ids([sample_id, "other"], [label, "other"]) == [-1, 1]


@given(st.lists(st.text("aA1.-X", min_size=1, max_size=3), min_size=1, unique=True))
def test_exact_ids_always_match_themselves(ids):
    assert match_ids(ids, ids[::-1]) == list(range(len(ids)))[::-1]


@pytest.mark.parametrize(
    ("ids", "labels", "code"),
    [
        (["a-1", "a_1"], ["a.1"], "ids.ambiguous"),
        (["TCGA-3C-AAAU-01", "TCGA-3C-AAAU-11"], ["TCGA-3C-AAAU"], "ids.ambiguous"),
        (["TCGA-3C-AAAU", "TCGA-3C-AALI"], ["TCGA-3C-AAAU-01", "TCGA-3C-AALI-11"], "ids.ambiguous"),
        (["TCGA-3C-AAAU"], ["TCGA-3C-AAAU-01", "TCGA-3C-AAAU-06"], "ids.repeated"),
        (["S1"], ["S1", "s1"], "ids.repeated"),
    ],
)
def test_ambiguous_or_repeated_ids_are_rejected_with_examples(ids, labels, code):
    with assert_rejected(code, "layer.csv", labels[-1]):
        match_ids(ids, labels)


def test_the_suggested_pattern_takes_primary_tumours():
    assert match_ids(["TCGA-3C-AAAU"], ["TCGA-3C-AAAU-11A", "TCGA-3C-AAAU-01A"], "^(.{12}).01") == [1]


def test_unmatched_ids_are_rejected_until_a_pattern_maps_them(tmp_path):
    layers = {"rna": make_layer(make_sample_table().index + "_rna.bam").T}
    with assert_rejected("layer.no_match", "'S-000_rna.bam'", "'S-000'", "id_pattern"):
        build_cohort(tmp_path, make_sample_table(), layers)
    cohort = build_cohort(tmp_path, make_sample_table(), layers, options={"id_pattern": "(.*)_rna"})
    assert (cohort.summary.samples, get_notes(cohort)) == (12, {})


@pytest.mark.parametrize(
    ("label", "is_warning"),
    [("S11", True), ("S-011_rerun", True), ("run2_S-011", True), ("S-110", False), ("T-011", False)],
)
def test_unknown_sample_is_a_warning_only_if_it_resembles_an_unmatched_id(tmp_path, label, is_warning):
    samples = make_sample_table()
    cohort = build_cohort(tmp_path, samples, {"rna": make_layer([*samples.index[:11], label])})
    assert get_notes(cohort)["layer.unknown_samples"].warning == is_warning
