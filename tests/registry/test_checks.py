import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import f_oneway

from omicfreeze.registry import sample_checks
from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.registry.outcome_checks import compute_explained_variance
from omicfreeze.schemas.protocol import Protocol
from tests.registry.builders import (
    assemble_specs,
    assert_rejected,
    build_cohort,
    get_notes,
    make_franzosa_spec,
    make_layer,
    make_public_spec,
    make_sample_table,
)

LEVEL = {"task": "regression", "outcome": {"column": "level"}}


def get_warning_codes(cohort):
    return {note.code for note in cohort.summary.notes if note.warning}


def make_triplicates(features, noise, seed=0):
    samples = make_sample_table(120, source=np.arange(120) // 3, status=np.resize(["ill"] * 3 + ["well"] * 3, 120))
    table = make_layer(range(40), features, seed).iloc[samples.source].set_axis(samples.index)
    return samples, table + noise * (make_layer(samples.index, features, seed + 50) - 8)


@pytest.mark.parametrize(("features", "noise"), [(8, 0.01), (30, 0.1), (1600, 0.2)])
def test_near_duplicates_are_rejected_until_grouped_or_declared(tmp_path, features, noise):
    samples, rna = make_triplicates(features, noise)
    layers = {
        "rna": rna.mask(np.random.default_rng(0).random(rna.shape) < 0.05),
        "cna": make_triplicates(20, noise, 1)[1],
    }
    with assert_rejected("design.duplicates", "120 samples", "'S-000' and 'S-001'", "`group`", "distinct_samples"):
        build_cohort(tmp_path, samples, layers)
    assert get_warning_codes(build_cohort(tmp_path, samples, layers, group="source")) == set()
    declared = build_cohort(tmp_path, samples, layers, distinct_samples="identical triplets")
    assert "identical triplets" in get_notes(declared)["design.duplicates"].message


def test_duplicates_in_one_layer_are_only_reported(tmp_path):
    samples, rna = make_triplicates(30, 0)
    cohort = build_cohort(tmp_path, samples, {"rna": rna, "protein": make_layer(samples.index, 30, seed=9)})
    assert get_warning_codes(cohort) == {"design.duplicates_in_layer"}


def test_one_copied_genotype_is_found_among_many(tmp_path):
    samples = make_sample_table(600)
    genotypes = (make_layer(samples.index, 100) - 7).round().clip(0, 2)
    genotypes.iloc[550] = genotypes.iloc[3]
    with assert_rejected("design.duplicates", "2 samples", "'S-003' and 'S-550'"):
        build_cohort(tmp_path, samples, {"snps": genotypes})


@pytest.mark.parametrize("kind", ["one feature", "few features", "mutations", "yes or no", "clusters", "gradient"])
def test_chance_or_structural_similarity_gives_no_warning(tmp_path, kind):
    samples = make_sample_table(300)
    noise = make_layer(samples.index, 60) - 8
    loadings = np.random.default_rng(1).normal(size=60)
    layer = {
        "one feature": noise.iloc[:, :1].round(1),
        "few features": noise.iloc[:, :6],
        "mutations": (noise > 2) * 1,
        "yes or no": (noise.iloc[:, :12] > 0) * 1,
        "clusters": noise + 20 * np.outer(np.arange(300) % 3, loadings),
        "gradient": noise + np.outer(np.linspace(0, 30, 300), loadings),
    }[kind]
    assert get_warning_codes(build_cohort(tmp_path, samples, {"layer": layer})) == set()


def test_rows_shared_between_pregnant_women_are_reported_and_not_rejected(shared_data):
    layers = ["CellfreeRNA", "ImmuneSystem", "Microbiome"]
    spec = make_public_spec(".", layers, {"column": "gestational_age_weeks"}, task="regression", group="subjectID")
    notes = assemble_specs(shared_data / "pregnancy_ghaemi", women=spec)["women"].summary.notes
    assert [note.message.partition(" have")[0] for note in notes if note.warning] == [
        "Layer CellfreeRNA: 6 samples",
        "Layer Microbiome: 15 samples",
    ]


@pytest.mark.parametrize(("example", "samples", "features"), [("he-infants", 277, 415), ("cptac-ucec", 95, 47_522)])
def test_the_examples_assemble_without_a_warning(shared_data, tmp_path, example, samples, features):
    text = (Path(__file__).parents[2] / "examples" / example / "protocol.toml").read_text()
    [(_, cohort)] = assemble_cohorts(Protocol.model_validate(tomllib.loads(text)), Fetcher(tmp_path, shared_data))
    assert (len(cohort.ids), sum(map(len, cohort.features.values()))) == (samples, features)
    assert get_warning_codes(cohort) == set()


def build_with_feature(directory, make_feature, **keys):
    random = np.random.default_rng(3)
    level = random.normal(size=80).round(3)
    samples = make_sample_table(
        80, level=level, status=np.where(level > 0, "ill", "well"), grade=np.digitize(level, [-0.5, 0.5])
    )
    samples["died"] = np.arange(80) % 2
    samples["days"] = np.exp(level).round(4)
    rna = make_layer(samples.index, 30).assign(suspect=make_feature(samples, random.normal(size=80)))
    return build_cohort(directory, samples, {"rna": rna}, **keys)


@pytest.mark.parametrize(
    ("make_feature", "keys"),
    [
        (lambda samples, _: np.where(samples.level > 0, -3, 7), {}),
        (lambda samples, _: samples.status, {}),
        (lambda samples, noise: (samples.level > 0) + 0.01 * noise, {}),
        (lambda samples, noise: np.where(noise > 0.5, np.nan, samples.level > 0), {}),
        (lambda samples, _: np.exp(-3 * samples.level), LEVEL),
        (lambda samples, _: samples.grade, LEVEL),
        (lambda samples, _: 1 * (samples.grade == 1), {"task": "multiclass", "outcome": {"column": "grade"}}),
        (lambda samples, _: samples.level, {"task": "survival", "outcome": {"time": "days", "event": "died"}}),
        (lambda samples, _: samples.died, {"task": "survival", "outcome": {"time": "days", "event": "died"}}),
    ],
)
def test_a_copy_of_the_outcome_is_rejected_until_ignored(tmp_path, make_feature, keys):
    with assert_rejected("design.outcome_copy", "'rna'", "suspect", "`ignore`"):
        build_with_feature(tmp_path, make_feature, **keys)
    assert get_warning_codes(build_with_feature(tmp_path, make_feature, options={"ignore": "suspect"}, **keys)) == set()


def test_a_declared_or_merely_strong_marker_is_not_rejected(tmp_path):
    declared = build_with_feature(tmp_path, lambda samples, _: 1 * (samples.level > 0), outcome_markers="suspect")
    assert get_warning_codes(declared) == {"design.outcome_marker", "layer.atypical_features"}
    separating = build_with_feature(tmp_path, lambda samples, noise: 6 * (samples.level > 0) + noise)
    chance_match = build_with_feature(tmp_path, lambda samples, _: 1 * (samples.level == samples.level.max()), **LEVEL)
    assert get_warning_codes(separating) == get_warning_codes(chance_match) == set()


def test_explained_variance_against_scipy():
    random = np.random.default_rng(0)
    codes = random.integers(0, 4, 50)
    values = random.normal(size=50) + codes / 2
    anova = f_oneway(*(values[codes == code] for code in range(4)))
    adjusted = (anova.statistic - 1) / (anova.statistic + 46 / 3)
    assert compute_explained_variance(values, codes) == pytest.approx((adjusted, anova.pvalue))
    assert compute_explained_variance(np.ones(50), codes) == compute_explained_variance(values, np.arange(50)) == (0, 1)


def test_batches_and_missingness_associated_with_the_outcome_are_reported(tmp_path):
    ill = np.arange(80) % 2 == 0
    samples = make_sample_table(80, plate=np.where(np.arange(80) < 10, ~ill, ill), day=np.arange(80) // 20)
    assert get_warning_codes(build_cohort(tmp_path, samples, batch="plate")) == {"design.batch_confounded"}
    by_outcome, by_day = make_layer(samples.index), make_layer(samples.index, seed=1)
    by_outcome.loc[ill, "g000"] = by_day.loc[samples.day == 0, "g000"] = np.nan
    for layers in ({"rna": by_outcome}, {"rna": by_day, "protein": make_layer(samples.index[ill][:30], seed=2)}):
        assert get_warning_codes(build_cohort(tmp_path, samples, layers)) == {"design.missingness_outcome"}
    harmless = build_cohort(tmp_path, samples, {"rna": by_day}, batch="day")
    assert (list(get_notes(harmless)), get_warning_codes(harmless)) == (["design.missingness_batch"], set())


@pytest.mark.parametrize(("swapped_count", "has_verdict"), [(0, False), (1, False), (10, True)])
def test_batch_warning_says_whether_there_will_be_a_verdict(tmp_path, swapped_count, has_verdict):
    samples = make_sample_table(80, plate=(np.arange(80) % 2 == 0) ^ (np.arange(80) < swapped_count))
    message = get_notes(build_cohort(tmp_path, samples, batch="plate"))["design.batch_confounded"].message
    assert ("gets no verdict" not in message) == has_verdict


def test_null_cohorts_have_few_false_warnings(tmp_path):
    specs = {
        f"{task}{draw}": {"task": task, "synthetic": {"samples": 80, "features": 20, "draw": draw}}
        for task in ("binary", "regression", "multiclass", "survival")
        for draw in range(25)
    }
    specs = {name: spec | {"synthetic": spec["synthetic"] | {"planted": False}} for name, spec in specs.items()}
    assert sum(bool(get_warning_codes(cohort)) for cohort in assemble_specs(tmp_path, **specs).values()) <= 3


@pytest.mark.parametrize("shift", [0, 1, -2])
def test_rows_shifted_against_their_ids_are_reported(shared_data, tmp_path, shift):
    directory = shared_data / "franzosa_ibd/discovery"
    species = pd.read_csv(directory / "species.csv.gz", index_col=0)
    species.set_axis(np.roll(species.index, shift)).to_csv(tmp_path / "species.csv")
    spec = make_franzosa_spec(directory, "log2p1")
    spec["layers"]["species"]["path"] = "species.csv"
    assert get_warning_codes(assemble_specs(tmp_path, main=spec)["main"]) == ({"design.shifted"} if shift else set())


def test_an_outlier_that_a_feature_shares_with_the_outcome_is_no_copy(tmp_path):
    samples = make_sample_table(40, level=[1e4, *range(39)])
    rna = make_layer(samples.index)
    rna.iloc[0, 0] = 1e5
    keys = {"task": "regression", "outcome": {"column": "level", "transform": "none"}}
    assert get_warning_codes(build_cohort(tmp_path, samples, {"rna": rna}, **keys)) == set()


def test_skewed_linear_values_give_no_false_duplicates(tmp_path):
    samples = make_sample_table(400)
    abundances = np.exp(
        2 * (make_layer(samples.index, 20) - 8).add(0.7 * make_layer(samples.index, 1, 1).g000 - 5, axis=0)
    )
    assert get_warning_codes(build_cohort(tmp_path, samples, {"rna": abundances})) == set()
    abundances.iloc[399] = abundances.iloc[7] * (1 + 0.02 * (make_layer([0], 20, 2).iloc[0] - 8))
    with assert_rejected("design.duplicates", "2 samples", "'S-007' and 'S-399'"):
        build_cohort(tmp_path, samples, {"rna": abundances})


def test_a_large_cohort_is_searched_among_neighbours(monkeypatch):
    monkeypatch.setattr(sample_checks, "MAX_EXHAUSTIVE_SAMPLES", 1000)
    monkeypatch.setattr(sample_checks, "MAX_LEAF_SIZE", 250)
    values = make_layer(range(2000), 100).to_numpy(np.float32, copy=True)
    values[-50:] = values[:50] + 0.1 * (make_layer(range(50), 100, 1).to_numpy() - 8)
    partners = sample_checks.find_duplicates({"rna": (values,)}, np.arange(2000)).partners
    assert partners.tolist() == [*range(1950, 2000), *[-1] * 1900, *range(50)]


@pytest.mark.parametrize(
    ("file", "flags", "cells"),
    [
        ("continuous", "", 7466),
        ("continuous.discrete.experimental.mixed.maximum.2", "icam2 aktinhib g0076 psitect u0126 ly pma b2camp", 853),
    ],
)
def test_cells_with_no_id_and_no_outcome_pass_every_check(shared_data, file, flags, cells):
    path = f"sachs.2005.{file}.txt"
    layers = {"upper": ["raf", "mek", "plc", "pip2", "pip3", "erk"], "lower": ["akt", "pka", "pkc", "p38", "jnk"]}
    spec = {
        "task": "none",
        "samples": {"path": path, "id": "@row", "where": dict.fromkeys(flags.split(), 0)},
        "group": "@row",
        "layers": {name: {"path": path, "columns": columns} for name, columns in layers.items()},
    }
    cohort = assemble_specs(shared_data / "sachs", main=spec)["main"]
    table = pd.read_csv(shared_data / "sachs" / path, sep="\t")
    table = table[(table[flags.split()] == 0).all(axis=1)]
    assert (len(cohort.ids), {note.code for note in cohort.summary.notes}) == (cells, {"layer.unselected"})
    np.testing.assert_array_equal(cohort.layers["lower"], table[sorted(layers["lower"])].to_numpy(np.float32))


def test_summary_row_is_rejected(tmp_path):
    wide = make_layer(make_sample_table().index).assign(level=np.arange(12.0))
    wide.loc["Average"] = wide.mean()
    with assert_rejected("design.summary_row", "'Average'"):
        build_cohort(tmp_path, wide[["level"]], {"rna": wide.drop(columns="level")}, **LEVEL)
