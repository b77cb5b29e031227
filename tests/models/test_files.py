import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.models import files
from tests.studies import get_finding_codes, invoke_cli

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models-1"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.zip")), ids=lambda path: path.stem)
def test_a_model_of_format_1_gives_its_recorded_predictions(path):
    """Never regenerate these files."""
    assert omicfreeze.verify(path).ok
    table = omicfreeze.predict(path, {name: FIXTURES / f"{name}.csv" for name in ("rna", "protein")}).table
    np.testing.assert_allclose(table["prediction"], pd.read_csv(FIXTURES / "expected.csv")[path.stem], rtol=1e-6)


def test_changing_any_byte_is_detected_or_changes_no_member(model, tmp_path):
    content, path = model.path.read_bytes(), tmp_path / "model"
    expected, detected_count = files.read_members(model.path), 0
    for offset in np.random.default_rng(0).choice(len(content), 150, replace=False):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :])
        try:
            assert files.read_members(path) == expected
        except omicfreeze.IntegrityError, omicfreeze.InputError:  # A damaged ZIP directory is not a model file.
            detected_count += 1
    assert detected_count > 75


def test_a_file_of_a_later_release_asks_for_an_upgrade(model, tmp_path):
    members = files.read_members(model.path)[1]
    graph = json.loads(members["graph.json"])
    graph["operators"][-1]["operator"] = "os.system"
    with (tmp_path / "model").open("wb") as file:
        files.write_members(file, members | {"graph.json": json.dumps(graph).encode()})
    with pytest.raises(omicfreeze.InputError, match="Upgrade omicfreeze"):
        files.read_model(tmp_path / "model")


def test_verify_accepts_the_model_id_or_the_freeze_id_and_no_other(study, model):
    freeze_id = omicfreeze.verify(model).freeze_id
    assert freeze_id == omicfreeze.freeze(study)
    statuses = [
        invoke_cli("verify", model.path, "--expect", each).returncode for each in (model.model_id, freeze_id, "0" * 64)
    ]
    assert statuses == [0, 0, 1]


def test_another_file_is_not_a_model(study):
    with pytest.raises(omicfreeze.InputError) as raised:
        omicfreeze.predict(study / "new_rna.csv", {})
    assert get_finding_codes(raised) == {"model.not_found"}


def append_doublings(operators):
    for _ in range(60):
        operators.append({"operator": "concatenate", "fields": {"sources": [{"operator": len(operators) - 1}] * 2}})


def append_nested_scopes(operators):
    """Each level evaluates the previous one twice, in scopes that share no cache."""
    for _ in range(60):
        fields = {"output": {"operator": len(operators) - 1}, "layers": [], "replacements": []}
        operators += [{"operator": "replace_layers", "fields": fields}] * 2
        sources = [{"operator": len(operators) - offset} for offset in (1, 2)]
        operators.append({"operator": "add", "fields": {"sources": sources}})


def append_wide_factors(operators):
    blocks = ("sources", "likelihoods", "centres", "spreads", "weights", "variances", "noise_precisions")
    operators.append({"operator": "project_factors", "fields": {"factor_count": 10**6} | {key: [] for key in blocks}})


@pytest.mark.parametrize("extend_graph", [append_doublings, append_nested_scopes, append_wide_factors])
def test_a_graph_that_needs_unbounded_memory_or_time_is_refused(model, extend_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("omicfreeze.models.limits.BASE_COLUMN_COUNT", 0)
    members = files.read_members(model.path)[1]
    extend_graph((graph := json.loads(members["graph.json"]))["operators"])
    with (tmp_path / "model").open("wb") as file:
        files.write_members(file, members | {"graph.json": json.dumps(graph).encode()})
    (finding,) = omicfreeze.verify(tmp_path / "model").findings
    assert (finding.code, "values per sample" in finding.message) == ("model.invalid", True)
