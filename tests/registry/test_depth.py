import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score

from omicfreeze.registry.depth import compute_rank_association, suggest_depth_normalisation
from omicfreeze.transforms import apply_transform, rarefy_counts
from tests.registry.builders import STATUS, assert_rejected, build_cohort, get_notes, make_sample_table

SAMPLE_COUNT = 150
IS_ILL = np.arange(SAMPLE_COUNT) % 2 == 0
LOG_DEPTH = np.random.default_rng(0).normal(0.9 * IS_ILL, 0.4)
LEVEL = LOG_DEPTH + np.random.default_rng(1).normal(0, 0.5, SAMPLE_COUNT)
SAMPLES = make_sample_table(
    SAMPLE_COUNT,
    level=LEVEL,
    days=np.exp(-LEVEL),
    died=np.resize([1, 1, 0], SAMPLE_COUNT),
    grade=pd.qcut(LEVEL, 3, ["a", "b", "c"]).astype(str),
)
OUTCOMES = {
    "binary": STATUS,
    "regression": {"column": "level"},
    "multiclass": {"column": "grade"},
    "survival": {"time": "days", "event": "died"},
}
DENSE, SPARSE = (5, 1), (-1, 2)


def draw_counts(abundance, log_depth=LOG_DEPTH):
    rng = np.random.default_rng(2)
    return rng.poisson(
        np.exp(log_depth[:, None] + rng.normal(*abundance, 100) + rng.normal(0, 0.4, (SAMPLE_COUNT, 100)))
    )


def build_count_cohort(directory, counts, task="binary", **options):
    layers = {"rna": pd.DataFrame(counts, SAMPLES.index).add_prefix("g")}
    return build_cohort(directory, SAMPLES, layers, options=options, task=task, outcome=OUTCOMES[task])


def compute_auroc(values, y):
    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
    return cross_val_score(RidgeClassifier(alpha=400), scaled, y, scoring="roc_auc").mean()


@pytest.mark.parametrize("task", OUTCOMES)
def test_counts_whose_depth_follows_the_outcome_are_rejected(tmp_path, task):
    with assert_rejected("design.depth", 'transform = "log_cpm"', 'depth = "keep"'):
        build_count_cohort(tmp_path, draw_counts(DENSE), task, transform="log2p1")


def test_declared_depth_is_kept_with_a_warning(tmp_path):
    cohort = build_count_cohort(tmp_path, draw_counts(DENSE), depth="keep")
    assert get_notes(cohort)["design.depth"].warning
    assert compute_auroc(cohort.layers["rna"], cohort.y[:, 0]) > 0.85


@pytest.mark.parametrize(
    ("abundance", "keys"),
    [(DENSE, {"transform"}), *((abundance, {"transform", "rarefy"}) for abundance in (SPARSE, (1, 1.5), (-2, 1)))],
)
def test_suggested_normalisation_brings_the_score_to_chance(tmp_path, abundance, keys):
    counts = draw_counts(abundance)
    options = suggest_depth_normalisation(counts.astype(np.float32))
    cohort = build_count_cohort(tmp_path, counts, **options)
    assert (set(options), len(cohort.ids)) == (keys, SAMPLE_COUNT)
    assert compute_auroc(cohort.layers["rna"], cohort.y[:, 0]) == pytest.approx(0.5, abs=0.12)


def test_deep_counts_with_unexpressed_genes_are_scaled_and_not_rarefied():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(1, 4, 2000)) * rng.lognormal(0, 0.4, (30, 1))
    deep, shallow = (rng.poisson(rates * total / rates.sum(axis=1).mean()).astype(np.float32) for total in (5e6, 2e4))
    assert (deep == 0).mean() > 0.2
    assert suggest_depth_normalisation(deep) == {"transform": "log_cpm"}
    assert "rarefy" in suggest_depth_normalisation(shallow)


@pytest.mark.parametrize("transform", ["log_cpm", "clr"])
def test_scaling_is_rejected_if_the_zeros_still_reveal_the_depth(tmp_path, transform):
    counts = draw_counts(SPARSE)
    assert compute_auroc(apply_transform(counts.astype(np.float32), transform), IS_ILL) > 0.7
    with assert_rejected("design.depth", "rarefy = "):
        build_count_cohort(tmp_path, counts, transform=transform)


def test_calls_and_unconfounded_counts_are_accepted(tmp_path):
    rng, burden = np.random.default_rng(3), 0.1 + 0.2 * IS_ILL[:, None] * np.ones(100)
    amplifications = rng.integers(5, 40, burden.shape) * (rng.random(burden.shape) < 0.02)
    mutations, genotypes = rng.binomial(1, burden), rng.binomial(2, burden)
    for calls in (
        mutations,
        genotypes,
        mutations - genotypes,
        2 + genotypes + amplifications,
        rng.binomial(9, burden + 0.2),
    ):
        assert "design.depth" not in get_notes(build_count_cohort(tmp_path, calls))
        assert suggest_depth_normalisation(calls.astype(np.float32)) == {}
    assert "design.depth" not in get_notes(build_count_cohort(tmp_path, draw_counts(DENSE, rng.permutation(LOG_DEPTH))))


def test_totals_that_follow_the_outcome_through_a_few_markers_are_accepted(tmp_path):
    counts = draw_counts(DENSE, np.zeros(SAMPLE_COUNT))
    counts[IS_ILL, :10] *= 5
    assert stats.spearmanr(counts.sum(axis=1), IS_ILL).statistic > 0.8
    assert "design.depth" not in get_notes(build_count_cohort(tmp_path, counts))


def test_shallow_samples_are_dropped_in_the_flow(tmp_path):
    counts = draw_counts(SPARSE)
    cohort = build_count_cohort(tmp_path, counts, rarefy=200)
    assert cohort.summary.flow[-1].dropped == (counts.sum(axis=1) < 200).sum() > 0
    assert (cohort.layers["rna"].sum(axis=1) == 200).all()


def test_rarefaction_is_hypergeometric_and_independent_of_other_rows():
    counts = np.array([[30, 0, 5, np.nan, 65, 400 + row] for row in range(600)], np.float32)
    drawn, single = counts.copy(), counts[7:8].copy()
    rarefy_counts(drawn, 100)
    rarefy_counts(single, 100)
    np.testing.assert_array_equal(single[0], drawn[7])
    assert np.isnan(drawn[:, 3]).all() and not drawn[:, 1].any()  # noqa: PT018
    expected = stats.hypergeom(np.nansum(counts, axis=1).astype(int), 65, 100)
    scores = (drawn[:, 4] - expected.mean()) / expected.std()
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.12)


def test_rank_association_against_scipy_and_with_replicates():
    values, target = np.random.default_rng(4).normal(size=(2, 400)).round(1)
    groups, expected = list(map(str, range(400))), stats.spearmanr(values, target)
    correlation, p = compute_rank_association(values, target, groups)
    assert (correlation, p) == (pytest.approx(expected.statistic), pytest.approx(expected.pvalue, abs=0.03))
    assert compute_rank_association(np.tile(values, 5), np.tile(target, 5), groups * 5) == pytest.approx(
        (correlation, p)
    )
