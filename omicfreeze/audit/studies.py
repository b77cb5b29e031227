"""Check a study in ledger order: each freeze with its run and results, then each smoke run."""

from collections.abc import Collection
from dataclasses import dataclass

from omicfreeze.audit import events, files
from omicfreeze.audit.events import Ledger
from omicfreeze.audit.freezes import CheckedFreeze, check_freeze, open_freeze
from omicfreeze.audit.recomputation import check_results
from omicfreeze.audit.registrations import Roots, check_registrations
from omicfreeze.audit.runs import check_run
from omicfreeze.audit.validation import read_limited_bytes, validate_record
from omicfreeze.audit.verification import Inspection
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.seals import ResultsSeal, RunSeal
from omicfreeze.store import filesystem, layout
from omicfreeze.store.layout import LEDGER_FILE, RESULTS_SEAL_FILE, RUN_SEAL_FILE, RUN_TABLE_PATTERN, UNIT_FILE_PATTERN
from omicfreeze.store.ledger import get_latest_entry
from omicfreeze.store.sealed import Freeze, SealedRun


@dataclass(frozen=True)
class CheckedStudy:
    """The parts of a study that could be loaded."""

    ledger: Ledger = ()
    freeze: Freeze | None = None
    run: SealedRun | None = None
    """The definitive run of the current freeze, if it is valid."""
    freezes: tuple[Freeze, ...] = ()
    """Every freeze that could be opened, oldest first."""


def check_study(inspection: Inspection, roots: Roots = ()) -> CheckedStudy:
    """Check the study of `inspection`. Its timestamps must chain to one of `roots`, if there are any."""
    ledger = events.check_ledger(inspection)
    check_registrations(inspection, ledger, roots)
    opened = _open_freezes(inspection, ledger)
    checked: dict[str | None, CheckedFreeze] = {}
    runs: list[SealedRun | None] = []
    previous = None
    for view, recorded_id, freeze in opened:
        if freeze:
            checked[recorded_id] = check_freeze(view, freeze, previous.manifest if previous else None)
            _check_freeze_entries(view, ledger, recorded_id, freeze)
        runs.append(_check_definitive_run(view, ledger, recorded_id, checked.get(recorded_id)))
        previous = freeze
    _check_smoke_runs(inspection, ledger, checked, [run for run in runs if run])
    return CheckedStudy(ledger, opened[-1][2], runs[-1], tuple(result.freeze for result in checked.values()))


def _open_freezes(inspection: Inspection, ledger: Ledger) -> list[tuple[Inspection, str | None, Freeze | None]]:
    """Return each freeze with its view and expected id, oldest first. If `ledger` is empty, follow `amends`."""
    recorded_ids = list(events.get_freeze_entries(ledger))
    view, expected_id = inspection, recorded_ids.pop() if recorded_ids else None
    opened: dict[str | None, tuple[Inspection, str | None, Freeze | None]] = {}
    while expected_id not in opened:
        _check_stage_exists(view, layout.FREEZE_DIRECTORY)
        opened[expected_id] = view, expected_id, (freeze := open_freeze(view, expected_id))
        previous_id = (recorded_ids.pop() if recorded_ids else None) if ledger else freeze and freeze.manifest.amends
        if previous_id:
            view, expected_id = inspection.with_prefix(layout.HISTORY_DIRECTORY, previous_id), previous_id
    return list(opened.values())[::-1]


def _check_stage_exists(inspection: Inspection, stage: str) -> None:
    if not any(files.iter_files(inspection.directory, stage)):
        inspection.add_finding("stage.missing", "is recorded, but missing. Restore it from a copy.", stage)


def _get_holdout_identities(manifest: Manifest) -> dict[str, str | None]:
    external = {name for name, spec in manifest.protocol.cohorts.items() if spec.trained_on}
    return {name: manifest.cohorts[name].identity for name in manifest.supervised_cohorts if name in external}


