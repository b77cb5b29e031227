import numpy as np
import pandas as pd
import pytest

from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from tests.readers.builders import capture_finding, get_columns, read_annotation_content, read_layer
from tests.registry.builders import (
    assemble_specs,
    assert_rejected,
    build_cohort,
    get_notes,
    make_layer,
    make_protocol,
    make_sample_table,
    write_cohort,
)

SAMPLES = make_sample_table()
LAYER = make_layer(SAMPLES.index, 20)
NOISE = make_layer(SAMPLES.index, 3, seed=5)


def build_layer_cohort(directory, table, **options):
    return build_cohort(directory, SAMPLES, {"rna": table}, options=options)


def assert_layer_equals(cohort, expected):
    assert cohort.features["rna"] == tuple(sorted(expected))
    np.testing.assert_array_equal(cohort.layers["rna"], expected.sort_index(axis=1).to_numpy(np.float32))


def reassemble_cohort(directory, spec, summary):
    return dict(assemble_cohorts(make_protocol({"main": spec}), Fetcher(directory), {"main": summary}))["main"]


def test_composite_id_matches_rows_in_any_order(tmp_path):
    keys = {"subject": [f"P{row // 2}" for row in range(12)], "visit": np.resize([1, 2], 12)}
    layers = {"rna": LAYER.assign(**keys).set_index(["subject", "visit"]).iloc[::-1]}
    for options in ({}, {"id": list(keys)}):
        cohort = build_cohort(
            tmp_path, SAMPLES.assign(**keys), layers, options=options, samples_keys={"id": list(keys)}, group="subject"
        )
        assert_layer_equals(cohort, LAYER)


def test_repeated_sample_is_accepted_only_with_equal_values(tmp_path):
    cohort = build_layer_cohort(tmp_path, pd.concat([LAYER, LAYER[:2]]))
    assert_layer_equals(cohort, LAYER)
    assert get_notes(cohort)["layer.repeated_samples"].message.endswith(": 2.")
    with assert_rejected("ids.repeated"):
        build_layer_cohort(tmp_path, pd.concat([LAYER, LAYER[:2] + 1]))


def test_suffix_selects_features_and_the_others_are_reported(tmp_path):
    cohort = build_layer_cohort(tmp_path, LAYER.add_suffix("_rna").join(NOISE.add_suffix("_cnv")), suffix="_rna")
    assert_layer_equals(cohort, LAYER.add_suffix("_rna"))
    assert "'g000_cnv', 'g001_cnv', 'g002_cnv'." in get_notes(cohort)["layer.unselected"].message
    with assert_rejected("layer.prefix", "the suffix '_mut'"):
        build_layer_cohort(tmp_path, LAYER, suffix="_mut")


@pytest.mark.parametrize("name", ["Age", "age at visit", "MMSE score", "CRP [mg/L]", "is_female", "RunOrder"])
def test_clinical_column_is_left_out_unless_kept(tmp_path, name):
    table = LAYER.assign(**{name: NOISE.g000})
    cohort = build_layer_cohort(tmp_path, table)
    assert_layer_equals(cohort, LAYER)
    assert repr(name) in get_notes(cohort)["layer.clinical"].message
    assert_layer_equals(build_layer_cohort(tmp_path, table, keep=name), table)


@pytest.mark.parametrize("name", ["BMI1", "AGER", "Sex hormone-binding globulin", "_1_HEXADECANOL", "PC(16:0/18:1)"])
def test_molecule_is_not_taken_for_a_clinical_column(tmp_path, name):
    assert name in build_layer_cohort(tmp_path, LAYER.assign(**{name: NOISE.g000})).features["rna"]


def test_symbol_of_the_outcome_column_marks_clinical_columns(tmp_path):
    samples = LAYER.assign(_tau=NOISE.g000, _class=SAMPLES.status)
    outcome = {"column": "_class", "positive": "ill", "negative": "well"}
    spec = write_cohort(tmp_path, samples, outcome=outcome) | {"layers": {"rna": {"path": "main_samples.csv"}}}
    assert_layer_equals(assemble_specs(tmp_path, main=spec)["main"], LAYER)


