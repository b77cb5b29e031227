"""Execute a batch of fits in a worker process, and build the rows that each unit adds to the run's tables."""

from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock

from omicfreeze.arrays import Floats
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import CostTimer, Model
from omicfreeze.execution.case_tables import build_case_table
from omicfreeze.execution.fits import FitResult, make_failure, run_fit
from omicfreeze.execution.inputs import FitInputs, load_inputs, make_read_only_rows, make_read_only_training
from omicfreeze.execution.programs import monitor_commands
from omicfreeze.execution.scrambling import predict_scrambled
from omicfreeze.execution.subsampling import build_subsampled_table
from omicfreeze.execution.units import FitBatch, FitUnit
from omicfreeze.execution.watchdog import Watchdog
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.preparation import Step
from omicfreeze.store.layout import get_cache_directory
from omicfreeze.store.units import Columns, Tables
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

TOP_FEATURE_COUNT = 50
FIT_COLUMNS = ("status", "code", "reason", "parameters", "details")


def execute_fit_batch(batch: FitBatch, watchdog: Watchdog) -> None:
    """Fit each unit of `batch`, and store its result as soon as it is finished."""
    for unit in batch.units:
        compile_kernels(unit.method, batch.task)
    inputs = load_inputs(batch)
    timer, recorded_seconds = inputs.training_rows.timer, inputs.recorded_seconds
    for unit in batch.units:
        watchdog.reset_peak_memory()
        start = timer.get_exclusive_time()
        fits = [_fit_permutation(batch, unit, inputs, index, watchdog) for index in range(len(inputs.trainings))]
        exclusive_seconds, shared_seconds = timer.get_exclusive_time() - start, timer.shared_seconds - recorded_seconds
        recorded_seconds += shared_seconds
        tables = build_fit_tables(batch, unit, fits, inputs.hash_masks(unit.method.layers))
        tables["costs"] = build_cost_table(len(fits), exclusive_seconds, shared_seconds, watchdog.peak_bytes)
        if unit.has_importance and fits[0].status == "estimated":
            tables["importance"] = _build_importance_table(batch, unit.method, inputs)
        if unit.method.scrambled and fits[0].model:
            scrambled_fits = _run_scrambling(batch, unit, fits[0].model, inputs, watchdog)
            tables["scrambled"] = _build_scrambled_table(batch, unit.method, scrambled_fits)
        if unit.training_shares and fits[0].status == "estimated":
            tables["subsampled"] = build_subsampled_table(batch, unit, watchdog)
        batch.store.write_unit(unit.key, tables)


def compile_kernels(method: MethodSpec, task: Task) -> None:
    """Fit `method` on synthetic data, so that compilation counts toward no time limit and no recorded cost."""
    if method.kind in catalogue.DATA_ONLY_KINDS:
        _fit_synthetic_data(method.kind, task)
    for step in method.prepare:
        _fit_synthetic_data("early_linear", task, step.model_copy(update={"layers": ("a",)}))


