from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from omicfreeze.errors import InputError
from tests.analyses.causal.systems import draw_samples, make_weights
from tests.analyses.studies import get_analysis_rows, run_study, write_protocol, write_table
from tests.studies import append_text, get_finding_codes, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")

NAMES = ["up", "other", "cause", "=outcome", "after", "noise"]
WEIGHTS = make_weights(6, [(0, 2), (1, 2), (2, 3), (3, 4)])
TAXA = pd.DataFrame(draw_samples(WEIGHTS, 600), columns=NAMES) * [1, 1, 10, 1, 1, 1]
IDA = '[mechanisms.{0}]\nkind = "ida"\ncohort = "{0}"\noutcome = "=outcome"\nresamples = 30\n'


@pytest.fixture(scope="module")
def results(tmp_path_factory, shared_worker):
    directory = tmp_path_factory.mktemp("ida")
    tables = {"plain": TAXA, "shuffled": TAXA[NAMES[::-1]], "twice": TAXA.assign(copy=2 * TAXA["up"])}
    text = "".join(write_table(directory, name, {"taxa": table}) + IDA.format(name) for name, table in tables.items())
    return run_study(write_protocol(directory, text))


def test_causes_are_stable_candidates_with_effects_in_original_units(results):
    effects = get_analysis_rows(results, "causal_effects", "plain").set_index("variable")
    assert effects.index[0] == "cause"
    assert set(effects.index[effects["candidate"]]) == {"cause", "up", "other"}
    assert effects["bound"][["cause", "up"]].tolist() == pytest.approx([0.08, 0.64], rel=0.15)
    assert effects.loc["cause", "resampled_low"] < 0.08 < effects.loc["cause", "resampled_high"]
    assert effects.loc["cause", ["stability", "leading"]].min() > 0.8


def test_descendant_and_noise_are_not_candidates(results):
    effects = get_analysis_rows(results, "causal_effects", "plain").set_index("variable").loc[["after", "noise"]]
    assert effects["path"].tolist() == ["none", "none"]
    assert effects["stability"].max() < 0.2
    assert effects.loc["after", "bound"] == 0 < effects.loc["after", "unadjusted"]


def test_the_graph_is_listed_with_its_stability(results):
    edges = get_analysis_rows(results, "graph_edges", "plain")
    arrows = {("up", "cause"), ("other", "cause"), ("cause", "=outcome"), ("=outcome", "after")}
    assert set(zip(edges["source"], edges["target"], strict=True)) == arrows
    assert (edges["edge"] == "directed").all()
    assert edges["stability"].min() > 0.9


def test_the_order_of_the_columns_changes_no_bound(results):
    first, second = (
        get_analysis_rows(results, "causal_effects", name)[["variable", "bound"]] for name in ("plain", "shuffled")
    )
    assert first.to_numpy().tolist() == second.to_numpy().tolist()


def test_duplicate_column_is_named_and_only_its_analysis_is_non_estimable(results):
    states = results.tables["mechanisms"].set_index("analysis")
    assert states["status"].to_dict() == {"plain": "estimated", "shuffled": "estimated", "twice": "non_estimable"}
    assert "'copy' and 'up'" in states.loc["twice", "reason"]
    assert get_analysis_rows(results, "causal_effects", "twice").empty


def test_study_verifies_and_report_disclaims_causation(results):
    assert omicfreeze.verify(results.report.parents[1], refit=3).findings == ()
    assert "does not show causation" in results.report.read_text()
    assert ",'=outcome," in (results.report.parent / "causal_effects.csv").read_text()


def test_cohort_outcome_is_the_default_and_groups_reduce_the_sample_size(tmp_path):
    study = write_study(tmp_path, task="regression", extra_toml='[mechanisms.m]\nkind = "ida"\ncohort = "main"\n')
    append_text(study / "protocol.toml", 'variables.rna.features = ["rna0", "rna1", "rna5"]\n')
    notes = [note.message for note in omicfreeze.check(study).manifest.mechanisms["m"].notes]
    assert "4 variables" in notes[0]
    assert "independent ones" in notes[0]
    assert "lack a variable" in notes[1]


@pytest.mark.parametrize(
    ("keys", "layer", "code", "message"),
    [
        ("", "", "variables.outcome", "Name one of the variables"),
        ('outcome = "Cause"', "", "variables.unknown", "Did you mean 'cause'"),
        ('outcome = "up"\nvariables.tax = {}', "", "protocol.unknown_layer", "Did you mean 'taxa'"),
        ('outcome = "up"\nvariables.taxa.features = ["upp"]', "", "variables.feature", "Did you mean 'up'"),
        ('outcome = "up"\nvariables.taxa.features = ["up"]', "", "variables.count", "2 to 2,000"),
        ('outcome = "up"\nvariables.taxa.transform = "clr"', "", "variables.negative", "negative values"),
        ("variables.taxa.prevalence = 0.5", 'transform = "clr", ', "protocol.conflict", "needs the layer's zeros"),
        ('variables.taxa.transform = "clr"', 'scale = "log2", ', "protocol.conflict", "on a log scale already"),
        ("variables.taxa.prevalance = 1", "", "protocol.unknown_key", "Did you mean 'prevalence'"),
    ],
)
def test_invalid_settings_are_rejected_before_the_freeze(tmp_path, keys, layer, code, message):
    text = write_table(tmp_path, "main", {"taxa": TAXA[:40]}).replace("columns", f"{layer}columns")
    with pytest.raises(InputError, match=message) as raised:
        omicfreeze.check(write_protocol(tmp_path, f'{text}[mechanisms.m]\nkind = "ida"\ncohort = "main"\n{keys}\n'))
    assert get_finding_codes(raised) == {code}


def test_too_few_complete_cases_are_rejected_with_the_most_missing_variable(tmp_path):
    text = write_table(tmp_path, "main", {"taxa": TAXA[:40].assign(up=TAXA["up"][:15])})
    with pytest.raises(InputError, match="'up' is missing in 25"):
        omicfreeze.check(write_protocol(tmp_path, text + IDA.format("main")))


def test_the_franzosa_example_estimates_every_common_species(tmp_path, shared_data):
    text = (Path(__file__).parents[2] / "examples/franzosa-ida/protocol.toml").read_text()
    text = text.replace('transform = "clr"', 'transform = "clr", composition = false')
    (tmp_path / "protocol.toml").write_text(text.replace("../../../shared/data", shared_data.as_posix()))
    effects = run_study(tmp_path).tables["causal_effects"].set_index("variable")
    directory = shared_data / "franzosa_ibd/discovery"
    species, metabolites = (
        pd.read_csv(directory / f"{name}.csv.gz", index_col=0) for name in ("species", "metabolites")
    )
    assert set(effects.index) == set(species.columns[(species > 0).mean() >= 0.5])
    assert np.isfinite(effects[["bound", "stability", "resampled_low"]]).all(axis=None)
    logs = np.log(species.where(species > 0, species[species > 0].min(axis=1) / 2, axis=0))
    ratios, butyrate = logs.sub(logs.mean(axis=1), axis=0), np.log2(1 + metabolites["butyrate...isobutytare"])
    slopes = [ratios[name].cov(butyrate) / ratios[name].var() for name in effects.index]
    np.testing.assert_allclose(effects["unadjusted"], slopes, atol=1e-5)
