"""The result of a verification, and the accumulator that the checks write to."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from omicfreeze.errors import Finding, InputError, IntegrityError
from omicfreeze.report.notebook import render_summary

type Violations = Iterable[tuple[str, str]]
"""Pairs of a finding code and a message."""


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes
    ----------
    freeze_id : str or None
        The SHA-256 of the manifest, or None if the manifest is unreadable.
    findings : tuple of Finding
        Every failed check. `ok` is true if there is none.
    checked, skipped : tuple of str
        A description of each check that was performed, and of each that was not.
    """

    freeze_id: str | None
    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    skipped: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.findings

    def _repr_html_(self) -> str:
        title = f"Verified freeze {self.freeze_id}" if self.ok else f"FAILED with {len(self.findings)} finding(s)"
        checks = [*(f"Checked: {text}" for text in self.checked), *(f"Not checked: {text}" for text in self.skipped)]
        return render_summary(title, checks, (f"[{finding.code}] {finding}" for finding in self.findings))

    def to_json(self) -> str:
        """Return `ok` and all attributes as a JSON object."""
        return json.dumps({"ok": self.ok, **asdict(self)}, indent=1)


@dataclass(frozen=True)
class Inspection:
    """Accumulates the results of checks. File names are relative to `prefix`: "", `history/ID/` or `smoke/N/`."""

    root: Path
    prefix: str = ""
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    listed_files: set[str] = field(default_factory=set)
    """The files that the ledger or a seal lists, relative to `root`."""
    unchecked_prefixes: set[str] = field(default_factory=set)
    """Directories with an unreadable seal, in which unlisted files cannot be identified."""
    renderings: dict[str, bytes] = field(default_factory=dict)
    """Reports rendered from verified inputs, by file name."""

    @property
    def directory(self) -> Path:
        return self.root / self.prefix

    def with_prefix(self, *directory_names: str) -> Inspection:
        """Return a view with another `prefix`, which shares the accumulated results."""
        return replace(self, prefix="".join(f"{name}/" for name in directory_names))

    def add_finding(self, code: str, message: str, file: str = "") -> None:
        self.findings.append(Finding(code, message, file and self.prefix + file))

    def add_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add_finding(finding.code, finding.message, finding.file)

    def add_violations(self, violations: Violations, file: str) -> None:
        for code, message in violations:
            self.add_finding(code, message, file)

    def record_check(self, description: str) -> None:
        self.checked.append(self._add_prefix(description))

    def record_skip(self, description: str) -> None:
        self.skipped.append(self._add_prefix(description))

    def _add_prefix(self, text: str) -> str:
        return f"{self.prefix[:-1]}: {text}" if self.prefix else text

    @contextmanager
    def capture_errors(self, file: str) -> Iterator[None]:
        """Convert an exception into findings on `file`. Forged content can raise many built-in exception types."""
        try:
            yield
        except (InputError, IntegrityError) as error:
            self.add_findings(error.findings)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            self.add_finding("file.invalid", f"is inconsistent with the rest of the study ({error!r:.200}).", file)

    def to_verification(self, freeze_id: str | None) -> Verification:
        return Verification(freeze_id, tuple(dict.fromkeys(self.findings)), tuple(self.checked), tuple(self.skipped))
