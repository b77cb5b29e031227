"""The local back end. Each worker process has its own pipes, so that its exit does not affect the others."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

from omicfreeze.errors import Finding, MachineError, make_input_error
from omicfreeze.execution.process import ProcessExitedError, WorkerProcess
from omicfreeze.execution.units import UnitBatch
from omicfreeze.execution.watchdog import diagnose_exit, execute_with_watchdog

SINGLE_THREAD_VARIABLES = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
WORKER_ENVIRONMENT = {**SINGLE_THREAD_VARIABLES, "NUMBA_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
MAX_KILL_COUNT = 3
POLL_INTERVAL = 0.2

type Backend = Callable[[Sequence[UnitBatch[Any]], Callable[[], None]], None]
"""Executes every batch, and periodically calls its second argument to update the progress bar."""


def validate_jobs(jobs: int | None) -> int | None:
    if jobs is not None and jobs < 1:
        raise make_input_error("usage.jobs", f"jobs must be at least 1, but is {jobs}. Leave it out to use every core.")
    return jobs


class Worker:
    """Executes batches in a worker process, and replaces that process when it exits."""

    def __init__(self) -> None:
        # Windows cannot delete a file that is open, as it may be in a virus scanner.
        self._directory = tempfile.TemporaryDirectory(prefix="omicfreeze-", ignore_cleanup_errors=True)
        self._status_path = Path(self._directory.name) / "status"
        self._status_path.touch()
        self._lock = Lock()
        self._process: WorkerProcess | None = None
        self._is_closed = False

    def _get_process(self) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._process and self._process.is_leaking:
                self._process.terminate()
                self._process = None
            self._process = self._process or WorkerProcess(WORKER_ENVIRONMENT)
            return self._process

    def execute_batch(self, batch: UnitBatch[Any]) -> None:
        kill_count = 0
        while True:
            try:
                self._get_process().call_function(execute_with_watchdog, batch, self._status_path, os.getpid())
                return
            except ProcessExitedError as error:
                exit_status = error.exit_status
                self._stop_process()
            pending = batch.select_pending()
            kill_count = kill_count + 1 if len(pending.units) == len(batch.units) else 1
            is_last_attempt = kill_count == MAX_KILL_COUNT
            key, failure = diagnose_exit(
                self._status_path, batch.time_limit, exit_status, is_last_attempt=is_last_attempt
            )
            batch = pending
            if failure:
                batch, kill_count = replace(batch, fatal_failures={**batch.fatal_failures, key: failure}), 0
            elif is_last_attempt:
                message = (
                    f"a worker was killed {kill_count} times while fitting {batch.describe_unit(batch.units[0])}. If"
                    " memory ran out, use fewer --jobs. Finished units are kept: `omicfreeze run` resumes."
                )
                raise MachineError(Finding("machine.killed", message))

    def _stop_process(self) -> None:
        with self._lock:
            if self._process:
                self._process.terminate()
            self._process = None

    def close(self) -> None:
        self._is_closed = True
        self._stop_process()
        self._directory.cleanup()


def _block_interrupts() -> None:
    """Block SIGINT in this thread. Its child processes inherit the mask, so Ctrl-C cannot abort their imports."""
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


@contextmanager
def start_local_backend(jobs: int) -> Iterator[Backend]:
    idle_workers: SimpleQueue[Worker] = SimpleQueue()

    def execute_batch(batch: UnitBatch[Any]) -> None:
        worker = idle_workers.get()
        try:
            worker.execute_batch(batch)
        finally:
            idle_workers.put(worker)

    def execute_batches(batches: Sequence[UnitBatch[Any]], on_poll: Callable[[], None]) -> None:
        for _ in range(min(jobs, len(batches)) - idle_workers.qsize()):
            idle_workers.put(stack.enter_context(closing(Worker())))
        # `wait` takes time in proportion to its futures, so only a few batches are queued at a time.
        unsubmitted, pending = iter(batches), set[Future[None]]()
        while pending := pending | {
            threads.submit(execute_batch, batch) for batch in islice(unsubmitted, 2 * jobs - len(pending))
        }:
            finished, pending = wait(pending, timeout=POLL_INTERVAL, return_when=FIRST_COMPLETED)
            for future in finished:
                future.result()
            on_poll()

    threads = ThreadPoolExecutor(jobs, initializer=_block_interrupts)
    with threads, ExitStack() as stack:
        try:
            yield execute_batches
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
