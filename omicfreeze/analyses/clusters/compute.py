"""Run consensus clustering on a cohort and on reference cohorts without clusters. A unit covers a range of these."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate, combinations, combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.linalg import eigh
from scipy.spatial.distance import squareform
from scipy.special import ndtri

from omicfreeze.analyses.batches import check_confounding
from omicfreeze.analyses.clusters.consensus import START_COUNT, bin_consensus, cluster_subsamples, compute_consensus
from omicfreeze.analyses.clusters.schema import (
    ClustersSpec,
    SealedConsensusBin,
    SealedCrossing,
    SealedMember,
    SealedTile,
)
from omicfreeze.analyses.interface import (
    Analysis,
    CohortData,
    PreparedResource,
    SourceFiles,
    UnitInputs,
    UnitKey,
    get_draw_range,
    split_into_units,
)
from omicfreeze.analyses.variables.compute import (
    Variable,
    extract_values,
    make_variables_error,
    select_variables,
    subsample_groups,
)
from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import Note
from omicfreeze.streams import RandomStream

COMPONENT_COUNT = 20

MAX_SAMPLES = 12_000
MAX_VALUES = 100_000_000
MIN_GROUPS_PER_CLUSTER = 2
MIN_GROUPS = 10
MIN_STRATUM_GROUPS = 4
SUBSAMPLE_FRACTION = 0.8
TILES_PER_AXIS = 40
UNIT_SECONDS = 10


def compute_components(values: Floats, layers: Ints) -> Floats:
    """Return the leading principal components of the normal scores of `values`, with equal variance per layer.

    Missing values are mean-imputed. Normal scores prevent skew and outliers from appearing as clusters.
    """
    ranks = pd.DataFrame(values).rank()
    normal = pd.DataFrame(ndtri((ranks / (ranks.count() + 1)).to_numpy()))
    scores = np.nan_to_num((normal - normal.mean()).to_numpy())
    squares = np.bincount(layers, (scores**2).sum(axis=0))
    scores /= np.sqrt(np.where(squares > 1e-9, squares, np.inf))[layers]
    is_wide, size = scores.shape[1] > len(scores), min(scores.shape)
    index_range = [max(size - COMPONENT_COUNT, 0), size - 1]
    variances, axes = eigh(scores @ scores.T if is_wide else scores.T @ scores, subset_by_index=index_range)
    return np.asarray(axes * np.sqrt(np.maximum(variances, 0)) if is_wide else scores @ axes)


def count_along_centre_line(first: Floats, second: Floats) -> list[int]:
    """Count the points that project within 1/6 of the start, middle and end of the line between the two centres."""
    line = second.mean(axis=0) - first.mean(axis=0)
    projections, length = (np.vstack([first, second]) - first.mean(axis=0)) @ line, line @ line
    return [int((np.abs(projections - fraction * length) < length / 6).sum()) for fraction in (0, 0.5, 1)]


def stratify_groups(groups: Ints, has_layers: Bools, stream: RandomStream) -> list[Ints]:
    """Return the row indices `[group, sample]` of each stratum of `groups` with equal size and equal `has_layers`."""
    patterns = np.unique(has_layers, axis=0, return_inverse=True)[1]
    order, strata = np.lexsort((stream.draw_permutation(len(groups)), patterns, groups)), defaultdict(list)
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        strata[tuple(patterns[rows])].append(rows)
    return [np.array(rows) for rows in strata.values()]


def rotate_within_strata(points: Floats, strata: list[Ints], stream: RandomStream) -> Floats:
    """Return a reference cohort in which each group is a random linear combination of the groups in its stratum.

    Means and covariances of `points` are preserved, also between the samples of a group. If the groups of a stratum
    come from one normal distribution, the observed cohort and its references are exchangeable.
    """
    rotated = np.empty_like(points)
    for number, rows in enumerate(strata):
        r = _decompose_qr(points[rows].reshape(len(rows), -1))[1]
        q = _decompose_qr(stream.derive_child(number).draw_normal((len(rows), len(r) - 1)))[0]
        rotated[rows] = (q @ r[:, 1:]).reshape(*rows.shape, -1)
    return rotated


def _decompose_qr(columns: Floats) -> tuple[Floats, Floats]:
    """Return the QR decomposition of `[1, columns]` whose R has a non-negative diagonal."""
    q, r = np.linalg.qr(np.column_stack([np.ones(len(columns)), columns]))
    signs = np.where(np.diag(r) < 0, -1, 1)
    return q * signs, r * signs[:, None]


class ClusterAnalysis(Analysis[ClustersSpec]):
    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        data = cohorts[self.spec.cohort]
        if (samples := data.summary.samples) > MAX_SAMPLES:
            message = f"The cohort has {samples:,} samples, and clustering takes {MAX_SAMPLES:,}. Select with `where`."
            raise make_variables_error("samples", message)
        variables = select_variables(self.spec, data, MAX_VALUES // samples)
        rows, values, has_layers = self._extract_measured_rows(data, variables)
        group_count, min_groups = (
            len(np.unique(data.groups[rows])),
            max(MIN_GROUPS, MIN_GROUPS_PER_CLUSTER * max(self.spec.k)),
        )
        if group_count < min_groups:
            message = (
                f"{group_count} groups have any of the variables, and {max(self.spec.k)} clusters need {min_groups}."
            )
            raise make_variables_error(
                "samples", message + " Lower `k`, as in k = [2, 3]." * (group_count >= MIN_GROUPS)
            )
        if (distinct := len({hash(row.tobytes()) for row in values})) < min_groups:
            message = f"The samples have only {distinct} different sets of values, and {min_groups} are needed."
            raise make_variables_error("constant", f"{message} Choose more variables.")
        strata = stratify_groups(data.groups[rows], has_layers, RandomStream())
        notes = [*_check_strata(samples, strata), *check_confounding(self.spec.cohort, data.y, data.batches)]
        return PreparedResource({"variables": variables, "samples": len(rows)}, notes)

    def _extract_measured_rows(self, data: CohortData, variables: list[Variable]) -> tuple[Ints, Floats, Bools]:
        """Return the rows that have any of `variables`, their values, and the `[row, layer]` availability mask."""
        values = extract_values(self.spec, data, variables)
        starts = np.unique(_encode_layers(variables), return_index=True)[1]
        has_layers = np.logical_or.reduceat(~np.isnan(values), starts, axis=1)
        rows = np.flatnonzero(has_layers.any(axis=1))
        return rows, values[rows], has_layers[rows]

    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        samples, ks = resource["samples"], self.spec.k
        seconds = self.spec.resamples * samples * (2e-7 * sum(ks) + 1e-10 * samples * len(ks))
        setup_seconds = 2e-7 * samples * len(resource["variables"])
        cohorts_per_unit = math.ceil(max(UNIT_SECONDS, 5 * setup_seconds) / seconds)
        return split_into_units(1 + self.spec.references, cohorts_per_unit, seconds)

    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterator[Record]:
        data, variables, stream = inputs.cohorts[self.spec.cohort], inputs.resource["variables"], inputs.stream
        rows, values, has_layers = self._extract_measured_rows(data, variables)
        observed, groups = compute_components(values, _encode_layers(variables)), data.groups[rows]
        strata = stratify_groups(groups, has_layers, stream.derive_child("peers"))
        streams = (stream.derive_child("groups", draw) for draw in range(self.spec.resamples))
        subsamples = np.array([subsample_groups(groups, SUBSAMPLE_FRACTION, child) for child in streams])
        for reference in get_draw_range(key):
            points = observed
            if reference:
                points = rotate_within_strata(observed, strata, stream.derive_child("reference", reference))
            for k in self.spec.k:
                starts = stream.derive_child("starts", reference, k).draw_uniform((len(subsamples), START_COUNT, k))
                labels = cluster_subsamples(np.ascontiguousarray(points.T, np.float32), subsamples, starts)
                consensus = compute_consensus(labels)
                for tenth, pairs in enumerate(bin_consensus(consensus, groups).tolist()):
                    yield SealedConsensusBin(reference=reference, k=k, tenth=tenth, pairs=pairs)
                if not reference:
                    yield from _assign_clusters(consensus, k, rows, observed)


def _encode_layers(variables: list[Variable]) -> Ints:
    return np.unique([variable["layer"] for variable in variables], return_inverse=True)[1]


def _assign_clusters(consensus: Matrix, k: int, rows: Ints, points: Floats) -> Iterator[Record]:
    """Cut the average-linkage tree of `consensus` into `k` clusters, and yield members, crossings and tiles."""
    tree, matrix = linkage(1 - consensus, "average"), squareform(consensus)
    tree[:, 2] = np.arange(len(tree))  # Tied heights would leave fewer than k branches.
    branches, leaves = fcluster(tree, k, "maxclust"), leaves_list(tree)
    clusters = sorted((leaves[branches[leaves] == branch + 1] for branch in range(k)), key=len, reverse=True)
    members = {index: (number, indices) for number, indices in enumerate(clusters, 1) for index in indices}
    for index, (number, indices) in sorted(members.items()):
        mean = matrix[index, indices].sum(dtype=float) / (len(indices) - 1) if len(indices) > 1 else None
        yield SealedMember(k=k, row=rows[index], cluster=number, consensus=mean)
    for a, b in combinations(range(k), 2):
        near_a, halfway, near_b = count_along_centre_line(points[clusters[a]], points[clusters[b]])
        yield SealedCrossing(k=k, a=a + 1, b=b + 1, near_a=near_a, halfway=halfway, near_b=near_b)
    np.fill_diagonal(matrix, 1)
    resolution = min(TILES_PER_AXIS / len(rows), 1)
    slices = [part for indices in clusters for part in np.array_split(indices, math.ceil(resolution * len(indices)))]
    ends = accumulate(map(len, slices))
    for (end_a, first), (end_b, second) in combinations_with_replacement(zip(ends, slices, strict=True), 2):
        yield SealedTile(k=k, end_a=end_a, end_b=end_b, consensus=matrix[np.ix_(first, second)].mean(dtype=float))


def _check_strata(samples: int, strata: list[Ints]) -> Iterator[Note]:
    if unmeasured := samples - sum(rows.size for rows in strata):
        message = f"{unmeasured:,} of {samples:,} samples have none of the variables, and are in no cluster"
        yield Note(code="clusters.unmeasured", message=message, warning=unmeasured > samples / 4)
    if (rare := sum(rows.size for rows in strata if len(rows) < MIN_STRATUM_GROUPS)) > (samples - unmeasured) / 4:
        message = (
            f"{rare:,} samples are in groups whose size and layers few other groups share. The reference cohorts keep "
            "those nearly as they are, so subtypes may be missed. One sample of each group avoids that"
        )
        yield Note(code="clusters.unlike_groups", message=message, warning=True)


ANALYSIS = ClusterAnalysis
