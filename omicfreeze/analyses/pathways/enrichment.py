"""Score and test pathways by GSEA (Subramanian and others, 2005) and by an autoencoder, with permuted labels."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from gseapy.gse import fgsea_rs
from scipy.stats import false_discovery_control

from omicfreeze.analyses.batches import CONFOUNDED_REASON, center_within_batches, is_confounded
from omicfreeze.analyses.interface import CohortData
from omicfreeze.analyses.pathways.moderated_t import compute_moderated_t
from omicfreeze.analyses.pathways.schema import (
    FALSE_DISCOVERY_RATE,
    SIZE_RANGES,
    Approach,
    PathwayListRow,
    PathwayNullRow,
    PathwaysSpec,
    PathwayTestRow,
    Variant,
)
from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators.interface import NonEstimableError, Rows
from omicfreeze.comparators.neural.autoencoder import fit_encoder
from omicfreeze.comparators.neural.membership import GeneSets, Membership, build_membership
from omicfreeze.partitions.registered import permute_outcome
from omicfreeze.schemas.record import Record
from omicfreeze.streams import RandomStream

RANDOM_SET_COUNT = 1000
OUTLIER_FRACTION = 0.01
LABELLINGS_PER_BLOCK = 250
"""The number of labellings that are scored at once, which bounds memory."""


@contextmanager
def _discard_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, where GSEApy's Rust code logs each ranking that has an undefined score."""
    saved_stderr, devnull = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(devnull, 2)
    try:
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)
        os.close(devnull)


def compute_enrichment_scores(statistics: Floats, members: list[Ints], seed: int) -> Floats:
    """Return GSEApy's normalised enrichment score of each gene set in `members`, or NaN where it is undefined."""
    order = np.argsort(-statistics, kind="stable")
    sets = {str(index): list(map(str, genes)) for index, genes in enumerate(members) if len(genes) < len(order)}
    # gseapy.prerank(method="multilevel") wraps this routine, and takes three times as long to build unused tables.
    # Its p-values are unused too, so they get the lowest precision (0.5).
    ranking = list(map(str, order)), statistics[order].tolist()
    with _discard_stderr():
        result = fgsea_rs(*ranking, sets, 1.0, 1, len(order), 101, RANDOM_SET_COUNT, 0.5, 1, seed)
    scores = np.full(len(members), np.nan)
    for summary in result.summaries:
        scores[int(summary.term)] = summary.nes
    return scores


def compute_maxmean(statistics: Floats, members: list[Ints]) -> Floats:
    """Return the centred maxmean statistic (Efron and Tibshirani, 2007) as `[labelling, gene set]`.

    GSEA's score ignores the magnitude of `statistics`, so correlated genes saturate it under any labels, and a
    permutation test on it has no power.
    """
    parts = np.stack([np.maximum(statistics.T, 0), np.maximum(-statistics.T, 0)], axis=1)
    parts -= parts.mean(axis=0)
    return np.column_stack([parts[genes].mean(axis=0).max(axis=0) for genes in members])


@dataclass(frozen=True)
class PathwayScorer:
    """Scores one cohort's pathways. `labels` are `[labelling, sample]`, and scores are `[labelling, pathway]`."""

    rows: Rows
    gene_sets: GeneSets
    min_genes: int
    stream: RandomStream
    batches: Ints
    """The batch code of each sample. Scores compare samples only within a batch."""
    excluded_genes: Collection[str] = ()

    @cached_property
    def members(self) -> Membership:
        return build_membership(self.rows, self.gene_sets, self.min_genes, excluded_genes=self.excluded_genes)

    @cached_property
    def _activations(self) -> Floats:
        """The pathway activations, centred within batches, with 0 for a sample that has none of the genes."""
        encoder = fit_encoder(self.rows, self.members, self.stream.derive_child("autoencoder"))
        values = encoder.compute_activations(self.rows)
        return np.asarray(np.nan_to_num(center_within_batches(values, self.batches)))

    def compute_gene_statistics(self, labels: Floats) -> Floats:
        """Return each gene's moderated t, summed over its layers and divided by the square root of their number."""
        members, combined = self.members, np.zeros((len(self.members.genes), len(labels)))
        layers = (self.rows.layers[name][:, scaling.columns] for name, scaling in members.scalings.items())
        t = [compute_moderated_t(values, labels, self.batches) for values in layers]
        np.add.at(combined, members.feature_genes, np.hstack(t).T)
        return np.asarray(combined.T / np.sqrt(np.bincount(members.feature_genes)))

    def find_outliers(self, labels: Floats) -> list[str]:
        """Return the `OUTLIER_FRACTION` of genes with the largest absolute t for the single labelling `labels`."""
        order = np.argsort(-np.abs(self.compute_gene_statistics(labels[None])[0]), kind="stable")
        return [self.members.genes[gene] for gene in order[: int(OUTLIER_FRACTION * len(order))]]

    def _compute_slopes(self, labels: Floats) -> Floats:
        """Return each activation's slope on `labels`, which for two classes is the difference of their means."""
        centred = center_within_batches(labels.T, self.batches).T
        return np.asarray(centred @ self._activations / (centred**2).sum(axis=1, keepdims=True))

    def compute_scores(self, approach: Approach, labels: Floats) -> Floats:
        """Return the scores by which `approach` ranks the pathways."""
        if approach == "autoencoder":
            return self._compute_slopes(labels)
        seed = self.stream.derive_child("gsea").seed
        statistics = self.compute_gene_statistics(labels)
        return np.array([compute_enrichment_scores(t, self.members.pathway_genes, seed) for t in statistics])

    def compute_p_values(self, approach: Approach, labels: Floats) -> Floats:
        """Return permutation p-values. Unlike GSEA's random gene sets, permuted `labels` preserve gene correlation."""
        if approach == "autoencoder":
            return compute_pooled_p_values(np.abs(self._compute_slopes(labels)))
        blocks = (
            self.compute_gene_statistics(labels[start : start + LABELLINGS_PER_BLOCK])
            for start in range(0, len(labels), LABELLINGS_PER_BLOCK)
        )
        return compute_pooled_p_values(np.vstack([compute_maxmean(t, self.members.pathway_genes) for t in blocks]))


