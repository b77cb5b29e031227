"""`export`: write the protocol archive, the audit archive, the files for a paper or the folds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from omicfreeze.aggregation.tables import format_result_csv
from omicfreeze.audit import documents, studies, targets
from omicfreeze.audit.archives import write_archive, write_members
from omicfreeze.audit.deposit import build_deposit_members
from omicfreeze.audit.renderings import build_report_inputs
from omicfreeze.audit.verification import Inspection
from omicfreeze.errors import Finding, IntegrityError, make_input_error, suggest_closest
from omicfreeze.pipeline import preconditions
from omicfreeze.pipeline.aggregate import load_stored_results
from omicfreeze.pipeline.paper import iter_paper_members
from omicfreeze.pipeline.source_loading import load_frozen_cohorts
from omicfreeze.protocol.labels import check_labels, read_labels
from omicfreeze.redaction import redact_text, redact_tokens, redact_url
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.report.charts.printing import require_converter
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.portable import NO_URLS, make_portable, map_sources
from omicfreeze.schemas.seals import LedgerEntry
from omicfreeze.schemas.sources import list_sources
from omicfreeze.store.destinations import open_destination
from omicfreeze.store.disclosure import list_withheld_files
from omicfreeze.store.filesystem import DEFAULT_MODE, get_copy_mode
from omicfreeze.store.layout import MANIFEST_FILE, PROTOCOL_FILE
from omicfreeze.store.ledger import get_latest_entry
from omicfreeze.store.sealed import Freeze, SealedRun, load_current_freeze, read_timestamps

EXPORT_KINDS = ("protocol", "audit", "folds", "paper")


def export_study(
    study: Path, kind: str, out: Path, mirror: Path | None, *, allow_unredacted: bool, labels: Path | None = None
) -> None:
    if kind not in EXPORT_KINDS:
        message = f"kind is {kind!r}; expected one of {', '.join(EXPORT_KINDS)}.{suggest_closest(kind, EXPORT_KINDS)}"
        raise make_input_error("usage.kind", message)
    if labels and kind != "paper":
        raise make_input_error("usage.labels", f"labels applies only to kind 'paper', but kind is {kind!r}.")
    targets.require_verifiable(study)
    if kind == "folds":
        export_folds(study, out, mirror)
    elif kind == "paper":
        export_paper(study, out, labels)
    elif kind == "audit":
        export_audit(study, out, allow_unredacted=allow_unredacted)
    else:
        export_protocol(study, out)


def export_protocol(study: Path, out: Path) -> None:
    freeze = load_current_freeze(study)
    members = build_deposit_members(freeze) | read_timestamps(freeze)
    with open_destination(study, out, DEFAULT_MODE) as file:
        write_archive(file, "protocol", freeze.id, members)


def _require_verified_results(inspection: Inspection) -> tuple[studies.CheckedStudy, SealedRun]:
    checked = studies.check_study(inspection)
    if inspection.findings or checked.freeze is None:
        advice = Finding("export.unverified", "A study that does not verify is not exported.")
        raise IntegrityError(*dict.fromkeys(inspection.findings), advice)
    if checked.run is None or not get_latest_entry(checked.ledger, "aggregate", checked.freeze.id):
        message = "has no results to export yet. Run `omicfreeze run` first."
        raise make_input_error("study.not_run", message, str(inspection.root))
    return checked, checked.run


def export_paper(study: Path, out: Path, labels_file: Path | None) -> None:
    """Archive the figures, tables and text of verified results. `labels_file` overrides the protocol's labels."""
    require_converter()
    overrides = read_labels(labels_file) if labels_file else Labels()
    checked, run = _require_verified_results(Inspection(study))
    results, protocol = load_stored_results(study, run), run.freeze.manifest.protocol
    assert results, "the ledger records the results"
    protocol = protocol.model_copy(update={"labels": protocol.labels.merge_overrides(overrides)})
    manifest = run.freeze.manifest.model_copy(update={"protocol": protocol})
    check_labels(protocol.labels, manifest, str(labels_file or PROTOCOL_FILE))
    inputs = replace(build_report_inputs(run, checked.ledger, results.tables), manifest=manifest)
    with open_destination(study, out, get_copy_mode([results.report], out.parent)) as file:
        write_members(file, iter_paper_members(inputs), 0o644)


