import gseapy
import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control

from omicfreeze.analyses.pathways.enrichment import PathwayScorer, compute_enrichment_scores, compute_pooled_p_values
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.neural.membership import GeneSets
from omicfreeze.partitions.registered import permute_outcome
from omicfreeze.streams import RandomStream

GENES = tuple(f"G{gene:03}" for gene in range(240))
SETS = {f"set {index:02}": GENES[8 * index : 8 * index + 12] for index in range(29)}
APPROACHES = ("gsea", "autoencoder")


def simulate_correlated_genes(samples, seed):
    """Return expression in which blocks of 12 neighbouring genes are correlated, independently of any outcome."""
    random = np.random.default_rng(seed)
    return random.normal(size=(samples, 240)) + 0.7 * random.normal(size=(samples, 20)).repeat(12, axis=1)


def make_scorer(**layers):
    rows = Rows({name: values.astype(np.float32) for name, values in layers.items()}, dict.fromkeys(layers, GENES))
    batches = np.zeros(len(next(iter(rows.layers.values()))), int)
    return PathwayScorer(rows, GeneSets(SETS, ignore_case=False), 10, RandomStream(0), batches)


def stack_permutations(labels, groups, count=200):
    return np.array([labels, *(permute_outcome(labels, groups, RandomStream(k)) for k in range(count))])


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_scores_against_the_public_interface_of_gseapy():
    t = np.random.default_rng(0).normal(size=240) + (np.arange(240) < 12)
    table = gseapy.prerank(pd.Series(t, GENES), {k: list(v) for k, v in SETS.items()}, min_size=1, threads=1).res2d
    actual = compute_enrichment_scores(t, [np.searchsorted(GENES, genes) for genes in SETS.values()], seed=1)
    np.testing.assert_allclose(actual, table.set_index("Term")["NES"][list(SETS)], rtol=0.07)


@pytest.mark.parametrize("approach", APPROACHES)
def test_planted_pathways_are_detected_with_their_sign_in_any_layer(approach):
    labels, rna, protein = np.arange(60) % 2.0, simulate_correlated_genes(60, 0), simulate_correlated_genes(60, 1)
    rna[:, 24:36] += 2 * labels[:, None]
    protein[:, 120:132] -= 2 * labels[:, None]
    rna[np.random.default_rng(2).random(rna.shape) < 0.2] = protein[:6] = np.nan
    scorer = make_scorer(protein=protein, rna=rna)
    (scores,) = scorer.compute_scores(approach, labels[None])
    assert (scores.argmax(), scores.argmin()) == (3, 15)
    adjusted = false_discovery_control(scorer.compute_p_values(approach, stack_permutations(labels, np.arange(60)))[0])
    assert {3, 15} <= set(np.flatnonzero(adjusted < 0.05)) <= {2, 3, 4, 14, 15, 16}


def test_false_discovery_rate_is_controlled_under_the_global_null():
    """Each patient has three near-duplicate samples, so a test that ignored groups would nearly always reject."""
    groups, alarms = np.arange(48) // 3, dict.fromkeys(APPROACHES, 0)
    labels = stack_permutations(groups % 2.0, groups, 100)
    for seed in range(60):
        scorer = make_scorer(
            rna=simulate_correlated_genes(16, seed)[groups] + 0.1 * simulate_correlated_genes(48, 100 + seed)
        )
        for approach in APPROACHES:
            alarms[approach] += false_discovery_control(scorer.compute_p_values(approach, labels)[0]).min() < 0.05
    assert max(alarms.values()) <= 7  # A rate of 5% passes this 99 times in 100.


def test_pooled_p_values_by_enumeration():
    scores = np.array([[3.0, 10, 1], [1, 30, 1], [2, 20, 1]])
    np.testing.assert_allclose(compute_pooled_p_values(scores) * 9, [[2, 9, 7], [9, 2, 7], [7, 7, 7]])


def test_outliers_have_the_largest_absolute_t():
    labels, rna = np.arange(30) % 2.0, simulate_correlated_genes(30, 0)
    rna[:, [5, 77]] += np.outer(labels, [9, -7])
    assert make_scorer(rna=rna).find_outliers(labels) == ["G005", "G077"]