@pytest.mark.parametrize("is_composition", [False, True])
def test_blanks_among_counts_need_the_key(tmp_path, is_composition):
    counts = ((LAYER - 8) * 90).round().clip(lower=0) + 0
    counts = counts.div(counts.sum(axis=1), axis=0) if is_composition else counts
    table = counts.where(counts > 0)
    with assert_rejected("layer.blanks", 'blanks = "zero"', 'blanks = "missing"'):
        build_layer_cohort(tmp_path, table)
    assert_layer_equals(build_layer_cohort(tmp_path, table.T, blanks="zero"), counts)
    assert_layer_equals(build_layer_cohort(tmp_path, table, blanks="missing"), table)
    assert_layer_equals(build_layer_cohort(tmp_path, table.astype(object).fillna("NA")), table)


@pytest.mark.parametrize("table", [LAYER.add_prefix("LFQ intensity "), LAYER * 1e5])
def test_zeros_among_intensities_are_reported_until_declared(tmp_path, table):
    table = table.mask(np.eye(12, 20, dtype=bool), 0)
    assert 'zeros = "missing"' in get_notes(build_layer_cohort(tmp_path, table))["layer.zeros"].message
    assert "layer.zeros" not in get_notes(build_layer_cohort(tmp_path, table, zeros="measured"))
    cohort = build_layer_cohort(tmp_path, table, zeros="missing")
    assert_layer_equals(cohort, table.where(table > 0))
    assert get_notes(cohort)["layer.zeros_missing"].message.endswith(": 12.")


@pytest.mark.parametrize("transpose", [False, True])
def test_every_marker_is_counted_and_named(tmp_path, transpose):
    table, expected = LAYER.astype(object), LAYER.copy()
    for row, marker in enumerate(["NA", "NA", "-", "n.a.", "<LOD", -999.0, ""]):
        table.iloc[row, row + 1], expected.iloc[row, row + 1] = marker, np.nan
    cohort = build_layer_cohort(tmp_path, table.T if transpose else table, missing_values=["<LOD", -999])
    assert_layer_equals(cohort, expected)
    summary = "'-' (1), '-999' (1), '<LOD' (1), 'NA' (2), 'n.a.' (1)."
    assert get_notes(cohort)["layer.missing_markers"].message == f"Layer rna: Cells read as missing: {summary}"


@pytest.mark.parametrize(("marker", "level"), [("NA", "EU"), ("null", "present")])
def test_marker_that_could_be_a_level_needs_a_key(tmp_path, marker, level):
    table = NOISE.assign(kind=np.repeat([marker, level], 6))
    with assert_rejected("layer.ambiguous_marker", f'levels = "{marker}"'):
        build_layer_cohort(tmp_path, table)
    assert f"kind={marker}" in build_layer_cohort(tmp_path, table, levels=marker).features["rna"]
    assert np.isnan(build_layer_cohort(tmp_path, table, missing_values=marker).layers["rna"]).sum() == 6


@pytest.mark.parametrize("separator", ["|", "; "])
def test_nested_ranks_are_reduced_to_one(tmp_path, separator):
    species = LAYER.iloc[:, :6].set_axis([f"k__B|g__G{i // 2}|s__S{i}" for i in range(6)], axis=1)
    genera = species.T.groupby(lambda name: name.rpartition("|")[0]).sum().T
    species, genera = (table.rename(columns=lambda name: name.replace("|", separator)) for table in (species, genera))
    stacked = species.join(genera).assign(k__B=species.sum(axis=1))
    cohort = build_layer_cohort(tmp_path, stacked.T)
    assert_layer_equals(cohort, species)
    assert get_notes(cohort)["layer.ranks"].warning
    assert_layer_equals(build_layer_cohort(tmp_path, stacked, rank="genus"), genera)
    assert_layer_equals(build_layer_cohort(tmp_path, stacked, rank="all"), stacked)
    unassigned = species.join(genera / 100)
    assert_layer_equals(build_layer_cohort(tmp_path, unassigned), unassigned)
    with assert_rejected("layer.rank", "f__NAME"):
        build_layer_cohort(tmp_path, stacked, rank="family")


