"""Error rates of networks, clusterings and agreement intervals: `python -m benchmarks.false_findings`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import omicfreeze
from benchmarks.compositions import COMMUNITIES, Community
from benchmarks.simulations import CLUSTER_COHORTS, PLANTED, simulate_cluster_cohort, simulate_variables
from omicfreeze.analyses.agreement.summary import LIMIT_MULTIPLIER, estimate_agreement
from omicfreeze.analyses.network.correlations import PAIR_STATISTICS, correlate_pairs, score_variables
from omicfreeze.analyses.network.independence import compute_p_values
from omicfreeze.analyses.network.references import SelectedParts, adjust_variables
from omicfreeze.analyses.variables.compositions import Composition, decode_logs, detect_encoding
from omicfreeze.transforms import apply_transform

SEED, ALPHA = 2027, 0.05
VARIABLES, EDGES, NULL_COHORTS, PLANTED_COHORTS = 100, 20, 200, 60
NETWORKS = {
    "independent": ("normal", "ties", "zeros", "binary", "skewed"),
    "small": ("normal", "zeros"),
    "triples": ("normal", "ties", "zeros"),
    "unequal": ("normal", "zeros"),
}
COMMUNITY_COHORTS = 40
CLUSTERINGS = 40
CLUSTER_TABLES = """
[cohorts.{name}]
task = "none"
samples = {{ path = "{name}.csv", id = "id" }}
group = "patient"
layers.a.path = "{name}_a.csv"
layers.b.path = "{name}_b.csv"

[mechanisms.{name}]
kind = "clusters"
cohort = "{name}"
resamples = 30
references = 19
"""
EFFECTS = {
    "10 independent": [1] * 10,
    "100 independent": [1] * 100,
    "30 groups of 4": [4] * 30,
    "20 groups of 1 to 12": [1, 1, 2, 4, 12] * 4,
    "5 groups of 10": [10] * 5,
}
EFFECT_TABLE_COUNT = 1000


def find_edges(values: np.ndarray, groups: np.ndarray, ranked: bool) -> np.ndarray:
    """Return the significant pairs `[test, pair]` by omicfreeze's test and by the plain t test."""
    statistics = correlate_pairs(score_variables(values, groups, ranked=ranked), *np.triu_indices(VARIABLES, 1))
    tested, significant = ~np.isnan(statistics[0]), np.zeros((2, statistics.shape[1]), bool)
    columns = dict(zip(PAIR_STATISTICS, statistics[:, tested], strict=True))
    t_test_p = stats.beta.cdf(1 - columns["correlation"] ** 2, columns["samples"] / 2 - 1, 0.5)
    significant[:, tested] = stats.false_discovery_control([compute_p_values(columns), t_test_p], axis=1) <= ALPHA
    return significant


def report_network_errors(rng: np.random.Generator) -> None:
    a, b = np.triu_indices(VARIABLES, 1)
    is_edge = (a % 2 == 0) & (b == a + 1) & (b < 2 * EDGES)
    print("Design | Values | False discovery rate (t test) | Power (t test)")
    for design, margin in ((design, margin) for design, margins in NETWORKS.items() for margin in margins):
        ranked, simulate = margin != "skewed", partial(simulate_variables, rng, design, margin, VARIABLES)
        null = np.array([find_edges(*simulate(0), ranked) for _ in range(NULL_COHORTS)])
        planted = np.array([find_edges(*simulate(EDGES), ranked) for _ in range(PLANTED_COHORTS)])
        rates, power = null.any(axis=2).mean(axis=0), planted[..., is_edge].mean(axis=(0, 2))
        print(design, margin, "{:.1%} ({:.1%})".format(*rates), "{:.0%} ({:.0%})".format(*power), sep=" | ", flush=True)


def find_taxon_edges(layer: np.ndarray, community: Community, *, ranked: bool, adjusted: bool) -> set[tuple[int, int]]:
    """Return the edges among the taxa of `layer`, as a composition in batches if `adjusted`."""
    taxa, compositions = np.arange(layer.shape[1]), {}
    if adjusted:
        compositions[0] = SelectedParts(Composition(decode_logs(layer, detect_encoding(layer))), taxa)
    batches, pairs = community.batches * adjusted, np.array(np.triu_indices(len(taxa), 1))
    variables = adjust_variables(layer.astype(float), community.groups, batches, compositions, ranked=ranked)
    statistics = variables.correlate_pairs(*pairs)
    tested = ~np.isnan(statistics[0])
    p = compute_p_values(dict(zip(PAIR_STATISTICS, statistics[:, tested], strict=True)))
    return set(map(tuple, pairs.T[tested][stats.false_discovery_control(p) <= ALPHA].tolist()))


