"""Run the code blocks of docs/tutorial-registration.md on the cohorts that it describes."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import omicfreeze
from omicfreeze.fault_injection.timestamp_authority import TimestampAuthority
from omicfreeze.store.layout import get_run_file
from tests.studies import get_finding_codes, invoke_cli

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial-registration.md").read_text()
QUICK_DESIGN = "\n[design]\nrepeats = 1\npermutations = 1\n"
"""The defaults only repeat the same fits."""


def read_code_blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, flags=re.MULTILINE | re.DOTALL))


def run_commands(script, variables):
    """Run each line of `script`, and assign the output of `NAME=$(COMMAND)` to `variables`."""
    for line in script.replace("\\\n", "").splitlines():
        assignment = re.fullmatch(r"(\w+)=\$\((.*)\)", line)
        program, *arguments = shlex.split(Template(assignment[2] if assignment else line).substitute(variables))
        result = invoke_cli(*arguments)
        assert (program, result.returncode) == ("omicfreeze", 0), result.stdout + result.stderr
        if assignment:
            variables[assignment[1]] = result.stdout.strip()


@pytest.fixture(scope="module")
def directory(shared_data, shared_worker, tmp_path_factory):
    """The working directory after the last command."""
    directory, authority = tmp_path_factory.mktemp("tutorial"), TimestampAuthority()
    for path in map(Path, read_code_blocks("text").splitlines()):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(shared_data / "franzosa_ibd" / path.relative_to("ibd"), directory / path)
    (directory / "ibd" / "protocol.toml").write_text(read_code_blocks("toml") + QUICK_DESIGN)
    authority.write_root(directory / "root.pem")
    with pytest.MonkeyPatch.context() as monkeypatch, authority.serve_requests() as url:
        monkeypatch.chdir(directory)
        run_commands(read_code_blocks("sh"), {"AUTHORITY": url})
    return directory


def test_the_predictions_equal_the_sealed_ones_and_detect_the_disease(directory):
    actual = pd.read_csv(directory / "predictions.csv", index_col="id")["prediction"].sort_index()
    sealed = pd.read_parquet(directory / "ibd" / get_run_file("predictions", "validation"))
    expected = sealed.query("method == 'joint_linear' and permutation == 0").sort_values("row")
    np.testing.assert_allclose(actual.to_frame(), expected.filter(like="prediction"), atol=1e-6)
    diagnoses = pd.read_csv(directory / "ibd" / "validation" / "samples.csv", index_col=0)["diseaseCat"]
    assert roc_auc_score(diagnoses[actual.index] != "Control", actual) > 0.8


def test_the_report_states_the_registration(directory):
    assert "obtained before any fit" in (directory / "ibd" / "results" / "report.html").read_text()


@pytest.mark.parametrize("name", ["deposit.zip", "model.zip"])
def test_a_published_file_has_no_sample_id_or_local_path(directory, name):
    with zipfile.ZipFile(directory / name) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert [text for text in ("PRISM.", "Validation.", str(directory)) if text.encode() in content] == []


@pytest.mark.parametrize(
    ("layer", "change"),
    [("metabolites", lambda table: table * 100), ("metabolites", lambda table: table / 100), ("species", np.log1p)],
)
def test_the_model_refuses_another_unit_or_a_further_logarithm(directory, layer, change):
    table = pd.read_csv(directory / "ibd" / "validation" / f"{layer}.csv.gz", index_col=0)
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.predict(directory / "model.zip", {layer: change(table)})
    assert get_finding_codes(raised) == {"predict.scale"}
