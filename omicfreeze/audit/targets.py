"""Check the target of `verify`: a study directory, a zip archive or an unpacked archive."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from omicfreeze.audit import archives, documents, events, files, studies, user_files
from omicfreeze.audit.deposit import check_deposit
from omicfreeze.audit.registrations import Roots, check_deposited_timestamps
from omicfreeze.audit.renderings import check_renderings
from omicfreeze.audit.studies import CheckedStudy
from omicfreeze.audit.verification import Inspection
from omicfreeze.errors import make_input_error
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.store import layout, sealed
from omicfreeze.store.ledger import get_protocol_digest


@dataclass(frozen=True)
class CheckedTarget:
    """A study or an archive, after every check that needs no raw data."""

    inspection: Inspection
    checked_study: CheckedStudy
    is_archive: bool
    protocol: Protocol | None = None
    """The protocol of a study directory, which has the local source paths."""


@contextmanager
def inspect_target(path: Path, roots: Roots = ()) -> Iterator[CheckedTarget]:
    """Check the study or archive at `path`. A zip file stays unpacked until the context exits."""
    if path.is_file():
        with tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory:
            inspection = Inspection(Path(directory))
            is_unpacked = archives.unpack_archive(path, inspection)
            names = list(files.iter_files(inspection.root))
            study = _check_archive(inspection, names, roots) if is_unpacked else CheckedStudy()
            yield CheckedTarget(inspection, study, is_archive=True)
    elif (path / archives.INDEX).exists():
        names = [name for name in files.iter_files(path) if not files.IGNORED_FILE_PATTERN.fullmatch(name)]
        yield CheckedTarget(inspection := Inspection(path), _check_archive(inspection, names, roots), is_archive=True)
    else:
        require_verifiable(path)
        yield _check_study_directory(Inspection(path), roots)


def require_verifiable(path: Path) -> None:
    """Raise `InputError` unless `path` is a directory with a ledger, a manifest, a seal or an archive index."""
    if not path.is_dir():
        raise make_input_error("study.missing", "is neither a study directory nor an archive.", str(path))
    if not any((path / name).exists() for name in (layout.RESULTS_SEAL_FILE, archives.INDEX)):
        sealed.require_frozen(path)


def _check_study_directory(inspection: Inspection, roots: Roots) -> CheckedTarget:
    study = studies.check_study(inspection, roots)
    files.check_unlisted(inspection, studies.list_sealed_files(inspection, study.ledger))
    inspection.record_check("that a seal lists every file in the sealed directories")
    manifest = study.freeze.manifest if study.freeze else None
    protocol = user_files.check_protocol(inspection, manifest, get_protocol_digest(study.ledger))
    if manifest:
        user_files.check_plugin_files(inspection, manifest, study.run)
    return CheckedTarget(inspection, study, is_archive=False, protocol=protocol)


def _check_archive(inspection: Inspection, names: list[str], roots: Roots) -> CheckedStudy:
    index = archives.read_index(inspection)
    inspection.listed_files.add(archives.INDEX)
    if index.kind == "audit" if index else layout.LEDGER_FILE in names:
        inspection.listed_files.add(documents.README)
        study = studies.check_study(inspection, roots)
        with inspection.capture_errors(documents.README):
            if study.freeze:
                rendered = {documents.README: documents.render_audit_readme(study.freeze).encode()}
                check_renderings(inspection, study.freeze.manifest.environment, rendered, (), documents.README)
    else:
        study = CheckedStudy(freeze=check_deposit(inspection, names))
        if study.freeze:
            check_deposited_timestamps(inspection, names, study.freeze.id, roots)
    if index:
        archives.check_index(inspection, index, names, study.freeze.id if study.freeze else None)
    files.check_unlisted(inspection, names)
    return study


def parse_freeze_id(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", freeze_id := text.strip().lower()):
        raise make_input_error("usage.expect", f"--expect must be a freeze id of 64 hex digits, got {text!r:.80}.")
    return freeze_id


def check_expected_id(inspection: Inspection, study: CheckedStudy, expected_id: str | None) -> None:
    """Compare the freeze id with `expected_id`, and report an amendment separately from another study."""
    if expected_id is None:
        inspection.record_skip("that this is the freeze that was deposited (give its id with --expect)")
        return
    current_id, entries = study.freeze.id if study.freeze else None, events.get_freeze_entries(study.ledger)
    inspection.record_check("the freeze id against the expected one")
    if expected_id == current_id:
        return
    if study.freeze and (expected_id in list(entries)[:-1] or expected_id == study.freeze.manifest.amends):
        amendments = list(entries.values())[list(entries).index(expected_id) + 1 :] if expected_id in entries else []
        message = f"the expected id is an earlier freeze. The study has since been amended to {current_id}."
        for entry in amendments:
            timing = "after" if entry.results_existed else "before"
            message += f" Amended {timing} fitting had begun: {entry.reason!r}."
        inspection.add_finding("expect.amended", message, layout.MANIFEST_FILE)
    else:
        message = f"has freeze id {current_id}; expected {expected_id}."
        inspection.add_finding("expect.mismatch", message, layout.MANIFEST_FILE)
