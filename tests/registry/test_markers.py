import numpy as np
import pytest

from tests.registry.builders import assert_rejected, build_cohort, get_notes, make_sample_table


def make_table(*cells):
    return make_sample_table(column=np.resize(cells, 12))


@pytest.mark.parametrize(
    "cells",
    [
        ("NA", "EU"),
        ("NA", "Europe", "East Asia"),
        ("NA", "ZA", "KE"),
        ("NA", "APAC", "EMEA"),
        ("None", "1", "2"),
        ("null", "present"),
    ],
)
def test_marker_that_could_be_a_level_needs_a_declaration(tmp_path, cells):
    samples = make_table(*cells)
    with assert_rejected("samples.ambiguous_marker", repr(cells[0]), "levels = ", "missing_values = "):
        build_cohort(tmp_path, samples, subgroups="column")
    for key, expected in (("levels", cells), ("missing_values", cells[1:])):
        cohort = build_cohort(tmp_path, samples, subgroups="column", samples_keys={key: {"Column": cells[0]}})
        assert set(cohort.summary.subgroups["column"]) == set(expected)


def test_cells_that_become_missing_are_counted(tmp_path):
    samples = make_table("1.5", "NA", "-999.0", "?", "", "2")
    cohort = build_cohort(tmp_path, samples, covariates="column", samples_keys={"missing_values": {"column": -999}})
    np.testing.assert_array_equal(cohort.layers["covariates"][:6, 0], [1.5, *[np.nan] * 4, 2])
    note = get_notes(cohort)["samples.missing_markers"]
    assert note.message.endswith("'-999.0' (2), '?' (2), 'NA' (2).")
    assert not note.warning
    assert get_notes(build_cohort(tmp_path, samples)) == {}


def test_marker_as_a_class_and_as_a_filter(tmp_path):
    samples, levels = make_table("NA", "north", "south"), {"levels": {"column": "NA"}}
    outcome = {"column": "column", "positive": ["NA", "north"], "negative": "south"}
    with assert_rejected("samples.ambiguous_marker"):
        build_cohort(tmp_path, samples, outcome=outcome)
    assert build_cohort(tmp_path, samples, outcome=outcome, samples_keys=levels).summary.class_samples == (4, 8)
    filtered = build_cohort(tmp_path, make_table("NA", "", "EU"), samples_keys=levels | {"where": {"column": "NA"}})
    assert filtered.ids == ("S-000", "S-003", "S-006", "S-009")


def test_blank_cells_can_stand_for_a_class(tmp_path):
    samples, outcome = make_table("1", "", "NA"), {"column": "column"}
    with assert_rejected("outcome.empty_class", "fill_blanks"):
        build_cohort(tmp_path, samples, outcome=outcome)
    cohort = build_cohort(tmp_path, samples, outcome=outcome, samples_keys={"fill_blanks": {"column": 0}})
    assert cohort.y[:, 0].tolist() == [1, 0] * 4


def test_setting_for_an_unknown_column_is_rejected(tmp_path):
    with assert_rejected("samples.unknown_column", "'colum'"):
        build_cohort(tmp_path, make_table("a"), samples_keys={"levels": {"colum": "NA"}})


@pytest.mark.parametrize("cells", [("T1", "T2"), ("II", "III", "IV"), ("AA", "AG", "GG"), ("CR", "PR", "SD", "PD")])
def test_marker_among_stages_genotypes_and_responses_is_missing(tmp_path, cells):
    cohort = build_cohort(tmp_path, make_table("NA", *cells), subgroups="column")
    assert set(cohort.summary.subgroups["column"]) == set(cells)


@pytest.mark.parametrize("cells", [("-99", "40", "5000"), ("999", "40", "75"), ("-9", "0", "1")])
def test_numeric_code_in_a_covariate_needs_a_declaration(tmp_path, cells):
    samples = make_table(*cells)
    with assert_rejected("samples.ambiguous_marker", f'missing_values = {{ "column" = {cells[0]} }}'):
        build_cohort(tmp_path, samples, covariates="column")
    for key, expected in (("levels", float(cells[0])), ("missing_values", np.nan)):
        cohort = build_cohort(tmp_path, samples, covariates="column", samples_keys={key: {"column": cells[0]}})
        np.testing.assert_equal(cohort.layers["covariates"][0, 0], expected)


def test_numeric_code_in_an_outcome_is_rejected_unless_excluded_or_plausible(tmp_path):
    def count_samples(*cells, **keys):
        outcome = {"column": "column", **keys}
        return len(build_cohort(tmp_path, make_table(*cells), task="regression", outcome=outcome).ids)

    with assert_rejected("samples.ambiguous_marker", "-666"):
        count_samples(-666, 4.5, 5.1, 6)
    assert count_samples(-666, 4.5, 5.1, 6, exclude=-666) == 9
    assert count_samples(99, 20, 55, 80) == count_samples(-9, -5, 0, 3) == 12