def test_batches_are_rejected_as_layers_and_stacked_with_append(tmp_path):
    spec = write_cohort(tmp_path, SAMPLES, {"rna": LAYER[:5], "more": LAYER[5:].drop(columns="g003").T})
    with assert_rejected("layer.batches", "`append`", "`trained_on`"):
        assemble_specs(tmp_path, main=spec)
    spec["layers"] = {"rna": {"path": "main_rna.csv", "append": "main_more.csv"}}
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    assert_layer_equals(cohort, LAYER.drop(columns="g003"))
    assert "'g003'" in get_notes(cohort)["layer.unshared_features"].message
    assert cohort.summary.sources["layers.rna.append.0"].name == "main_more.csv"
    assert reassemble_cohort(tmp_path, spec, cohort.summary).summary.layers == cohort.summary.layers
    spec["layers"]["rna"]["absent"] = "zero"
    expected = LAYER.assign(g003=LAYER.g003.where(np.arange(12) < 5, 0))
    assert_layer_equals(assemble_specs(tmp_path, main=spec)["main"], expected)


def test_last_feature_named_total_is_kept_except_by_the_old_parser(tmp_path):
    table = LAYER.assign(Total=NOISE.g000)
    spec = write_cohort(tmp_path, SAMPLES, {"rna": table.T})
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    assert_layer_equals(cohort, table)
    sources = {
        key: pin.model_copy(update={"dialect": pin.dialect.model_copy(update={"reader_version": None})})
        for key, pin in cohort.summary.sources.items()
    }
    assert_layer_equals(
        reassemble_cohort(tmp_path, spec, cohort.summary.model_copy(update={"sources": sources})), LAYER
    )
    assert_layer_equals(build_layer_cohort(tmp_path, LAYER.assign(Total=LAYER.sum(axis=1)).T), LAYER)


def test_repeated_descriptions_are_not_feature_ids(tmp_path):
    content = "Name,Probe,S1,S2\nunnamed transcript,p1,1,2\nunnamed transcript,p2,3,4\nkinase a,p3,5,6\n"
    layer = read_layer(tmp_path, content, duplicates="mean")
    assert (get_columns(layer), layer.other_columns) == ({"p1": [1, 2], "p2": [3, 4], "p3": [5, 6]}, ("Name",))
    symbols = read_layer(tmp_path, content.replace(" ", ""), duplicates="mean")
    assert get_columns(symbols) == {"kinasea": [5, 6], "unnamedtranscript": [2, 3]}


def test_class_row_under_the_header_is_the_outcome(tmp_path):
    spec = write_cohort(tmp_path, SAMPLES)
    SAMPLES.join(LAYER).T.rename_axis("id").to_csv(tmp_path / "main_samples.csv")
    spec["layers"] = {"rna": {"path": "main_samples.csv"}}
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    assert_layer_equals(cohort, LAYER)
    assert cohort.y[:, 0].tolist() == [1, 0] * 6
    assert reassemble_cohort(tmp_path, spec, cohort.summary).summary.layers == cohort.summary.layers


def test_long_table_may_be_its_own_sample_table(tmp_path):
    spec = write_cohort(tmp_path, SAMPLES.join(LAYER.melt(ignore_index=False)), {})
    spec["layers"] = {"rna": {"path": "main_samples.csv", "id": "id", "feature_id": "variable", "value": "value"}}
    assert_layer_equals(assemble_specs(tmp_path, main=spec)["main"], LAYER)


def test_tables_without_a_header_need_header_line_zero(tmp_path):
    SAMPLES.to_csv(tmp_path / "labels.csv", header=False, index=False)
    NOISE.to_csv(tmp_path / "rna.csv", header=False, index=False)
    spec = write_cohort(
        tmp_path, SAMPLES, group="@row", outcome={"column": "@1", "positive": "ill", "negative": "well"}
    )
    spec |= {"samples": {"path": "labels.csv", "id": "@row"}, "layers": {"rna": {"path": "rna.csv"}}}
    for source in (spec["samples"], spec["layers"]["rna"]):
        with assert_rejected("table.header", "header_line = 0", source["path"]):
            assemble_specs(tmp_path, main=spec)
        source["header_line"] = 0
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    assert_layer_equals(cohort, NOISE.set_axis(["@1", "@2", "@3"], axis=1))
    assert cohort.y[:, 0].tolist() == [1, 0] * 6


