"""The expected checksum and size of a source, and the classification of a mismatch."""

import re
from dataclasses import dataclass

from omicfreeze.readers.files import LFS_POINTER, WEB_PAGE
from omicfreeze.redaction import redact_tokens, redact_url
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.record import Pin

SNIFF_SIZE = 512
"""The number of leading bytes that distinguish a web page or a Git LFS pointer from data."""


@dataclass(frozen=True)
class ExpectedSource:
    """A source with its expected `sha256` and `size`, each None if unknown."""

    source: Source
    sha256: str | None
    size: int | None

    @property
    def name(self) -> str:
        return self.source.file_name

    @property
    def advice(self) -> str:
        url = self.source.url and redact_tokens(redact_url(self.source.url))
        step = f"Fetch {url} by hand" if url else "Restore the file, or find a copy"
        size = "" if self.size is None else f"{self.size:,} bytes, "
        return f"{step} ({size}sha256 {self.sha256}), put it under any name in a directory DIR, and add --mirror DIR."

    def find_mismatch(self, actual: Pin, head: bytes) -> tuple[str, str] | None:
        """Return a finding's code and reason if `actual`, a file that starts with `head`, differs from the pin."""
        if self.sha256 in (None, actual.sha256) and self.size in (None, actual.size):
            return None
        if self.sha256 == actual.sha256:
            return "source.changed", f"the file has {actual.size:,} bytes, but `size` says {self.size:,}"
        if re.match(LFS_POINTER, head):
            return "source.lfs_pointer", "the file is a Git LFS pointer, not the data that it points to"
        if re.match(WEB_PAGE, head.lstrip()):
            return "source.error_page", "the file is a web page, not the data"
        if self.size is not None and actual.size < self.size:
            reason = f"the file has changed: it has only {actual.size:,} of {self.size:,} pinned bytes"
            return "source.truncated", reason
        if self.size is not None and actual.size > self.size:
            return "source.changed", f"the file has changed: it is longer than the {self.size:,} pinned bytes"
        return "source.changed", f"the file has changed: its sha256 is {actual.sha256}, not the pinned one"
