import numpy as np
import pandas as pd
import pytest

from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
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

KEY = ["subject", "visit"]


def get_drops(cohort):
    return {step.reason: step.dropped for step in cohort.summary.flow[1:]}


def make_visits():
    return make_sample_table(24, subject=[f"R{row // 2:02}" for row in range(24)], visit=["early", "late"] * 12).assign(
        status=np.repeat(["ill", "well"], 12)
    )


@pytest.mark.parametrize(
    ("template", "options"),
    [("{} | {}", {}), ("{}_{}", {}), ("run.{}.at.{}.bam", {"id_pattern": r"run\.(\w+)\.at\.(\w+)"})],
)
def test_composite_id_matches_labels_of_a_layer(tmp_path, template, options):
    samples = make_visits()
    rna = make_layer(list(map(template.format, samples.subject, samples.visit, strict=True)))
    keys = {"group": "subject", "options": options | {"orientation": "features_in_rows"}}
    cohort = build_cohort(tmp_path, samples, {"rna": rna[::-1].T}, samples_keys={"id": KEY}, **keys)
    assert cohort.ids[:2] == ("R00 | early", "R00 | late")
    np.testing.assert_array_equal(cohort.layers["rna"], rna.to_numpy(np.float32))
    late = build_cohort(tmp_path, samples, {"rna": rna.T}, samples_keys={"id": KEY, "where": {"visit": "late"}}, **keys)
    np.testing.assert_array_equal(late.layers["rna"], rna[1::2].to_numpy(np.float32))


