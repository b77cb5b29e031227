import hashlib
import html
import io
import json
import os
import re
import shutil

import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

import omicfreeze
from omicfreeze import env
from omicfreeze.audit.archives import INDEX
from omicfreeze.audit.files import iter_files
from omicfreeze.store import filesystem, layout
from tests.audit.forging import change_record, get_findings, read_members, reseal_study
from tests.studies import append_text, get_finding_codes, replace_text, write_cohort, write_study


def read_identifiers(study):
    tables = [pd.read_csv(path) for path in study.glob("*_samples.csv")]
    return {value for table in tables for value in (*table["id"], *table["patient"])}


def decode_member(name, content):
    if name.endswith(".whl"):
        return b"\n".join(read_members(io.BytesIO(content)).values()).decode()
    return pd.read_parquet(io.BytesIO(content)).to_csv() if name.endswith(".parquet") else content.decode()


def test_the_protocol_archive_is_the_same_before_and_after_the_run_and_in_another_directory(plain, study):
    after = omicfreeze.export(study, kind="protocol", out=study / "after.zip")
    assert after.read_bytes() == (plain.parent / "before.zip").read_bytes()


def test_the_audit_archive_is_deterministic_and_holds_exactly_the_sealed_files(archives, amended):
    (amended / "results/.DS_Store").touch()
    os.utime(amended / layout.LEDGER_FILE, (0, 0))
    second_archive = omicfreeze.export(amended, kind="audit", out=amended / "again.zip")
    assert second_archive.read_bytes() == archives["audit"].read_bytes()
    sealed = {name for name in iter_files(amended) if "/" in name and not name.endswith((".DS_Store", ".pyc"))}
    members = read_members(second_archive)
    assert members.keys() == sealed | {layout.LEDGER_FILE, "README.md", INDEX}
    assert b"outcome by row position" in members["README.md"]


@pytest.mark.parametrize("kind", ["audit", "protocol"])
def test_an_archive_lists_every_member_and_holds_no_id_value_or_local_path(archives, finished, kind):
    members = read_members(archives[kind])
    entries = json.loads(members[INDEX])["files"]
    assert {name: pin["sha256"] for name, pin in entries.items()} == {
        name: hashlib.sha256(content).hexdigest() for name, content in members.items() if name != INDEX
    }
    text = "\n".join(name + decode_member(name, content) for name, content in members.items())
    rows = [line.split(",", 1)[1] for line in (finished / "main_rna.csv").read_text().splitlines()[1:]]
    local_paths = [finished.name, str(finished.parent), str(env.PACKAGE_DIRECTORY.parent)]
    assert str(finished) in (finished / layout.PROTOCOL_FILE).read_text()
    assert [secret for secret in (*read_identifiers(finished), *rows, *local_paths) if secret in text] == []


def test_the_protocol_archive_holds_no_outcome_and_no_result(archives, finished):
    members = read_members(archives["protocol"])
    assert {name for name in members if not name.startswith(("code/", "schemas/"))} == {
        *("README.md", "CITATION.cff", ".zenodo.json", "protocol.toml", "registry.csv", INDEX),
        *("requirements.txt", "pylock.toml"),
        *(layout.MANIFEST_FILE, "freeze/methods/mean.py"),
    }
    text = b"".join(content for name, content in members.items() if not name.startswith("code/")).decode()
    estimates = re.findall(r"\d\.\d{12,}", (finished / "results/metrics.csv").read_text())
    assert len(estimates) > 100
    assert [estimate for estimate in estimates if estimate in text] == []
    assert {f"code/omicfreeze/{name}" for name in ("cli/commands.py", "report/templates/page.html")} < members.keys()


def test_the_protocol_archive_holds_the_entire_package(archives):
    package = {f"code/omicfreeze/{name}" for name in iter_files(env.PACKAGE_DIRECTORY) if "__pycache__" not in name}
    assert package - read_members(archives["protocol"]).keys() == set()


@pytest.mark.parametrize(("column", "code"), [("id", "protocol.bad_value"), ("patient", "samples.identifying")])
def test_a_protocol_that_names_participants_is_never_deposited(tmp_path, column, code):
    entries = pd.read_csv(write_study(tmp_path) / "main_samples.csv")[column].unique()[1:].tolist()
    replace_text(tmp_path / layout.PROTOCOL_FILE, 'id = "id" }', f'id = "id", where = {{ {column} = {entries} }} }}')
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.freeze(tmp_path)
    assert get_finding_codes(raised) == {code}


def test_the_deposited_protocol_and_the_sources_give_the_same_freeze_of_a_public_cohort(tmp_path):
    omicfreeze.freeze(original := write_study(tmp_path / "original", keys="public = true"))
    members = read_members(omicfreeze.export(original, kind="protocol", out=original / "deposit.zip"))
    (tmp_path / layout.PROTOCOL_FILE).write_bytes(members[layout.PROTOCOL_FILE])
    registry = pd.read_csv(io.BytesIO(members["registry.csv"]))
    for name, digest in zip(registry["file"], registry["sha256"], strict=True):
        assert filesystem.hash_file(shutil.copy(original / name, tmp_path / name)) == digest
    assert omicfreeze.freeze(tmp_path) == filesystem.hash_bytes(members[layout.MANIFEST_FILE])


