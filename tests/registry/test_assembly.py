import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.sources import list_cohort_sources
from tests.registry.builders import (
    STATUS,
    assemble_specs,
    assert_rejected,
    build_cohort,
    get_notes,
    make_layer,
    make_protocol,
    make_sample_table,
    write_cohort,
)


def get_flow(cohort):
    return [(step.reason, step.dropped, step.remaining) for step in cohort.summary.flow]


def test_overlapping_layers_are_joined_by_id_and_no_sample_is_lost_silently(tmp_path):
    samples = make_sample_table(300)
    layers = {
        "a": make_layer(samples.index[:266]),
        "b": make_layer([*samples.index[30:276], *(f"other{row}" for row in range(5))], seed=1)[::-1],
        "c": make_layer(samples.index[100:218], seed=2),
    }
    layers["a"].iloc[0, 0] = np.nan
    cohort = build_cohort(tmp_path, samples, layers)
    for name, table in layers.items():
        np.testing.assert_array_equal(cohort.layers[name], table.reindex(cohort.ids).to_numpy(np.float32))
    assert get_flow(cohort) == [("in the sample table", 0, 300), ("has no layer", 24, 276)]
    assert [layer.samples for layer in cohort.summary.layers.values()] == [266, 246, 118]
    assert cohort.summary.with_every_layer == 118
    assert cohort.summary.layers["a"].missing_share == pytest.approx(1 / 266 / 8)
    assert "5 of its 251" in get_notes(cohort)["layer.unknown_samples"].message
    complete = build_cohort(tmp_path, samples, layers, require="all", expected_samples=120)
    assert [step[1:] for step in get_flow(complete)] == [(0, 300), (34, 266), (30, 236), (118, 118)]
    assert "120 samples were expected, and 118" in get_notes(complete)["cohort.unexpected_size"].message


