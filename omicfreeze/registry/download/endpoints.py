"""Download a pinned file into the cache: list its URLs, schedule retries and report failures."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from omicfreeze.errors import Finding, InputError, IntegrityError, MachineError, OmicfreezeError, make_input_error
from omicfreeze.registry.download.git_lfs import request_download_action
from omicfreeze.registry.download.responses import MIN_PROGRESS_BYTES, AttemptError
from omicfreeze.registry.download.transfer import Transfer
from omicfreeze.registry.pins import ExpectedSource
from omicfreeze.schemas.input_files import Source
from omicfreeze.store import filesystem

MAX_FAILURES = 3
"""Attempts without progress after which a URL is abandoned."""
DEFAULT_TIMEOUT = 30
PARTIAL_DIRECTORY = "partial"

_NETWORK_CODES = ("source.stalled", "source.reset", "source.unreachable")

FIGSHARE_DOMAIN = "figshare.com"
FIGSHARE_URL_TEMPLATES = ("https://ndownloader.figshare.com/files/{}", "https://api.figshare.com/v2/file/download/{}")

_FIGSHARE_FILE_PATH = re.compile(r"/(?:ndownloader/files|files|v2/file/download)/([0-9]+)(?:/[^/]*)?")
_FIGSHARE_ACCESS_PARAMETERS = ("private_link", "token")


def list_figshare_urls(url: str) -> list[str]:
    """List the download endpoints of the figshare file that a URL identifies.

    Figshare's website answers scripts with an empty 202 response. `url` identifies a file if it is a download URL or
    has ``?file=ID``. Any other URL gives an empty list, so that no other host's parameters are sent to figshare.
    """
    parts = urlsplit(url)
    if not f".{parts.hostname}".endswith(f".{FIGSHARE_DOMAIN}"):
        return []
    parameters = dict(parse_qsl(parts.query))
    file_id = match[1] if (match := _FIGSHARE_FILE_PATH.fullmatch(parts.path)) else parameters.get("file", "")
    if not file_id.isdecimal():
        return []
    query = urlencode({name: value for name, value in parameters.items() if name in _FIGSHARE_ACCESS_PARAMETERS})
    return [template.format(file_id) + (f"?{query}" if query else "") for template in FIGSHARE_URL_TEMPLATES]


@dataclass
class _Endpoint:
    """A URL of the file or of a Git LFS batch API, with its retry state. `retry_time` is on the monotonic clock."""

    url: str
    is_lfs: bool = False
    failure_count: int = 0
    retry_time: float = 0
    error: AttemptError | None = None

    @property
    def host(self) -> str:
        """The only part of the URL that messages include."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def is_exhausted(self) -> bool:
        return self.failure_count >= MAX_FAILURES or (self.error is not None and self.error.is_permanent)


def download_source(expected: ExpectedSource, target: Path, *, progress: bool) -> None:
    """Download `expected` to `target` from its URL, its fallback URLs or its Git LFS server.

    An incomplete download stays in `PARTIAL_DIRECTORY`, and the next call resumes it. If no URL gives the pinned bytes,
    the first URL's failure determines the code and subclass of the `OmicfreezeError`.
    """
    timeout = _read_timeout()
    partial_path = target.parent / PARTIAL_DIRECTORY / target.name
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True, quiet=not progress, markup=False, highlight=False)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn())

    def print_status(message: str) -> None:
        console.print(f"{expected.name}: {message}")

    with _acquire_lock(partial_path.with_suffix(".lock"), print_status):
        if target.is_file() and filesystem.hash_file(target) == expected.sha256:
            return  # Another process has finished the download.
        with Progress(*columns, TimeRemainingColumn(), console=console, disable=not progress) as bars:
            bar = bars.add_task(expected.name, total=expected.size)

            def report_progress(size: int, total: int | None) -> None:
                bars.update(bar, completed=size, total=total)

            transfer = Transfer(expected, target, partial_path, timeout=timeout, report_progress=report_progress)
            _try_endpoints(expected, transfer, timeout, print_status)


def _read_timeout() -> float:
    setting = os.environ.get("OMICFREEZE_DOWNLOAD_TIMEOUT", str(DEFAULT_TIMEOUT))
    with suppress(ValueError):
        if 0 < float(setting) <= 3600:
            return float(setting)
    raise make_input_error("source.timeout", f"OMICFREEZE_DOWNLOAD_TIMEOUT is {setting!r}. Give seconds, at most 3600.")


@contextmanager
def _acquire_lock(lock_path: Path, print_status: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print_status("waiting for another process that is downloading this file.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _list_endpoints(source: Source) -> list[_Endpoint]:
    urls = [url for url in (source.url, *source.fallback) if url]
    urls += [figshare_url for url in urls for figshare_url in list_figshare_urls(url)]
    return [*map(_Endpoint, dict.fromkeys(urls)), *([_Endpoint(source.lfs, is_lfs=True)] if source.lfs else [])]


def _try_endpoints(
    expected: ExpectedSource, transfer: Transfer, timeout: float, print_status: Callable[[str], None]
) -> None:
    """Try the endpoint that is due first, until one completes `transfer` or all are exhausted."""
    endpoints, peak_size = _list_endpoints(expected.source), transfer.get_partial_size()
    while candidates := [endpoint for endpoint in endpoints if not endpoint.is_exhausted]:
        endpoint = min(candidates, key=lambda candidate: candidate.retry_time)
        if (delay := endpoint.retry_time - time.monotonic()) > 0:
            print_status(f"retrying {endpoint.host} in {delay:.0f} s.")
            time.sleep(delay)
        initial_size = transfer.get_partial_size()
        try:
            _fetch_endpoint(endpoint, expected, transfer, timeout)
        except AttemptError as error:
            endpoint.error, size = error, transfer.get_partial_size()
        else:
            return
        # Only a new peak resets the count, so that a cycle of discarded and repeated bytes terminates.
        if size >= peak_size + MIN_PROGRESS_BYTES:
            endpoint.failure_count, peak_size = 0, size
        if size < initial_size + MIN_PROGRESS_BYTES:
            endpoint.failure_count += 1
            backoff = endpoint.failure_count * timeout / DEFAULT_TIMEOUT
            endpoint.retry_time = time.monotonic() + max(backoff, endpoint.error.retry_after)
    raise _make_download_error(expected, endpoints, transfer.get_partial_size())


def _fetch_endpoint(endpoint: _Endpoint, expected: ExpectedSource, transfer: Transfer, timeout: float) -> None:
    if endpoint.is_lfs:
        action = request_download_action(endpoint.url, expected, timeout=timeout)
        transfer.fetch_url(action.href, action.header or {})
    else:
        transfer.fetch_url(endpoint.url, {})


def _make_download_error(expected: ExpectedSource, endpoints: list[_Endpoint], partial_size: int) -> OmicfreezeError:
    errors = [(endpoint.host, endpoint.error) for endpoint in endpoints if endpoint.error]
    sentences = ["The download failed.", *(f"From {host}: {error.reason}." for host, error in errors)]
    if partial_size:
        sentences.append(f"Repeating the command resumes after the {partial_size:,} bytes that are stored.")
    code = errors[0][1].code
    finding = Finding(code, " ".join([*sentences, expected.advice]), expected.name)
    if code in _NETWORK_CODES:
        return MachineError(finding)
    return InputError(finding) if code == "source.http_status" else IntegrityError(finding)