def compute_pooled_p_values(scores: Floats) -> Floats:
    """Standardise `scores` per pathway, and return the fraction of all scores that are at least as high as each.

    All labellings are treated alike, so under the null the observed one is exchangeable with the others. Pooling gives
    enough resolution for an adjustment over thousands of pathways.
    """
    spread = scores.std(axis=0)
    standard = (scores - scores.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    standard = standard.round(9)  # Equal labellings must tie, whichever block they were scored in.
    return np.asarray(1 - np.searchsorted(np.sort(standard, axis=None), standard) / standard.size)


def generate_labellings(data: CohortData, batches: Ints, permutations: int, stream: RandomStream) -> Floats:
    """Return `[labelling, sample]`: the outcome scaled to [0, 1], followed by its permutations within `batches`."""
    observed = data.summary.get_task().compute_targets(data.y)[:, -1]
    if np.ptp(observed) == 0:
        raise NonEstimableError("the outcome is the same in every sample")
    if is_confounded(observed[:, None], batches):
        raise NonEstimableError(CONFOUNDED_REASON)
    observed = (observed - observed.min()) / np.ptp(observed)
    return np.array(
        [
            observed,
            *(permute_outcome(observed, data.groups, stream.derive_child(k), batches) for k in range(permutations)),
        ]
    )


def _select_top_pathways(pathways: list[str], scores: Floats, top: int) -> list[str]:
    order = np.argsort(-np.abs(scores), kind="stable")[:top]
    return [pathways[index] for index in order if not np.isnan(scores[index])]


def _build_lists(
    scorer: PathwayScorer, approach: Approach, scores: Floats, labels: Floats, top: int
) -> dict[Variant, list[str]]:
    """Return the `top` pathways of each variant, for the `scores` of the single labelling `labels`."""
    pathways, sizes = scorer.members.pathways, list(map(len, scorer.members.pathway_genes))
    lists: dict[Variant, list[str]] = {"all": _select_top_pathways(pathways, scores, top)}
    for variant, band in SIZE_RANGES.items():
        lists[variant] = _select_top_pathways(pathways, np.where([size in band for size in sizes], scores, np.nan), top)
    trimmed = replace(scorer, excluded_genes=set(scorer.find_outliers(labels)))
    trimmed_scores = trimmed.compute_scores(approach, labels[None])[0]
    lists["without_outliers"] = _select_top_pathways(trimmed.members.pathways, trimmed_scores, top)
    return lists


def compare_approaches(scorer: PathwayScorer, labels: Floats, spec: PathwaysSpec, **scope: Any) -> Iterator[Record]:
    """Yield the tests, null discoveries and lists of both approaches. `scope` has each row's cohort and universe."""
    members = scorer.members
    for approach in get_args(Approach):
        keys = {**scope, "approach": approach}
        scores = scorer.compute_scores(approach, labels[: 1 + spec.baselines])
        p_values = scorer.compute_p_values(approach, labels)
        tests = zip(members.pathways, members.pathway_genes, scores[0], p_values[0], strict=True)
        for name, genes, score, p in tests:
            yield PathwayTestRow(**keys, pathway=name, genes=len(genes), score=None if np.isnan(score) else score, p=p)
        for adjusted in false_discovery_control(p_values[1:], axis=1):
            yield PathwayNullRow(**keys, discoveries=int((adjusted < FALSE_DISCOVERY_RATE).sum()))
        for index, row in enumerate(scores):
            for variant, names in _build_lists(scorer, approach, row, labels[index], spec.top).items():
                yield from (PathwayListRow(**keys, variant=variant, permutation=index, pathway=name) for name in names)
