"""Screens, from `check` to `verify`: one table that declares many cohorts."""

import json
import shutil
import zipfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.errors import InputError, IntegrityError
from omicfreeze.execution.inputs import load_inputs
from omicfreeze.execution.layer_cache import get_layer_cache
from omicfreeze.execution.subsampling import _select_training_share
from omicfreeze.pipeline.manifest import draft_freeze
from omicfreeze.registry import layer_files
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze
from tests.studies import (
    QUICK_DESIGN,
    append_text,
    get_finding_codes,
    invoke_cli,
    list_fit_batches,
    replace_text,
    reuse_worker,
)

SAMPLE_COUNT = 60
ODD_VALUE = "../=b c"
LONG_KEYS = 'for_each = "drug"\noutcome.column = "auc"'
COHORT = """
[cohorts.{name}]
task = "{task}"
samples = {{ path = "{file}", id = "line" }}
group = "line"
layers.rna = {{ path = "rna.csv", transform = "log2p1" }}
layers.protein.path = "protein.csv"
{keys}
"""


def write_screen(study, keys=LONG_KEYS, *, file="long.csv", task="regression"):
    """Write the same outcomes as wide.csv and long.csv. `gaps` lacks ten samples, and `tiny` and `flat` cannot run."""
    rng = np.random.default_rng(0)
    ids = pd.Index([f"line-{row:02}" for row in range(SAMPLE_COUNT)], name="line")
    study.mkdir(exist_ok=True)
    rna, protein = rng.normal(size=(2, SAMPLE_COUNT, 8))
    pd.DataFrame(np.exp(rna), ids).add_prefix("r").to_csv(study / "rna.csv")
    pd.DataFrame(protein, ids).add_prefix("p").iloc[2:].to_csv(study / "protein.csv")
    wide = pd.DataFrame(rna[:, :4] + rng.normal(size=(SAMPLE_COUNT, 4)), ids, ["a", ODD_VALUE, "gaps", "tiny"])
    wide.iloc[5:15, 2] = wide.iloc[2:, 3] = np.nan
    wide.assign(flat=1.0).to_csv(study / "wide.csv")
    long = wide.assign(flat=1.0).melt(var_name="drug", value_name="auc", ignore_index=False).dropna()
    long.sample(frac=1, random_state=0).to_csv(study / "long.csv")
    design = f'{QUICK_DESIGN}methods = ["joint_linear", "best_layer"]\nmultiplicity = "benjamini_hochberg"\n'
    cohort = COHORT.format(name="drugs", task=task, file=file, keys=keys)
    (study / "protocol.toml").write_text(f'title = "A screen"\nseed = 3\n[design]\n{design}{cohort}')
    return study


def draft_study(study):
    return draft_freeze(study, Fetcher(study))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = write_screen(tmp_path_factory.mktemp("screen"))
    append_text(study / "protocol.toml", '[[contrasts]]\ncohorts = ["drugs"]\nmargin = 0.1\n')
    omicfreeze.freeze(study)
    with reuse_worker():
        yield study, omicfreeze.run(study)


def test_each_value_has_a_verdict_or_a_reason(finished):
    study, results = finished
    primary = results.contrasts.query("primary")
    assert set(primary["cohort"]) == {"drugs:a", "drugs:gaps", f"drugs:{ODD_VALUE}"}
    assert (primary["q"] <= primary["p_holm"]).all()
    members = Freeze.from_directory(study).manifest.protocol.screens["drugs"].members
    assert (members["drugs:tiny"].exclusion, members["drugs:flat"].exclusion) == ("few_samples", "constant_outcome")
    report = results.report.read_text(encoding="utf-8")
    assert "drugs:tiny" in report
    assert "Hochberg" in report
    output = invoke_cli("check", study)
    assert "drugs:flat" in output.stdout + output.stderr


def test_a_refit_reproduces_every_unit(finished):
    assert not omicfreeze.verify(finished[0], refit=1000).findings


