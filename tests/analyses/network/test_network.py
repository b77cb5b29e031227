"""The correlation network through freeze, run, verify and the report."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import omicfreeze
from benchmarks.simulations import simulate_variables
from omicfreeze.analyses.network import compute
from omicfreeze.analyses.network.correlations import PAIR_STATISTICS, correlate_pairs, score_variables
from omicfreeze.analyses.network.independence import compute_p_values
from omicfreeze.errors import InputError
from tests.analyses.studies import run_and_verify, write_study
from tests.studies import get_finding_codes

KIND = 'kind = "network"\n'


def test_planted_edges_reach_the_tables_and_the_report(tmp_path):
    values, groups = simulate_variables(np.random.default_rng(0), "triples", "normal", 24, planted=5, missing=0.05)
    values[:12, 1:21:2] = np.nan
    layers, level = {"a": values[:, 0:20:2], "b": -values[:, 1:21:2]}, np.nan_to_num(values[:, 20])
    layers["a"][:, 9] = level**3
    keys = 'task = "regression"\noutcome = { column = "level" }\ncovariates = ["age", "sex", "site"]'
    age = np.nan_to_num(values[:, 16]) + 0.5 * np.nan_to_num(values[:, 22])
    columns = {"patient": groups, "level": level, "age": age, "sex": np.where(groups % 2, "f", "m")}
    columns["site"] = np.array(["north", "south", "east"])[groups % 3]
    layers["a"][:, 9] += np.nan_to_num(values[:, 23])
    read_table, page = run_and_verify(
        write_study(tmp_path, layers, KIND + "with_outcome = true", keys, **columns), refit=1
    )

    edges = read_table("network_edges").set_index(["a", "b"])
    assert set(edges.index) == {(f"<a>{n}", f"<b>{n}") for n in range(5)} | {("<a>8", "age"), ("<a>9", "outcome")}
    expected = stats.spearmanr(layers["a"][:, 0], layers["b"][:, 0], nan_policy="omit").statistic
    assert edges.correlation["<a>0", "<b>0"] == pytest.approx(expected)
    assert (edges.effective_samples < edges.samples).all()
    counts = read_table("network_layers").set_index(["layer_a", "layer_b"])
    assert counts.pairs.sum() == counts.tested.sum() + 3 == 26 * 25 / 2
    assert list(counts.loc["a", "b"][["pairs", "discoveries", "listed"]]) == [100, 5, 5]
    assert "gives 7 edges among 322 tested pairs" in page
    assert "&lt;a&gt;0" in page
    assert "<a>0" not in page


def test_adjustment_covers_all_pairs_despite_truncated_lists_and_many_units(tmp_path, monkeypatch):
    monkeypatch.setattr(compute, "UNIT_SECONDS", 1e-4)
    rng = np.random.default_rng(1)
    values = (rng.normal(size=(50, 1)) * rng.random(60) + rng.normal(size=(50, 60))).astype(np.float32)
    analysis = KIND + 'edges = 25\ncorrelation = "pearson"\nfalse_discovery_rate = 0.1'
    read_table, _ = run_and_verify(write_study(tmp_path, {"a": values[:, :40], "b": values[:, 40:]}, analysis))
    statistics = correlate_pairs(
        score_variables(values.astype(float), np.arange(50), ranked=False), *np.triu_indices(60, 1)
    )
    p = compute_p_values(dict(zip(PAIR_STATISTICS, statistics, strict=True)))
    adjusted = pd.Series(stats.false_discovery_control(p), p).sort_index()

    assert read_table("mechanisms").units[0] > 3
    edges, counts = read_table("network_edges"), read_table("network_layers")
    assert list(counts.listed) == [25, 25, counts.discoveries[2]]
    assert counts.tested.sum() == len(p)
    assert 0.97 * (adjusted <= 0.1).sum() <= counts.discoveries.sum() <= (adjusted <= 0.1).sum()
    np.testing.assert_allclose(edges.p[:25], adjusted.index[:25], rtol=1e-4)
    np.testing.assert_allclose(edges.p_adjusted, np.interp(edges.p, adjusted.index, adjusted), rtol=0.03)


@pytest.mark.parametrize(("spread", "tested"), [(1, 3), (0, 0)])
def test_empty_network_is_reported(tmp_path, spread, tested):
    layers = {"a": spread * np.random.default_rng(2).normal(size=(30, 3))}
    layers["a"][:, 0] += np.arange(30)
    layers["a"][[7, 8, 9], [0, 1, 2]] += 1000 * spread
    read_table, page = run_and_verify(write_study(tmp_path, layers, KIND + 'correlation = "pearson"'))
    assert ("A few samples dominate 3 of the 3 variables" in page) == bool(spread)
    assert read_table("network_edges").empty
    assert f"Of {tested} tested pairs of variables in main, none is correlated" in page


@pytest.mark.parametrize(
    ("shape", "keys", "code"),
    [
        ((9, 3), "", "variables.samples"),
        ((12, 3), "with_outcome = true", "variables.outcome"),
        ((12, 3), 'correlation = "kendall"', "protocol.bad_value"),
        ((12, 20), "edges = 200", "variables.edges"),
    ],
)
def test_invalid_input_is_rejected_at_freeze(tmp_path, monkeypatch, shape, keys, code):
    monkeypatch.setattr(compute, "MAX_SEALED_PAIRS", 700)
    rng = np.random.default_rng(3)
    write_study(tmp_path, {name: rng.normal(size=shape).round(2) for name in "ab"}, KIND + keys)
    with pytest.raises(InputError) as raised:
        omicfreeze.freeze(tmp_path)
    assert get_finding_codes(raised) == {code}
