"""Detect the format of a file from its content, and dispatch to the reader of that format.

To add a format, write a module `NAME.py` here that defines `READER`, and add "NAME" to `FileFormat`.
"""

import re
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import get_args

from omicfreeze.errors import InputError, make_input_error
from omicfreeze.readers import archives, files
from omicfreeze.readers.layouts import Layout
from omicfreeze.readers.table import Reader, Table, TableEntry
from omicfreeze.readers.unsupported import check_supported
from omicfreeze.schemas.file_formats import READER_VERSION, Dialect, FileFormat
from omicfreeze.schemas.layers import Layer


@cache
def load_readers() -> dict[str, Reader | Layout]:
    """Return the reader of each registered format by name."""
    return {name: import_module(f"{__name__}.{name}").READER for name in get_args(FileFormat)}


def _select_readers[Kind](kind: type[Kind]) -> dict[str, Kind]:
    return {name: reader for name, reader in load_readers().items() if isinstance(reader, kind)}


def _find_binary_readers(head: bytes) -> dict[str, Reader]:
    readers = _select_readers(Reader).items()
    return {name: reader for name, reader in readers if reader.magic and re.match(reader.magic, head)}


def _make_temporary_path(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(TemporaryDirectory(prefix="omicfreeze-"))) / "table"


def _decompress_binary(path: Path, file_name: str, cleanup: ExitStack) -> tuple[Path, bytes]:
    """Return a path that the file's reader can open, and the first bytes of its content. Text is streamed instead."""
    head, is_compressed = files.read_head_bytes(path, file_name)
    if is_compressed and not all(reader.supports_compression for reader in _find_binary_readers(head).values()):
        files.decompress_file(path, file_name, path := _make_temporary_path(cleanup))
    return path, head


def _extract_member(path: Path, file_name: str, member: str, cleanup: ExitStack) -> tuple[Path, bytes]:
    archives.extract_member(path, file_name, member, member_path := _make_temporary_path(cleanup))
    return _decompress_binary(member_path, file_name, cleanup)


def _resolve_reader(path: Path, file_name: str, head: bytes, dialect: Dialect) -> tuple[Reader, Dialect]:
    """Return the file's reader, and `dialect` with the encoding of a text file filled in."""
    if not (candidates := _find_binary_readers(head)):
        if not dialect.format:
            check_supported(head, file_name)
        files.check_text_file(path, file_name, head)
        candidates = {name: reader for name, reader in _select_readers(Reader).items() if not reader.magic}
        dialect = dialect.model_copy(update={"encoding": dialect.encoding or files.detect_encoding(path, file_name)})
    if dialect.format in candidates:
        return candidates[dialect.format], dialect
    readers = list(candidates.values())
    if len(readers) > 1:
        matches = [reader for reader in readers if reader.is_match and reader.is_match(path, file_name, dialect)]
        readers = matches or [reader for reader in readers if not reader.is_match] or readers
    if dialect.format in _select_readers(Reader):
        detected = next(name for name, reader in candidates.items() if reader is readers[0])
        message = f"`format` is {dialect.format!r}, but the content is {detected}. Remove the key."
        raise make_input_error("file.format", message, file_name)
    return readers[0], dialect


def _find_layout(table: Table, file_format: FileFormat | None) -> Layout | None:
    """Return the layout of `table`. A declared `file_format` such as "text" turns the detection off."""
    layouts = _select_readers(Layout)
    if file_format in layouts and not layouts[file_format].is_match(table):
        message = f"`format` is {file_format!r}, but the table lacks that format's columns. Remove the key."
        raise make_input_error("file.format", message, table.file_name)
    if file_format:
        return layouts.get(file_format)
    return next((layout for layout in layouts.values() if layout.is_match(table)), None)


def is_text_file(path: Path, file_name: str) -> bool:
    head, _ = files.read_head_bytes(path, file_name)
    if _find_binary_readers(head):
        return False
    files.check_text_file(path, file_name, head)
    return True


def open_table(path: Path, file_name: str, dialect: Dialect) -> Table:
    """Open a file of any registered format. The fields that `dialect` leaves unset are detected."""
    with ExitStack() as cleanup:
        path, head = _decompress_binary(path, file_name, cleanup)
        member = None
        if members := archives.list_members(path, file_name, head):
            member = archives.select_member(members, dialect.member, file_name)
            path, head = _extract_member(path, file_name, member, cleanup)
        reader, resolved = _resolve_reader(path, file_name, head, dialect)
        table = reader.open_table(path, file_name, resolved)
        is_pivoted = isinstance(dialect, Layer) and dialect.value is not None
        if not is_pivoted and (layout := _find_layout(table, dialect.format)):
            table = layout.convert_table(table, resolved)
        update = {"member": member, "reader_version": dialect.reader_version or READER_VERSION}
        table.dialect = table.dialect.model_copy(update=update)
        weakref.finalize(table, cleanup.pop_all().close)
    return table


def _iter_entries(path: Path, file_name: str, head: bytes) -> Iterator[TableEntry]:
    reader, dialect = _resolve_reader(path, file_name, head, Dialect())
    for entry in reader.list_tables(path, file_name, dialect):
        if entry.is_annotation is None:
            table = reader.open_table(path, file_name, dialect.model_copy(update=entry.keys))
            entry = replace(entry, is_annotation=False) if _find_layout(table, None) else entry
        yield entry


def list_tables(path: Path, file_name: str) -> list[TableEntry]:
    """Return the tables of a file. Of an archive with several members, return those of the readable members."""
    with ExitStack() as cleanup:
        path, head = _decompress_binary(path, file_name, cleanup)
        if not (members := archives.list_members(path, file_name, head)):
            return list(_iter_entries(path, file_name, head))
        entries: list[TableEntry] = []
        errors: list[InputError] = []
        for member in members:
            keys, stem = ({"member": member}, PurePosixPath(member).name.partition(".")[0]) if members[1:] else ({}, "")
            try:
                with ExitStack() as member_cleanup:
                    member_path, head = _extract_member(path, file_name, member, member_cleanup)
                    for entry in _iter_entries(member_path, file_name, head):
                        entries.append(replace(entry, keys=keys | entry.keys, name=entry.name or stem))
            except InputError as error:
                errors.append(error)
        if not entries and errors:
            raise errors[0]
        return entries
