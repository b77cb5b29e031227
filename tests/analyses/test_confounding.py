"""Compositions and batches make no findings in any analysis, and planted associations survive their adjustment."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score

import omicfreeze
from benchmarks.compositions import COMMUNITIES, Community
from benchmarks.false_findings import find_taxon_edges
from omicfreeze.aggregation.anchors import count_pairs_within_batches
from omicfreeze.analyses.clusters.summary import evaluate_partial_association, measure_association
from omicfreeze.analyses.factors.summary import evaluate_association
from omicfreeze.analyses.pathways.moderated_t import compute_moderated_t
from omicfreeze.analyses.variables.compositions import decode_logs, detect_encoding
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Binary
from omicfreeze.transforms import apply_transform
from tests.analyses.studies import run_and_verify, run_study, write_study

SITES = np.arange(120) % 4
BATCH_KEYS = 'task = "binary"\noutcome = { column = "ill" }\nbatch = "site"\n'
ANALYSES = """kind = "network"
with_outcome = true
[mechanisms.sets]
kind = "pathways"
cohorts = ["main"]
gene_sets.path = "sets.gmt"
universes = ["annotated"]
permutations = 200
baselines = 1
[mechanisms.axes]
kind = "factors"
cohort = "main"
factors = 4
[mechanisms.subtypes]
kind = "clusters"
cohort = "main"
k = [4]
resamples = 20
references = 19
[mechanisms.effects]
kind = "ida"
cohort = "main"
resamples = 10
"""


@pytest.mark.parametrize("transform", [None, "clr", "log_cpm", "log2p1"])
@pytest.mark.parametrize("depth", [None, 2000])
def test_decoding_restores_zeros_and_ratios(transform, depth):
    values = Community(depth=depth).simulate_layer(np.random.default_rng(0))[0]
    layer = apply_transform(values.copy(), transform)
    decoded = np.exp(decode_logs(layer, detect_encoding(layer)))
    expected = values / values.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(decoded / decoded.sum(axis=1, keepdims=True), expected, rtol=1e-4)


def test_other_layers_are_not_compositions():
    rng, shape = np.random.default_rng(0), (50, 30)
    layers = [rng.normal(size=shape), rng.normal(8, 1, shape), rng.random(shape), rng.lognormal(5, 2, shape)]
    layers += [rng.integers(3, size=shape), rng.integers(7, size=shape), np.zeros(shape)]
    assert [detect_encoding(layer.astype(np.float32)) for layer in layers] == [None] * len(layers)


@pytest.mark.parametrize(
    "name", ["80 rare taxa", "4 common and 8 rare taxa", "Counts, a dominant taxon", "Counts, 5 batches"]
)
def test_independent_taxa_have_no_edges(name):
    community, rng = COMMUNITIES[name], np.random.default_rng(0)
    layer = apply_transform(community.simulate_layer(rng)[0], "log_cpm" if community.depth else "clr")
    assert find_taxon_edges(layer, community, ranked=True, adjusted=False)
    assert not find_taxon_edges(layer, community, ranked=True, adjusted=True)
    assert not find_taxon_edges(layer, community, ranked=False, adjusted=True)


def test_network_and_graph_of_a_clr_layer_have_the_planted_edges(tmp_path):
    rng = np.random.default_rng(1)
    values, pairs = Community(sample_count=300, has_dominant_taxon=True).simulate_layer(rng, 6)
    values[5] = np.nan
    analyses = """kind = "network"
        [mechanisms.raw]
        kind = "network"
        cohort = "main"
        variables.a.composition = false
        [mechanisms.graph]
        kind = "ida"
        cohort = "main"
        outcome = "<b>0"
        alpha = 1e-5
        resamples = 10"""
    layers = {"a": values, "b": rng.normal(size=(300, 3))}
    write_study(tmp_path, layers, analyses, 'task = "none"\nlayers.a.transform = "clr"')
    read_table, page = run_and_verify(tmp_path, refit=1)
    edges, graph = read_table("network_edges"), read_table("graph_edges")
    expected = {frozenset(f"<a>{taxon}" for taxon in pair) for pair in pairs}
    assert set(map(frozenset, edges.query("analysis == 'subject'")[["a", "b"]].to_numpy())) == expected
    assert len(edges.query("analysis == 'raw'")) > 1000
    assert len(set(map(frozenset, graph[["source", "target"]].to_numpy())) ^ expected) <= 2
    assert "analysed as a composition" in page


def run_site_study(directory, ill, effect):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(120, 30)) + rng.normal(size=(4, 30))[SITES] + np.outer(SITES, np.arange(30) < 5)
    values[:, 25:] += effect * ill[:, None]
    sets = ([f"set{start}", "", *(f"<a>{gene}" for gene in range(start, start + 5))] for start in range(0, 30, 5))
    (directory / "sets.gmt").write_text("".join("\t".join(cells) + "\n" for cells in sets))
    anchors = ", ".join(f'{{ layer = "a", feature = "<a>{gene}", direction = "higher" }}' for gene in (0, 25))
    write_study(directory, {"a": values}, ANALYSES, f"{BATCH_KEYS}anchors = [{anchors}]", ill=ill, site=SITES)
    return run_study(directory).tables


@pytest.mark.parametrize("effect", [0, 1.5])
def test_only_effects_within_batches_are_found(tmp_path, effect):
    ill = (np.arange(120) // 4 < np.array([4, 10, 20, 26])[SITES]).astype(int)
    tables, has_effect = run_site_study(tmp_path, ill, effect), effect > 0
    assert set(tables["pathways"].query("p_adjusted < 0.05").pathway) == ({"set25"} if has_effect else set())
    assert list(tables["anchors"].verdict) == ["indeterminate", "as_expected" if has_effect else "indeterminate"]
    assert set(tables["network_edges"].query("b == 'outcome'").a) == {f"<a>{n}" for n in range(25, 30) if has_effect}
    assert (tables["factor_associations"].query("variable == 'outcome'").p_adjusted.min() < 0.05) == has_effect
    assert not {f"<a>{gene}" for gene in range(5)} & set(tables["causal_effects"].query("candidate").variable)
    if not has_effect:
        assert tables["cluster_associations"].query("variable == 'outcome'").p.gt(0.05).all()


def test_an_outcome_that_the_batch_determines_gives_no_finding(tmp_path):
    tables = run_site_study(tmp_path, SITES // 2, 1.5)
    statuses = tables["mechanisms"].set_index("analysis")
    assert list(statuses.status[["sets", "effects"]]) == ["non_estimable"] * 2
    assert "told apart from the batch" in statuses.reason["sets"]
    assert set(tables["anchors"].status) == {"non_estimable"}
    assert tables["network_edges"].query("b == 'outcome'").empty
    assert tables["cluster_associations"].query("variable == 'outcome'").empty
    assert tables["factor_associations"].query("variable == 'outcome'").p.isna().all()
    for analysis in omicfreeze.check(tmp_path).manifest.mechanisms.values():
        assert "analysis.confounded" in {note.code for note in analysis.notes}


def test_statistics_within_batches_against_statsmodels_and_sklearn():
    rng = np.random.default_rng(3)
    y = (rng.random(120) < 0.2 + 0.2 * SITES) * 1.0
    table = pd.DataFrame({"y": y, "site": SITES, "x": rng.normal(size=120) + SITES + 0.4 * y})
    x, full, reduced = table.x.to_numpy(), *(smf.ols(f"x ~ C(site){term}", table).fit() for term in ("+ y", ""))
    assert evaluate_association(x, table.y, SITES) == pytest.approx((1 - full.scale / reduced.scale, full.pvalues["y"]))

    aurocs = [roc_auc_score(y[site == SITES], x[site == SITES]) for site in range(4)]
    pair_counts = np.bincount(SITES, y) * np.bincount(SITES, 1 - y)
    concordant, comparable = count_pairs_within_batches(Binary(2), y[:, None], x, np.arange(120), SITES).sum(axis=2)
    np.testing.assert_allclose(concordant / comparable, np.average(aurocs, weights=pair_counts))

    strength, _ = evaluate_partial_association(SITES, y.astype(int), np.arange(120), 0 * SITES, RandomStream())
    assert strength == pytest.approx(measure_association(SITES, y.astype(int)))

    table.loc[(SITES == 0) | (np.arange(120) < 9), "x"] = np.nan
    expected_t = smf.ols("x ~ C(site) + y", table.dropna()).fit().tvalues["y"]
    assert compute_moderated_t(table[["x"]].to_numpy(), y[None], SITES).item() == pytest.approx(expected_t)
