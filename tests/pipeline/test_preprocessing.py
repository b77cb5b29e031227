"""Methods with preprocessing steps, from the protocol to the report."""

import json
import shutil

import pandas as pd
import pytest

import omicfreeze
from omicfreeze.comparators.interface import NO_BATCH
from omicfreeze.errors import InputError
from omicfreeze.store.sealed import Freeze
from tests.studies import (
    QUICK_DESIGN,
    append_text,
    get_finding_codes,
    list_fit_batches,
    replace_text,
    write_cohort,
    write_study,
)

pytestmark = pytest.mark.usefixtures("shared_worker")

METHODS = """
[methods.cleaned]
builtin = "late_fusion"
prepare = ["drop_zeros", { step = "impute_neighbours", layers = "rna", neighbours = 3 }, "combat"]

[methods.selected]
builtin = "single_linear"
prepare = ["select_elastic_net"]

[methods.strict]
file = "strict.py"
object = "Strict"
prepare = [{ step = "sum_to_genes", layers = ["rna"], pattern = '^(rna1?)' }, "impute_bpca", "combat"]
"""
STRICT_METHOD = """
import numpy as np


class Strict:
    def fit(self, layers, y, context):
        assert context.features["rna"] == ("rna", "rna1")
        assert not np.isnan(layers["rna"]).any() and not layers["rna"].flags.writeable

    def predict(self, layers):
        return 1 / (1 + np.exp(-layers["rna"].sum(axis=1)))
"""


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory, shared_worker):
    directory = tmp_path_factory.mktemp("prepared")
    holdout = write_cohort(directory, "other", patients=10, seed=1, keys='trained_on = "main"\nbatch = "site"')
    design = f'{QUICK_DESIGN}scoring = "pooled"\n'  # Only the steps depend on the batches.
    write_study(directory, design=design, keys='batch = "site"', extra_toml=holdout + METHODS)
    (directory / "strict.py").write_text(STRICT_METHOD)
    omicfreeze.freeze(directory)
    omicfreeze.run(directory, jobs=1)
    return directory


@pytest.fixture(scope="module")
def results(finished_study):
    return omicfreeze.run(finished_study)


def read_fits(directory, cohort="main"):
    return pd.read_parquet(directory / f"run/fits/{cohort}.parquet").set_index("method")


def test_the_manifest_lists_the_layers_and_settings_of_each_step(finished_study):
    cleaned = Freeze.from_directory(finished_study).manifest.cohorts["main"].methods[0]
    assert (cleaned.name, cleaned.kind) == ("cleaned", "late_fusion")
    assert [(step.step, step.layers, step.settings) for step in cleaned.prepare] == [
        ("drop_zeros", ("protein", "rna"), {"above": 0.5}),
        ("impute_neighbours", ("rna",), {"neighbours": 3}),
        ("combat", ("protein", "rna"), {}),
    ]


def test_preprocessed_methods_are_scored_checked_for_leakage_and_contrasted_with_their_base(results):
    assert results.failed_fits == 0
    assert (
        results.metrics.query("metric == 'auroc'").set_index("method").loc["cleaned", "conditional_low"] > 0.5
    ).all()
    assert set(results.tables["alarms"]["status"]) == {"estimated"}
    contrasts = results.contrasts.query("cohort == 'main'").set_index(["a", "b"])["estimate"]
    assert contrasts["cleaned", "late_fusion"] != 0
    assert ("selected", "single_linear") in contrasts
    assert ("late_fusion", "cleaned") not in contrasts


def test_features_are_selected_separately_for_each_permutation(finished_study):
    fits = read_fits(finished_study).loc["selected"].query("repeat == 0 and fold == 0")
    feature_counts = [
        json.loads(each)["features:rna"] + json.loads(each)["features:protein"] for each in fits["details"]
    ]
    assert feature_counts[0] > min(feature_counts[1:]) >= 1


def test_the_report_names_the_steps_and_the_nested_selection(results):
    page = results.report.read_text()
    assert "after dropping features that are over 50% zeros, then nearest-neighbour imputation" in page
    assert "(neighbours: 3) in rna, then ComBat" in page
    assert "repeated without each inner fold" in page


def test_the_study_and_its_protocol_archive_verify(finished_study, tmp_path):
    assert omicfreeze.verify(finished_study, refit=4).findings == ()
    assert omicfreeze.verify(omicfreeze.export(finished_study, kind="protocol", out=tmp_path / "p.zip")).findings == ()


def test_a_study_without_scrambling_stores_no_scrambling_file(finished_study, results):
    assert "scrambling" not in results.tables
    assert not list(finished_study.rglob("*scrambl*"))


