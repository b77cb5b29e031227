import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.errors import InputError
from omicfreeze.models import files
from omicfreeze.models.inputs import read_new_layer
from omicfreeze.models.scales import ScaleComparison, summarize_layer
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.layers import Layer
from tests.studies import get_finding_codes, invoke_cli


@pytest.fixture(scope="module")
def rna(study):
    return pd.read_csv(study / "new_rna.csv", index_col=0)


@pytest.fixture(scope="module")
def expected(model, study):
    return predict_series(model, rna=study / "new_rna.csv")


def predict_series(model, **layers):
    return omicfreeze.predict(model, layers).table.set_index("id")["prediction"]


WRITERS = {
    "shuffled.csv": lambda table, path: table.iloc[::-1, ::-1].to_csv(path),
    "transposed.tsv": lambda table, path: table.T.to_csv(path, sep="\t"),
    "described.csv": lambda table, path: table.T.assign(note="text").rename_axis("gene").reset_index().to_csv(path),
    "european.csv": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "extra.csv": lambda table, path: table.assign(status="ill", other=1e9).reset_index().to_csv(path),
    "table.parquet": lambda table, path: table.to_parquet(path),
    "long.csv": lambda table, path: table.reset_index().melt("id").to_csv(path, index=False),
    "renamed_long.csv": lambda table, path: (
        table.rename_axis("who").reset_index().melt("who").to_csv(path, index=False)
    ),
    "one_long.csv": lambda table, path: table.iloc[5:6].reset_index().melt("id").to_csv(path, index=False),
    "one_sample.csv": lambda table, path: table.iloc[5:6].to_csv(path),
    "one_column.csv": lambda table, path: table.iloc[5:6].T.to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_prediction_depends_on_neither_the_layout_nor_the_other_samples(model, rna, expected, name, tmp_path):
    WRITERS[name](rna, tmp_path / name)
    actual = predict_series(model, rna=tmp_path / name)
    assert len(actual) == (1 if name.startswith("one") else len(rna))
    np.testing.assert_allclose(actual, expected[actual.index], rtol=1e-12)


def test_layers_are_joined_by_id_despite_case(model, study, rna):
    protein = pd.read_csv(study / "new_protein.csv", index_col=0)
    actual = predict_series(model, rna=rna.iloc[:20], protein=protein.rename(index=str.upper).iloc[::-1])
    assert len(actual) == len(rna)
    np.testing.assert_allclose(actual[:20], predict_series(model, rna=rna, protein=protein)[:20], rtol=1e-12)


def test_a_file_may_hold_only_samples_that_lack_the_layer(model, study, rna, expected):
    protein = pd.read_csv(study / "new_protein.csv", index_col=0).iloc[:1] * np.nan
    actual = predict_series(model, rna=rna.loc[protein.index], protein=protein)
    np.testing.assert_allclose(actual, expected[protein.index], rtol=1e-12)


def test_a_key_of_several_columns_and_a_missing_marker_can_be_set(model, rna, expected):
    frame = rna.reset_index().assign(visit="v1").astype(object).fillna("<LOD")
    actual = predict_series(model, rna={"path": frame, "id": ["id", "visit"], "missing_values": "<LOD"})
    assert actual.index[0] == "new-sample-000 | v1"
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_a_gene_without_a_variant_in_a_maf_file_is_zero(model, tmp_path):
    header = files.read_model(model.path).model.header
    (tmp_path / "new.maf").write_text(
        "Hugo_Symbol\tTumor_Sample_Barcode\tVariant_Classification\nrna1\ts1\tSplice_Site\n"
    )
    layer = read_new_layer("rna", {"path": "new.maf"}, header, Fetcher(tmp_path))
    assert layer.ids == ["s1"]
    assert layer.values.tolist() == [[float(feature == "rna1") for feature in header.layers["rna"].features]]


def test_absent_and_shifted_features_are_reported(model, rna):
    changed = rna.drop(columns="rna1").assign(rna7=rna["rna7"] + 3)
    predictions = omicfreeze.predict(model, {"rna": changed})
    assert predictions.absent_features["rna"] == ["rna1"]
    assert predictions.shifted_features["rna"] == ["rna7"]
    assert "protein was not given" in " ".join(predictions.warnings)
    np.testing.assert_allclose(predictions.table["prediction"], predict_series(model, rna=changed.assign(rna1=np.nan)))


def test_a_category_is_encoded_alike_in_a_file_with_one_level(study, tmp_path):
    fitted = omicfreeze.fit(study, cohort="main", method="covariates_only", out=tmp_path / "model")
    samples = pd.read_csv(study / "new_samples.csv", index_col=0)
    expected = predict_series(fitted, covariates=samples)
    assert predict_series(fitted, covariates=samples.iloc[:1]).iloc[0] == pytest.approx(expected.iloc[0], rel=1e-12)
    with pytest.raises(InputError, match="expects the spelling"):
        predict_series(fitted, covariates=samples.assign(sex=samples["sex"].str.upper()))


@pytest.mark.parametrize(
    ("change", "layer", "code"),
    [
        (lambda table: table * 1000, "rna", "predict.scale"),
        (lambda table: table + 10, "rna", "predict.scale"),
        (lambda table: table * np.nan, "rna", "predict.no_values"),
        (lambda table: table, "protein", "predict.no_features"),
        (lambda table: table, "rnaa", "predict.unknown_layer"),
        (lambda table: table, "covariates", "predict.no_layer"),
        (lambda table: pd.concat([table, table + 1]), "rna", "ids.repeated"),
        (lambda table: table.reset_index(drop=True), "rna", "predict.no_ids"),
    ],
)
def test_unusable_input_is_refused(model, rna, change, layer, code, tmp_path):
    with pytest.raises(InputError) as raised:
        omicfreeze.predict(model, {layer: change(rna)}, out=tmp_path / "out.csv")
    assert get_finding_codes(raised) == {code}
    assert not (tmp_path / "out.csv").exists()


def test_the_command_writes_a_csv_file_and_applies_settings(model, rna, expected, tmp_path):
    rna.add_prefix("x|").to_csv(path := tmp_path / "rna.csv")
    options = ["--layer", f"rna={path}", "--set", r"rna.feature_pattern=\|(.*)", "--out", tmp_path / "out.csv"]
    assert invoke_cli("predict", model.path, *options).returncode == 0
    pd.testing.assert_series_equal(pd.read_csv(tmp_path / "out.csv", index_col="id")["prediction"], expected)


def simulate_log_expression(sample_count, seed):
    rng = np.random.default_rng(seed)
    means = np.random.default_rng(0).gamma(4, 1.5, 300)
    return (means + rng.normal(size=(sample_count, 300))).clip(0).astype(np.float32)


def is_refused(training, values):
    layer, moments = summarize_layer(training, tuple(map(str, range(training.shape[1]))), Layer(path="x"))
    try:
        ScaleComparison("x", layer, moments, values.astype(np.float32)).require_same_scale("x")
    except InputError:
        return True
    return False


@pytest.mark.parametrize("sample_count", [1, 40])
@pytest.mark.parametrize("is_logged", [True, False])
def test_the_gates_refuse_one_logarithm_too_many_or_too_few(sample_count, is_logged):
    training, values = simulate_log_expression(80, 1), simulate_log_expression(sample_count, 2)
    if not is_logged:
        training, values = 2**training - 1, 2**values - 1
    assert not is_refused(training, values)
    assert not is_refused(training, np.where(training.mean(axis=0) < np.median(training), values, np.nan))
    assert is_refused(training, np.log2(values + 1))
    assert is_refused(training + 100 * training.max(), 0 * values)
    assert is_refused(training, 2**values if is_logged else values * 1000)


def test_the_gates_rarely_refuse_single_samples_of_a_narrow_layer():
    values = np.random.default_rng(3).normal(size=(300, 3)).astype(np.float32)
    assert sum(is_refused(values[:100], row[None]) for row in values[100:]) <= 3
