"""`run`: execute and seal the definitive run, which happens once, or a smoke run, whose units are never reused."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omicfreeze.aggregation.preloading import preload_statistics
from omicfreeze.errors import make_input_error, make_integrity_error
from omicfreeze.execution import pool
from omicfreeze.execution.cluster import connect_cluster_backend
from omicfreeze.execution.estimate import choose_job_count, require_memory
from omicfreeze.execution.fit_workload import FitWorkload
from omicfreeze.execution.inline import can_execute_inline, start_inline_backend
from omicfreeze.execution.layer_cache import get_layer_cache
from omicfreeze.execution.preflight import check_programs
from omicfreeze.execution.scheduling import (
    Schedule,
    carry_over_units,
    execute_batches,
    iter_pending_batches,
    list_workloads,
)
from omicfreeze.execution.supplied import pin_supplied_predictions
from omicfreeze.execution.units import UnitBatch
from omicfreeze.execution.workload import RunContext
from omicfreeze.pipeline import aggregate, preconditions
from omicfreeze.protocol.loading import read_protocol_bytes
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.seals import RunSeal
from omicfreeze.store import layout, sealed
from omicfreeze.store.filesystem import get_copy_mode, hash_bytes, remove_directory, write_atomically
from omicfreeze.store.ledger import append_entry, get_latest_entry, read_ledger
from omicfreeze.store.locking import lock_study
from omicfreeze.store.sealed import Freeze, SealedRun
from omicfreeze.store.serialization import compute_pin, parse_table, serialize_table
from omicfreeze.store.units import UnitStore


@dataclass(frozen=True)
class RunOptions:
    """The options that cannot change a result."""

    fetcher: Fetcher
    jobs: int | None
    scheduler: str | None
    progress: bool

    def open_backend(self, freeze: Freeze) -> AbstractContextManager[pool.Backend]:
        if self.scheduler:
            return connect_cluster_backend(self.scheduler, freeze)
        return pool.start_local_backend(choose_job_count(freeze.manifest, self.jobs))


@dataclass(frozen=True)
class RunPlan:
    """All units of one run. `directory` receives its `run/`, and `cohorts` are those that it predicts."""

    freeze: Freeze
    directory: Path
    cohorts: tuple[str, ...]
    context: RunContext
    schedule: Schedule

    @property
    def batches(self) -> list[UnitBatch[Any]]:
        return [batch for batches in self.schedule.values() for batch in batches]

    @property
    def start_event(self) -> str:
        return "smoke" if self.context.smoke else "start"


def run_study(study: Path, options: RunOptions, *, smoke: bool, holdouts: bool) -> aggregate.Results:
    if holdouts and not smoke:
        message = "--holdouts requires --smoke. The definitive run always predicts holdouts."
        raise make_input_error("usage.holdouts", message)
    pool.validate_jobs(options.jobs)
    with lock_study(study):
        freeze = sealed.load_current_freeze(study)
        return _run_smoke(freeze, options, holdouts=holdouts) if smoke else _run_definitive(freeze, options)


def _run_definitive(freeze: Freeze, options: RunOptions) -> aggregate.Results:
    study = freeze.directory
    if (study / layout.RUN_SEAL_FILE).exists():
        protocol = preconditions.load_unchanged_protocol(study, freeze)
        preconditions.require_present_sources(protocol, freeze, options.fetcher)
    else:
        if not (options.scheduler or _has_event(freeze, "seal")):
            require_memory(freeze.manifest, freeze.manifest.supervised_cohorts)
        plan = _plan_run(freeze, freeze.manifest.supervised_cohorts, options.fetcher, smoke=False)
        if not _has_event(freeze, "seal"):
            _execute_plan(plan, options)
        elif any(iter_pending_batches(plan.schedule)):
            message = "is missing, but the ledger records a finished run, which is never repeated. Restore `run/`."
            raise make_integrity_error("run.removed", message, layout.RUN_SEAL_FILE)
        _seal_run(plan)
    run = sealed.load_sealed_run(study, freeze)
    UnitStore(study / layout.UNITS_DIRECTORY).delete_units()
    remove_directory(study / layout.LAYER_CACHE_DIRECTORY)
    return aggregate.load_stored_results(study, run) or aggregate.aggregate_run(study, run)


def _run_smoke(freeze: Freeze, options: RunOptions, *, holdouts: bool) -> aggregate.Results:
    if _has_event(freeze, "seal"):
        raise make_input_error("smoke.too_late", "--smoke is not allowed after the definitive run has finished.")
    specs = freeze.manifest.protocol.cohorts
    cohorts = tuple(name for name in freeze.manifest.supervised_cohorts if holdouts or not specs[name].trained_on)
    if not cohorts:
        raise make_input_error("smoke.nothing", "--smoke fits the methods of a study, and this study has none.")
    if not options.scheduler:
        require_memory(freeze.manifest, cohorts)
    plan = _plan_run(freeze, cohorts, options.fetcher, smoke=True)
    _execute_plan(plan, options)
    _seal_run(plan)
    remove_directory(plan.context.store.directory)
    return aggregate.aggregate_smoke_run(freeze.directory, SealedRun.from_directory(freeze, plan.directory))


def _has_event(freeze: Freeze, event: str) -> bool:
    return get_latest_entry(read_ledger(freeze.directory), event, freeze.id) is not None


def _plan_run(freeze: Freeze, cohorts: tuple[str, ...], fetcher: Fetcher, *, smoke: bool) -> RunPlan:
    """Check that nothing has changed since `freeze`, fill the layer cache, and list the batches."""
    study, cache = freeze.directory, get_layer_cache(freeze.directory)
    protocol = preconditions.load_unchanged_protocol(study, freeze)
    preconditions.require_frozen_code(study, protocol, freeze)
    preconditions.require_frozen_sources(protocol, freeze, fetcher)
    preconditions.fill_layer_cache(cache, protocol, freeze, fetcher, cohorts if smoke else freeze.manifest.cohorts)
    supplied = pin_supplied_predictions(freeze, study, required=not smoke)
    supplied_paths = (study / str(protocol.methods[name].predictions) for name in supplied)
    mode = get_copy_mode([study / layout.MANIFEST_FILE, *fetcher.located_paths, *supplied_paths], study)
    directory = layout.get_staged_smoke_directory(study) if smoke else study
    store = UnitStore(directory / layout.UNITS_DIRECTORY, mode)
    context = RunContext(study, cache, store, smoke, supplied, protocol.methods)
    workloads = [FitWorkload(freeze, name) for name in cohorts] if smoke else list_workloads(freeze)
    schedule: Schedule = {workload: list(workload.iter_batches(context)) for workload in workloads}
    return RunPlan(freeze, directory, cohorts, context, schedule)


def _execute_plan(plan: RunPlan, options: RunOptions) -> None:
    if not _has_event(plan.freeze, "start"):
        # An amendment, such as a longer time limit, can fix a failure without changing the unit key.
        plan.context.store.delete_failed_units()
    for workload, batches in plan.schedule.items():
        workload.store_supplied_units(batches)
    with _open_backend(plan, options) as backend:
        check_programs(plan.batches, backend)
        _record_start(plan)
        for previous_run in () if plan.context.smoke else sealed.iter_previous_runs(plan.context.study):
            carry_over_units(previous_run, plan.schedule)
        execute_batches(iter_pending_batches(plan.schedule), backend, progress=options.progress)


@contextmanager
def _open_backend(plan: RunPlan, options: RunOptions) -> Iterator[pool.Backend]:
    # A repeated attempt has workers, so that a crash that ended the first one is recorded as a failed fit.
    needs_workers = options.jobs or options.scheduler or _has_event(plan.freeze, plan.start_event)
    if not needs_workers and can_execute_inline(plan.batches):
        with start_inline_backend() as backend:
            yield backend
    else:
        with preload_statistics(plan.freeze.manifest), options.open_backend(plan.freeze) as backend:
            yield backend


def _record_start(plan: RunPlan) -> None:
    """Call this before the first fit, so that the ledger lists the holdouts of an interrupted run too."""
    manifest, study = plan.freeze.manifest, plan.context.study
    specs, event = manifest.protocol.cohorts, plan.start_event
    holdouts = {name: manifest.cohorts[name].identity for name in plan.cohorts if specs[name].trained_on}
    append_entry(study, event, plan.freeze.id, protocol=hash_bytes(read_protocol_bytes(study)), holdouts=holdouts)


def _remove_unsealed_tables(plan: RunPlan) -> None:
    """Delete the tables that an interrupted `_seal_run` wrote, for this freeze or a previous one."""
    for freeze in sealed.iter_freezes(plan.context.study) if sealed.has_run_tables(plan.directory) else ():
        for workload in list_workloads(freeze):
            for file in workload.table_files.values():
                (plan.directory / file).unlink(missing_ok=True)


def _seal_run(plan: RunPlan) -> None:
    """Write the tables, the ledger entry and then the seal. After an interruption, the units give the same bytes."""
    context, freeze_id, pins = plan.context, plan.freeze.id, {}
    _remove_unsealed_tables(plan)
    for workload, batches in plan.schedule.items():
        workload.validate_tables(tables := workload.gather_tables(batches))
        for name, table in tables.items():
            file = workload.table_files[name]
            parse_table(content := serialize_table(table, file), file)  # Seal only what can be read back.
            write_atomically(plan.directory / file, content, context.store.mode)
            pins[file] = compute_pin(content)
    supplied = dict(context.supplied)
    seal = RunSeal(freeze=freeze_id, smoke=context.smoke, cohorts=plan.cohorts, files=pins, supplied=supplied)
    seal_content = seal.to_canonical_json()
    if not context.smoke and not _has_event(plan.freeze, "seal"):
        append_entry(context.study, "seal", freeze_id, seal=hash_bytes(seal_content))
    write_atomically(plan.directory / layout.RUN_SEAL_FILE, seal_content, context.store.mode)
