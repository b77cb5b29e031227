"""Estimate the time and memory of a run from the shapes of its cohorts and the cost model of each method."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

import joblib
import psutil

from omicfreeze.comparators import catalogue
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.schemas.learning_curve import TRAINING_SHARES, list_subsampled_methods
from omicfreeze.schemas.manifest import Manifest, MethodSpec
from omicfreeze.store.layout import get_partition_file

START_SECONDS = 3.0
UNIT_SECONDS = 0.004
MAIN_BYTES = 300e6
WORKER_BYTES = 170e6
COHORT_SECONDS, COHORT_BYTES = 0.35, 0.5e6
DRAW_SECONDS, SCORE_SECONDS = 3e-8, 6e-9
"""Per sample and bootstrap draw: to draw it, and to score it in one repeat of one method."""
BASIS_BYTES = 38
"""Bytes per principal component score of a training set."""


@dataclass(frozen=True)
class Estimate:
    fits: int
    jobs: int
    seconds: float
    """Wall time, without compilation and without plug-in methods."""
    peak_bytes: int


def _get_shape(manifest: Manifest, cohort: str, layers: tuple[str, ...]) -> TrainingShape:
    frozen, source = manifest.cohorts[cohort], manifest.protocol.cohorts[cohort].trained_on
    summary = frozen.summary
    rows = manifest.cohorts[source].summary.samples if source else summary.samples * (1 - 1 / max(frozen.folds, 2))
    widths = {layer: summary.layers[layer].features for layer in layers}
    has_nan = summary.with_every_layer < summary.samples or any(each.missing_share for each in summary.layers.values())
    return TrainingShape(rows, widths, summary.get_task().output_count, complete=not has_nan)


def _list_costs(manifest: Manifest, cohort: str, method: MethodSpec) -> list[Cost]:
    """Scrambling adds one copy of the held-out rows per share, which methods with the same steps reuse."""
    shape, share_count = _get_shape(manifest, cohort, method.layers), len(method.scrambled)
    test_row_count = manifest.cohorts[cohort].summary.samples / manifest.cohorts[cohort].folds
    costs = catalogue.estimate_costs(method, shape)
    for layer, width in shape.widths.items() if share_count else ():
        cells, steps = share_count * test_row_count * width, [step for step in method.prepare if layer in step.layers]
        costs.append(Cost(f"scrambling after {steps}", (layer,), cells * (9e-8 + 3e-8 * len(steps)), 0, 5 * cells))
    return costs


def estimate_unit_seconds(
    manifest: Manifest, cohort: str, outcomes: int, names: Collection[str] = (), fixed_share: float = 1
) -> dict[str, float]:
    """Return the seconds of one unit with `outcomes` fits, by method.

    Shared costs are divided among the methods in `names`, by default all. The cohort bears `fixed_share` of those
    that do not depend on the outcome.
    """
    methods = [method for method in manifest.cohorts[cohort].methods if not names or method.name in names]
    costs = {method.name: _list_costs(manifest, cohort, method) for method in methods}
    method_counts = Counter(chain(*costs.values()))
    seconds = {
        cost: (fixed_share * cost.fixed_seconds + outcomes * cost.seconds_per_outcome) / n
        for cost, n in method_counts.items()
    }
    totals = {name: UNIT_SECONDS + sum(seconds[cost] for cost in method_costs) for name, method_costs in costs.items()}
    for name in totals.keys() & list_subsampled_methods(manifest, cohort):
        totals[name] += sum(TRAINING_SHARES) * sum(
            cost.fixed_seconds + cost.seconds_per_outcome for cost in costs[name]
        )
    return totals


def estimate_peak_bytes(manifest: Manifest, jobs: int) -> int:
    """Count the memory-mapped layers once, and a copy of a training set with its bases for each of `jobs` workers."""
    peaks = [jobs * WORKER_BYTES]
    for name, cohort in manifest.cohorts.items():
        shape = _get_shape(manifest, name, tuple(cohort.summary.layers))
        layer_bytes = 4 * max(cohort.summary.samples, shape.row_count) * shape.feature_count
        costs = {cost for method in cohort.methods for cost in _list_costs(manifest, name, method)}
        basis_bytes, method_bytes = BASIS_BYTES * shape.row_count * shape.rank, sum(cost.memory_bytes for cost in costs)
        peaks.append(layer_bytes + jobs * (WORKER_BYTES + layer_bytes + basis_bytes + method_bytes))
    return int(MAIN_BYTES + max(peaks) + sum(_estimate_held_bytes(manifest, name) for name in manifest.cohorts))


def _estimate_held_bytes(manifest: Manifest, cohort: str) -> float:
    """Return what the main process holds for `cohort`: its records, and the rows and outcomes of every split."""
    frozen, design = manifest.cohorts[cohort], manifest.protocol.design
    columns = 5 * frozen.repeats + design.permutations * min(design.permutation_repeats, frozen.repeats)
    return COHORT_BYTES + 8 * frozen.summary.samples * frozen.folds * columns


def _compute_fixed_shares(manifest: Manifest, jobs: int) -> dict[str, float]:
    """Return each cohort's share of its outcome-free work, which a worker does once for equal rows in a screen."""
    keys = {}
    for name, cohort in manifest.cohorts.items():
        partition = manifest.files.get(get_partition_file(name, "inner"))
        is_shared = manifest.protocol.cohorts[name].screen and not any(method.scrambled for method in cohort.methods)
        keys[name] = (partition, *(layer.digest for layer in cohort.summary.layers.values())) if is_shared else (name,)
    counts = Counter(keys.values())
    return {name: min(jobs / counts[key], 1) for name, key in keys.items()}