def test_archives_verify_without_the_sources_and_the_deposit_declares_the_screen(finished, tmp_path):
    study = shutil.copytree(finished[0], tmp_path / "study")
    for path in study.glob("*.csv"):
        path.unlink()
    assert not omicfreeze.verify(study).findings
    for kind in ("audit", "protocol"):
        assert not omicfreeze.verify(omicfreeze.export(study, kind=kind, out=tmp_path / f"{kind}.zip")).findings
    copy = write_screen(tmp_path / "copy")
    zipfile.ZipFile(tmp_path / "protocol.zip").extract("protocol.toml", copy)
    assert draft_study(copy).manifest.protocol == Freeze.from_directory(study).manifest.protocol


def test_an_amendment_that_skips_a_cohort_leaves_the_others_unchanged(finished, tmp_path):
    study = shutil.copytree(finished[0], tmp_path / "study")
    replace_text(study / "protocol.toml", LONG_KEYS, f'{LONG_KEYS}\nskip = "gaps"')
    with pytest.raises(IntegrityError, match=r"cohorts\.drugs\.skip"):
        omicfreeze.run(study)
    before = [unit.key for batch in list_fit_batches(study, "drugs:a") for unit in batch.units]
    omicfreeze.amend(study, "A failed assay.")
    assert [unit.key for batch in list_fit_batches(study, "drugs:a") for unit in batch.units] == before
    assert Freeze.from_directory(study).manifest.protocol.screens["drugs"].members["drugs:gaps"].exclusion == "skipped"
    assert not omicfreeze.verify(study).findings


def test_both_declarations_give_the_data_of_a_cohort_that_is_written_out(tmp_path):
    keys = {
        "long.csv": LONG_KEYS,
        "wide.csv": 'outcome.columns = ["a", "gaps"]',
    }
    single = draft_study(write_screen(tmp_path / "single", 'outcome.column = "gaps"', file="wide.csv"))
    for file, declaration in keys.items():
        cohort = draft_study(write_screen(tmp_path / file, declaration, file=file)).manifest.cohorts["drugs:gaps"]
        assert cohort.summary.samples == SAMPLE_COUNT - 10
        assert cohort.summary.layers == single.manifest.cohorts["drugs"].summary.layers
        assert cohort.identity == single.manifest.cohorts["drugs"].identity


def test_layers_are_parsed_and_stored_once_and_training_rows_are_shared(tmp_path):
    study = write_screen(tmp_path)
    with patch.object(layer_files, "read_matrix", wraps=layer_files.read_matrix) as read_matrix:
        omicfreeze.freeze(study)
    assert read_matrix.call_count == len(list((study / layout.LAYER_CACHE_DIRECTORY).glob("*.npy"))) == 2
    first, second, third = (list_fit_batches(study, f"drugs:{value}")[0] for value in ("a", ODD_VALUE, "gaps"))
    inputs = list(map(load_inputs, (first, second, third, replace(second, sharing_key=""))))
    assert inputs[0].training_rows is inputs[1].training_rows is not inputs[2].training_rows
    assert not np.array_equal(inputs[0].trainings[0].y, inputs[1].trainings[0].y)
    np.testing.assert_array_equal(inputs[1].training_rows.layers["rna"], inputs[3].training_rows.layers["rna"])
    frozen = Freeze.from_directory(study).manifest.cohorts["drugs:gaps"]
    assert get_layer_cache(study).has_cohort(frozen)
    view = next((study / layout.LAYER_CACHE_DIRECTORY).glob("*.view"))
    digest, rows = json.loads(view.read_bytes())
    view.write_text(json.dumps([digest, rows[::-1]]))
    assert not get_layer_cache(study).has_cohort(frozen)


def test_a_partial_batch_or_a_training_subset_does_not_stand_for_the_whole(tmp_path):
    study = write_screen(tmp_path, f'{LONG_KEYS}\nanalyses = ["learning_curve"]')
    omicfreeze.freeze(study)
    batch = list_fit_batches(study, "drugs:a")[0]
    unit = batch.units[0]
    rna_unit = replace(unit, method=unit.method.model_copy(update={"layers": ("rna",)}))
    assert list(load_inputs(replace(batch, units=(rna_unit,))).training_rows.layers) == ["rna"]
    rows = load_inputs(batch).training_rows
    assert list(rows.layers) == ["protein", "rna"]
    assert len(load_inputs(_select_training_share(batch, unit, 0.5)).training_rows) < len(rows)
    assert load_inputs(batch).training_rows is rows


