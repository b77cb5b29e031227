"""Check the timestamps of a study or a deposit. The cryptographic libraries are imported only if there is one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from omicfreeze.audit.validation import read_limited_bytes
from omicfreeze.audit.verification import Inspection
from omicfreeze.schemas.seals import LedgerEntry, Timestamp
from omicfreeze.store import layout

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

type Roots = Sequence[Certificate]
"""The certificates that the auditor trusts."""


def check_registrations(inspection: Inspection, ledger: Sequence[LedgerEntry], roots: Roots) -> None:
    """Check the timestamp of each `register` entry, and that the entry restates it."""
    for entry in ledger:
        if recorded := entry.timestamp:
            name = layout.get_timestamp_file(entry.freeze, recorded.sha256)
            if _check_timestamp(inspection, name, entry.freeze, roots) not in (None, recorded):
                message = f"differs from the digest, time or signer on line {entry.index + 1} of {layout.LEDGER_FILE}."
                inspection.add_finding("timestamp.ledger", message, name)
    if not ledger:
        inspection.unchecked_prefixes.add(f"{layout.TIMESTAMP_DIRECTORY}/")
    elif not any(entry.timestamp for entry in ledger if entry.freeze == ledger[-1].freeze):
        _report_missing_timestamp(inspection, roots)


def check_deposited_timestamps(inspection: Inspection, names: Sequence[str], freeze_id: str, roots: Roots) -> None:
    """Check each timestamp among the members `names` of a deposit, which has no ledger."""
    timestamp_names = sorted(filter(layout.TIMESTAMP_FILE_PATTERN.fullmatch, names))
    for name in timestamp_names:
        _check_timestamp(inspection, name, freeze_id, roots)
    if not timestamp_names:
        _report_missing_timestamp(inspection, roots)


def _report_missing_timestamp(inspection: Inspection, roots: Roots) -> None:
    if roots:
        message = "has no timestamp, which --timestamp-root requires. A freeze, and each amendment, needs `register`."
        inspection.add_finding("timestamp.missing", message, layout.MANIFEST_FILE)


def _check_timestamp(inspection: Inspection, name: str, freeze_id: str, roots: Roots) -> Timestamp | None:
    from omicfreeze.audit.timestamps import MAX_RESPONSE_BYTES, validate_timestamp

    inspection.listed_files.add(name)
    with inspection.capture_errors(name):
        content = read_limited_bytes(inspection.root, name, MAX_RESPONSE_BYTES)
        timestamp = validate_timestamp(content, freeze_id, roots, name)
        statement = f"that {timestamp.signer!r} attests freeze {freeze_id:.12} at {timestamp.time}"
        if roots:
            inspection.record_check(f"{statement}, by a signature that chains to --timestamp-root")
        else:
            inspection.record_check(f"that {name} states the id of freeze {freeze_id:.12}")
            inspection.record_skip(f"{statement} (give the authority's certificate with --timestamp-root)")
        return timestamp
    return None