def _estimate_aggregation_seconds(manifest: Manifest, cohort: str) -> float:
    """Return the time to list, seal and aggregate `cohort`, which hardly falls with more workers."""
    cell_count = manifest.protocol.design.bootstraps * manifest.cohorts[cohort].summary.samples
    vector_count = sum(manifest.count_repeats(cohort).values())
    return COHORT_SECONDS + cell_count * (DRAW_SECONDS + SCORE_SECONDS * vector_count)


def choose_job_count(manifest: Manifest) -> int:
    """Return the number of cores, or the largest number of workers that fits in 80% of the memory."""
    cores, memory = joblib.cpu_count(), psutil.virtual_memory().total
    return next((jobs for jobs in range(cores, 1, -1) if estimate_peak_bytes(manifest, jobs) < 0.8 * memory), 1)


def estimate_cost(manifest: Manifest, jobs: int | None) -> Estimate:
    jobs = jobs or choose_job_count(manifest)
    design, fits, shares = manifest.protocol.design, 0, _compute_fixed_shares(manifest, jobs)
    seconds = sum(analysis.seconds for analysis in manifest.mechanisms.values())
    for name, cohort in manifest.cohorts.items():
        fits += sum(manifest.count_fits(name).values())
        repeats = manifest.count_repeats(name)
        fits += len(TRAINING_SHARES) * cohort.folds * sum(repeats[m] for m in list_subsampled_methods(manifest, name))
        kinds = Counter(
            (
                1 + design.permutations * (repeat < design.permutation_repeats),
                tuple(m for m in repeats if repeat < repeats[m]),
            )
            for repeat in range(cohort.repeats)
        )
        for (outcomes, methods), count in kinds.items():
            unit_seconds = estimate_unit_seconds(manifest, name, outcomes, methods, shares[name])
            seconds += count * cohort.folds * sum(unit_seconds.values())
    serial_seconds = sum(_estimate_aggregation_seconds(manifest, name) for name in manifest.supervised_cohorts)
    return Estimate(fits, jobs, START_SECONDS + serial_seconds + seconds / jobs, estimate_peak_bytes(manifest, jobs))