def export_audit(study: Path, out: Path, *, allow_unredacted: bool) -> None:
    """Archive exactly the files that the seals list, if they pass the checks of `verify`."""
    inspection = Inspection(study)
    checked, run = _require_verified_results(inspection)
    paths = {name: study / name for name in inspection.listed_files}
    for freeze in checked.freezes:
        if freeze.manifest.format < 3 and not allow_unredacted:
            _require_portable(freeze, checked.ledger)
        for name in list_withheld_files(freeze.manifest):
            paths.pop((freeze.directory / name).relative_to(study).as_posix(), None)
    readme = {documents.README: documents.render_audit_readme(run.freeze).encode()}
    with open_destination(study, out, get_copy_mode(paths.values(), out.parent)) as file:
        write_archive(file, "audit", run.freeze.id, {**paths, **readme})


def _require_portable(freeze: Freeze, ledger: Sequence[LedgerEntry]) -> None:
    """A manifest before format 3 may hold a credential or a local path. Redacting it would change the freeze id."""
    protocol = freeze.manifest.protocol
    # Abbreviating an ordinary URL is no sign of a secret, so URLs are checked separately.
    without_urls = map_sources(protocol, lambda source, _: source.model_copy(update=NO_URLS))
    redacted = make_portable(without_urls).model_dump()
    keys = [key for key, value in without_urls.model_dump().items() if value != redacted[key]]
    for location, source in list_sources(protocol).items():
        urls = filter(None, (source.url, source.lfs, *source.fallback))
        if any(redact_tokens(redact_url(url)) != url for url in urls):
            keys.append(".".join(location))
    reasons = (entry.reason for entry in ledger if entry.freeze == freeze.id and entry.reason)
    if any(redact_text(reason) != reason for reason in reasons):
        keys.append("the reason of its amendment")
    if keys:
        message = (
            f"has format {freeze.manifest.format}, and may hold a credential or a local path in "
            f"{', '.join(keys[:5])}. It cannot be redacted. If it holds no secret, add --allow-unredacted."
        )
        raise make_input_error("export.credential", message, str(freeze.directory / MANIFEST_FILE))


def export_folds(study: Path, out: Path, mirror: Path | None) -> None:
    """Write one line per held-out row of each fold, with empty prediction columns."""
    freeze = load_current_freeze(study)
    protocol, names = preconditions.load_unchanged_protocol(study, freeze), freeze.manifest.supervised_cohorts
    if not names:
        raise make_input_error("export.no_folds", "has no cohort with an outcome, and so no folds.", str(study))
    fetcher = Fetcher(study, mirror)
    ids = {name: cohort.ids for name, cohort in load_frozen_cohorts(freeze, protocol, fetcher, names)}
    tables = []
    for name in names:
        outer = freeze.read_partition(name, "outer").sort_values(["repeat", "fold", "row"])
        outer = outer[outer["repeat"] < freeze.manifest.count_shared_repeats(name)]
        with_ids = outer.assign(cohort=name, id=np.array(ids[name], dtype=object)[outer["row"]])
        empty = dict.fromkeys(freeze.get_task(name).prediction_columns, np.nan)
        tables.append(with_ids[["cohort", "id", "repeat", "fold", "row"]].assign(**empty))
    mode = get_copy_mode([study / MANIFEST_FILE, *fetcher.located_paths], out.parent)
    with open_destination(study, out, mode) as file:
        file.write(format_result_csv(pd.concat(tables)))