@settings(max_examples=10)
@given(st.permutations(range(12)), st.permutations(range(12)), st.permutations(range(8)), st.booleans())
def test_cohort_is_invariant_to_order_orientation_and_format(tmp_path, rows, layer_rows, columns, transposed):
    samples = make_sample_table(patient=np.arange(12) // 2, site=np.resize(list("xyz"), 12))
    rna, keys = make_layer(samples.index), {"group": "patient", "batch": "site", "options": {"transform": "clr"}}
    expected = build_cohort(tmp_path, samples, {"rna": rna, "protein": rna.iloc[2:] ** 2}, **keys)
    shuffled = rna.iloc[layer_rows, columns]
    layers = {"protein": rna.iloc[2:] ** 2, "rna": shuffled.T if transposed else shuffled}
    spec = write_cohort(tmp_path, samples.iloc[rows], layers, **keys)
    layers["protein"].to_parquet(tmp_path / "protein.parquet")
    spec["layers"]["protein"]["path"] = "protein.parquet"
    actual = assemble_specs(tmp_path, main=spec)["main"]
    assert (actual.ids, actual.features, actual.summary.layers) == (
        expected.ids,
        expected.features,
        expected.summary.layers,
    )
    assert list(actual.layers) == ["protein", "rna"]
    for array in ("y", "groups", "batches"):
        np.testing.assert_array_equal(getattr(actual, array), getattr(expected, array))


def test_where_filter_precedes_the_repeated_id_check(tmp_path):
    samples = pd.concat([make_sample_table(visit="1.0"), make_sample_table(visit="2")])
    cohort = build_cohort(
        tmp_path, samples, {"rna": make_layer(make_sample_table().index)}, samples_keys={"where": {"Visit": [1, 3]}}
    )
    assert get_flow(cohort)[1] == ("Visit is not 1 or 3", 12, 12)
    assert "'3'" in get_notes(cohort)["samples.unseen_value"].message
    with assert_rejected("ids.repeated", "12 ids", "S-000", "'visit'"):
        build_cohort(tmp_path, samples, {"rna": make_layer(make_sample_table().index)}, batch="visit")
    unflagged = build_cohort(
        tmp_path, make_sample_table(flag=["x"] * 2 + [None] * 10), samples_keys={"where": {"flag": "NA"}}
    )
    assert unflagged.summary.samples == 10
    with assert_rejected("cohort.empty", "'2' (12)"):
        build_cohort(tmp_path, samples, samples_keys={"where": {"visit": "third"}})


def test_the_outcome_comes_from_a_joined_patient_table(tmp_path):
    samples = make_sample_table(patient=[f"P{row // 2}" for row in range(12)]).drop(columns="status")
    (tmp_path / "patients.csv").write_text("status,who,arm\nill,P4,a\nwell,p0,a\nill,P1,a\nwell,P2,a\nill,P3,b\n")
    keys = {"join": {"path": "patients.csv", "id": "who", "on": "patient"}, "where": {"arm": "a"}}
    cohort = build_cohort(tmp_path, samples, group="patient", samples_keys=keys)
    assert cohort.y[:, 0].tolist() == [0, 0, 1, 1, 0, 0, 1, 1]
    assert cohort.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert "2 of 12" in get_notes(cohort)["samples.unjoined"].message
    assert list(cohort.summary.sources) == ["join.0", "layers.rna", "samples"]
    (tmp_path / "patients.csv").write_text("status,who,arm\nill,P1,a\nwell,P1,a\n")
    with assert_rejected("ids.repeated", "patients.csv"):
        build_cohort(tmp_path, samples, samples_keys=keys)


def test_unknown_column_error_suggests_the_closest_name(tmp_path):
    with assert_rejected("samples.unknown_column", "'respnse'", "Did you mean 'response'"):
        build_cohort(tmp_path, make_sample_table(response=1), outcome={"column": "respnse"})
    with assert_rejected("samples.unknown_column", "Did you mean 'transcripts:response'"):
        build_cohort(tmp_path, make_sample_table(**{"transcripts:response": 1}), outcome={"column": "response"})


def test_group_labels_are_normalized_and_required(tmp_path):
    cohort = build_cohort(tmp_path, make_sample_table(6, patient=["P1", "p1", "P 1", "P2", "07", "7"]), group="patient")
    assert cohort.groups.tolist() == [0, 0, 0, 1, 2, 2]
    assert not get_notes(cohort)["group.merged_spellings"].warning
    with assert_rejected("group.missing", "1 samples", "S-003"):
        build_cohort(tmp_path, make_sample_table(4, patient=["a", "b", "c", None]), group="patient")


@pytest.mark.parametrize("ids", ["id", "@row"])
def test_one_wide_table_never_leaks_its_design_columns(tmp_path, ids):
    wide = make_sample_table(died=np.resize([0, 1], 12), patient=np.arange(12) // 2, run=np.arange(12) % 3).drop(
        columns="status"
    )
    wide = wide.join(make_layer(wide.index, 3).add_prefix("rna_")).join(make_layer(wide.index, 2, 1).add_prefix("d"))
    wide.to_csv(tmp_path / "wide.csv", index=ids == "id")
    layers = {"all": {}, "rna": {"prefix": "rna_"}, "d": {"prefix": "d"}, "named": {"columns": ["died", "dg000"]}}
    spec = {
        "task": "binary",
        "samples": {"path": "wide.csv", "id": ids},
        "outcome": {"column": "DIED"},
        "group": "patient",
        "batch": "run",
        "layers": {name: {"path": "wide.csv", **keys} for name, keys in layers.items()},
    }
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    rna, others = ("rna_g000", "rna_g001", "rna_g002"), ("dg000", "dg001")
    assert cohort.features == {"all": others + rna, "d": others, "named": others[:1], "rna": rna}
    np.testing.assert_array_equal(cohort.layers["rna"], wide[list(rna)].to_numpy(np.float32))
    assert cohort.y[:, 0].tolist() == wide.died.tolist()


def test_long_table_layer_uses_the_rows_selected_by_where(tmp_path):
    ids = make_sample_table().index
    visits = [make_sample_table(visit=visit).join(make_layer(ids, seed=visit)) for visit in (1, 2)]
    spec = write_cohort(tmp_path, pd.concat(visits), {}, samples_keys={"where": {"visit": 2}})
    cohort = assemble_specs(tmp_path, main=spec | {"layers": {"rna": {"path": "main_samples.csv"}}})["main"]
    np.testing.assert_array_equal(cohort.layers["rna"], make_layer(ids, seed=2).to_numpy(np.float32))


def test_layer_excludes_copies_of_design_columns(tmp_path):
    samples = make_sample_table(patient=np.arange(12) // 2, g000=np.arange(12.0))
    rna = make_layer(samples.index, 1)
    cohort = build_cohort(tmp_path, samples, {"rna": rna.join(samples[["patient", "status"]])}, group="patient")
    assert cohort.features["rna"] == ("g000",)
    layers = {"namesake": rna, "copy": rna.assign(g000=samples.g000, g001=rna.g000)}
    cohort = build_cohort(tmp_path, samples, layers, task="regression", outcome={"column": "g000"})
    assert cohort.features == {"copy": ("g001",), "namesake": ("g000",)}


def test_matching_by_position_needs_equal_lengths(tmp_path):
    with assert_rejected("ids.row_count", "11 samples", "has 12"):
        build_cohort(
            tmp_path,
            make_sample_table(),
            {"rna": make_layer(make_sample_table(11).index)},
            samples_keys={"id": "@row"},
            group="@row",
        )


def test_covariates_subgroups_anchors_and_noise(tmp_path):
    samples = make_sample_table(age=[None, *range(40, 51)], sex=["F", "f", "m", None] * 3)
    anchors = [{"layer": "rna", "feature": feature, "direction": "lower"} for feature in ("G001", "absent")]
    keys = {"covariates": ["sex", "age"], "subgroups": "sex", "anchors": anchors, "analyses": ["noise_layer"]}
    cohort = build_cohort(tmp_path, samples, **keys)
    assert cohort.features["covariates"] == ("age", "sex=F", "sex=m")
    expected = [[np.nan, 1, 0], [40, 1, 0], [41, 0, 1], [42, np.nan, np.nan]]
    np.testing.assert_array_equal(cohort.layers["covariates"][:4], expected)
    assert (cohort.summary.subgroups, cohort.subgroups["sex"][:4].tolist()) == ({"sex": ("F", "m")}, [0, 0, 1, -1])
    assert [layer.role for layer in cohort.summary.layers.values()] == ["covariates", "noise", "omics"]
    assert cohort.layers["noise"].shape == (12, 8)
    np.testing.assert_array_equal(cohort.anchors, [cohort.layers["rna"][:, 1], np.full(12, np.nan)])
    assert "'absent'" in get_notes(cohort)["anchor.absent"].message


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"covariates": "Status"}, "covariate.outcome"),
        ({"covariates": "age"}, "covariate.mixed"),
        ({"subgroups": "age"}, "samples.level_count"),
        ({"covariates": "id"}, "samples.identifying"),
        ({"samples_keys": {"where": {"patient": ["P1", "P2"]}}, "group": "patient"}, "samples.identifying"),
        ({"options": {"ignore": "S-003"}}, "samples.identifying"),
        ({"subgroups": "patient", "group": "patient"}, "samples.identifying"),
    ],
)
def test_invalid_or_identifying_columns_are_rejected(tmp_path, keys, code):
    with assert_rejected(code):
        build_cohort(
            tmp_path,
            make_sample_table(age=[">89", *range(40, 51)], patient=[f"P{row // 2}" for row in range(12)]),
            **keys,
        )