def measure_taxon_errors(
    rng: np.random.Generator, community: Community, pair_count: int, **options: bool
) -> tuple[float, float]:
    """Return the mean false discovery proportion and the power, over cohorts that take each transform in turn."""
    rates = []
    for index in range(COMMUNITY_COHORTS):
        values, pairs = community.simulate_layer(rng, pair_count)
        layer = apply_transform(values, ("clr", "log_cpm", "log2p1", None)[index % 4])
        edges, planted = find_taxon_edges(layer, community, **options), set(map(tuple, pairs.tolist()))
        rates.append((len(edges - planted) / max(len(edges), 1), len(edges & planted) / max(pair_count, 1)))
    return tuple(np.mean(rates, axis=0))


def report_composition_errors(rng: np.random.Generator) -> None:
    print("Community | Statistic | False discovery rate without pairs | With planted pairs | Power")
    statistics = {"Spearman": (True, True), "Pearson": (False, True), "Unadjusted": (True, False)}
    for name, community in COMMUNITIES.items():
        pair_count = (community.common_count + community.rare_count) // 8
        for statistic, (ranked, adjusted) in statistics.items():
            measure_errors = partial(measure_taxon_errors, rng, community, ranked=ranked, adjusted=adjusted)
            rates = measure_errors(0)[0], *measure_errors(pair_count)
            print(name, statistic, *(f"{rate:.0%}" for rate in rates), sep=" | ", flush=True)


def run_clusterings(study_directory: Path, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return the stability of each k in each simulated cohort, with the number of `planted` subtypes."""
    protocol, planted = "title = 'Subtypes'\nseed = 1", {}
    for index in range(CLUSTERINGS):
        name = f"cohort{index}"
        planted[name] = 2 + index % 3 if kind in PLANTED else 1
        values, groups = simulate_cluster_cohort(rng, kind, planted[name])
        ids = pd.Index([f"s{row:03}" for row in range(len(groups))], name="id")
        pd.DataFrame({"patient": groups}, ids).to_csv(study_directory / f"{name}.csv")
        for layer, layer_values in zip("ab", np.hsplit(values.round(4), 2), strict=True):
            pd.DataFrame(layer_values, ids).add_prefix(layer).dropna(how="all").to_csv(
                study_directory / f"{name}_{layer}.csv"
            )
        protocol += CLUSTER_TABLES.format(name=name)
    (study_directory / "protocol.toml").write_text(protocol)
    omicfreeze.freeze(study_directory)
    table = omicfreeze.run(study_directory, jobs=1).tables["cluster_stability"]
    return table.assign(planted=table["analysis"].map(planted))


def report_clustering_errors(rng: np.random.Generator) -> None:
    print(f"Cohorts | Stable, of {CLUSTERINGS} | Subtypes | With the planted k")
    for kind in CLUSTER_COHORTS:
        with TemporaryDirectory() as study_directory:
            best = run_clusterings(Path(study_directory), kind, rng).query("best")
        counts = (best["p_adjusted"] <= ALPHA, best["subtypes"], best["subtypes"] & (best["k"] == best["planted"]))
        print(kind, *map(sum, counts), sep=" | ", flush=True)


def report_agreement_coverage(rng: np.random.Generator) -> None:
    """Print coverage for independent standard normal means and differences, with half the variance between groups."""
    truths = (0.6, 0, -LIMIT_MULTIPLIER, LIMIT_MULTIPLIER, 0)
    print("Effects | Coverage | Without groups")
    for name, sizes in EFFECTS.items():
        groups = np.repeat(np.arange(len(sizes)), sizes)
        covered = np.empty((EFFECT_TABLE_COUNT, 2, len(truths)))
        for table in covered:
            between, within = (rng.normal(0, 0.5**0.5, (2, count)) for count in (len(sizes), len(groups)))
            mean, error = between[:, groups] + within
            for row, declared in zip(table, (groups, np.arange(len(groups))), strict=True):
                estimates = estimate_agreement(mean + error / 2, mean - error / 2, declared).values()
                row[:] = [result.low <= truth <= result.high for result, truth in zip(estimates, truths, strict=True)]
        print(
            name,
            *(f"{result.min():.0%} to {result.max():.0%}" for result in covered.mean(axis=0)),
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        for index, report_rates in enumerate(
            (report_network_errors, report_agreement_coverage, report_clustering_errors, report_composition_errors)
        ):
            report_rates(np.random.default_rng([SEED, index]))
