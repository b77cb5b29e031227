"""Refit a method on nested subsets of its training set, for a learning curve."""

from dataclasses import replace

from omicfreeze.execution.case_tables import build_case_table
from omicfreeze.execution.fits import FitResult, make_failure, run_fit
from omicfreeze.execution.inputs import load_inputs
from omicfreeze.execution.units import FitBatch, FitUnit
from omicfreeze.execution.watchdog import Watchdog
from omicfreeze.partitions.subsampling import derive_subsampling_stream, subsample_groups
from omicfreeze.store.units import Columns


def _select_training_share(batch: FitBatch, unit: FitUnit, share: float) -> FitBatch:
    training, stream = batch.training, derive_subsampling_stream(batch.stream, batch.repeat, batch.fold)
    fold_count = int(batch.inner_folds.max()) + 1
    rows, inner_folds = subsample_groups(batch.task, training.outcomes[0], training.groups, share, fold_count, stream)
    return replace(
        batch, units=(unit,), training=training.select_rows(rows, 1), inner_folds=inner_folds, sharing_key=""
    )


def _fit_subset(batch: FitBatch, subset: FitBatch, watchdog: Watchdog) -> FitResult:
    (unit,) = subset.units
    if failure := batch.fatal_failures.get(unit.key):  # A second fatal failure would overwrite the first.
        return make_failure(failure.code, failure.reason)
    if subset.inner_folds.max() < batch.inner_folds.max():
        return FitResult("non_estimable", "method.non_estimable", "the subset has fewer groups than design.inner_folds")
    inputs = load_inputs(subset)
    with watchdog.monitor_unit(unit.key, len(batch.training.outcomes) + 1, batch.time_limit):
        fit = run_fit(unit.method, batch.study, inputs.trainings[0], inputs.test_rows, probe=False)
    return replace(fit, model=None)


def build_subsampled_table(batch: FitBatch, unit: FitUnit, watchdog: Watchdog) -> Columns:
    """Preprocess, tune and fit on each of `unit.training_shares`. A failure here does not change the unit's fits."""
    subsets = [_select_training_share(batch, unit, share) for share in unit.training_shares]
    fits = [_fit_subset(batch, subset, watchdog) for subset in subsets]
    sizes = [len(subset.training.rows) for subset in subsets]
    return build_case_table(batch, {"share": unit.training_shares, "training_samples": sizes}, fits)