def test_composite_id_in_a_wide_table_and_a_join(tmp_path):
    samples = make_visits().assign(subject=np.arange(24) // 2, visit=[1, 2] * 12)
    samples[[*KEY, "status"]][::-1].to_csv(tmp_path / "labels.csv", index=False)
    samples[KEY].join(make_layer(samples.index, 2)).to_csv(tmp_path / "wide.csv", index=False)
    source = {"path": "wide.csv", "id": KEY, "join": {"path": "labels.csv"}}
    spec = write_cohort(tmp_path, samples) | {"group": "subject", "layers": {"rna": {"path": "wide.csv"}}}
    cohort = assemble_specs(tmp_path, main=spec | {"samples": source})["main"]
    assert cohort.features["rna"] == ("g000", "g001")
    assert cohort.y[:, 0].tolist() == [int(sample_id.split()[0]) < 6 for sample_id in cohort.ids]
    with assert_rejected("samples.identifying"):
        assemble_specs(tmp_path, main=spec | {"group": "@row", "samples": source | {"where": {"subject": 1}}})
    with assert_rejected("samples.join_key"):
        assemble_specs(tmp_path, main=spec | {"samples": source | {"join": {"path": "labels.csv", "id": "subject"}}})


@pytest.mark.parametrize(
    ("columns", "order", "phrase"),
    [
        ({"subject": "subject"}, np.r_[0:24:2, 1:24:2], "22 of 24"),
        ({"subject": "donor"}, np.r_[0:24:2, 1:24:2], "'donor'"),
        ({"number": "number"}, np.arange(24)[::-1], "24 of 24"),
        ({"subject": "subject", "visit": "visit"}, np.arange(24) ^ 1, "'visit'"),
    ],
)
def test_matching_by_position_is_rejected_if_a_shared_column_disagrees(tmp_path, columns, order, phrase):
    samples = make_visits().assign(number=np.arange(24) // 2)
    options = {"ignore": list(columns.values())}
    spec = write_cohort(tmp_path, samples, samples_keys={"id": "@row"}, group="subject", options=options)
    layer = samples[list(columns)].rename(columns=columns).join(make_layer(samples.index))
    layer.iloc[order].to_csv(tmp_path / "main_rna.csv", index=False)
    with assert_rejected("ids.misaligned", phrase, "main_rna.csv"):
        assemble_specs(tmp_path, main=spec)
    layer.to_csv(tmp_path / "main_rna.csv", index=False)
    assert assemble_specs(tmp_path, main=spec)["main"].summary.samples == 24


def test_rows_that_agree_in_every_used_column_are_one_sample(tmp_path):
    samples = make_sample_table()
    rows = pd.concat([samples.assign(therapy="drug"), samples[:5].assign(therapy="surgery")])
    layers = {"rna": make_layer(samples.index)}
    cohort = build_cohort(tmp_path, rows, layers)
    assert (cohort.ids, get_drops(cohort)) == (tuple(samples.index), {"repeats another row of its id": 5})
    with assert_rejected("ids.repeated", "5 ids", "'therapy'"):
        build_cohort(tmp_path, rows, layers, subgroups="therapy")


@pytest.mark.parametrize("options", [{}, {"id": "id"}])
def test_repeated_rows_of_a_wide_table_must_agree_in_the_layer(tmp_path, options):
    wide = make_sample_table().join(make_layer(make_sample_table().index)).iloc[[*range(12), 3]]
    layers = {"layers": {"rna": {"path": "main_samples.csv", **options}}}
    assert assemble_specs(tmp_path, main=write_cohort(tmp_path, wide, {}) | layers)["main"].summary.samples == 12
    wide.iloc[-1, -1] += 1
    with assert_rejected("ids.repeated", "S-003"):
        assemble_specs(tmp_path, main=write_cohort(tmp_path, wide, {}) | layers)


def test_repeats_of_dropped_samples_are_ignored(tmp_path):
    samples = make_sample_table()
    samples.loc["S-000", "status"] = None
    rows = pd.concat([samples, pd.DataFrame({"status": ["ill", "well"]}, pd.Index(["x", "x"], name="id"))])
    cohort = build_cohort(tmp_path, rows, {"rna": make_layer([*samples.index, "S-000"])})
    assert get_drops(cohort) == {"status is blank": 1, "has no layer": 2}


def test_repeated_rows_of_a_join_agree_or_are_selected(tmp_path):
    samples = make_sample_table()
    rows = pd.concat([samples.assign(visit=1, arm="a"), samples.assign(visit=2, arm="a", status="unsure")])
    rows.to_csv(tmp_path / "visits.csv")
    join, unlabelled = {"join": {"path": "visits.csv"}}, samples.drop(columns="status").assign(age=1)
    assert build_cohort(tmp_path, samples, samples_keys=join, batch="arm").summary.samples == 12
    selected = build_cohort(tmp_path, unlabelled, samples_keys=join | {"where": {"visit": 1}})
    assert selected.y[:, 0].tolist() == [1, 0] * 6
    outcome = {"column": "status", "positive": "ill", "negative": "well", "exclude": "unsure"}
    with assert_rejected("ids.repeated", "visits.csv", "'status'"):
        build_cohort(tmp_path, unlabelled, samples_keys=join, outcome=outcome)


def test_numeric_subject_column_must_be_the_group(tmp_path):
    samples = make_sample_table(48, studyid=np.arange(48) // 4).assign(status=np.repeat(["ill", "well"] * 6, 4))
    with assert_rejected("group.split_subjects", "12 of the 12", 'group = "studyid"'):
        build_cohort(tmp_path, samples)
    grouped = build_cohort(tmp_path, samples, group="studyid")
    assert (grouped.summary.groups, get_notes(grouped)) == (12, {})
    assert get_notes(build_cohort(tmp_path, samples, ungrouped="studyid")) == {}


@pytest.mark.parametrize(("name", "is_reported"), [("patient_id", True), ("kit_id", False), ("patient_age", False)])
def test_split_column_unrelated_to_the_outcome_warns_only_for_subjects(tmp_path, name, is_reported):
    cohort = build_cohort(tmp_path, make_sample_table(48, **{name: np.arange(48) // 4}))
    assert ("group.split_subjects" in get_notes(cohort)) == is_reported


def test_tcga_normal_tissue_is_reported_until_types_are_selected(tmp_path):
    patients = [f"TCGA-QQ-{row % 10:04}" for row in range(14)]
    ids = pd.Index([f"{patient}-{'01A' if row < 10 else '11A'}" for row, patient in enumerate(patients)], name="id")
    samples = make_sample_table(14, who=patients).set_axis(ids)
    assert "4 of the 14" in get_notes(build_cohort(tmp_path, samples, group="who"))["samples.mixed_tissues"].message
    assert "4 of the 10 TCGA patients" in get_notes(build_cohort(tmp_path, samples))["group.split_subjects"].message
    tumours = build_cohort(tmp_path, samples, samples_keys={"tcga_sample_types": "01"})
    assert (get_drops(tumours), get_notes(tumours)) == ({"TCGA sample type is not 01": 4}, {})
    assert get_notes(build_cohort(tmp_path, samples.assign(status=["ill"] * 10 + ["well"] * 4), group="who")) == {}


def test_commented_row_is_in_the_flow(tmp_path):
    spec = write_cohort(tmp_path, make_sample_table())
    path = tmp_path / "main_samples.csv"
    path.write_text(path.read_text().replace("S-004", "# S-004"))
    flow = assemble_specs(tmp_path, main=spec)["main"].summary.flow
    assert [(step.dropped, step.remaining) for step in flow] == [(0, 12), (1, 11)]


def test_frozen_cohort_is_not_rejected_by_later_checks(tmp_path):
    samples = make_sample_table(
        48, studyid=np.arange(48) // 4, site=["NA", "EU"] * 24, months=np.arange(48) // 4, cens=1
    )
    outcome = {"time": "months", "event": "cens"}
    spec = write_cohort(tmp_path, samples, task="survival", outcome=outcome, subgroups="site")
    declared = spec | {
        "samples": spec["samples"] | {"missing_values": {"site": "NA"}},
        "outcome": outcome | {"positive": 1, "uncensored": True},
        "ungrouped": "studyid",
    }
    expected = assemble_specs(tmp_path, main=declared)["main"]
    [(_, actual)] = assemble_cohorts(make_protocol({"main": spec}), Fetcher(tmp_path), {"main": expected.summary})
    assert actual.identity == expected.identity