def test_no_outcome_column_is_a_feature_of_a_layer_in_the_same_file(tmp_path):
    study = write_screen(tmp_path, 'outcome.columns = ["p0", "p1"]', file="protein.csv")
    assert {cohort.summary.layers["protein"].features for cohort in draft_study(study).manifest.cohorts.values()} == {6}


def test_a_rare_class_gets_its_own_stratified_folds(tmp_path):
    study = write_screen(tmp_path, 'outcome.columns = ["a", "b", "rare", "one", "none"]', file="y.csv", task="binary")
    rows = np.arange(SAMPLE_COUNT)
    classes = {"a": rows % 2, "b": rows % 4 < 2, "rare": rows < 3, "one": rows < 1, "none": rows < 0}
    pd.DataFrame(classes, pd.read_csv(study / "rna.csv")["line"]).astype(int).to_csv(study / "y.csv")
    freeze = Freeze.from_directory(study, omicfreeze.freeze(study))
    folds = {name: freeze.read_partition(f"drugs:{name}", "outer")["fold"].tolist() for name in ("a", "b", "rare")}
    assert folds["a"] == folds["b"]
    assert sorted(folds["rare"][:3]) == [0, 1, 2]
    assert set(freeze.manifest.protocol.screens["drugs"].exclusions) == {"drugs:one", "drugs:none"}


def test_holdouts_variants_and_methods_name_the_screen(tmp_path):
    study = write_screen(tmp_path)
    long = pd.read_csv(study / "long.csv")
    is_training = long["line"] < "line-40"
    long[is_training].to_csv(study / "long.csv", index=False)
    long[~is_training].replace({"drug": {"gaps": "new"}}).to_csv(study / "test.csv", index=False)
    holdout = COHORT.format(name="test", task="regression", file="test.csv", keys=f'{LONG_KEYS}\ntrained_on = "drugs"')
    variant = '[cohorts.complete]\nlike = "drugs"\nfeatures = "complete"\n'
    append_text(
        study / "protocol.toml", f'{holdout}{variant}[methods.mine]\nbuiltin = "early_linear"\ncohorts = "test"'
    )
    manifest = Freeze.from_directory(study, omicfreeze.freeze(study)).manifest
    specs, screens = manifest.protocol.cohorts, manifest.protocol.screens
    assert (specs["test:a"].trained_on, specs["complete:gaps"].like) == ("drugs:a", "drugs:gaps")
    assert {screens[name[: name.index(":")]].members[name].exclusion for name in ("test:new", "complete:tiny")} == {
        "no_origin"
    }
    with_method = {name for name, cohort in manifest.cohorts.items() if "mine" in (m.name for m in cohort.methods)}
    assert with_method == {"test:a", f"test:{ODD_VALUE}"}
    assert not omicfreeze.verify(study).findings


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ('for_each = "line"\noutcome.column = "a"', "protocol.bad_value"),
        ('outcome.columns = ["a", "a"]', "protocol.bad_value"),
        ('outcome.column = "a"\nscreen = "drugs"', "protocol.unknown_key"),
        ('outcome.columns = ["a", "absent"]', "samples.unknown_column"),
        ('outcome.columns = ["a"]\nskip = "b"', "protocol.bad_reference"),
        ('outcome.columns = ["tiny", "flat"]', "screen.empty"),
        ('outcome.columns = ["a", "gaps"]\ncovariates = "gaps"', "covariate.outcome"),
        ('outcome.columns = ["a", "flat"]\n[[contrasts]]\ncohorts = "drugs:flat"', "screen.excluded"),
    ],
)
def test_invalid_screens_are_rejected(tmp_path, keys, code):
    with pytest.raises(InputError) as raised:
        draft_study(write_screen(tmp_path, keys, file="wide.csv"))
    assert code in get_finding_codes(raised)
