"""Check that the protocol, sources and code of a study are the frozen ones before anything is fitted."""

from collections.abc import Collection, Iterator
from pathlib import Path

from omicfreeze import env
from omicfreeze.aggregation.procedures import select_procedures
from omicfreeze.errors import Finding, IntegrityError
from omicfreeze.execution.layer_cache import LayerCache
from omicfreeze.pipeline.manifest import get_library_versions, pin_plugin_code
from omicfreeze.pipeline.rebuilding import describe_rebuild
from omicfreeze.protocol.diff import diff_protocols
from omicfreeze.protocol.loading import parse_protocol, read_protocol_bytes
from omicfreeze.protocol.screens import expand_as_frozen
from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.sources import list_pinned_sources
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.layout import PROTOCOL_FILE
from omicfreeze.store.ledger import get_protocol_digest, read_ledger
from omicfreeze.store.sealed import Freeze

AMEND_ADVICE = Finding("amend.needed", "Undo the change, or record it with `omicfreeze amend --reason TEXT`.")


def load_unchanged_protocol(study: Path, freeze: Freeze) -> Protocol:
    """Return the protocol of `study` with its local paths. Only comments, order and source directories may differ."""
    content = read_protocol_bytes(study)
    is_edited = hash_bytes(content) != get_protocol_digest(read_ledger(study))
    declared = parse_protocol(content, None if is_edited else freeze.manifest.protocol)
    protocol = expand_as_frozen(declared, freeze.manifest.protocol)
    if changes := diff_protocols(freeze.manifest.protocol, protocol):
        findings = (Finding("drift.protocol", f"since the freeze, {change}.", PROTOCOL_FILE) for change in changes)
        raise IntegrityError(*findings, AMEND_ADVICE)
    return protocol


def find_plugin_drift(study: Path, protocol: Protocol, freeze: Freeze) -> Iterator[Finding]:
    manifest = freeze.manifest
    frozen = {method.name: method.code for cohort in manifest.cohorts.values() for method in cohort.methods}
    for method, code in pin_plugin_code(protocol, study).items():
        for name in env.diff_keys(frozen.get(method, code), code):
            message = f"method {method!r} was frozen with another version of this."
            yield Finding("drift.method", message, name.partition(":")[2])
    for analysis, spec in manifest.protocol.mechanisms.items():
        for name in env.diff_keys(manifest.mechanisms[analysis].libraries, get_library_versions(spec)):
            yield Finding("drift.library", f"the analysis {analysis!r} was frozen with another version of {name}.")


def require_frozen_code(study: Path, protocol: Protocol, freeze: Freeze) -> None:
    manifest = freeze.manifest
    findings = list(env.find_drift(manifest.environment, env.capture_environment()))
    findings += find_plugin_drift(study, protocol, freeze)
    procedures = select_procedures(manifest.protocol.design)
    for name in env.diff_keys(manifest.procedures, procedures):
        frozen, current = manifest.procedures.get(name), procedures.get(name)
        message = f"the {name} procedure was frozen as {frozen}, and is {current} here."
        findings.append(Finding("drift.procedure", message))
    libraries = env.list_frozen_libraries(manifest)
    if any(finding.code != "drift.method" or finding.file in libraries for finding in findings):
        findings.append(Finding("env.rebuild", describe_rebuild(freeze)))
    if findings:
        raise IntegrityError(*findings, AMEND_ADVICE)


def require_frozen_sources(protocol: Protocol, freeze: Freeze, fetcher: Fetcher) -> None:
    fetcher.locate_sources(list_pinned_sources(protocol, freeze.manifest).values())


def require_present_sources(protocol: Protocol, freeze: Freeze, fetcher: Fetcher) -> None:
    """Check only the sources that still exist at their local paths. A finished study needs no raw data."""
    sources = list_pinned_sources(protocol, freeze.manifest).values()
    fetcher.locate_sources((source, pin) for source, pin in sources if fetcher.find_local_path(source))


def fill_layer_cache(
    cache: LayerCache, protocol: Protocol, freeze: Freeze, fetcher: Fetcher, cohorts: Collection[str]
) -> None:
    """Ensure that `cache` has the frozen values of `cohorts`. Parse only the cohorts that it lacks."""
    frozen = freeze.manifest.cohorts
    if missing := [name for name in cohorts if not cache.has_cohort(frozen[name])]:
        summaries = {name: cohort.summary for name, cohort in frozen.items()}
        for name, cohort in assemble_cohorts(protocol, fetcher, summaries, missing):
            cache.restore_cohort(name, cohort, frozen[name], fetcher.get_copy_mode(cache.directory))
            del cohort