def _check_freeze_entries(inspection: Inspection, ledger: Ledger, freeze_id: str | None, freeze: Freeze) -> None:
    """Compare `amends` and `holdouts` in the ledger entries of `freeze` with its manifest."""
    manifest, root = freeze.manifest, inspection.with_prefix()
    for entry in (entry for entry in ledger if entry.freeze == freeze_id == freeze.id):
        location = f"line {entry.index + 1} ({entry.event})"
        if entry.event in ("freeze", "amend") and entry.amends != manifest.amends:
            root.add_finding("ledger.history", f"{location} and the manifest differ in `amends`.", LEDGER_FILE)
        if (entry.event == "start" or entry.holdouts) and entry.holdouts != _get_holdout_identities(manifest):
            root.add_finding("ledger.holdouts", f"{location} and the manifest differ in their holdouts.", LEDGER_FILE)


def _open_seal[SealT: Record](
    inspection: Inspection, record_type: type[SealT], name: str, digest: str | None, *, has_ledger: bool
) -> tuple[SealT, str] | None:
    """Return the seal `name` and its hash, which must be `digest`. If `has_ledger`, an unrecorded seal is an error."""
    stage = name.partition("/")[0]
    if digest is None and not (inspection.directory / name).exists():
        return None
    if digest is None and has_ledger:
        events.report_missing_entry(inspection, inspection.prefix + name)
    if digest is not None:
        _check_stage_exists(inspection, stage)
    inspection.listed_files.add(inspection.prefix + name)
    with inspection.capture_errors(name):
        content = read_limited_bytes(inspection.directory, name)
        if digest not in (None, filesystem.hash_bytes(content)):
            inspection.add_finding(f"{stage}.seal_changed", "does not have the recorded digest.", name)
        return validate_record(record_type, content, name), filesystem.hash_bytes(content)
    inspection.unchecked_prefixes.add(f"{inspection.prefix}{stage}/")
    return None


def _check_definitive_run(
    inspection: Inspection, ledger: Ledger, freeze_id: str | None, checked: CheckedFreeze | None
) -> SealedRun | None:
    started, sealed, aggregated = (get_latest_entry(ledger, e, freeze_id or "") for e in ("start", "seal", "aggregate"))
    run_digest, results_digest = (entry.seal if entry else None for entry in (sealed, aggregated))
    run = _open_seal(inspection, RunSeal, RUN_SEAL_FILE, run_digest, has_ledger=bool(ledger))
    results = _open_seal(inspection, ResultsSeal, RESULTS_SEAL_FILE, results_digest, has_ledger=bool(ledger))
    if not (run or sealed):
        state = "was started and did not finish" if started else "has not begun"
        inspection.record_skip(f"predictions and results, because the definitive run {state}")
    elif not (results or aggregated):
        inspection.record_skip("results, because the sealed run has not been aggregated")
    if run and run[0].smoke:
        inspection.add_finding("run.smoke", "has smoke=true; expected the definitive run.", RUN_SEAL_FILE)
    cohorts = checked.freeze.manifest.supervised_cohorts if checked else ()
    earlier_entries = ledger[: aggregated.index] if aggregated else ()
    return _check_run_and_results(inspection, checked, run, results, cohorts, earlier_entries)


def _check_run_and_results(
    inspection: Inspection,
    checked: CheckedFreeze | None,
    sealed: tuple[RunSeal, str] | None,
    results: tuple[ResultsSeal, str] | None,
    cohorts: Collection[str],
    ledger: Ledger,
) -> SealedRun | None:
    """Return the run if it is valid. `ledger` has the entries that preceded the aggregation."""
    valid_run = None
    if sealed and checked:
        run = SealedRun(checked.freeze, inspection.directory, sealed[1], sealed[0])
        if run.seal.freeze != run.freeze.id:
            inspection.add_finding("run.foreign", f"belongs to another freeze, {run.seal.freeze}.", RUN_SEAL_FILE)
        valid_run = run if check_run(inspection, checked, run, cohorts) else None
    elif sealed:
        files.check_pins(inspection, sealed[0].files, RUN_SEAL_FILE)
    if results:
        if sealed and (results[0].freeze, results[0].run) != (sealed[0].freeze, sealed[1]):
            inspection.add_finding("results.foreign", "was not computed from this run.", RESULTS_SEAL_FILE)
        check_results(inspection, results[0], valid_run, ledger)
    return valid_run