@cache
def _fit_synthetic_data(kind: str, task: Task, *steps: Step) -> None:
    values = RandomStream("toy").draw_normal((12, 3)).astype(np.float32)
    values[::5, 0] = np.nan
    layers, indices = {"a": values, "b": values[::-1]}, np.arange(len(values))
    rows = make_read_only_rows(layers, dict.fromkeys(layers, ("x", "y", "z")), CostTimer(), indices % 2)
    y = np.column_stack([indices % (task.class_count or 5), np.ones(len(values))])[:, : len(task.outcome_columns)]
    training = make_read_only_training(rows, y.astype(np.float64), indices // 6, indices, task, RandomStream("toy"))
    spec = MethodSpec(name=kind, kind=kind, layers=tuple(layers), prepare=steps)
    # With the lock, one worker compiles and the others load its cache.
    with FileLock(get_cache_directory() / "compiled" / f"{catalogue.get_engine(kind)}.lock"):
        catalogue.build_method(spec, Path()).fit(training).predict(rows)


def _fit_permutation(batch: FitBatch, unit: FitUnit, inputs: FitInputs, index: int, watchdog: Watchdog) -> FitResult:
    if (failure := batch.fatal_failures.get(unit.key)) and index >= failure.permutation:
        return make_failure(failure.code, failure.reason)
    probe = unit.method.kind not in catalogue.DATA_ONLY_KINDS and (index, batch.repeat, batch.fold) == (0, 0, 0)
    with watchdog.monitor_unit(unit.key, index, batch.time_limit * (2 if probe else 1)):
        fit = run_fit(unit.method, batch.study, inputs.trainings[index], inputs.test_rows, probe=probe)
    return replace(fit, model=None) if index else fit


def _run_scrambling(
    batch: FitBatch, unit: FitUnit, model: Model, inputs: FitInputs, watchdog: Watchdog
) -> list[FitResult]:
    """Each prediction has the time limit of one fit. A failure here does not change the unit's fits."""
    case_count = len(unit.method.layers) * len(unit.method.scrambled)
    failure = batch.fatal_failures.get(unit.key)
    if failure and failure.permutation <= len(inputs.trainings):  # A second fatal failure would overwrite the first.
        return [make_failure(failure.code, failure.reason)] * case_count
    with (
        watchdog.monitor_unit(unit.key, len(inputs.trainings), batch.time_limit * case_count),
        monitor_commands(unit.method, batch.study) as monitor,
    ):
        fits = predict_scrambled(batch, unit.method, model, inputs)
    if any(fit.status != "estimated" for fit in fits):
        monitor.check_last_command()
    return fits


def build_fit_tables(batch: FitBatch, unit: FitUnit, fits: list[FitResult], mask_digest: str) -> Tables:
    """Return the rows of the `fits` and `predictions` tables for `fits`, which has one result per permutation."""
    test, task = batch.test, batch.task
    estimated = [permutation for permutation, fit in enumerate(fits) if fit.status == "estimated"]
    y = test.outcomes[estimated].reshape(-1, len(task.outcome_columns))
    predictions = np.array([fits[permutation].prediction for permutation in estimated]).reshape(-1, task.output_count)
    return {
        "fits": {
            "permutation": list(range(len(fits))),
            **{name: [getattr(fit, name) for fit in fits] for name in FIT_COLUMNS},
            "mask": [mask_digest] * len(fits),
            "unit": [unit.key] * len(fits),
        },
        "predictions": {
            "permutation": np.repeat(estimated, len(test.rows)).tolist(),
            "row": test.rows.tolist() * len(estimated),
            "group": test.groups.tolist() * len(estimated),
            **dict(zip(task.outcome_columns, y.T.tolist(), strict=True)),
            **dict(zip(task.prediction_columns, predictions.T.tolist(), strict=True)),
        },
    }


def build_cost_table(fit_count: int, exclusive: Floats, shared: Floats, peak_bytes: int) -> Columns:
    """Return one row of the `costs` table. `exclusive` and `shared` are each wall and CPU seconds."""
    names = ("wall_seconds", "cpu_seconds", "shared_wall_seconds", "shared_cpu_seconds")
    seconds = {name: [max(float(value), 0.0)] for name, value in zip(names, [*exclusive, *shared], strict=True)}
    return {"fits": [fit_count], **seconds, "peak_bytes": [peak_bytes]}


def _build_importance_table(batch: FitBatch, method: MethodSpec, inputs: FitInputs) -> Columns:
    from omicfreeze.comparators.linear.importance import compute_feature_importance

    training, rows = inputs.trainings[0].select_layers(method.layers), inputs.test_rows.select_layers(method.layers)
    top_features = sorted(
        (-float(values[column]), layer, rows.features[layer][column])
        for layer, values in compute_feature_importance(training, rows, batch.test.outcomes[0]).items()
        for column in np.argsort(-values, kind="stable")[:TOP_FEATURE_COUNT]
    )[:TOP_FEATURE_COUNT]
    return {
        "layer": [layer for _, layer, _ in top_features],
        "feature": [feature for _, _, feature in top_features],
        "importance": [-value for value, _, _ in top_features],
    }


def _build_scrambled_table(batch: FitBatch, method: MethodSpec, fits: list[FitResult]) -> Columns:
    layers, shares = zip(*product(method.layers, method.scrambled), strict=True)
    return build_case_table(batch, {"layer": layers, "share": shares}, fits)
