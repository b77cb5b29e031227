"""Correlation networks, consensus clustering and nearest-neighbour imputation against standard libraries."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer

from benchmarks.cohorts import SEED, StudyFactory
from benchmarks.comparison import Check, Comparison, check_close, measure_median_time, measure_time
from omicfreeze.analyses.clusters.compute import COMPONENT_COUNT
from omicfreeze.analyses.clusters.consensus import START_COUNT
from omicfreeze.analyses.clusters.schema import ClustersSpec, SealedConsensusBin
from omicfreeze.analyses.interface import CohortData, UnitInputs, create_analysis
from omicfreeze.analyses.network.schema import NetworkSpec, SealedPair
from omicfreeze.analyses.variables.schema import VariablesSpec
from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.preprocessing.imputation import fit_neighbour_imputer
from omicfreeze.schemas.record import Record
from omicfreeze.streams import RandomStream

SAMPLES, PLANTED = 200, 50


def simulate_values(samples: int, variables: int, missing_fraction: float = 0) -> Matrix:
    """Simulate noise in which `PLANTED` pairs of adjacent variables are correlated."""
    rng = np.random.default_rng(SEED)
    values = rng.normal(size=(samples, variables))
    values[:, 1 : 2 * PLANTED : 2] += values[:, : 2 * PLANTED : 2]
    return np.where(rng.random(values.shape) < missing_fraction, np.nan, values).astype(np.float32)


def run_analysis(spec: VariablesSpec, values: Matrix, row_type: type[Record]) -> pd.DataFrame:
    """Run all units of `spec` on one layer of independent samples, and return the rows of `row_type`."""
    rows = np.arange(len(values))
    variables = [{"name": str(column), "layer": "x", "column": column} for column in range(values.shape[1])]
    resource, analysis = {"variables": variables, "samples": len(values)}, create_analysis(spec)
    inputs = UnitInputs(
        {spec.cohort: CohortData(None, {"x": values}, {}, None, rows, rows)}, resource, RandomStream(SEED)
    )
    records = (record for key in analysis.list_units(resource) for record in analysis.run_unit(key, inputs))
    return pd.DataFrame(vars(record) for record in records if isinstance(record, row_type))


def compute_peer_network(values: Matrix) -> tuple[Floats, Floats]:
    """Return the Spearman correlations and each pair's Benjamini-Hochberg adjusted p-value."""
    pairs, observed = np.triu_indices(values.shape[1], 1), ~np.isnan(values)
    if observed.all():
        correlation, p = stats.spearmanr(values)
        return correlation, stats.false_discovery_control(p[pairs])
    correlation = pd.DataFrame(values).corr("spearman").to_numpy()
    r, df = correlation[pairs], (observed.T @ observed.astype(float))[pairs] - 2
    return correlation, stats.false_discovery_control(2 * stats.t.sf(abs(r) * np.sqrt(df / (1 - r**2)), df))


def compare_network(variables: int, missing_fraction: float, peer: str) -> Comparison:
    values = simulate_values(SAMPLES, variables, missing_fraction)
    pairs, seconds = measure_median_time(
        lambda: run_analysis(NetworkSpec(kind="network", cohort="main"), values, SealedPair)
    )
    (correlation, _), peer_seconds = measure_time(lambda: compute_peer_network(values))
    check = check_close("sealed correlations", pairs["correlation"], correlation[pairs["a"], pairs["b"]], 1e-9)
    workload = f"A network of {variables:,} variables in {SAMPLES} samples, {missing_fraction:.0%} missing, one thread"
    return Comparison(workload, peer, seconds, peer_seconds, [check])


def compute_peer_pac(values: Matrix, spec: ClustersSpec) -> list[float]:
    """Return the proportion of ambiguous clustering (PAC) for each k."""
    rng, pac = np.random.default_rng(SEED), []
    points = PCA(COMPONENT_COUNT).fit_transform(stats.norm.ppf(stats.rankdata(values, axis=0) / (len(values) + 1)))
    subsamples = [rng.permutation(len(points))[: len(points) * 4 // 5] for _ in range(spec.resamples)]
    for k in spec.k:
        same_cluster, same_subsample = np.zeros((2, len(points), len(points)))
        for rows in subsamples:
            labels = KMeans(k, n_init=START_COUNT, random_state=rng.integers(2**31)).fit_predict(points[rows])
            same_cluster[np.ix_(rows, rows)] += labels[:, None] == labels
            same_subsample[np.ix_(rows, rows)] += 1
        consensus = (same_cluster / same_subsample)[np.triu_indices(len(points), 1)]
        pac.append(float(((consensus > 0.1) & (consensus <= 0.9)).mean()))
    return pac


def compare_clusters() -> Comparison:
    spec, rng = ClustersSpec(kind="clusters", cohort="main"), np.random.default_rng(SEED)
    centres = rng.normal(size=(3, 1000)).astype(np.float32)
    values = simulate_values(SAMPLES, 1000) + 0.4 * centres[np.arange(SAMPLES) % 3]
    histogram, seconds = measure_median_time(lambda: run_analysis(spec, values, SealedConsensusBin))
    peer_pac, peer_seconds = measure_time(lambda: compute_peer_pac(values, spec))
    counts = histogram.query("reference == 0").pivot_table(index="k", columns="tenth", values="pairs").to_numpy()
    pac = counts[:, 1:9].sum(axis=1) / counts.sum(axis=1)
    checks = [
        check_close("PAC", pac, peer_pac, 0.05),
        Check("the same most stable k", np.argmin(pac) == np.argmin(peer_pac)),
    ]
    workload = f"Consensus clustering of {SAMPLES} samples with {spec.references} references, one thread"
    peer = f"scikit-learn's `KMeans`, scaled up from one of the {1 + spec.references} cohorts"
    return Comparison(workload, peer, seconds, peer_seconds * (1 + spec.references), checks)


def compare_imputation() -> Comparison:
    values = simulate_values(95, 11_000, 0.1)
    values = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)

    def impute_values() -> Matrix:
        rows = Rows({"x": values}, {"x": tuple(map(str, range(values.shape[1])))})
        return fit_neighbour_imputer(rows, "x", neighbours=5).operator(rows)

    imputed, seconds = measure_median_time(impute_values)
    peer_imputed, peer_seconds = measure_time(lambda: KNNImputer().fit_transform(values.astype(float)))
    workload = "Nearest-neighbour imputation, 95 samples by 11,000 features, 10% missing, one thread"
    return Comparison(
        workload, "scikit-learn", seconds, peer_seconds, [check_close("values", imputed, peer_imputed, 1e-4)]
    )


def compare_exploration(_: StudyFactory) -> Iterator[Comparison]:
    yield compare_network(5000, 0, "SciPy")
    yield compare_network(1500, 0.1, "pandas and SciPy")
    yield compare_clusters()
    yield compare_imputation()
