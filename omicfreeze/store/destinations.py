"""Write files at a path that the user specifies, without overwriting other content."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from omicfreeze.errors import make_input_error
from omicfreeze.store.filesystem import hash_file, open_atomically, write_atomically
from omicfreeze.store.layout import PROTOCOL_FILE, SEALED_DIRECTORIES, WORK_DIRECTORY


@contextmanager
def open_destination(study: Path, out: Path, mode: int) -> Iterator[BinaryIO]:
    """Yield a file that is published as `out` with the permissions `mode`, unless `out` has other content."""
    if out.is_dir():
        raise make_input_error("export.folder", "is a directory; expected a file such as deposit.zip.", str(out))
    if any(out.resolve().is_relative_to((study / name).resolve()) for name in (*SEALED_DIRECTORIES, WORK_DIRECTORY)):
        raise make_input_error("export.sealed", "is in a sealed directory of the study. Use another path.", str(out))
    with open_atomically(out, mode) as file:
        yield file
        file.flush()
        if out.exists() and not (out.is_file() and hash_file(out) == hash_file(Path(file.name))):
            raise make_input_error("export.exists", "exists with other content. Use a new file name.", str(out))


def reject_existing_protocol(study: Path) -> None:
    if (path := study / PROTOCOL_FILE).exists():
        raise make_input_error("protocol.exists", "already exists. Move it, or use a new directory.", str(path))


def write_protocol(study: Path, text: str) -> Path:
    """Write `text` as the protocol of `study`, unless one exists, and return its path."""
    reject_existing_protocol(study)
    write_atomically(path := study / PROTOCOL_FILE, text.encode())
    return path