def test_a_summary_holds_no_id_and_no_local_path(tmp_path):
    samples = make_sample_table(patient=[f"{'Pp'[row % 2]}erson{row // 2}" for row in range(12)])
    spec = write_cohort(
        tmp_path, samples, {"rna": make_layer([*samples.index[1:].str.lower(), "stranger"])}, group="patient"
    )
    spec["samples"]["path"] = str(tmp_path / "main_samples.csv")
    summary = assemble_specs(tmp_path, main=spec)["main"].summary
    assert len(summary.notes) == 3
    for secret in ("s-0", "erson", "stranger", tmp_path.name):
        assert secret not in summary.to_canonical_json().decode().lower()


def test_a_frozen_cohort_is_read_again_unchanged_and_a_variant_shares_it(tmp_path):
    protocol = make_protocol({"a_variant": {"like": "main"}, "main": write_cohort(tmp_path, make_sample_table())})
    cohorts = dict(assemble_cohorts(protocol, Fetcher(tmp_path)))
    assert list(cohorts) == ["main", "a_variant"]
    assert cohorts["a_variant"].layers["rna"] is cohorts["main"].layers["rna"]
    frozen = {name: cohort.summary for name, cohort in cohorts.items()}
    assert set(frozen["main"].sources) == set(list_cohort_sources(protocol.cohorts["main"]))
    reloaded = dict(assemble_cohorts(protocol, Fetcher(tmp_path), frozen, cohort_names=["a_variant"]))
    assert {name: cohort.summary for name, cohort in reloaded.items()} == {"a_variant": frozen["main"]}
    path = tmp_path / "main_rna.csv"
    path.write_text(path.read_text().replace("8", "9"))
    with assert_rejected("source.changed", "main_rna.csv"):
        dict(assemble_cohorts(protocol, Fetcher(tmp_path), frozen))


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"task": None, "outcome": None, "group": None}, "`task` is not set.*`outcome` is not set.*`group` is not set"),
        ({"task": "survival"}, "takes time, event.*not `column`"),
        ({"task": "regression"}, "not `positive`"),
        ({"outcome": STATUS | {"exclude": "ill"}}, "'ill' twice"),
        ({"like": "other"}, "cannot have `samples`, `layers`"),
        ({"synthetic": {}}, "reads no file"),
        ({"analyses": ["leave_batch_out"]}, "needs batch"),
        ({"anchors": [{"layer": "cna", "feature": "x", "direction": "lower"}]}, "the layers are rna"),
        ({"samples": {"path": "s.csv", "id": "id", "where": {"ID": "S1"}}}, "may hold no ids"),
        ({"layers": {"noise": {"path": "a"}}}, "Choose another"),
        ({"layers": {"rna": {}}}, "has no location"),
        ({"layers": {"rna": {"url": "http://127.0.0.1/a"}}}, "needs `sha256`"),
        ({"layers": {"rna": {"url": "file:///a", "sha256": "0" * 64}}}, "must start with http"),
        ({"layers": {"rna": {"url": "http://me:secret@127.0.0.1/a", "sha256": "0" * 64}}}, "no login"),
        ({"layers": {"rna": {"path": "a", "id_pattern": "("}}}, "not a regular expression"),
        ({"layers": {"rna": {"path": "a", "scale": "log2", "transform": "log2p1"}}}, "second logarithm"),
    ],
)
def test_conflicting_keys_raise_validation_error(tmp_path, change, pattern):
    with pytest.raises(ValidationError, match=pattern):
        CohortSpec.model_validate(write_cohort(tmp_path, make_sample_table(2)) | change)


def test_layer_with_only_design_columns_is_rejected(tmp_path):
    spec = write_cohort(tmp_path, make_sample_table(flag=1), {}, samples_keys={"where": {"flag": 1}})
    with assert_rejected("layer.no_features", "'flag'", "never features"):
        assemble_specs(tmp_path, main=spec | {"layers": {"flags": {"path": "main_samples.csv", "columns": "flag"}}})
