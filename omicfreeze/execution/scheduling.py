"""List the workloads of a freeze, reuse the units of a previous run, and execute the remaining units on a back end."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from omicfreeze.comparators.catalogue import get_engine
from omicfreeze.execution.analysis_workload import AnalysisWorkload
from omicfreeze.execution.fit_workload import FitWorkload
from omicfreeze.execution.pool import Backend
from omicfreeze.execution.units import FitBatch, UnitBatch
from omicfreeze.execution.workload import Workload
from omicfreeze.store.sealed import Freeze, SealedRun

type Schedule = dict[Workload[Any], list[UnitBatch[Any]]]
"""The batches of one run or refit, by workload."""

MAX_PROGRESS_LOAD = 0.01
"""The fraction of the time that may go to listing the finished units, which takes longer as they accumulate."""


def list_workloads(freeze: Freeze) -> list[Workload[Any]]:
    """Return the workloads of the definitive run of `freeze`."""
    fits = [FitWorkload(freeze, name) for name in freeze.manifest.supervised_cohorts]
    return [*fits, *(AnalysisWorkload(freeze, name) for name in freeze.manifest.mechanisms)]


def iter_pending_batches(schedule: Schedule) -> Iterator[UnitBatch[Any]]:
    """Yield each batch that has units without a stored result, with only those units."""
    pending = (batch.select_pending() for batches in schedule.values() for batch in batches)
    return (batch for batch in pending if batch.units)


def carry_over_units(previous_run: SealedRun, schedule: Schedule) -> None:
    """Store each pending unit of `schedule` that `previous_run` finished with the same key and without a failure."""
    stores = {unit.key: batch.store for batch in iter_pending_batches(schedule) for unit in batch.units}
    for workload in list_workloads(previous_run.freeze):
        for key, tables in workload.extract_units(previous_run, stores):
            stores.pop(key).write_unit(key, tables)


def order_batches(batches: Iterable[UnitBatch[Any]]) -> list[UnitBatch[Any]]:
    """Sort the longest first, so that the workers finish at about the same time.

    One batch of each engine precedes the rest. Then one worker compiles an engine's kernels while the others fit.
    """
    ordered = sorted(
        batches, key=lambda batch: (-sum(unit.estimated_seconds for unit in batch.units), batch.sharing_key)
    )
    first_by_engine = {
        get_engine(batch.units[0].method.kind): batch for batch in reversed(ordered) if isinstance(batch, FitBatch)
    }
    first_ids = set(map(id, first_by_engine.values()))
    return sorted(ordered, key=lambda batch: id(batch) not in first_ids)


def execute_batches(batches: Iterable[UnitBatch[Any]], backend: Backend, *, progress: bool) -> None:
    ordered = order_batches(batches)
    seconds = {unit.key: unit.estimated_seconds for batch in ordered for unit in batch.units}
    stores = {batch.store for batch in ordered}
    columns = [TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()]
    columns += [TimeRemainingColumn(), TextColumn("left")]
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, disable=not progress, auto_refresh=False, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("Fitting", total=sum(seconds.values()))

        next_update = 0.0

        def update_progress() -> None:
            nonlocal next_update
            if progress and (start := time.monotonic()) >= next_update:
                finished = [seconds[key] for store in stores for key in seconds.keys() & store.list_keys()]
                description = f"Fitting {len(finished)}/{len(seconds)} units"
                bar.update(task, completed=sum(finished), description=description, refresh=True)
                next_update = start + (time.monotonic() - start) / MAX_PROGRESS_LOAD

        backend(ordered, update_progress)
        next_update = 0.0
        update_progress()