def test_numeric_header_is_accepted_if_declared_or_a_default_range(tmp_path):
    assert read_layer(tmp_path, "0,1\n5,6\n7,8\n", id="@row").features == ("0", "1")
    assert capture_finding(read_layer, tmp_path, "0.5,1.5\n5,6\n7,8\n", id="@row").code == "table.header"
    assert read_layer(tmp_path, "0.5,1.5\n5,6\n7,8\n", id="@row", header_line=1).features == ("0.5", "1.5")


def test_assumed_encoding_is_reported_with_the_decoded_text(tmp_path):
    content = "id,Łódź\nS1,1\nS2,2\n".encode("cp1250")
    for read in (read_layer, read_annotation_content):
        (note,) = read(tmp_path, content).notes
        assert (note.code, note.warning, "£ódŸ" in note.message) == ("file.assumed_encoding", True, True)
        assert not read(tmp_path, content, encoding="cp1250").notes


def test_commented_row_with_a_blank_cell_is_counted(tmp_path):
    assert read_annotation_content(tmp_path, "id,a,b\nS1,1,2\n# S2,3,\nS3,4,5\n").comment_row_count == 1


def test_numeric_code_in_a_layer_needs_a_declaration(tmp_path):
    table = LAYER.copy()
    table.iloc[0, 0] = -999
    with assert_rejected("layer.ambiguous_marker", "missing_values = -999"):
        build_layer_cohort(tmp_path, table)
    assert_layer_equals(build_layer_cohort(tmp_path, table, missing_values=-999), table.replace(-999, np.nan))
    assert_layer_equals(build_layer_cohort(tmp_path, table, levels=-999), table)


@pytest.mark.parametrize("marker", ["NA", "-"])
def test_marker_in_place_of_zero_counts_is_reported_and_can_be_read_as_zero(tmp_path, marker):
    counts = (20 * (LAYER - 8)).round().clip(lower=0) + 0
    table = counts.astype(object).replace(0, marker)
    assert f'zero_values = "{marker}"' in get_notes(build_layer_cohort(tmp_path, table))["layer.blanks"].message
    assert "layer.blanks" not in get_notes(build_layer_cohort(tmp_path, table, missing_values=marker))
    for oriented in (table, table.T):
        assert_layer_equals(cohort := build_layer_cohort(tmp_path, oriented, zero_values=marker), counts)
        assert "layer.missing_markers" not in get_notes(cohort)


@pytest.mark.parametrize(("values", "is_warning"), [(np.arange(12) % 7 + 20, True), (NOISE.g000, False)])
def test_feature_unlike_the_others_is_named_until_declared(tmp_path, values, is_warning):
    table = LAYER.assign(MoCA=values)
    note = get_notes(build_layer_cohort(tmp_path, table))["layer.atypical_features"]
    assert ("'MoCA'" in note.message, note.warning) == (True, is_warning)
    assert "layer.atypical_features" not in get_notes(build_layer_cohort(tmp_path, table, keep="MoCA"))


def test_counts_and_rare_features_are_not_atypical(tmp_path):
    for table in ((100 * LAYER).round(), LAYER.assign(g100=0, g101=[1, *[0] * 11])):
        assert "layer.atypical_features" not in get_notes(build_layer_cohort(tmp_path, table))


def test_stacked_ranks_without_lineages_are_detected_by_their_totals(tmp_path):
    species = LAYER.add_prefix("s__")
    genera = pd.DataFrame({"g__A": species.iloc[:, :8].sum(axis=1), "g__B": species.iloc[:, 8:].sum(axis=1)})
    assert_layer_equals(build_layer_cohort(tmp_path, species.join(genera)), species)
    assert len(build_layer_cohort(tmp_path, species.join(genera[["g__A"]])).features["rna"]) == 21
