"""Test the stability of a cohort's clusters against its references, and their association with annotations."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from omicfreeze.analyses.batches import compute_within_batch_basis
from omicfreeze.analyses.clusters.schema import (
    SIGNIFICANCE_LEVEL,
    ClusterAssociationRow,
    ClusterCountRow,
    ClusterMemberRow,
    ClusterStabilityRow,
    ClusterTileRow,
)
from omicfreeze.analyses.summary import Annotation, iter_annotations, to_row_dicts
from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.schemas.record import Record
from omicfreeze.store.sealed import SealedAnalysis
from omicfreeze.streams import RandomStream

PERMUTATION_COUNT = 1999
PAC_OFFSET = 0.01
"""Keeps the logarithm of a PAC of zero finite."""
TIE_TOLERANCE = 1e-9


def evaluate_stability(pac: Floats, valleys: Floats) -> tuple[Floats, Bools, int]:
    """Return each k's adjusted p-value, whether it gives subtypes, and the index of the best k.

    `pac[cohort, k]` has the observed cohort first. Log PAC is standardised for each k, and the observed value is
    compared with each cohort's most stable k. The null hypothesis is one normal distribution, which a skewed continuum
    also violates, so subtypes additionally need `valleys` below 1.
    """
    gains = np.log(pac + PAC_OFFSET).mean(axis=0) - np.log(pac + PAC_OFFSET)
    standard = gains / np.maximum(gains.std(axis=0), 1e-4)
    p = (standard.max(axis=1, keepdims=True) >= standard[0] - TIE_TOLERANCE).mean(axis=0)
    subtypes = (p <= SIGNIFICANCE_LEVEL) & (valleys < 1)
    return p, subtypes, int(np.lexsort((-gains[0].round(9), p > SIGNIFICANCE_LEVEL, ~subtypes))[0])


def measure_association(clusters: Ints, values: Ints | Floats) -> float:
    """Return Cramér's V if `values` are consecutive integer codes from 0, or the correlation ratio for floats."""
    sizes = np.bincount(clusters)
    if values.dtype.kind == "f":
        centred = values - values.mean()
        return float(np.sqrt(np.minimum((np.bincount(clusters, centred) ** 2 / sizes).sum() / (centred @ centred), 1)))
    levels = np.bincount(values.astype(int))
    table = np.bincount(clusters * len(levels) + values.astype(int), minlength=len(sizes) * len(levels))
    phi_squared = (table**2 / np.outer(sizes, levels).ravel()).sum() - 1
    return float(np.sqrt(np.clip(round(phi_squared, 12) / (min(len(sizes), len(levels)) - 1), 0, 1)))


def evaluate_association(
    clusters: Ints, values: Ints | Floats, groups: Ints, stream: RandomStream
) -> tuple[float, float] | None:
    """Return the association in all samples, and its permutation p-value among one sample of each group.

    Return None if `clusters` or `values` are constant in those samples.
    """

    def encode_rows(rows: Ints) -> tuple[Ints, Ints | Floats]:
        codes = np.unique(values[rows], return_inverse=True)[1] if values.dtype.kind == "i" else values[rows]
        return np.unique(clusters[rows], return_inverse=True)[1], codes

    shuffled = stream.derive_child("samples").draw_permutation(len(groups))
    labels, targets = encode_rows(shuffled[np.unique(groups[shuffled], return_index=True)[1]])
    if min(len(set(labels)), len(set(targets))) < 2:
        return None
    orders = (stream.derive_child(n).draw_permutation(len(labels)) for n in range(PERMUTATION_COUNT))
    permuted = np.array([measure_association(labels[order], targets) for order in orders])
    p = (1 + (permuted >= measure_association(labels, targets) - TIE_TOLERANCE).sum()) / (1 + PERMUTATION_COUNT)
    return measure_association(*encode_rows(shuffled)), float(p)


