"""Collect the product's response to a fault as findings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import omicfreeze
from omicfreeze.errors import Finding, MachineError
from omicfreeze.fault_injection.catalogue import ALARM, DISCLOSED, RECOVERED, MissedError, require_condition
from omicfreeze.pipeline.aggregate import Results
from omicfreeze.store import filesystem, layout
from omicfreeze.store.ledger import read_ledger

TIME_DEPENDENT_FILES = (
    *(layout.LEDGER_FILE, layout.REPORT_FILE, "seal.json", "costs.csv", "costs/*", "*.cost.svg"),
    *("leaderboard.csv", "leaderboard_cost.svg"),
)
"""Files that contain timestamps or durations, or the digests of such files."""
REFIT_ALL_UNITS = 1000
REFIT_CODES = ("refit.mismatch", "refit.status", "source.resource", "manifest.units")
"""The findings that only `verify --refit` reports."""


def verify_study(study: Path, **options: Any) -> list[Finding]:
    return list(omicfreeze.verify(study, **options).findings)


def verify_study_and_archive(study: Path) -> list[Finding]:
    """Verify `study` with a refit of every unit, and verify its audit archive."""
    archive = omicfreeze.export(study, kind="audit", out=study.with_name("audit.zip"))
    freeze_id = filesystem.hash_file(study / layout.MANIFEST_FILE)
    findings = verify_study(study, expect=freeze_id, refit=REFIT_ALL_UNITS, allow_code=True)
    return findings + verify_study(archive, expect=freeze_id)


def verify_by_refit(study: Path) -> list[Finding]:
    """Recompute the results of a forged `study`, and verify it. Only the refit may report a finding."""
    omicfreeze.aggregate(study)
    findings = verify_study(study, refit=REFIT_ALL_UNITS)
    other_codes = {finding.code for finding in findings}.difference(REFIT_CODES)
    require_condition(not other_codes, f"the forgery is detected without a refit, as {sorted(other_codes)}")
    return findings


def list_warnings(study: Path) -> list[Finding]:
    """Return the warnings of `check`."""
    manifest = omicfreeze.check(study).manifest
    notes = [cohort.summary.notes for cohort in manifest.cohorts.values()]
    notes += [analysis.notes for analysis in manifest.mechanisms.values()]
    return [Finding(note.code, note.message) for group in notes for note in group if note.warning]


def list_run_findings(results: Results) -> list[Finding]:
    """Return the failed fits and leakage alarms in `results`. The `file` of each finding is the method name."""
    failures, alarms = results.tables["failures"], results.tables["alarms"]
    failed = failures[["code", "reason", "method"]].itertuples(index=False)
    triggered = alarms[["concordance", "limit", "method"]][alarms["ringing"]].itertuples(index=False)
    return [
        *(Finding(*row) for row in failed),
        *(Finding(ALARM, f"{score:.2f} is over {limit:.2f}", method) for score, limit, method in triggered),
    ]


def list_disclosures(results: Results, phrase: str) -> list[Finding]:
    """Return the concerns that contain `phrase`, if the report contains it too."""
    is_in_report = phrase in results.report.read_text(encoding="utf-8")
    return [Finding(DISCLOSED, concern) for concern in results.concerns if phrase in concern and is_in_report]


def _hash_study_files(study: Path) -> dict[str, str]:
    """Hash each file outside the work directory. The ledger is represented by its entries, without timestamps."""
    work_directory = study / layout.WORK_DIRECTORY
    files = (path for path in study.rglob("*") if path.is_file() and not path.is_relative_to(work_directory))
    digests = {path.relative_to(study).as_posix(): filesystem.hash_file(path) for path in files}
    entries = [entry.model_dump(exclude={"time", "previous", "hash"}) for entry in read_ledger(study)]
    return digests | {layout.LEDGER_FILE: repr(entries)}


def check_recovery(study: Path, reference: Path) -> list[Finding]:
    """Require `study` to equal `reference` byte for byte. If time-dependent files differ, it must also verify."""
    actual, expected = _hash_study_files(study), _hash_study_files(reference)
    changed = {name for name, _ in actual.items() ^ expected.items()}
    time_dependent = {
        name for name in actual.keys() & expected.keys() if any(map(Path(name).match, TIME_DEPENDENT_FILES))
    }
    require_condition(changed <= time_dependent, f"{sorted(changed - time_dependent)} differ from the reference study")
    return (verify_study(study) if changed else []) or [Finding(RECOVERED, "the study equals its reference")]


def check_table_recomputed(amended: Path, reference: Path, original: Path, name: str) -> list[Finding]:
    """Require table `name` of `amended` to equal that of `reference`, which was frozen with the amended protocol."""
    actual, expected, previous = (filesystem.hash_file(study / name) for study in (amended, reference, original))
    require_condition(expected != previous, f"the amendment does not affect {name}")
    require_condition(actual == expected, f"{name} differs from that of the reference study")
    return [Finding(RECOVERED, "the table equals its reference")]


def capture_machine_error(command: Callable[[], object]) -> list[Finding]:
    """Return the findings of the `MachineError` that `command` must raise."""
    try:
        command()
    except MachineError as error:
        return list(error.findings)
    raise MissedError("the command did not raise MachineError")
