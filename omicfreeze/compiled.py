"""Compile kernels with numba, and cache their machine code."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from pathlib import Path
from threading import Lock
from typing import Any, cast

from omicfreeze.errors import Finding, MachineError
from omicfreeze.store.layout import get_cache_directory

_CONFIG_LOCK = Lock()


@cache
def _create_cache_directory(source_directory: Path) -> Path:
    # numba invalidates a kernel only if its own file changes. Hashing the whole directory covers its callees.
    source = b"".join(path.read_bytes() for path in sorted(source_directory.glob("*.py")))
    directory = get_cache_directory() / "compiled" / hashlib.sha256(source).hexdigest()[:16]
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot store compiled code ({error.strerror}). Set OMICFREEZE_CACHE to a writable directory."
        raise MachineError(Finding("machine.cache", message, str(get_cache_directory()))) from error
    return directory


class _LazyKernel:
    """A proxy of `numba.njit(**options)(function)` that imports numba at its first use.

    Another kernel can call it, because numba finds the type of a global, and whether to inline it, by attributes.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self._cache_directory = _create_cache_directory(Path(inspect.getfile(function)).parent)
        self._dispatcher: Callable[..., Any] | None = None
        update_wrapper(self, function)

    def _get_dispatcher(self) -> Callable[..., Any]:
        import numba

        with _CONFIG_LOCK:
            if self._dispatcher is None:
                previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(self._cache_directory)
                try:
                    self._dispatcher = numba.njit(**self._options)(self._function)
                finally:
                    numba.config.CACHE_DIR = previous_directory
            return self._dispatcher

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._dispatcher or self._get_dispatcher())(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_dispatcher(), name)


def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a cached `numba.njit` decorator with `options`. A kernel may call only kernels of its own directory."""
    # No kernel is passed as a C function pointer, and that wrapper takes time to compile.
    options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    return cast(Callable[[Function], Function], partial(_LazyKernel, options=options))
