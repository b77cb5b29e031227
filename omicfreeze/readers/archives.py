"""List and extract the members of a ZIP archive, including a QIIME 2 artifact."""

import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path

from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers import limits
from omicfreeze.readers.table import format_examples
from omicfreeze.readers.unsupported import make_unsupported_error

_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_AUXILIARY_MEMBER = re.compile(r"(?i)(^|/)(__MACOSX/|\.[^./]|(readme|licen[cs]e|checksum)[^/]*$)|/$")
_QIIME_METADATA = re.compile(r"([^/]+)/metadata\.yaml")


@contextmanager
def open_archive(path: Path, file_name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except RuntimeError:
        description = "a ZIP archive with a password or an uncommon compression method"
        raise make_unsupported_error(description, "Unpack it, and set `path` to the table", file_name) from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError, EOFError, UnicodeError) as error:
        message = f"is a truncated or damaged ZIP archive or workbook ({error}). Copy or download it again."
        raise make_input_error("file.damaged", message, file_name) from None


def list_members(path: Path, file_name: str, head: bytes) -> list[str] | None:
    """Return the members that may be tables, or None if the file, which starts with `head`, is not an archive."""
    if not head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return None
    with open_archive(path, file_name) as archive:
        names = archive.namelist()
    if _WORKBOOK_MEMBERS.intersection(names):
        return None
    if "[Content_Types].xml" in names:
        raise make_unsupported_error("an Office document", "Copy the table into a workbook", file_name)
    if any(name.endswith((".zgroup", "zarr.json")) for name in names):
        raise make_unsupported_error("a Zarr store", "Load it with anndata.read_zarr(), and write .h5ad", file_name)
    data_prefixes = tuple(f"{match[1]}/data/" for name in names if (match := _QIIME_METADATA.fullmatch(name)))
    names = [name for name in names if name.startswith(data_prefixes)] or names
    if members := [name for name in names if not _AUXILIARY_MEMBER.search(name)]:
        return members
    raise make_input_error("file.empty", "is an archive that contains no data file.", file_name)


def select_member(members: list[str], member: str | None, file_name: str) -> str:
    """Return the only one of `members`, or the only one whose path equals or ends with `member`."""
    matches = [name for name in members if member is None or f"/{name}".endswith(f"/{member}")]
    if member in members:
        return member
    if len(matches) != 1:
        message = f"is an archive of {format_examples(members, 10)}. Set `member` to the file to read."
        raise make_input_error("table.member", message + suggest_closest(member or "", members), file_name)
    return matches[0]


def extract_member(path: Path, file_name: str, member: str, output_path: Path) -> None:
    with open_archive(path, file_name) as archive:
        limits.TEXT.check_count(archive.getinfo(member).file_size, file_name)
        with archive.open(member) as source, output_path.open("wb") as output:
            shutil.copyfileobj(source, output)