def _check_smoke_runs(
    inspection: Inspection, ledger: Ledger, checked: dict[str | None, CheckedFreeze], definitive: list[SealedRun]
) -> None:
    if not ledger:
        inspection.unchecked_prefixes.update((f"{layout.SMOKE_DIRECTORY}/", f"{layout.HISTORY_DIRECTORY}/"))
        return
    smoke_runs = dict(enumerate(events.iter_smoke_runs(ledger), 1))
    for path in sorted((inspection.root / layout.SMOKE_DIRECTORY).glob(f"*/{RESULTS_SEAL_FILE}")):
        if path.parents[1].name not in [str(number) for number, (_, seal) in smoke_runs.items() if seal]:
            events.report_missing_entry(inspection, f"{layout.SMOKE_DIRECTORY}/{path.parents[1].name}")
    for number, (entry, seal) in smoke_runs.items():
        view = inspection.with_prefix(layout.SMOKE_DIRECTORY, str(number))
        if seal is None:
            view.record_skip("this smoke run, because it did not finish")
        elif run := _check_smoke_run(view, ledger[: entry.index + 1], seal, checked.get(entry.freeze)):
            _check_unit_reuse(inspection, run, definitive)


def _check_smoke_run(
    inspection: Inspection, ledger: Ledger, seal: str, checked: CheckedFreeze | None
) -> SealedRun | None:
    results = _open_seal(inspection, ResultsSeal, RESULTS_SEAL_FILE, seal, has_ledger=True)
    run = _open_seal(inspection, RunSeal, RUN_SEAL_FILE, results[0].run if results else None, has_ledger=False)
    if run and not run[0].smoke:
        inspection.add_finding("run.smoke", "has smoke=false; expected a smoke run.", RUN_SEAL_FILE)
    skipped_holdouts = (
        _get_holdout_identities(checked.freeze.manifest).keys() - ledger[-1].holdouts if checked else set()
    )
    cohorts = (
        [name for name in checked.freeze.manifest.supervised_cohorts if name not in skipped_holdouts] if checked else []
    )
    return _check_run_and_results(inspection, checked, run, results, cohorts, ledger)


def _check_unit_reuse(inspection: Inspection, smoke_run: SealedRun, runs: list[SealedRun]) -> None:
    """Report unit keys that `smoke_run` shares with definitive `runs`. A key includes the smoke flag."""
    for run in runs:
        for cohort in sorted({*run.seal.cohorts} & {*smoke_run.seal.cohorts}):
            if reused := set(run.read_table("fits", cohort)["unit"]) & set(
                smoke_run.read_table("fits", cohort)["unit"]
            ):
                file = (run.directory / layout.get_run_file("fits", cohort)).relative_to(inspection.root).as_posix()
                inspection.add_finding("smoke.reused", f"holds {len(reused)} unit(s) of a smoke run.", file)


def list_sealed_files(inspection: Inspection, ledger: Ledger) -> list[str]:
    """Return the files that a seal must list. This excludes the output of an unfinished run."""
    names = [name for directory in layout.SEALED_DIRECTORIES for name in files.iter_files(inspection.root, directory)]
    units = [name for name in names if UNIT_FILE_PATTERN.fullmatch(name)]
    unfinished: list[str] = []
    ledger = tuple(entry for entry in ledger if entry.event != "register")
    if units and any(entry.event == "start" for entry in ledger) and ledger[-1].event != "aggregate":
        unfinished = units + [n for n in names if RUN_TABLE_PATTERN.fullmatch(n) and ledger[-1].event != "seal"]
        description = f"{len(units)} stored unit(s) of the unfinished run, which `omicfreeze run` checks itself"
        inspection.record_skip(description)
    return [name for name in set(names).difference(unfinished) if not files.IGNORED_FILE_PATTERN.fullmatch(name)]
