"""The schema of an input file of a protocol, and the field types of its keys."""

import re
from pathlib import PureWindowsPath
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from omicfreeze.redaction import redact_tokens
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.record import Count, Digest, Name

ID_SEPARATOR = " | "
"""Joins the cells of a key of several columns into one sample id."""


def coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _coerce_to_strings(value: Any) -> Any:
    return [str(item) if isinstance(item, int | float) else item for item in coerce_to_list(value)]


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("a URL must start with http:// or https://. For a file on this machine, use `path`")
    if "@" in parts.netloc:
        raise ValueError("a URL is published, so it may contain no login. Download the file and use `path`")
    return url


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression ({error})") from None
    return pattern


Url = Annotated[str, AfterValidator(_validate_url)]
Pattern = Annotated[str, Field(max_length=500), AfterValidator(_validate_pattern)]
StringList = Annotated[tuple[str, ...], BeforeValidator(_coerce_to_strings)]
"""One cell value or a list of them. Numbers and booleans are converted to strings."""


class Source(Dialect):
    """An input file, located by `path` or by `url` and `sha256`."""

    path: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")] | None = None
    """The path of the file, relative to the study directory. The manifest records only the file name."""
    url: Url | None = None
    """An `http` or `https` URL without a login. Requires `sha256`."""
    name: Name | None = None
    """The file name, if the URL does not end in it."""
    fallback: Annotated[tuple[Url, ...], BeforeValidator(_coerce_to_strings)] = ()
    """Further URLs of the same file, tried in order after `url`."""
    lfs: Url | None = None
    """A Git LFS batch endpoint, tried after every URL. Requires `size`."""
    sha256: Digest | None = None
    """The SHA-256 checksum that the file must have. A freeze pins it for every source."""
    size: Count | None = None
    """The size in bytes that the file must have. A download without it is limited to 32 GiB."""
    licence: str | None = None
    """The licence of the data, which the manifest records."""
    citation: str | None = None
    """The citation of the data, which the manifest records."""

    @property
    def file_name(self) -> str:
        """The file name without directories, for both POSIX and Windows separators."""
        url_path = redact_tokens(unquote(urlsplit(self.url or "").path.partition(";")[0]))
        return self.name or PureWindowsPath(self.path or url_path).name or "download"

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if self.path is None and self.url is None:
            raise ValueError('the source has no location. Set path = "...", or url = "..." and sha256 = "..."')
        if self.url and not self.sha256:
            raise ValueError("`url` needs `sha256`, the checksum that the download must have")
        if (self.fallback or self.lfs) and not self.url:
            raise ValueError("`fallback` and `lfs` are alternatives to `url`, which is not set")
        if self.lfs and self.size is None:
            raise ValueError("`lfs` needs `size`, because a Git LFS server finds a file by checksum and size")
        return self
