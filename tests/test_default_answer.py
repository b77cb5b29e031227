"""Simulated cohorts with a known truth get the right answer by default, on every task type."""

import numpy as np
import pandas as pd
import pytest

import omicfreeze
from tests.studies import reuse_worker

TASKS = ("binary", "multiclass", "regression", "survival")
OUTCOMES = dict.fromkeys(TASKS, '{ column = "y" }') | {"survival": '{ time = "y", event = "event" }'}
DESIGN = 'repeats = 3\nbootstraps = 20\npermutations = 0\nmethods = ["joint_linear", "best_layer"]\n'
SAMPLE_COUNT = 240


def measure_factor(rng, factor):
    return rng.normal(size=(len(factor), 12)) + np.outer(factor, np.arange(12) < 6)


def draw_split_signal(rng, factors, noise):
    layers = {name: measure_factor(rng, factor) for name, factor in zip("abc", factors, strict=True)}
    return factors.sum(axis=0) / 2 + noise / 2, layers, {}, ""


def draw_redundant_layer(rng, factors, noise):
    a = measure_factor(rng, factors[0])
    b = a + rng.normal(size=a.shape)
    a[:80], b[-80:] = np.nan, np.nan
    return 0.9 * factors[0] + 0.4 * noise, {"a": a, "b": b}, {}, ""


def draw_held_out_batch(rng, factors, noise):
    site = np.arange(SAMPLE_COUNT) % 4
    keys = 'batch = "site"\nsplit = "batch"'
    return (
        0.5 * (site - 1.5) + 0.7 * factors[0] + 0.7 * noise,
        {"a": measure_factor(rng, factors[0])},
        {"site": site},
        keys,
    )


def draw_unequal_groups(rng, factors, noise):
    group = np.r_[np.repeat([0, 1, 2], [40, 30, 20]), 3 + np.arange(SAMPLE_COUNT - 90)]
    a = rng.normal(size=(SAMPLE_COUNT, 12))[group] + rng.normal(size=(SAMPLE_COUNT, 12))
    return noise[group], {"a": a}, {"group": group}, ""


def draw_strong_covariate(rng, factors, noise):
    layers = {"a": measure_factor(rng, factors[1]), "wide": rng.normal(size=(SAMPLE_COUNT, 60))}
    return 0.75 * factors[0] + 0.55 * factors[1] + 0.35 * noise, layers, {"age": factors[0]}, 'covariates = ["age"]'


def draw_site_effect(rng, factors, noise):
    site = np.arange(SAMPLE_COUNT) % 6
    a = rng.normal(size=(SAMPLE_COUNT, 12)) + 2 * rng.normal(size=(6, 12))[site]
    return 0.5 * (site - 2.5) + 0.7 * noise, {"a": a}, {"site": site}, 'batch = "site"'


def draw_confounded_site(rng, factors, noise):
    site = np.arange(SAMPLE_COUNT) % 6
    a = rng.normal(size=(SAMPLE_COUNT, 12)) + 2 * rng.normal(size=(6, 12))[site]
    return 0.6 * (site - 2.5), {"a": a}, {"site": site}, 'batch = "site"'


KINDS = {
    "split": draw_split_signal,
    "redundant": draw_redundant_layer,
    "held_out": draw_held_out_batch,
    "groups": draw_unequal_groups,
    "covariate": draw_strong_covariate,
    "site": draw_site_effect,
    "confounded": draw_confounded_site,
}


def write_cohort(directory, kind, task):
    name, rng = f"{kind}_{task}", np.random.default_rng([TASKS.index(task), list(KINDS).index(kind)])
    *factors, noise = rng.normal(size=(4, SAMPLE_COUNT))
    latent, layers, columns, keys = KINDS[kind](rng, np.array(factors), noise)
    y = {"binary": 1 * (latent > 0), "multiclass": np.digitize(latent, [-0.5, 0.5]), "regression": latent}
    ids = pd.Index([f"{name}_{row}" for row in range(SAMPLE_COUNT)], name="id")
    censored = {"y": np.exp(-np.maximum(latent, -0.8)), "event": 1 * (latent > -0.8)}
    outcome = censored if task == "survival" else {"y": y[task]}
    pd.DataFrame({"group": ids, **outcome, **columns}, ids).to_csv(directory / f"{name}.csv")
    for layer, values in layers.items():
        pd.DataFrame(values, ids).add_prefix(layer).dropna(how="all").to_csv(directory / f"{name}.{layer}.csv")
        keys += f'\nlayers.{layer}.path = "{name}.{layer}.csv"'
    sources = f'samples = {{ path = "{name}.csv", id = "id" }}\noutcome = {OUTCOMES[task]}'
    return f'[cohorts.{name}]\ntask = "{task}"\n{sources}\ngroup = "group"\n{keys}\n'


@pytest.fixture(scope="module", params=TASKS)
def contrasts(request, tmp_path_factory):
    study = tmp_path_factory.mktemp(request.param)
    cohorts = "".join(write_cohort(study, kind, request.param) for kind in KINDS)
    (study / "protocol.toml").write_text(f'title = "Known truths"\nseed = 1\n[design]\n{DESIGN}{cohorts}')
    omicfreeze.freeze(study)
    with reuse_worker():
        tables = omicfreeze.run(study).tables
    table = tables["contrasts"]
    return table.assign(kind=table["cohort"].str.rsplit("_", n=1).str[0])


def get_primary(contrasts, kind):
    (row,) = contrasts.query("kind == @kind and primary").itertuples()
    return row


def test_a_signal_that_is_split_across_layers_is_a_gain(contrasts):
    row = get_primary(contrasts, "split")
    assert (row.a, row.b, row.verdict) == ("joint_linear", "best_layer", "favourable")
    assert row.estimate > (0.35 if row.metric == "r2" else 0.1)


def test_a_redundant_layer_adds_coverage_and_no_gain(contrasts):
    row = get_primary(contrasts, "redundant")
    assert row.verdict == "indeterminate"
    assert abs(row.estimate) < 0.015
    (coverage,) = contrasts.query("kind == 'redundant' and purpose == 'coverage'").itertuples()
    assert coverage.estimate > 0.03


def test_a_real_signal_survives_holding_out_batches_of_different_prevalence(contrasts):
    row = get_primary(contrasts, "held_out")
    assert (row.a, row.b, row.verdict) == ("best_layer", "intercept_only", "favourable")
    assert row.estimate > 0.18


def test_unequal_groups_without_signal_give_an_interval_that_covers_chance(contrasts):
    row = get_primary(contrasts, "groups")
    assert row.verdict == "indeterminate"
    assert row.low < 0 < row.high


def test_what_omics_adds_to_a_strong_covariate_is_the_headline(contrasts):
    row = get_primary(contrasts, "covariate")
    assert (row.a, row.b, row.verdict) == ("covariates_plus_omics", "covariates_only", "favourable")
    assert row.estimate > (0.2 if row.metric == "r2" else 0.05)


def test_features_that_only_know_the_site_score_chance_within_it(contrasts):
    row = get_primary(contrasts, "site")
    assert row.verdict != "favourable"
    assert row.estimate < 0.08
    assert row.unadjusted > 0.15


def test_an_outcome_that_the_site_determines_gets_no_verdict(contrasts):
    row = get_primary(contrasts, "confounded")
    assert (row.status, row.verdict) == ("non_estimable", "")
    assert "cannot be told apart" in row.reason
