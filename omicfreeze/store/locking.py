"""Exclusive access to a study directory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from omicfreeze.errors import Finding, MachineError, make_input_error
from omicfreeze.store import layout
from omicfreeze.store.filesystem import remove_directory
from omicfreeze.store.sealed import require_frozen
from omicfreeze.store.staging import publish_staged

AUDIT_FILES = (layout.LEDGER_FILE, layout.RUN_SEAL_FILE)
"""Files that an audit archive has, and a deposit lacks."""


@contextmanager
def lock_study(study: Path, *, must_be_frozen: bool = True) -> Iterator[None]:
    """Lock `study`, and complete or discard what an interrupted command staged."""
    if not study.is_dir():
        message = "is not a directory. `omicfreeze demo` creates an example study."
        raise make_input_error("study.missing", message, str(study))
    if must_be_frozen:
        require_frozen(study)
    if (study / layout.ARCHIVE_INDEX_FILE).exists() and not any((study / name).exists() for name in AUDIT_FILES):
        message = "is an unpacked deposit. To replay it, copy its protocol to a new directory, as its README.md says."
        raise make_input_error("study.deposit", message, str(study))
    require_no_links(study, _list_written_paths(study))
    (work_directory := study / layout.WORK_DIRECTORY).mkdir(parents=True, exist_ok=True)
    lock = FileLock(study / layout.LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        message = "is locked by another omicfreeze command. Repeat the command when that one has finished."
        raise MachineError(Finding("study.busy", message, str(study))) from None
    try:
        publish_staged(study)
        yield
    finally:
        with suppress(OSError):
            staged_freeze = layout.get_staging_directory(study) / layout.FREEZE_DIRECTORY
            if not (study / layout.LAYER_CACHE_DIRECTORY).exists() and not staged_freeze.exists():
                remove_directory(work_directory)
                work_directory.parent.rmdir()  # This fails unless the directory is empty.
        lock.release()


def _list_written_paths(study: Path) -> Iterator[Path]:
    directories = [study / name for name in (*layout.SEALED_DIRECTORIES, layout.WORK_DIRECTORY)]
    top_paths = [(study / layout.WORK_DIRECTORY).parent, study / layout.LEDGER_FILE, *directories]
    return chain(top_paths, *(directory.rglob("*") for directory in directories))


def require_no_links(study: Path, paths: Iterable[Path]) -> None:
    """Reject a link among the `paths` that a command writes and deletes, since it may lead out of `study`."""
    for path in paths:
        if path.is_symlink() or path.is_junction():
            message = "is a link, and omicfreeze writes and deletes here. Replace it with a copy, or remove it."
            raise make_input_error("study.link", message, path.relative_to(study).as_posix())
