"""Decompress a file, and decode it as lines of text."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.schemas.file_formats import Dialect

LFS_POINTER = rb"version https://git-lfs"
WEB_PAGE = rb"(?i)<(!doctype|!--|\?xml|html|head|body|title|table|error)[\s>]"

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_UNSUPPORTED_CONTENT = (
    (rb"\Z", "file.empty", "is empty. Save or download it again."),
    (
        LFS_POINTER,
        "file.lfs_pointer",
        "is a Git LFS pointer, not the data. Run `git lfs pull`, or download the file that it points to.",
    ),
    (
        WEB_PAGE,
        "file.html",
        "is an HTML or XML page, not a table: probably a server's error or login page. Download the data again.",
    ),
)
# With more candidates, Windows-1252 with a few accents is often misdetected as a Central European or Asian encoding.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_ENCODING_SAMPLE_SIZE = 8_000_000
_CHUNK_SIZE = 1 << 22


@contextmanager
def open_decompressed(path: Path, file_name: str) -> Iterator[IO[bytes]]:
    """Open `path` in binary mode, decompressing gzip, bzip2, xz and Zstandard."""
    try:
        with path.open("rb") as file:
            head = file.peek(8)
            opener = next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None)
            if opener is None:
                yield file
                return
            try:
                with opener(file) as decompressed:
                    yield decompressed
            except EOFError:
                message = "is a truncated compressed file. Copy or download it again."
                raise make_input_error("file.truncated", message, file_name) from None
            except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                message = f"is a damaged compressed file ({error}). Copy or download it again."
                raise make_input_error("file.damaged", message, file_name) from None
    except OSError as error:
        raise make_input_error("file.unreadable", f"cannot be read: {error.strerror}.", file_name) from None


def read_head_bytes(path: Path, file_name: str) -> tuple[bytes, bool]:
    """Return the first 64 KiB of the decompressed content, and whether the file is compressed."""
    with open_decompressed(path, file_name) as file:
        return file.read(65_536), not isinstance(file, io.BufferedReader)


def iter_chunks(path: Path, file_name: str, limit: limits.Limit) -> Iterator[bytes]:
    """Yield the decompressed content, whose size `limit` applies to."""
    with open_decompressed(path, file_name) as file:
        while chunk := file.read(_CHUNK_SIZE):
            limit.check_count(file.tell(), file_name)
            yield chunk


def decompress_file(path: Path, file_name: str, output_path: Path) -> None:
    with output_path.open("wb") as output:
        output.writelines(iter_chunks(path, file_name, limits.TEXT))


def check_text_file(path: Path, file_name: str, head: bytes) -> None:
    """Raise `InputError` if the file is too large for text, or if its first bytes `head` show that it is no table."""
    for magic, code, message in _UNSUPPORTED_CONTENT:
        if re.match(magic, head.removeprefix(b"\xef\xbb\xbf").lstrip()):
            raise make_input_error(code, message, file_name)
    limits.TEXT.check_count(path.stat().st_size, file_name)


def detect_encoding(path: Path, file_name: str) -> str:
    with open_decompressed(path, file_name) as file:
        sample = file.read(_ENCODING_SAMPLE_SIZE)
    if len(sample) == _ENCODING_SAMPLE_SIZE:
        # End after an ASCII character and on a code unit boundary, so that no character is split.
        sample = sample[: sample.rfind(b"0", 0, -4) + 1 or None]
        sample += b"\0" * (-len(sample) % 4)
    # The library ranks by natural-language statistics, which tables lack, so use the first candidate that decodes.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    if not matches:
        message = (
            "is neither a known table format nor text in UTF-8, UTF-16 or Windows-1252. "
            'If it is text, save it as UTF-8 or set `encoding`, such as encoding = "shift_jis".'
        )
        raise make_input_error("file.encoding", message, file_name)
    return min((match.encoding for match in matches), key=_ENCODINGS.index).replace("_", "-")


def check_line_count(path: Path, file_name: str, column_count: int) -> None:
    """Check the size limits by counting lines, which is many times faster than parsing them."""
    line_count = 0
    for chunk in iter_chunks(path, file_name, limits.TEXT):
        line_count += chunk.count(b"\n")
        limits.check_shape(line_count, column_count, file_name)


def read_first_line(path: Path, file_name: str, dialect: Dialect) -> str:
    return next(iter_lines(path, file_name, dialect.encoding), (1, ""))[1]


@contextmanager
def _open_text(path: Path, file_name: str, encoding: str | None) -> Iterator[IO[str]]:
    """Open `path` as text with universal newlines. If `encoding` is None, detect it."""
    encoding = encoding or detect_encoding(path, file_name)
    with open_decompressed(path, file_name) as file:
        try:
            with io.TextIOWrapper(file, encoding=encoding) as text:
                yield text
        except (UnicodeError, LookupError) as error:
            message = (
                f"cannot be read as {encoding!r} ({getattr(error, 'reason', error)}). "
                'Save it as UTF-8, or set `encoding`, such as encoding = "cp1252".'
            )
            raise make_input_error("file.encoding", message, file_name) from None


def iter_lines(path: Path, file_name: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield each line with its number from 1."""
    size = 0
    with _open_text(path, file_name, encoding) as text:
        for number, line in enumerate(iter(lambda: text.readline(limits.LINE.maximum + 1), ""), 1):
            size += len(line)
            limits.LINE.check_count(len(line), file_name)
            limits.ROWS.check_count(number, file_name)
            limits.TEXT.check_count(size, file_name)
            if "\0" in line:
                message = (
                    f"line {number} contains a NUL byte, so this is not a text table, or it is damaged. "
                    'If it is UTF-16 with no byte-order mark, set encoding = "utf-16-le".'
                )
                raise make_input_error("file.binary", message, file_name)
            yield number, line.lstrip("\ufeff")


def iter_text_chunks(path: Path, file_name: str, encoding: str | None, skipped_line_count: int) -> Iterator[str]:
    """Yield the lines after the first `skipped_line_count` in chunks, each without its trailing line ends."""
    size = 0
    with _open_text(path, file_name, encoding) as text:
        for _ in range(skipped_line_count):
            text.readline()
        while chunk := text.read(_CHUNK_SIZE):
            line_end = text.readline(limits.LINE.maximum + 1)
            limits.LINE.check_count(len(line_end), file_name)
            limits.TEXT.check_count(size := size + len(chunk) + len(line_end), file_name)
            if lines := (chunk + line_end).rstrip("\n"):
                yield lines
