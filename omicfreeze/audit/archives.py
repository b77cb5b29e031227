"""Write zip archives deterministically, and unpack untrusted ones safely."""

import json
import shutil
import stat
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from unicodedata import normalize

from omicfreeze.audit import files
from omicfreeze.audit.validation import MAX_FILE_BYTES, read_limited_bytes, validate_record
from omicfreeze.audit.verification import Inspection
from omicfreeze.errors import Finding
from omicfreeze.schemas.seals import ArchiveIndex, ArchiveKind
from omicfreeze.store import layout
from omicfreeze.store.ledger import serialize_hashed_line
from omicfreeze.store.serialization import compute_pin

INDEX = layout.ARCHIVE_INDEX_FILE
ZIP_EPOCH = (1980, 1, 1, 0, 0, 0)
UNIX_CREATE_SYSTEM = 3
MEMBER_MODES = {"protocol": 0o644, "audit": 0o600}
MAX_MEMBER_COUNT = 50_000
MAX_UNPACKED_BYTES = 2**34
BASE_UNPACKED_BYTES = 2**26
MAX_COMPRESSION_RATIO = 50
"""An archive may unpack to `BASE_UNPACKED_BYTES` plus this multiple of its own size."""
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, RuntimeError, ValueError)


def write_archive(file: BinaryIO, kind: ArchiveKind, freeze_id: str, members: Mapping[str, bytes | Path]) -> None:
    """Write `members` and their index to `file`."""

    def iter_contents() -> Iterator[tuple[str, bytes]]:
        pins = {}
        for name, member in sorted(members.items()):
            content = member.read_bytes() if isinstance(member, Path) else member
            pins[name] = compute_pin(content).model_dump()
            yield name, content
        yield INDEX, serialize_hashed_line({"format": 1, "kind": kind, "freeze": freeze_id, "files": pins})

    write_members(file, iter_contents(), MEMBER_MODES[kind])


def write_members(file: BinaryIO, members: Iterable[tuple[str, bytes]], mode: int) -> None:
    """Write a zip file of `members` uncompressed, because compressed bytes depend on the zlib version."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members:
            info = zipfile.ZipInfo(name, ZIP_EPOCH)
            info.create_system, info.external_attr = UNIX_CREATE_SYSTEM, (stat.S_IFREG | mode) << 16
            archive.writestr(info, content)


def unpack_archive(path: Path, inspection: Inspection) -> bool:
    """Unpack `path` into the empty `inspection.root`. Return False, and write nothing, if the archive is rejected."""
    try:
        archive = zipfile.ZipFile(path)
    except ZIP_ERRORS as error:
        inspection.add_finding("archive.unreadable", f"is not a valid zip file ({error!s:.200}).", path.name)
        return False
    with archive:
        inspection.add_findings(findings := list(_find_unsafe_members(archive.infolist(), path)))
        for member in () if findings else archive.infolist():
            if not member.is_dir():
                _extract_member(archive, member, inspection)
    return not findings


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, inspection: Inspection) -> None:
    target = inspection.root / member.filename
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("xb") as file, archive.open(member) as source:
            shutil.copyfileobj(source, file)  # zipfile reads at most the declared size of the member.
    except ZIP_ERRORS as error:
        inspection.add_finding("archive.damaged", f"cannot be unpacked ({error!s:.200}).", member.filename)


def _find_unsafe_members(members: Sequence[zipfile.ZipInfo], path: Path) -> Iterator[Finding]:
    if len(members) > MAX_MEMBER_COUNT:
        yield Finding("archive.too_many", f"has more than {MAX_MEMBER_COUNT:,} members.", path.name)
        return
    size = path.stat().st_size
    limit = min(BASE_UNPACKED_BYTES + MAX_COMPRESSION_RATIO * size, MAX_UNPACKED_BYTES)
    largest = max(members, key=lambda member: member.file_size, default=None)
    if largest and (largest.file_size > MAX_FILE_BYTES or sum(member.file_size for member in members) > limit):
        message = f"exceeds the unpacked size limit of {MAX_FILE_BYTES:,} bytes per member or {limit:,} in total."
        yield Finding("archive.too_large", message, largest.filename)
    safe_names = []
    for member in members:
        if not layout.is_safe_path(member.orig_filename.removesuffix("/")):
            yield Finding("archive.unsafe_path", "is not a normalized relative path.", member.orig_filename[:300])
        elif stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            yield Finding("archive.link", "is a link or a device, and not a file.", member.filename)
        elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            yield Finding("archive.compression", "is neither stored nor deflated.", member.filename)
        elif not 0 <= member.header_offset < size:
            yield Finding("archive.damaged", "has an offset outside the archive.", member.filename)
        elif not member.is_dir():
            safe_names.append(member.filename)
    yield from _find_name_collisions(safe_names)


def _find_name_collisions(names: Sequence[str]) -> Iterator[Finding]:
    """Find `names` that equal another name, or a parent directory, after Unicode normalization and case folding."""
    keys = {name: normalize("NFC", name).casefold() for name in names}
    counts = Counter(keys[name] for name in names)
    directories = {str(parent) for name in counts for parent in PurePosixPath(name).parents}
    for name, key in keys.items():
        if counts[key] > 1 or key in directories:
            yield Finding("archive.duplicate", "is in the archive more than once.", name)


def read_index(inspection: Inspection) -> ArchiveIndex | None:
    with inspection.capture_errors(INDEX):
        content = read_limited_bytes(inspection.root, INDEX)
        index = validate_record(ArchiveIndex, content, INDEX)
        if content == serialize_hashed_line(json.loads(content)):
            return index
        inspection.add_finding("archive.index", "does not match its own hash.", INDEX)
    return None


def check_index(inspection: Inspection, index: ArchiveIndex, names: Sequence[str], freeze_id: str | None) -> None:
    """Check that `index` pins exactly the members `names`. An index entry does not count as a seal's listing."""
    index_inspection = Inspection(inspection.root, findings=inspection.findings, listed_files={INDEX})
    files.check_pins(index_inspection, index.files, INDEX)
    files.check_unlisted(index_inspection, names)
    if freeze_id not in (None, index.freeze):
        inspection.add_finding("archive.index", f"has freeze id {index.freeze}; expected {freeze_id}.", INDEX)
    inspection.record_check(f"the digests of the {index.kind} archive's {len(index.files)} members")