def test_the_documents_come_from_the_protocol_and_keep_its_text_as_text(tmp_path, plain):
    title, authors = 'A <b>bold</b> [claim](x): "é" | *all*', ["The Example Consortium"]
    write_study(tmp_path)
    replace_text(tmp_path / layout.PROTOCOL_FILE, 'title = "A tiny study"', f"title = '{title}'\nauthors = {authors}")
    replace_text(tmp_path / layout.PROTOCOL_FILE, "seed = 7", 'seed = 7\ndescription = "One\\n# <script>"')
    freeze_id = omicfreeze.freeze(tmp_path)
    members = read_members(omicfreeze.export(tmp_path, kind="protocol", out=tmp_path / "deposit.zip"))
    citation, zenodo = yaml.safe_load(members["CITATION.cff"]), json.loads(members[".zenodo.json"])
    assert citation["title"] == zenodo["title"] == title
    assert citation["authors"] == zenodo["creators"] == [{"name": authors[0]}]
    assert citation["identifiers"][0]["value"] == freeze_id
    page = MarkdownIt().render(members["README.md"].decode())
    assert f"<h1>Pre-registration: {html.escape(title)}</h1>" in page
    assert "<li>late_fusion minus single_linear in main, by auroc.\nIt compares combining layers with" in page
    assert "<script>" not in page + zenodo["description"]
    unsigned = json.loads(read_members(plain.parent / "before.zip")[".zenodo.json"])
    assert (unsigned["creators"], unsigned["license"]) == ([{"name": "anonymous"}], "cc-by-4.0")


def test_citation_files_are_valid_with_control_characters_blank_authors_and_another_licence(tmp_path):
    title = "bell \a, delete \x7f, next line \x85, \x9f, separator \u2028, non-character \uffff"
    settings = f'title = {json.dumps(title)}\nauthors = [" "]\nlicence = "CC0-1.0"'
    replace_text(write_study(tmp_path) / layout.PROTOCOL_FILE, 'title = "A tiny study"', settings)
    omicfreeze.freeze(tmp_path)
    members = read_members(deposit := omicfreeze.export(tmp_path, kind="protocol", out=tmp_path / "deposit.zip"))
    citation, zenodo = yaml.safe_load(members["CITATION.cff"]), json.loads(members[".zenodo.json"])
    assert citation["title"] == zenodo["title"] == title
    assert citation["authors"] == zenodo["creators"] == [{"name": "anonymous"}]
    assert zenodo["license"] == "cc0-1.0"
    assert get_findings(deposit) == set()


def test_code_other_than_the_frozen_is_not_deposited(study):
    change_record(study, layout.MANIFEST_FILE, lambda manifest: manifest["environment"]["code"].pop("tasks.py"))
    reseal_study(study)
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.export(study, kind="protocol", out=study / "deposit.zip")
    assert get_finding_codes(raised) == {"drift.code", "export.other_code"}


def test_a_corrupted_study_is_not_exported_and_no_file_is_left(study):
    before = set(study.iterdir())
    append_text(study / layout.REPORT_FILE, " ")
    with pytest.raises(omicfreeze.IntegrityError) as raised:
        omicfreeze.export(study, kind="audit", out=study / "audit.zip")
    assert get_finding_codes(raised) == {"file.changed", "export.unverified"}
    assert set(study.iterdir()) == before


@pytest.mark.parametrize(
    ("kind", "out", "code"),
    [
        ("folds", "main_rna.csv", "export.exists"),
        ("folds", "results/folds.csv", "export.sealed"),
        ("audit", ".", "export.folder"),
        ("protocols", "a.zip", "usage.kind"),
    ],
)
def test_an_invalid_export_is_rejected_and_leaves_the_study_valid(study, kind, out, code):
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.export(study, kind=kind, out=study / out)
    assert get_finding_codes(raised) == {code}
    assert get_findings(study) == set()


def test_folds_filled_with_predictions_are_read_back(tmp_path):
    extra_toml = (
        write_cohort(tmp_path, "grades", task="multiclass") + '[methods.elsewhere]\npredictions = "folds.csv"\n'
    )
    write_study(tmp_path, extra_toml=extra_toml)
    for path in tmp_path.glob("main_*.csv"):
        path.write_text(path.read_text().replace("main-sample", "=sample"))
    omicfreeze.freeze(tmp_path)
    with pytest.raises(omicfreeze.InputError, match="no results"):
        omicfreeze.export(tmp_path, kind="audit", out=tmp_path / "audit.zip")
    for _ in range(2):
        folds = pd.read_csv(path := omicfreeze.export(tmp_path, kind="folds", out=tmp_path / "folds.csv"))
    assert list(folds)[:5] == ["cohort", "id", "repeat", "fold", "row"]
    assert folds.iloc[:, 5:].isna().all(axis=None)
    assert folds["id"][folds["cohort"] == "main"].str.startswith("'=").all()

    truth = pd.concat(pd.read_csv(samples_path, index_col="id") for samples_path in tmp_path.glob("*_samples.csv"))
    truth = truth.loc[folds["id"].str.removeprefix("'")].reset_index()
    folds["prediction"] = (0.1 + 0.8 * (truth["status"] == "ill")).where(folds["cohort"] == "main")
    for code, grade in enumerate(["low", "middle", "high"]):
        folds[f"prediction_{code}"] = (0.1 + 0.7 * (truth["grade"] == grade)).where(folds["cohort"] == "grades")
    folds.sample(frac=1, random_state=0).to_csv(path, index=False)
    metrics = omicfreeze.run(tmp_path, jobs=1).metrics
    assert metrics.query("method == 'elsewhere' and metric == 'auroc'")["estimate"].tolist() == [1, 1]

    verification = omicfreeze.verify(tmp_path, refit=1)
    assert verification.ok
    assert any(line.startswith("refits of elsewhere") for line in verification.skipped)
    append_text(path, "\n")
    assert get_findings(tmp_path) == {("supplied.changed", "folds.csv")}
