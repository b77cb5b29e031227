"""Forgeries with every digest and the ledger rewritten, which only checks of the content can detect."""

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.audit.documents import DEPOSIT_RENDERERS
from omicfreeze.store import filesystem, layout
from tests.audit.forging import change_record, change_table, get_findings, read_members, repack_archive, reseal_study
from tests.studies import replace_text

pytestmark = pytest.mark.usefixtures("shared_worker")

PREDICTIONS, FITS, COSTS = (layout.get_run_file(table, "main") for table in ("predictions", "fits", "costs"))
OUTER, INNER = (layout.get_partition_file("main", name) for name in ("outer", "inner"))
SAMPLES = layout.get_samples_file("main")


def change_first_row(column, change):
    """Return a function that applies `change` to `column` in the first row of a table."""

    def apply_change(table):
        table.loc[0, column] = change(table.loc[0, column])
        return table

    return apply_change


def flip_permuted_outcome(table):
    return table.assign(y=np.where(table.index == table.index[-1], 1 - table["y"], table["y"]))


def test_resealing_alone_is_no_finding(study):
    reseal_study(study)
    assert get_findings(study) == set()


@pytest.mark.parametrize(
    ("name", "change", "code"),
    [
        (PREDICTIONS, lambda table: table[1:], "predictions.missing"),
        (PREDICTIONS, lambda table: table[:0], "predictions.missing"),
        (PREDICTIONS, lambda table: pd.concat([table, table[:1]]), "predictions.duplicated"),
        (PREDICTIONS, change_first_row("method", lambda _: "another"), "predictions.unregistered"),
        (PREDICTIONS, change_first_row("row", lambda _: 2**62), "predictions.unregistered"),
        (PREDICTIONS, change_first_row("fold", lambda fold: (fold + 1) % 3), "predictions.fold"),
        (PREDICTIONS, change_first_row("group", lambda group: group + 1), "predictions.group"),
        (PREDICTIONS, change_first_row("y", lambda y: 1 - y), "predictions.outcome"),
        (PREDICTIONS, flip_permuted_outcome, "predictions.outcome"),
        (PREDICTIONS, change_first_row("prediction", lambda _: 1.5), "predictions.range"),
        (PREDICTIONS, change_first_row("prediction", lambda _: np.nan), "file.schema"),
        (PREDICTIONS, change_first_row("prediction", lambda _: np.inf), "file.schema"),
        (PREDICTIONS, change_first_row("repeat", lambda _: -1), "file.schema"),
        (PREDICTIONS, lambda table: table.astype({"row": str}), "file.schema"),
        (PREDICTIONS, lambda table: table.assign(method=1), "file.schema"),
        (PREDICTIONS, lambda table: table.drop(columns="group"), "file.schema"),
        (PREDICTIONS, lambda table: table.assign(id="someone"), "file.schema"),
        (FITS, lambda table: table[table["permutation"] < 2], "fits.missing"),
        (FITS, lambda table: pd.concat([table, table[:1]]), "fits.duplicated"),
        (FITS, change_first_row("permutation", lambda _: 3), "fits.unregistered"),
        (FITS, change_first_row("status", lambda _: "failed"), "fits.status"),
        (FITS, change_first_row("status", lambda _: "pending"), "file.schema"),
        (FITS, change_first_row("mask", lambda _: "0" * 64), "mask.mismatch"),
        (FITS, change_first_row("unit", lambda _: "no digest"), "file.schema"),
        (COSTS, lambda table: table[1:], "costs.missing"),
        (OUTER, change_first_row("fold", lambda fold: (fold + 1) % 3), "partition.group_split"),
        (OUTER, lambda table: table.assign(fold=np.tile(table["fold"][:48], 2)), "partition.identical_repeats"),
        (OUTER, lambda table: table[1:], "partition.incomplete"),
        (INNER, change_first_row("row", lambda _: 48), "partition.inner_outside"),
        (INNER, change_first_row("inner", lambda inner: 1 - inner), "partition.inner_group_split"),
        (SAMPLES, change_first_row("y", lambda _: 7.0), "samples.mismatch"),
        (SAMPLES, change_first_row("group", lambda _: 10**9), "samples.mismatch"),
        (SAMPLES, lambda table: table[:-1], "samples.mismatch"),
    ],
)
def test_a_forged_table_is_found_and_named(study, name, change, code):
    change_table(study, name, change)
    reseal_study(study)
    assert (code, name) in get_findings(study)


