"""`predict` agrees with a holdout run, and ignores the other samples, under the keys that change a layer's values."""

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.fault_injection.processes import run_units_in_process
from tests.models.conftest import DESIGN
from tests.models.test_fit import read_holdout_predictions
from tests.studies import replace_text, write_cohort, write_study

KEYS = """covariates = ["age", "sex", "smokes"]
layers.rna.rarefy = 40
layers.rna.transform = "clr"
"""
CELL_KEYS = 'missing_values = { age = [-999, "unknown"] }, levels = { sex = "NA" }, fill_blanks = { smokes = 0 }'


def write_counts(path, features, seed):
    ids, rng = pd.read_csv(path, index_col=0).index, np.random.default_rng(seed)
    counts = rng.poisson(20, (len(ids), len(features))) * (rng.random((len(ids), len(features))) < 0.7)
    pd.DataFrame(counts, ids, [f"taxon{index}" for index in features]).to_csv(path)


def add_markers(path):
    samples = pd.read_csv(path, index_col=0).astype({"age": object})
    samples.loc[samples.index[:4], "age"] = [-999, -999, "unknown", "unknown"]
    samples.loc[samples.index[4:10], "sex"] = "NA"
    samples.assign(smokes=np.where(np.arange(len(samples)) // 2 % 3, "", "1")).to_csv(path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The holdout lacks two taxa, which only it declares to be zero, and has three others."""
    directory = tmp_path_factory.mktemp("keys") / "study"
    keys = f'{KEYS}trained_on = "main"\nlayers.rna.absent = "zero"'
    holdout = write_cohort(directory, "new", task="regression", seed=1, keys=keys)
    write_study(directory, task="regression", methods='["early_linear"]', design=DESIGN, keys=KEYS, extra_toml=holdout)
    for seed, (name, features) in enumerate({"main": range(14), "new": range(2, 17)}.items()):
        write_counts(directory / f"{name}_rna.csv", features, seed)
        add_markers(directory / f"{name}_samples.csv")
        replace_text(directory / "protocol.toml", f'"{name}_samples.csv"', f'"{name}_samples.csv", {CELL_KEYS}')
        replace_text(directory / "protocol.toml", '{ column = "level"', '{ transform = "asinh", column = "level"')
    omicfreeze.freeze(directory)
    with run_units_in_process():
        omicfreeze.run(directory, jobs=1)
    return directory


@pytest.fixture(scope="module")
def model(study):
    return omicfreeze.fit(study, cohort="new", method="covariates_plus_omics", out=study.parent / "model.zip")


def test_predictions_equal_those_of_the_holdout_run(study, model):
    files = {"rna": "new_rna.csv", "protein": "new_protein.csv", "covariates": "new_samples.csv"}
    predictions = omicfreeze.predict(model, {layer: study / name for layer, name in files.items()})
    expected = read_holdout_predictions(study, "covariates_plus_omics")
    np.testing.assert_allclose(predictions.table[["prediction"]], expected, atol=1e-6)
    assert "The predictions are on the scale of asinh(level)." in predictions.warnings


def test_a_sample_of_a_sparse_long_table_is_predicted_alike_alone(study, tmp_path):
    fitted = omicfreeze.fit(study, cohort="new", method="early_linear", out=tmp_path / "model.zip")
    wide = pd.read_csv(study / "new_rna.csv", index_col=0)
    long = wide.reset_index().melt("id").query("value > 0")
    expected = omicfreeze.predict(fitted, {"rna": wide}).table.set_index("id")["prediction"]
    assert expected.nunique() == len(wide)
    for ids in (wide.index, wide.index[:1], wide.index[5:7]):
        long[long["id"].isin(ids)].to_csv(tmp_path / "long.csv", index=False)
        actual = omicfreeze.predict(fitted, {"rna": tmp_path / "long.csv"}).table.set_index("id")["prediction"]
        np.testing.assert_allclose(actual[ids], expected[ids], rtol=1e-12)
