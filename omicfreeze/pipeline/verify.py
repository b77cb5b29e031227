"""`verify`: audit a study or an archive. Code that reads sources or fits is imported only by the checks that use it."""

from pathlib import Path

from omicfreeze.audit import targets
from omicfreeze.audit.registrations import Roots
from omicfreeze.audit.renderings import PREREGISTRATION, RENDERING_CODES
from omicfreeze.audit.targets import CheckedTarget
from omicfreeze.audit.verification import Inspection, Verification
from omicfreeze.errors import InputError, IntegrityError, make_input_error
from omicfreeze.models.detection import is_model_file
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.portable import make_portable
from omicfreeze.schemas.sources import list_pinned_sources, list_sources
from omicfreeze.store.destinations import open_destination
from omicfreeze.store.filesystem import get_copy_mode
from omicfreeze.store.layout import MANIFEST_FILE, REPORT_FILE

MAX_LISTED_SOURCES = 5


def verify_study(
    path: Path,
    *,
    expect: str | None,
    refit: int,
    allow_code: bool,
    mirror: Path | None,
    report: Path | None,
    timestamp_root: Path | None,
) -> Verification:
    expected_id = None if expect is None else targets.parse_freeze_id(expect)
    if refit < 0:
        raise make_input_error("usage.refit", f"refit is {refit}; expected a number of units, 0 or more.")
    if mirror is not None and not mirror.is_dir():
        raise make_input_error("source.no_mirror", "is not a directory, which --mirror requires.", str(mirror))
    if is_model_file(path):
        from omicfreeze.pipeline.verify_model import verify_model

        if refit or report or timestamp_root:
            raise make_input_error(
                "usage.refit", "is a model; --refit, --report and --timestamp-root need a study.", str(path)
            )
        return verify_model(path, expected_id)
    with targets.inspect_target(path.absolute(), _load_roots(timestamp_root)) as target:
        inspection, freeze, run = target.inspection, target.checked_study.freeze, target.checked_study.run
        targets.check_expected_id(inspection, target.checked_study, expected_id)
        if freeze:
            _check_sources(target, freeze.manifest, mirror)
        if refit:
            from omicfreeze.pipeline.refit import check_refits

            check_refits(target, refit, mirror, allow_code=allow_code)
        elif run:
            subject = "the predictions come" if run.seal.cohorts else "the analyses' sealed tables come"
            inspection.record_skip(f"that {subject} from the sources (refit some with --refit N)")
        if report is not None:
            _write_fresh_report(inspection, path, report)
        return inspection.to_verification(freeze.id if freeze else None)


def _load_roots(path: Path | None) -> Roots:
    if path is None:
        return ()
    from omicfreeze.audit.timestamps import load_roots

    return load_roots(path)


def _check_sources(target: CheckedTarget, manifest: Manifest, mirror: Path | None) -> None:
    if target.is_archive and mirror is None:
        if list_sources(manifest.protocol):
            message = "the sources, which an archive does not hold (name a directory of them with --mirror)"
            target.inspection.record_skip(message)
    elif manifest.opening:
        target.inspection.record_skip("the sources, because a deposit withholds the checksums of private data")
    else:
        with target.inspection.capture_errors(MANIFEST_FILE):
            _check_source_digests(target, manifest, mirror)


def _check_source_digests(target: CheckedTarget, manifest: Manifest, mirror: Path | None) -> None:
    """Check the sources that are at their local paths or in `mirror`. Nothing is downloaded."""
    from omicfreeze.registry.fetching import Fetcher

    inspection, fetcher = target.inspection, Fetcher(target.inspection.root)
    sources = list_pinned_sources(target.protocol or make_portable(manifest.protocol), manifest).values()
    local = [(source, pin) for source, pin in sources if not target.is_archive and fetcher.find_local_path(source)]
    with inspection.capture_errors(MANIFEST_FILE):
        fetcher.locate_sources(local)
    checked, mirror_fetcher = {pin.sha256 for _, pin in local}, Fetcher(inspection.root, mirror)
    for source, pin in sources if mirror is not None else ():
        try:
            mirror_fetcher.locate_source(source, pin)
        except InputError:
            continue
        except IntegrityError as error:
            inspection.add_findings(error.findings)
        checked.add(pin.sha256)
    if checked:
        inspection.record_check(f"the digests of {len(checked)} source(s)")
    if missing := sorted({source.file_name for source, pin in sources if pin.sha256 not in checked}):
        suffix = f" and {len(missing) - MAX_LISTED_SOURCES} more" if len(missing) > MAX_LISTED_SOURCES else ""
        inspection.record_skip(f"sources that are not available: {', '.join(missing[:MAX_LISTED_SOURCES])}{suffix}")


def _write_fresh_report(inspection: Inspection, target_path: Path, report_path: Path) -> None:
    content = inspection.renderings.get(REPORT_FILE) or inspection.renderings.get(PREREGISTRATION)
    if content is None or any(finding.code not in RENDERING_CODES for finding in inspection.findings):
        inspection.add_finding("report.unavailable", "No report was written, because there are no verified results.")
        return
    mode = get_copy_mode([target_path if target_path.is_file() else target_path / MANIFEST_FILE], report_path.parent)
    with open_destination(target_path, report_path, mode) as file:
        file.write(content)