def evaluate_partial_association(
    clusters: Ints, values: Ints | Floats, groups: Ints, batches: Ints, stream: RandomStream
) -> tuple[float, float] | None:
    """Return the association within `batches`, and its p-value from permuting one sample of each group within them.

    The association is the root mean square of the partial canonical correlations, which with one batch equals
    `measure_association`. Return None if `clusters` or `values` are constant within each batch.
    """

    def compute_bases(rows: Ints) -> list[Floats]:
        return [compute_within_batch_basis(variable[rows], batches[rows]) for variable in (clusters, values)]

    def measure_overlap(first: Floats, second: Floats) -> float:
        return min(float(np.linalg.norm(first.T @ second) / np.sqrt(min(first.shape[1], second.shape[1]))), 1)

    shuffled = stream.derive_child("samples").draw_permutation(len(groups))
    rows = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
    rows = rows[np.argsort(batches[rows], kind="stable")]
    labels, targets = compute_bases(rows)
    if not (labels.size and targets.size):
        return None
    keys = (stream.derive_child(n).draw_permutation(len(rows)) for n in range(PERMUTATION_COUNT))
    permuted = np.array([measure_overlap(labels[np.lexsort((key, batches[rows]))], targets) for key in keys])
    p = (1 + (permuted >= measure_overlap(labels, targets) - TIE_TOLERANCE).sum()) / (1 + PERMUTATION_COUNT)
    return measure_overlap(*compute_bases(shuffled)), float(p)


def _annotate_layer_patterns(sealed: SealedAnalysis, samples: pd.DataFrame) -> Annotation:
    layers = sorted({variable["layer"] for variable in sealed.resource["variables"]})
    patterns, codes = np.unique(samples[[f"has:{layer}" for layer in layers]], axis=0, return_inverse=True)
    return Annotation("layers", codes, tuple(" + ".join(compress(layers, pattern)) for pattern in patterns))


def _summarize_associations(sealed: SealedAnalysis, members: pd.DataFrame, common: dict[str, Any]) -> Iterator[Record]:
    samples = sealed.run.freeze.read_samples(sealed.spec.cohort)
    annotations = [*iter_annotations(sealed, samples), _annotate_layer_patterns(sealed, samples)]
    for variable, codes, levels, numbers, batches in annotations:
        annotated, fields = members[codes[members["row"]] >= 0], {**common, "variable": variable}
        rows, clusters = annotated["row"].to_numpy(), annotated["cluster"].to_numpy()
        values, groups = (codes if numbers is None else numbers)[rows], samples["group"].to_numpy()[rows]
        stream = sealed.stream.derive_child(variable)
        if batches is None:
            result = evaluate_association(clusters, values, groups, stream)
        else:
            result = evaluate_partial_association(clusters, values, groups, batches[rows], stream)
        if result:
            yield ClusterAssociationRow(**fields, strength=result[0], p=result[1])
            counts = Counter(zip(codes[rows].tolist(), clusters.tolist(), strict=True))
            for code, cluster in product(np.unique(codes[rows]), np.unique(members["cluster"])):
                yield ClusterCountRow(**fields, level=levels[code], cluster=cluster, samples=counts[code, cluster])


def summarize_tables(sealed: SealedAnalysis) -> Iterator[Record]:
    common, bins = {"cohort": sealed.spec.cohort, "analysis": sealed.name}, sealed.read_table("tenths")
    counts = bins.pivot_table(index="reference", columns=["k", "tenth"], values="pairs").to_numpy(float)
    pairs, ks = counts.reshape(len(counts), -1, 10), sealed.spec.k
    pac = pairs[..., 1:9].sum(axis=2) / pairs.sum(axis=2)
    crossings = sealed.read_table("crossings")
    ratios = (crossings["halfway"] + 1) / (crossings[["near_a", "near_b"]].min(axis=1) + 1)
    valleys = ratios.groupby(crossings["k"]).max().to_numpy()
    p, subtypes, best = evaluate_stability(pac, valleys)
    for index, k in enumerate(ks):
        low, high = np.quantile(references := pac[1:, index], [0.05, 0.95])
        reference_fields = {"reference_pac": references.mean(), "reference_low": low, "reference_high": high}
        verdict = {"p_adjusted": p[index], "valley": valleys[index], "best": index == best, "subtypes": subtypes[index]}
        yield ClusterStabilityRow(k=k, pac=pac[0, index], **reference_fields, **verdict, **common)

    members, tiles = sealed.read_table("members"), sealed.read_table("tiles")
    yield from (ClusterMemberRow(**row, **common) for row in to_row_dicts(members))
    yield from (ClusterTileRow(**row, **common) for row in to_row_dicts(tiles[tiles["k"] == ks[best]]))
    yield from _summarize_associations(sealed, members[members["k"] == ks[best]], {**common, "k": ks[best]})