@pytest.mark.parametrize(
    ("name", "change", "code"),
    [
        ("metrics", change_first_row("estimate", lambda value: value + 1e-8), "results.mismatch"),
        ("metrics", change_first_row("estimate", lambda value: value + 1e-10), None),
        ("metrics", change_first_row("low", lambda _: np.nan), "results.mismatch"),
        ("contrasts", change_first_row("verdict", lambda _: "unfavourable"), "results.mismatch"),
        ("contrasts", change_first_row("verdict", lambda _: "splendid"), "file.invalid"),
        ("contrasts", lambda table: table[1:], "results.row_missing"),
        ("permutations", lambda table: pd.concat([table, table[:1]]), "results.row_added"),
    ],
)
def test_a_forged_result_is_found_by_recomputation(study, name, change, code):
    path = study / f"results/{name}.csv"
    change(pd.read_csv(path)).to_csv(path, index=False)
    reseal_study(study)
    assert get_findings(study) == ({(code, f"results/{name}.csv")} if code else set())


@pytest.mark.parametrize("name", [PREDICTIONS, INNER, "results/contrasts.csv", layout.REPORT_FILE])
def test_a_file_dropped_from_its_seal_is_found(study, name):
    (study / name).unlink()
    reseal_study(study)
    assert ("file.unsealed", name) in get_findings(study)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda manifest: manifest["contrasts"][1].update(primary=True), "manifest.contrasts"),
        (lambda manifest: manifest["contrasts"].pop(0), "manifest.contrasts"),
        (lambda manifest: manifest["cohorts"]["main"]["methods"].pop(), "manifest.methods"),
        (lambda manifest: manifest["cohorts"]["main"].update(repeats=10**12), "manifest.design"),
        (lambda manifest: manifest["cohorts"]["main"]["summary"].update(samples=10**12), "manifest.design"),
        (lambda manifest: manifest["cohorts"]["main"].update(stream="luckier"), "manifest.design"),
        (lambda manifest: manifest["cohorts"].clear(), "manifest.design"),
        (lambda manifest: manifest["procedures"].update(alarm="silent-1"), "procedure.unknown"),
        (lambda manifest: manifest["metrics"]["binary"].append("f1"), "manifest.metrics"),
        (lambda manifest: manifest["metrics"]["binary"].append("rmse"), "manifest.metrics"),
        (lambda manifest: manifest["metrics"]["binary"].append("brier"), "manifest.metrics"),
        (lambda manifest: manifest["metrics"]["binary"].reverse(), "manifest.metrics"),
        (lambda manifest: manifest["metrics"].clear(), "manifest.metrics"),
        (lambda manifest: manifest.update(format=99), "file.schema"),
        (lambda manifest: manifest["files"].update({"freeze/../protocol.toml": {}}), "file.unsafe_path"),
    ],
)
def test_a_forged_manifest_is_found(study, change, code):
    change_record(study, layout.MANIFEST_FILE, change)
    reseal_study(study)
    assert (code, layout.MANIFEST_FILE) in get_findings(study)


def test_a_changed_seed_no_longer_gives_the_sealed_permutations(study):
    change_record(study, layout.MANIFEST_FILE, lambda manifest: manifest["protocol"].update(seed=8))
    reseal_study(study)
    assert get_findings(study) == {("predictions.outcome", PREDICTIONS), ("drift.protocol", layout.PROTOCOL_FILE)}


def inflate_predictions(table):
    is_unpermuted = (table["method"] == "late_fusion") & (table["permutation"] == 0)
    return table.assign(
        prediction=np.where(is_unpermuted, 0.99 * table["prediction"] + 0.01 * table["y"], table["prediction"])
    )


def test_forged_predictions_with_matching_results_are_found_only_by_a_refit(study, tmp_path):
    change_table(study, PREDICTIONS, inflate_predictions)
    reseal_study(study)
    assert ("results.mismatch", "results/metrics.csv") in get_findings(study)
    omicfreeze.aggregate(study)
    archive = omicfreeze.export(study, kind="audit", out=tmp_path / "audit.zip")
    assert get_findings(archive) == set()
    # Six of the 24 units are forged, so any 19 include one.
    assert get_findings(archive, refit=19, mirror=study) == {("refit.mismatch", PREDICTIONS)}
    assert {code for code, _ in get_findings(archive, refit=1)} == {"source.not_in_mirror"}


