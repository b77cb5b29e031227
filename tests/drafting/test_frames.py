import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.errors import InputError
from tests.drafting.test_draft import PROTEIN, RNA, SAMPLES, draft_and_check
from tests.studies import get_finding_codes

OUTCOME = {"column": "status", "positive": ["ill"], "negative": ["healthy"]}


def create_and_check(directory, **overrides):
    keys = {"samples": SAMPLES, "layers": {"rna": RNA}, "task": "binary", "outcome": OUTCOME, "group": "donor"}
    omicfreeze.create(directory, **keys | overrides)
    return omicfreeze.check(directory).manifest.cohorts["main"].summary


def test_dataframes_and_csv_files_give_the_same_layers(tmp_path):
    SAMPLES.to_csv(tmp_path / "samples.csv")
    RNA.to_csv(tmp_path / "rna.csv")
    PROTEIN.to_csv(tmp_path / "protein.csv")
    (from_files,) = draft_and_check(tmp_path, "status", "donor").values()
    from_frames = create_and_check(tmp_path / "frames", layers={"rna": RNA.T, "protein": PROTEIN[::-1]})
    assert from_frames.layers == from_files.layers


def test_default_indexes_numbered_columns_and_mixed_or_sparse_values(tmp_path):
    samples = SAMPLES.reset_index(drop=True).assign(ill=SAMPLES["status"].eq("ill").to_numpy(), site=[1, "b"] * 20)
    layer = pd.DataFrame(np.abs(RNA.to_numpy())).astype({0: pd.SparseDtype(float, 0)})
    cohort = create_and_check(
        tmp_path,
        samples=samples.drop(columns="donor"),
        layers={"../rna": layer},
        outcome="ill",
        group="@row",
        batch="site",
        transforms={"../rna": "log2p1"},
    )
    assert (cohort.groups, cohort.batches, cohort.class_samples) == (40, 2, (20, 20))
    assert cohort.layers["../rna"].features == 12
    assert cohort.layers["../rna"].highest == pytest.approx(np.log2(1 + np.abs(RNA.to_numpy()).max()), rel=0.01)
    assert len(list((tmp_path / "data").iterdir())) == 2


def test_a_square_layer_with_default_labels_has_its_samples_in_rows(tmp_path):
    layer = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60)))
    cohort = create_and_check(tmp_path, samples=SAMPLES.reset_index(drop=True), layers={"rna": layer})
    assert cohort.layers["rna"].features == 60


def test_ids_may_be_a_column(tmp_path):
    assert create_and_check(tmp_path, samples=SAMPLES.reset_index(), id="sample").samples == 40


def test_existing_files_are_not_overwritten(tmp_path):
    create_and_check(tmp_path)
    (tmp_path / "protocol.toml").unlink()
    before = (tmp_path / "data" / "samples.parquet").read_bytes()
    with pytest.raises(InputError, match="already contains"):
        create_and_check(tmp_path, samples=SAMPLES[:30])
    assert (tmp_path / "data" / "samples.parquet").read_bytes() == before


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        ({"layers": {"rna": RNA.to_numpy()}}, "frames.type"),
        ({"layers": {"rna": RNA.set_axis(["g"] * 12, axis=1)}}, "frames.repeated"),
        ({"layers": {"rna": RNA, "RNA": RNA}}, "frames.repeated"),
        ({"samples": SAMPLES.set_index("donor", append=True)}, "frames.levels"),
        ({"transforms": {"dna": "clr"}}, "frames.transform"),
        ({"covariates": {"age"}}, "frames.type"),
        ({"bacth": "site"}, "protocol.unknown_key"),
        ({"task": "classification"}, "protocol.bad_value"),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(tmp_path, overrides, code):
    with pytest.raises(InputError) as raised:
        create_and_check(tmp_path, **overrides)
    assert get_finding_codes(raised) == {code}
    assert not list(tmp_path.iterdir())
