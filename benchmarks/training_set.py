"""Fit the default methods on one training set of a random cohort, and compare the CPU time with its dense algebra.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.training_set SAMPLES FEATURES [--task survival]
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from benchmarks.scale import OUTCOME_KEYS, draw_random_cohort
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.ensemble.blend import MAX_AXES
from omicfreeze.comparators.interface import CostTimer
from omicfreeze.comparators.linear.multi_ridge import PENALTY_MULTIPLIERS
from omicfreeze.execution.fit_worker import compile_kernels
from omicfreeze.execution.inputs import make_read_only_rows, make_read_only_training
from omicfreeze.registry.cohort import RawCohort
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.protocol import DEFAULT_METHODS
from omicfreeze.streams import RandomStream

FOLD_COUNT = 5


def measure_blas_rate(dtype: type) -> float:
    """Return the floating-point operations per CPU second of a matrix product."""
    matrix, start = np.ones((2000, 2000), dtype), time.process_time()
    np.matmul(matrix, matrix)
    return 2 * len(matrix) ** 3 / (time.process_time() - start)


def estimate_algebra_seconds(row_count: int, widths: list[int]) -> float:
    """Count the Gram matrices, rotations and factorisations of one outcome, and not the iterative solvers or trees."""
    feature_count = sum(widths)
    axis_count, basis_widths = min(feature_count, MAX_AXES), np.array([feature_count, *widths, *widths], np.float64)
    single = row_count * (3 * (basis_widths**2).sum() + feature_count**2)
    eigenvectors = 14 / 3 * ((basis_widths**3).sum() + axis_count**3)
    solves = 2 / 3 * feature_count**3 + len(PENALTY_MULTIPLIERS) * (FOLD_COUNT + 1) * axis_count**3 / 3
    double = row_count * axis_count**2 + eigenvectors + solves
    return single / measure_blas_rate(np.float32) + double / measure_blas_rate(np.float64)


def measure_training_set(cohort: RawCohort) -> None:
    """Print each method's CPU time, including the shared work that it does first. This empties `cohort.layers`."""
    task, groups = cohort.spec.get_task(), np.unique(cohort.groups, return_inverse=True)[1]
    specs = [MethodSpec(name=kind, kind=kind, layers=tuple(cohort.layers)) for kind in DEFAULT_METHODS]
    for spec in specs:
        compile_kernels(spec, task)
    is_training = groups % FOLD_COUNT > 0
    rows, test_rows = (
        make_read_only_rows(
            {n: x[mask] for n, x in cohort.layers.items()}, cohort.features, CostTimer(), groups[mask] * 0
        )
        for mask in (is_training, ~is_training)
    )
    cohort.layers.clear()
    groups = groups[is_training]
    inner_folds = groups // FOLD_COUNT % FOLD_COUNT
    training = make_read_only_training(rows, cohort.y[is_training], inner_folds, groups, task, RandomStream(1))
    first_start = time.process_time()
    for spec in specs:
        start = time.process_time()
        catalogue.build_method(spec, Path()).fit(training).predict(test_rows)
        print(f"{spec.name:<18} {time.process_time() - start:7.1f} s", flush=True)
    seconds, peak_bytes = time.process_time() - first_start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{'total':<18} {seconds:7.1f} s {peak_bytes / 1e9:6.2f} GB")
    widths = [values.shape[1] for values in rows.layers.values()]
    if sum(widths) < len(rows):  # The operation count is that of the primal form.
        print(f"{'dense algebra':<18} {estimate_algebra_seconds(len(rows), widths):7.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("samples", type=int)
    parser.add_argument("features", type=int)
    parser.add_argument("--task", choices=OUTCOME_KEYS, default="survival")
    options = parser.parse_args()
    measure_training_set(draw_random_cohort(options.samples, options.features, options.task))


if __name__ == "__main__":
    main()