def test_a_method_forged_as_failed_is_found_by_a_refit(study):
    def mark_failed(fits):
        fits.loc[fits["method"] == "single_linear", ["status", "code"]] = "failed", "method.exception"
        return fits

    change_table(study, FITS, mark_failed)
    change_table(study, PREDICTIONS, lambda table: table[table["method"] != "single_linear"])
    reseal_study(study)
    omicfreeze.aggregate(study)
    assert get_findings(study, refit=19) == {("refit.status", FITS)}


def test_a_refit_in_another_environment_passes_if_it_agrees_and_fails_if_it_does_not(study):
    def change_environment(manifest):
        manifest["environment"]["code"].update({"tasks.py": "0" * 64, "aggregation/tables.py": "0" * 64})
        manifest["environment"]["libraries"]["numpy"] = "1.0"

    change_record(study, layout.MANIFEST_FILE, change_environment)
    reseal_study(study)
    omicfreeze.aggregate(study)
    assert get_findings(study) == set()
    verification = omicfreeze.verify(study, refit=1)
    assert verification.ok
    assert "although the environment differs: numpy was 1.0 at the freeze" in verification.checked[-1]
    assert "1 file(s) of fitting code" in verification.checked[-1]
    change_table(study, PREDICTIONS, lambda table: table.assign(prediction=0.9 * table["prediction"]))
    reseal_study(study)
    omicfreeze.aggregate(study)
    mismatch, explanation = omicfreeze.verify(study, refit=1).findings
    assert (mismatch.code, explanation.code) == ("refit.mismatch", "refit.environment")
    assert "numpy==1.0" in explanation.message


def test_a_refit_finds_frozen_outcomes_that_the_sources_do_not_give(study):
    replace_text(study / "main_samples.csv", "ill", "well")

    def update_pin(manifest):
        source = manifest["cohorts"]["main"]["summary"]["sources"]["samples"]
        source.update(sha256=filesystem.hash_file(study / "main_samples.csv"), size=source["size"] + 1)

    change_record(study, layout.MANIFEST_FILE, update_pin)
    reseal_study(study)
    omicfreeze.aggregate(study)
    assert get_findings(study, refit=1) == {("source.outcomes", SAMPLES)}


def test_a_refit_runs_no_method_that_an_archive_names(archives, finished):
    verification = omicfreeze.verify(archives["audit"], refit=1000, mirror=finished)
    assert verification.ok
    assert "28 of 28 units" in verification.checked[-1]
    assert any(line.startswith("refits of mean") for line in verification.skipped)


@pytest.mark.parametrize(
    ("kind", "name", "content", "code"),
    [
        ("audit", "results/better.csv", b"", "file.unlisted"),
        ("protocol", "freeze/samples/main.parquet", b"", "file.unlisted"),
        ("protocol", "code/omicfreeze/aggregation/tables.py", b"", "drift.code"),
        ("protocol", OUTER, b"", "file.unlisted"),
        ("protocol", "freeze/methods/mean.py", b"", "file.changed"),
        ("protocol", "schemas/ledger.json", b"{}", "document.mismatch"),
        ("protocol", "schemas/added.json", b"{}", "document.mismatch"),
        *(("protocol", name, b"", "document.mismatch") for name in DEPOSIT_RENDERERS if name != layout.PROTOCOL_FILE),
        ("audit", "README.md", b"", "document.mismatch"),
    ],
)
def test_a_forged_member_is_found_despite_a_recomputed_index(archives, tmp_path, kind, name, content, code):
    assert get_findings(repack_archive(tmp_path / "forged.zip", read_members(archives[kind]) | {name: content})) == {
        (code, name)
    }


def test_a_deposit_with_another_protocol_or_other_unpinned_code_is_found(archives, tmp_path):
    edited = read_members(archives["protocol"]) | {layout.PROTOCOL_FILE: b"", "code/omicfreeze/cli/commands.py": b""}
    assert get_findings(repack_archive(tmp_path / "forged.zip", edited)) == {
        ("protocol.missing_key", layout.PROTOCOL_FILE),
        ("document.mismatch", layout.PROTOCOL_FILE),
        ("drift.code", "code/omicfreeze/"),
    }


def test_a_package_that_shadows_a_pinned_module_of_a_deposit_is_found(archives, tmp_path):
    edited = read_members(archives["protocol"]) | {"code/omicfreeze/aggregation/tables/__init__.py": b""}
    assert get_findings(repack_archive(tmp_path / "forged.zip", edited)) == {("drift.code", "code/omicfreeze/")}
