"""The back end of a run whose fits take less time than starting a worker process."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import psutil
from threadpoolctl import threadpool_info

from omicfreeze.comparators.catalogue import DATA_ONLY_KINDS
from omicfreeze.execution.pool import SINGLE_THREAD_VARIABLES, Backend
from omicfreeze.execution.units import FitBatch, UnitBatch
from omicfreeze.execution.watchdog import Watchdog

MAX_ESTIMATED_SECONDS = 2.0
MIN_TIME_LIMIT = 600.0
"""This back end cannot stop a fit, so it takes only fits that are far from their time limit."""


class _PassiveWatchdog(Watchdog):
    """Samples the resident memory around each fit, and enforces nothing."""

    def __init__(self) -> None:
        self.peak_bytes, self._process = 0, psutil.Process()

    @contextmanager
    def monitor_unit(self, key: str, permutation: int, time_limit: float) -> Iterator[None]:
        yield
        if not permutation:
            self.peak_bytes = max(self.peak_bytes, self._process.memory_info().rss)


def _has_one_blas_thread() -> bool:
    """Check the loaded libraries, and the variables that Accelerate and any library loaded later read."""
    # The command line leaves OMP_NUM_THREADS unset for Arrow's readers. The other variables take precedence in BLAS.
    return all(os.environ.get(name) == "1" for name in SINGLE_THREAD_VARIABLES.keys() - {"OMP_NUM_THREADS"}) and all(
        library["num_threads"] == 1 for library in threadpool_info() if library["user_api"] == "blas"
    )


def can_execute_inline(batches: Collection[UnitBatch[Any]]) -> bool:
    """Return whether `batches` are short fits of built-in methods, and BLAS has one thread, as in a worker."""
    return (
        _has_one_blas_thread()
        and all(isinstance(batch, FitBatch) and batch.time_limit >= MIN_TIME_LIMIT for batch in batches)
        and all(unit.method.kind in DATA_ONLY_KINDS for batch in batches for unit in batch.units)
        and sum(unit.estimated_seconds for batch in batches for unit in batch.units) <= MAX_ESTIMATED_SECONDS
    )


@contextmanager
def start_inline_backend() -> Iterator[Backend]:
    """Execute batches in a thread of this process. In the main thread, Ctrl-C could be recorded as a failed fit."""
    watchdog = _PassiveWatchdog()

    def execute_batches(batches: Sequence[UnitBatch[Any]], on_poll: Callable[[], None]) -> None:
        for batch in batches:
            thread.submit(resolve_name(batch.entry_point), batch, watchdog).result()
            on_poll()

    with ThreadPoolExecutor(1) as thread:
        yield execute_batches
