"""Child processes for faults. They are forked, so they inherit the loaded libraries and compiled code."""

import itertools
import math
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr, suppress
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any
from unittest.mock import patch

from omicfreeze.execution import pool, process
from omicfreeze.execution.process import serve_requests, spawn_interpreter
from omicfreeze.execution.units import UnitBatch

type ContextFactory = Callable[[], AbstractContextManager[Any]]


@contextmanager
def fork_process_group(target: Callable[[], object]) -> Iterator[BaseProcess]:
    """Run `target` as the leader of a new process group, and kill the group on exit."""

    def run_as_leader() -> None:
        os.setpgid(0, 0)
        target()

    child = multiprocessing.get_context("fork").Process(target=run_as_leader)
    child.start()
    assert child.pid
    try:
        yield child
    finally:
        child.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()


@contextmanager
def discard_stderr() -> Iterator[None]:
    """Discard the standard error of this process, and of the processes that it starts inside the block."""
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    with Path(os.devnull).open("w") as null_file, redirect_stderr(null_file):
        os.dup2(null_file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, 2)
            os.close(saved_descriptor)


class _NullWatchdog:
    """Replaces a worker's watchdog, which would install signal handlers."""

    peak_bytes = 0

    def reset_peak_memory(self) -> None:
        pass

    def monitor_unit(self, *arguments: object) -> AbstractContextManager[None]:
        return nullcontext()


def run_units_in_process() -> AbstractContextManager[Any]:
    """Execute units in this process, so that its later forks inherit their loaded code."""

    def execute_batches(batches: Sequence[UnitBatch[Any]], on_progress: object) -> None:
        for batch in batches:
            resolve_name(batch.entry_point)(batch, _NullWatchdog())

    return patch.object(pool, "start_local_backend", lambda jobs: nullcontext(execute_batches))


class _ForkedInterpreter:
    """Replaces `spawn_interpreter` with a fork, which keeps this process's environment."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        (request_reader, request_writer), (reply_reader, reply_writer) = os.pipe(), os.pipe()

        def run_worker() -> None:
            try:
                os.close(request_writer)
                os.close(reply_reader)
                serve_requests(os.fdopen(request_reader, "rb"), os.fdopen(reply_writer, "wb"))
            finally:
                os._exit(1)

        self._process = multiprocessing.get_context("fork").Process(target=run_worker)
        self._process.start()
        os.close(request_reader)
        os.close(reply_writer)
        self.pid = self._process.pid
        self.stdin: IO[bytes] = os.fdopen(request_writer, "wb")
        self.stdout: IO[bytes] = os.fdopen(reply_reader, "rb")

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self) -> int | None:
        self._process.join()
        return self.poll()


@contextmanager
def use_forked_worker() -> Iterator[None]:
    """Limit runs and refits to one forked worker. Spawning it would dominate the cost of a fault."""
    start_backend = pool.start_local_backend
    with (
        patch.object(pool, "start_local_backend", lambda jobs: start_backend(1)),
        patch.object(process, "spawn_interpreter", _ForkedInterpreter),
        # A fork would inherit the locks that the preloading thread holds.
        patch("omicfreeze.pipeline.run.preload_statistics", nullcontext),
    ):
        yield


@contextmanager
def use_spawned_workers(count: float = math.inf) -> Iterator[None]:
    """Spawn the first `count` workers as a real run does, and fork their replacements."""
    indices = itertools.count()

    def start_interpreter(environment: Mapping[str, str]) -> object:
        return (spawn_interpreter if next(indices) < count else _ForkedInterpreter)(environment)

    with patch.object(process, "spawn_interpreter", start_interpreter):
        yield


def apply_in_workers(make_context: ContextFactory) -> AbstractContextManager[Any]:
    """Make each worker execute its batches inside `make_context()`, which must be picklable."""
    execute = vars(pool)["execute_with_watchdog"]
    wrapper = partial(_call_in_context, pickle.dumps(make_context), list(sys.path), execute)
    return patch.object(pool, "execute_with_watchdog", wrapper)


def _call_in_context(pickled_factory: bytes, import_path: list[str], execute: Callable[..., None], *args: Any) -> None:
    """`import_path` is the parent's `sys.path`: a test's factory may be importable only from the working directory."""
    with patch.object(sys, "path", [*import_path, *sys.path]):
        make_context = pickle.loads(pickled_factory)
    with make_context():
        execute(*args)
