"""Select faults, inject each in a separate process, and evaluate the results."""

import gc
import os
import pickle
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import joblib
from threadpoolctl import threadpool_limits

from omicfreeze.errors import Finding, OmicfreezeError, convert_system_errors, make_input_error, suggest_closest
from omicfreeze.execution.pool import validate_jobs
from omicfreeze.fault_injection.catalogue import NOTHING, Fault, MissedError
from omicfreeze.fault_injection.context import FaultContext, ensure_fixture_directory
from omicfreeze.fault_injection.processes import discard_stderr, fork_process_group, use_forked_worker
from omicfreeze.store import disclosure

AREAS = (
    *("control", "sources", "downloads", "partitions", "methods", "leaks", "machine", "storage", "drift"),
    *("tampering", "forgery", "inference", "archives", "safety", "analyses", "preparation", "clinical", "registration"),
    "models",
    "learning_curve",
    "conclusions",
    "screens",
)
"""The modules of `areas/`, in the order in which their faults are listed."""
TIMEOUT_SECONDS = 900
"""A fault that runs longer counts as missed."""
POLL_SECONDS = 0.01
FIXED_SALT = "0" * 64
RESULT_FILE = "result.pickle"


@dataclass(frozen=True)
class FaultResult:
    """The result of one fault. With a `violation` or a `crash` it is missed, regardless of `findings`."""

    findings: tuple[Finding, ...] = ()
    violation: str = ""
    crash: str = ""

    def is_expected_for(self, fault: Fault) -> bool:
        return not (self.violation or self.crash) and fault.is_expected_result(self.findings)

    def __str__(self) -> str:
        summary = "; ".join(f"[{finding.code}] {finding}" for finding in self.findings[:3])
        return self.crash or self.violation or f"found {summary or 'nothing'}"


def select_faults(names: Sequence[str] = ()) -> list[Fault]:
    """Return the faults whose name or area is in `names`, or all faults if `names` is empty."""
    modules = (import_module(f"{__package__}.areas.{area}") for area in AREAS)
    faults = [value for module in modules for value in vars(module).values() if isinstance(value, Fault)]
    valid_names = [*AREAS, *(fault.name for fault in faults)]
    for name in names:
        if name not in valid_names:
            advice = suggest_closest(name, valid_names) or f" The areas are {', '.join(AREAS)}."
            raise make_input_error("usage.unknown_fault", f"{name!r} is neither a fault nor an area.{advice}")
    return [fault for fault in faults if not names or fault.name in names or fault.area in names]


def _inject_fault(fault: Fault, context: FaultContext) -> None:
    gc.freeze()  # Collecting inherited objects would copy each of their pages.
    tempfile.tempdir = str(context.directory)  # The temporary files of a killed command are deleted with it.
    try:
        with discard_stderr(), use_forked_worker():
            result = FaultResult(tuple(fault.inject(context)))
    except OmicfreezeError as error:
        result = FaultResult(error.findings)
    except MissedError as error:
        result = FaultResult(violation=str(error))
    except Exception as error:
        result = FaultResult(crash=f"a traceback: {error!r}")
    (context.directory / RESULT_FILE).write_bytes(pickle.dumps(result))


def _run_fault_process(fault: Fault, fixture_directory: Path) -> Generator[FaultResult | None]:
    """Yield None while the process of `fault` runs, and then its result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with tempfile.TemporaryDirectory(dir=fixture_directory, ignore_cleanup_errors=True) as directory:
        context = FaultContext(fixture_directory, Path(directory))
        with fork_process_group(partial(_inject_fault, fault, context)) as process:
            while process.is_alive() and time.monotonic() < deadline:
                yield None
        path, crash = context.directory / RESULT_FILE, FaultResult(crash=f"no result (status {process.exitcode})")
        result = pickle.loads(path.read_bytes()) if path.exists() else crash
    yield result


def inject_faults(faults: Sequence[Fault], jobs: int, directory: Path) -> Generator[FaultResult]:
    """Yield the result of each of `faults` in order, running `jobs` at once. Fixtures are cached in `directory`."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))  # As in a spawned worker.
        # A recovered study is compared byte for byte with its fixture, so both need the same salt.
        stack.enter_context(patch.object(disclosure, "generate_salt", lambda: FIXED_SALT))
        stack.enter_context(patch.object(os, "fsync", lambda descriptor: None))  # No fault is a power failure.
        pending = {}
        for index, fault in enumerate(faults):
            fixture_directory = ensure_fixture_directory(directory.resolve(), fault.fixture)
            pending[index] = stack.enter_context(closing(_run_fault_process(fault, fixture_directory)))
        results: dict[int, FaultResult] = {}
        for next_index in range(len(faults)):
            while next_index not in results:
                time.sleep(POLL_SECONDS)
                for index in list(pending)[:jobs]:
                    if result := next(pending[index]):
                        results[index] = result
                        del pending[index]
            yield results.pop(next_index)


@convert_system_errors()
def run_catalogue(names: list[str], jobs: int | None) -> bool:
    """Inject the faults or areas in `names` (all if it is empty) and print a table. Return whether none was missed."""
    if not hasattr(os, "fork"):
        raise make_input_error("usage.platform", "The faults are injected in forked processes. On Windows, use WSL.")
    faults, job_count = select_faults(names), validate_jobs(jobs) or joblib.cpu_count()
    header = ("area", "fault", "expected")
    rows = [(fault.area, fault.name, f"{fault.code} {fault.file}".strip()) for fault in faults]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(*map(str.ljust, header, widths, strict=False), "result", sep="  ", flush=True)
    missed = []
    with (
        tempfile.TemporaryDirectory(prefix="omicfreeze-faults-") as directory,
        closing(inject_faults(faults, job_count, Path(directory))) as results,
    ):
        for fault, row, result in zip(faults, rows, results, strict=True):
            verdict = "quiet" if fault.code == NOTHING else "caught"
            if not result.is_expected_for(fault):
                verdict = "MISSED"
                missed.append(f"{fault.name}: {fault.description}\n  Result: {result}")
            print(*map(str.ljust, row, widths, strict=False), verdict, sep="  ", flush=True)
    control_count = sum(fault.code == NOTHING for fault in faults)
    print(
        "",
        *missed,
        f"{len(faults) - control_count} fault(s) and {control_count} control(s): {len(missed)} missed.",
        sep="\n",
    )
    return not missed
