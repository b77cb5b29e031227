"""Locate each source in a mirror, at its path, in the cache or at its URL, and verify it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from omicfreeze.errors import (
    Finding,
    InputError,
    IntegrityError,
    make_input_error,
    make_integrity_error,
    suggest_closest,
)
from omicfreeze.registry.pins import SNIFF_SIZE, ExpectedSource
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.record import Pin
from omicfreeze.store.filesystem import get_copy_mode, hash_file
from omicfreeze.store.layout import get_cache_directory


@dataclass(frozen=True)
class LocatedSource:
    path: Path
    name: str
    pin: Pin


class Fetcher:
    """Locates and verifies the sources of a study. With a `mirror` directory, it makes no network request."""

    def __init__(self, study: Path, mirror: Path | None = None, progress: bool = False) -> None:
        if mirror is not None and not mirror.is_dir():
            raise make_input_error("source.no_mirror", "--mirror must be an existing directory.", str(mirror))
        self.study_directory, self.mirror_directory, self.progress = study, mirror, progress
        self.located_paths: set[Path] = set()
        self._pins: dict[Path, Pin] = {}
        self._names: dict[str | None, str] = {}

    def find_local_path(self, source: Source) -> Path | None:
        """Return the resolved `source.path` if it is a file."""
        path = self.study_directory / source.path if source.path else None
        return path if path and path.is_file() else None

    def locate_sources(self, sources: Iterable[tuple[Source, Pin | None]]) -> None:
        """Locate all `sources`, and raise one error that lists every changed or missing file."""
        pairs = list(sources)
        self._names |= {pin.sha256 if pin else source.sha256: source.file_name for source, pin in pairs}
        findings: dict[Finding, None] = {}
        is_changed = False
        for source, pin in pairs:
            try:
                self.locate_source(source, pin)
            except (InputError, IntegrityError) as error:
                findings |= dict.fromkeys(error.findings)
                is_changed |= isinstance(error, IntegrityError)
        if findings:
            raise (IntegrityError if is_changed else InputError)(*findings)

    def locate_source(self, source: Source, pin: Pin | None = None) -> LocatedSource:
        """Return the file of `source`, verified against `pin` and against its declared checksum and size."""
        declared = ExpectedSource(source, source.sha256, source.size)
        expected = ExpectedSource(source, pin.sha256, pin.size) if pin else declared
        try:
            path = (
                self._find_in_mirror(expected)
                or self.find_local_path(source)
                or self._find_in_cache(expected)
                or self._fetch_source(expected)
            )
            self._verify_file(path, expected)
            self._verify_file(path, declared)
        except PermissionError as error:
            raise make_input_error("source.unreadable", f"{error}. Check the permissions.", expected.name) from error
        self.located_paths.add(path)
        return LocatedSource(path, expected.name, self._compute_pin(path))

    def get_copy_mode(self, directory: Path) -> int:
        """Return the mode for files under `directory` that hold data of the sources located so far."""
        return get_copy_mode(self.located_paths, directory)

    def _compute_pin(self, path: Path) -> Pin:
        if path not in self._pins:
            self._pins[path] = Pin(sha256=hash_file(path), size=path.stat().st_size)
        return self._pins[path]

    def _verify_file(self, path: Path, expected: ExpectedSource) -> None:
        actual = self._compute_pin(path)
        with path.open("rb") as file:
            mismatch = expected.find_mismatch(actual, file.read(SNIFF_SIZE))
        if mismatch:
            code, reason = mismatch
            if actual.sha256 != expected.sha256 and actual.sha256 in self._names:
                code, reason = "source.swapped", f"the file has changed: it holds {self._names[actual.sha256]}"
            message = f"{reason[0].upper()}{reason[1:]}. {expected.advice if expected.sha256 else ''}"
            raise make_integrity_error(code, message.strip(), expected.source.path or expected.name)

    @cached_property
    def _mirror_sizes(self) -> dict[Path, int]:
        if self.mirror_directory is None:
            return {}
        return {path: path.stat().st_size for path in sorted(self.mirror_directory.rglob("*")) if path.is_file()}

    def _find_in_mirror(self, expected: ExpectedSource) -> Path | None:
        """Search by checksum. Only files of the expected size are hashed, those with the expected name first."""
        if expected.sha256 is None:
            return None
        candidates = [path for path, size in self._mirror_sizes.items() if expected.size in (None, size)]
        candidates.sort(key=lambda path: (path.name != expected.name, self._mirror_sizes[path]))
        return next((path for path in candidates if self._compute_pin(path).sha256 == expected.sha256), None)

    def _find_in_cache(self, expected: ExpectedSource) -> Path | None:
        """Return a valid cache entry, unless it would hide a changed copy in the mirror. A corrupt entry is ignored."""
        if not expected.source.url or self._find_by_name_in_mirror(expected):
            return None
        path = _get_cache_path(expected)
        return path if path.is_file() and self._compute_pin(path).sha256 == expected.sha256 else None

    def _find_by_name_in_mirror(self, expected: ExpectedSource) -> Path | None:
        """Return a file in the mirror that has the expected name and is not another source."""
        candidates = (path for path in self._mirror_sizes if expected.sha256 and path.name == expected.name)
        return next((path for path in candidates if self._compute_pin(path).sha256 not in self._names), None)

    def _fetch_source(self, expected: ExpectedSource) -> Path:
        source = expected.source
        if self.mirror_directory and expected.sha256:
            if changed_copy := self._find_by_name_in_mirror(expected):
                return changed_copy
            message = f"No file under {self.mirror_directory} has its checksum. {expected.advice}"
            raise make_input_error("source.not_in_mirror", message, source.path or expected.name)
        if not source.url:
            raise self._make_missing_error(expected)
        from omicfreeze.registry.download.endpoints import download_source

        path = _get_cache_path(expected)
        download_source(expected, path, progress=self.progress)
        self._pins[path] = Pin(sha256=path.name, size=path.stat().st_size)
        return path

    def _make_missing_error(self, expected: ExpectedSource) -> InputError:
        path = self.study_directory / (expected.source.path or "")
        siblings = [other.name for other in path.parent.glob("*") if other.is_file()]
        reason = "This is a directory, not a file" if path.is_dir() else "There is no such file"
        advice = expected.advice if expected.sha256 else "A path is relative to the study directory."
        message = f"{reason}. {advice}{suggest_closest(path.name, siblings)}"
        return make_input_error("source.missing", message, expected.source.path or "")


def _get_cache_path(expected: ExpectedSource) -> Path:
    return get_cache_directory() / "sources" / str(expected.sha256)
