"""Trial fits, which detect a plug-in that cannot run: an estimator before the freeze, and a program before the run.

The ledger has not yet recorded a run, so no trial predicts a held-out sample or computes a score.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.interface import NO_BATCH, CostTimer, Rows, TrainingSet
from omicfreeze.errors import MachineError, OmicfreezeError, make_input_error
from omicfreeze.execution import pool
from omicfreeze.execution.fits import run_fit
from omicfreeze.execution.inputs import make_read_only_rows, make_read_only_training
from omicfreeze.execution.pool import Backend
from omicfreeze.execution.programs import ProgramUnavailableError
from omicfreeze.execution.units import FitBatch, FitUnit, Unit, UnitBatch, read_features
from omicfreeze.execution.watchdog import Watchdog
from omicfreeze.partitions.rules import Partitions
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.store.layout import PROTOCOL_FILE
from omicfreeze.store.units import UnitStore
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

if TYPE_CHECKING:
    from omicfreeze.registry.cohort import Cohort

TIMEOUT_SECONDS = 20
TRIAL_TIMEOUT_SECONDS = 60
TRAINING_ROW_COUNT, TEST_ROW_COUNT, INNER_FOLD_COUNT = 60, 10, 3
MAX_PREPARED_FEATURES = 100
"""For each layer of a method with `prepare` steps. They are skipped here, and may be what reduces its input."""
INPUT_ADVICE = {
    "standardized": 'It receives standard scores. If it needs counts or positive values, set input = "unscaled".',
    "unscaled": "It receives the values after each layer's `transform`, with training means in missing cells.",
    "raw": 'It receives NaN in missing cells. Add an imputer, or set input = "unscaled".',
}


@dataclass(frozen=True, kw_only=True)
class PreflightBatch(UnitBatch[FitUnit]):
    """The synthetic fit of one method. It stores nothing, so it is repeated when a run resumes."""

    study: Path
    features_path: Path
    task: Task

    entry_point = "omicfreeze.execution.preflight:execute_preflight"

    def select_pending(self) -> Self:
        return self

    def describe_unit(self, unit: FitUnit) -> str:
        return f"{unit.method.name} on synthetic data"


def check_programs(batches: Iterable[UnitBatch[Any]], backend: Backend) -> None:
    """Raise `MachineError` if a method with unfinished units in `batches` cannot start its program on `backend`."""
    preflights: dict[tuple[str, str], PreflightBatch] = {}
    for batch in (batch for batch in batches if isinstance(batch, FitBatch)):
        for unit in batch.units:
            key = unit.method.name, batch.task.name
            if unit.method.kind == "file" and key not in preflights and batch.store.read_unit(unit.key) is None:
                preflights[key] = PreflightBatch(
                    store=batch.store,
                    time_limit=min(batch.time_limit, TIMEOUT_SECONDS),
                    units=(unit,),
                    study=batch.study,
                    features_path=batch.features_path,
                    task=batch.task,
                )
    if preflights:
        backend(list(preflights.values()), lambda: None)


def _make_rows(features: dict[str, tuple[str, ...]], row_count: int) -> Rows:
    """Values are positive, so that a method may take their logarithm."""
    stream = RandomStream("preflight", row_count)
    layers = {
        name: np.exp(stream.derive_child(name).draw_normal((row_count, len(names)))).astype(np.float32)
        for name, names in features.items()
    }
    return make_read_only_rows(layers, features, CostTimer(), np.full(row_count, NO_BATCH))


def _make_training(features: dict[str, tuple[str, ...]], task: Task) -> TrainingSet:
    indices = np.arange(TRAINING_ROW_COUNT)
    y = np.column_stack([indices % task.class_count if task.class_count else indices + 1, indices % 4 > 0])
    y = y[:, : len(task.outcome_columns)].astype(np.float64)
    inner_folds = indices * INNER_FOLD_COUNT // TRAINING_ROW_COUNT
    rows = _make_rows(features, len(indices))
    return make_read_only_training(rows, y, inner_folds, indices, task, RandomStream("preflight"))


def execute_preflight(batch: PreflightBatch, watchdog: Watchdog) -> None:
    """Ignore every other failure, timeout or crash, which the synthetic data may have caused."""
    if batch.fatal_failures:
        return
    (unit,) = batch.units
    feature_names = read_features(batch.features_path)
    max_width = MAX_PREPARED_FEATURES if unit.method.prepare else None
    features = {layer: feature_names[layer][:max_width] for layer in unit.method.layers}
    training, test_rows = _make_training(features, batch.task), _make_rows(features, TEST_ROW_COUNT)
    try:
        with watchdog.monitor_unit(unit.key, 0, batch.time_limit):
            run_fit(unit.method.model_copy(update={"prepare": ()}), batch.study, training, test_rows, probe=False)
    except ProgramUnavailableError as error:
        (finding,) = error.findings
        raise MachineError(replace(finding, file=str(unit.method.parameters["file"]))) from None
    except OmicfreezeError, MemoryError, OSError:
        return


def _select_trial_cells(values: Matrix) -> tuple[list[int], list[int]]:
    """Return the rows and the columns of the least value and of a missing one, which estimators reject most often."""
    column_minima = np.fmin.reduce(values, axis=0)
    columns = [int(np.nan_to_num(column_minima, nan=np.inf).argmin()), int(np.isnan(values.sum(axis=0)).argmax())]
    rows = [(values[:, columns[0]] == column_minima[columns[0]]).argmax(), np.isnan(values[:, columns[1]]).argmax()]
    return list(map(int, rows)), columns


def _fit_trial(method: MethodSpec, study: Path, training: TrainingSet) -> str:
    """Return why `method` fails on `training`, or "" if it does not."""
    with warnings.catch_warnings(action="ignore"):
        fit = run_fit(method, study, training, training.rows.take(slice(TEST_ROW_COUNT)), probe=False)
    return fit.reason if fit.status == "failed" else ""


def _reduce_training_set(training: TrainingSet) -> TrainingSet:
    """Return about `TRAINING_ROW_COUNT` rows and `MAX_PREPARED_FEATURES` columns per layer, in two inner folds."""
    mask, layers = training.stream.draw_permutation(len(training.y)) < TRAINING_ROW_COUNT, {}
    for name, values in training.rows.layers.items():
        rows, columns = _select_trial_cells(values)
        mask[rows] = True
        layers[name] = values[:, np.union1d(np.arange(min(values.shape[1], MAX_PREPARED_FEATURES)), columns)]
    inner_folds, groups = training.inner_folds[mask] % 2, training.groups[mask]
    reduced = Rows(layers, batches=training.rows.batches).take(mask)
    return TrainingSet(reduced, training.y[mask], inner_folds, groups, training.task, training.stream)


@dataclass(frozen=True, kw_only=True)
class TrialBatch(UnitBatch[Unit]):
    """The fit of the estimator `method` on one training set, before the freeze. It stores nothing."""

    study: Path
    method: MethodSpec
    layers: dict[str, Matrix]
    features: dict[str, tuple[str, ...]]
    y: Floats
    inner_folds: Ints
    groups: Ints
    batches: Ints
    task: Task

    entry_point = "omicfreeze.execution.preflight:execute_trial"

    def select_pending(self) -> Self:
        return self

    def describe_unit(self, unit: Unit) -> str:
        return f"{self.method.name} on one training set"


def execute_trial(batch: TrialBatch, watchdog: Watchdog) -> None:
    """Raise `InputError` if the estimator fails or crashes. After a timeout, the run's `time_limit` decides.

    A quick fit on a part of the set comes first. It may fail only because of its size, so the whole set decides.
    """
    (unit,), method = batch.units, batch.method
    if failure := batch.fatal_failures.get(unit.key):
        reason = "" if failure.code == "method.timeout" else failure.reason
    else:
        rows = make_read_only_rows(batch.layers, batch.features, CostTimer(), batch.batches)
        stream = RandomStream("preflight")
        training = make_read_only_training(rows, batch.y, batch.inner_folds, batch.groups, batch.task, stream)
        with watchdog.monitor_unit(unit.key, 0, batch.time_limit):
            is_suspect = method.prepare or _fit_trial(method, batch.study, _reduce_training_set(training))
            reason = _fit_trial(method, batch.study, training) if is_suspect else ""
    if reason:
        advice = INPUT_ADVICE[str(method.parameters.get("input", "standardized"))]
        message = f"methods.{method.name} cannot fit a training set ({reason.rstrip('.')}). {advice}"
        raise make_input_error("method.cannot_fit", message, PROTOCOL_FILE)


def check_estimators(
    methods: Iterable[MethodSpec], study: Path, cohort: Cohort, partitions: Partitions, time_limit: float
) -> None:
    """Raise `InputError` if one of the estimators `methods` cannot fit the smallest training set of `cohort`."""
    split = min(partitions.iter_splits(), key=lambda split: len(split.training))
    with pool.start_local_backend(1) as backend:
        for method in methods:
            batch = TrialBatch(
                store=UnitStore(study),
                time_limit=min(time_limit, TRIAL_TIMEOUT_SECONDS),
                units=(Unit("trial", (), 0),),
                study=study.absolute(),
                method=method,
                layers={name: cohort.layers[name][split.training] for name in method.layers},
                features=dict(cohort.features),
                y=cohort.y[split.training],
                inner_folds=split.inner,
                groups=cohort.groups[split.training],
                batches=cohort.batches[split.training],
                task=cohort.summary.get_task(),
            )
            backend([batch], lambda: None)
