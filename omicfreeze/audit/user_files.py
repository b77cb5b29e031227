"""Check the unsealed files of a study: the protocol, plug-in code and supplied predictions."""

from collections.abc import Iterator

from omicfreeze.audit.validation import read_limited_bytes
from omicfreeze.audit.verification import Inspection
from omicfreeze.protocol.diff import diff_protocols
from omicfreeze.protocol.loading import MAX_PROTOCOL_SIZE, parse_protocol
from omicfreeze.protocol.screens import expand_as_frozen
from omicfreeze.schemas.manifest import FILE_PREFIX, Manifest
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.store import filesystem, layout
from omicfreeze.store.layout import is_safe_path
from omicfreeze.store.sealed import SealedRun


def check_protocol(inspection: Inspection, manifest: Manifest | None, digest: str | None) -> Protocol | None:
    """Return the protocol with its local paths, if it matches `manifest`. `digest` is the last one in the ledger."""
    with inspection.capture_errors(layout.PROTOCOL_FILE):
        content = read_limited_bytes(inspection.root, layout.PROTOCOL_FILE, MAX_PROTOCOL_SIZE)
        if is_edited := digest not in (None, filesystem.hash_bytes(content)):
            message = (
                "does not have the digest that the ledger last recorded. Undo the edit, or record it with `amend`."
            )
            inspection.add_finding("protocol.changed", message, layout.PROTOCOL_FILE)
        if manifest is None:
            return None
        protocol = expand_as_frozen(
            parse_protocol(content, None if is_edited else manifest.protocol), manifest.protocol
        )
        changes = diff_protocols(manifest.protocol, protocol)
        for change in changes:
            inspection.add_finding("drift.protocol", f"since the freeze, {change}.", layout.PROTOCOL_FILE)
        inspection.record_check(f"that {layout.PROTOCOL_FILE} says what was frozen")
        return None if changes else protocol
    return None


def select_code_pins(code: dict[str, str], prefix: str) -> dict[str, str]:
    """Return the entries of `code` that start with `prefix` (`file:` or `library:`), without that prefix."""
    return {key.removeprefix(prefix): pin for key, pin in code.items() if key.startswith(prefix)}


def collect_plugin_pins(manifest: Manifest) -> dict[str, str]:
    return {
        key: pin
        for cohort in manifest.cohorts.values()
        for method in cohort.methods
        for key, pin in method.code.items()
    }


def check_plugin_files(inspection: Inspection, manifest: Manifest, run: SealedRun | None) -> None:
    for name, digest, code in _iter_plugin_files(manifest, run):
        if not (is_safe_path(name) and (inspection.root / name).is_file()):
            inspection.record_skip(f"{name}, a plug-in's file that is not in the study directory")
            continue
        inspection.record_check(f"the digest of {name}")
        if filesystem.hash_file(inspection.root / name) != digest:
            inspection.add_finding(code, "has changed since the study pinned it.", name)


def _iter_plugin_files(manifest: Manifest, run: SealedRun | None) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the pinned digest and the finding code of each file."""
    for name, digest in select_code_pins(collect_plugin_pins(manifest), FILE_PREFIX).items():
        yield name, digest, "drift.method"
    for method, spec in manifest.protocol.methods.items():
        if run and spec.predictions and method in run.seal.supplied:
            yield spec.predictions.removeprefix("./"), run.seal.supplied[method].sha256, "supplied.changed"