def test_the_batch_codes_of_a_holdout_are_not_those_of_its_training_cohort(finished_study):
    (codes,) = {
        (frozenset(b.training.batches), frozenset(b.test.batches)) for b in list_fit_batches(finished_study, "other")
    }
    assert codes == ({0, 1, 2}, {NO_BATCH})


@pytest.mark.parametrize(
    ("old", "new", "refitted"),
    [("neighbours = 3", "neighbours = 4", {"cleaned"}), ('batch = "site"', 'batch = "sex"', {"cleaned", "strict"})],
)
def test_an_amendment_changes_only_the_unit_keys_of_affected_methods(finished_study, tmp_path, old, new, refitted):
    study = shutil.copytree(finished_study, tmp_path / "study")
    replace_text(study / "protocol.toml", old, new)
    omicfreeze.amend(study, "Another setting")
    for cohort in ("main", "other"):
        sealed = set(read_fits(finished_study, cohort)["unit"])
        units = [unit for batch in list_fit_batches(study, cohort) for unit in batch.units]
        assert {unit.method.name for unit in units if unit.key not in sealed} == refitted


def test_other_batches_change_every_unit_key_if_outcomes_are_permuted_within_them(tmp_path):
    omicfreeze.freeze(write_study(tmp_path, keys='batch = "site"'))
    before = {unit.key for batch in list_fit_batches(tmp_path) for unit in batch.units}
    replace_text(tmp_path / "protocol.toml", 'batch = "site"', 'batch = "sex"')
    omicfreeze.amend(tmp_path, "Other batches")
    assert before.isdisjoint(unit.key for batch in list_fit_batches(tmp_path) for unit in batch.units)


def test_the_estimate_counts_the_steps(tmp_path):
    cohort = '[cohorts.a]\ntask = "binary"\nsynthetic = { samples = 40, features = 3000 }\n'
    (tmp_path / "protocol.toml").write_text(f'title = "t"\nseed = 1\n{cohort}[methods.m]\nbuiltin = "forest"\n')
    plain = omicfreeze.check(tmp_path).estimate
    append_text(tmp_path / "protocol.toml", 'prepare = ["prune_correlated"]\n')
    prepared = omicfreeze.check(tmp_path).estimate
    assert prepared.seconds > plain.seconds
    assert prepared.peak_bytes > plain.peak_bytes


FUSION = 'builtin = "late_fusion"\n'
GENES = 'prepare = [{ step = "sum_to_genes", pattern = "^(r|p)" }]'


@pytest.mark.parametrize(
    ("table", "layer", "code", "phrase"),
    [
        ('builtin = "late_fuson"', "", "protocol.unknown_method", "Did you mean 'late_fusion'?"),
        (FUSION + "parameters = { a = 1 }", "", "protocol.bad_value", "settings are fixed"),
        ('predictions = "p.csv"\nprepare = ["combat"]', "", "protocol.bad_value", "made elsewhere"),
        (FUSION + 'prepare = ["knn"]', "", "protocol.bad_value", "'impute_neighbours'"),
        (FUSION + "prepare = [3]", "", "protocol.bad_value", "methods.m.prepare.1"),
        (FUSION + 'prepare = [{ step = "combat", above = 0.1 }]', "", "protocol.bad_value", "and not `above`"),
        (FUSION + 'prepare = [{ step = "combat", layer = "rna" }]', "", "protocol.unknown_key", "mean 'layers'"),
        (FUSION + 'prepare = [{ step = "drop_zeros", above = 50 }]', "", "protocol.bad_value", "less than 1"),
        (FUSION + 'prepare = [{ step = "drop_zeros", layers = "dna" }]', "", "protocol.unknown_layer", "'dna'"),
        (FUSION + 'prepare = ["sum_to_genes"]', "", "protocol.bad_value", "needs `pattern`"),
        (FUSION + 'prepare = [{ step = "sum_to_genes", pattern = "(.+)-" }]', "", "prepare.no_genes", "'protein0'"),
        (FUSION + 'prepare = ["combat"]', "", "prepare.unsuited", 'batch = "COLUMN"'),
        (FUSION + 'prepare = ["drop_zeros"]', 'zeros = "missing"', "prepare.unsuited", "no zeros"),
        (FUSION + GENES, 'scale = "log2"', "prepare.unsuited", "add up logarithms in layer 'rna'"),
        (
            FUSION + 'prepare = ["drop_zeros"]',
            'transform = "clr"\nlayers.rna.negatives = "missing"',
            "prepare.unsuited",
            "no zeros",
        ),
    ],
)
def test_check_rejects_an_invalid_step(tmp_path, table, layer, code, phrase):
    write_study(tmp_path, keys=f"layers.rna.{layer}" * bool(layer), extra_toml=f"[methods.m]\n{table}\n")
    with pytest.raises(InputError) as raised:
        omicfreeze.check(tmp_path)
    assert get_finding_codes(raised) == {code}
    assert phrase in str(raised.value)
