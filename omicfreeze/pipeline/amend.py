"""`amend`: record a change to a frozen study, and freeze it again."""

from pathlib import Path

from omicfreeze.errors import make_input_error
from omicfreeze.execution.layer_cache import get_layer_cache
from omicfreeze.pipeline.aggregate import aggregate_run
from omicfreeze.pipeline.freeze import commit_freeze
from omicfreeze.pipeline.manifest import draft_freeze
from omicfreeze.protocol.diff import diff_manifests
from omicfreeze.redaction import redact_text
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.layout import PROTOCOL_FILE, RUN_SEAL_FILE
from omicfreeze.store.ledger import get_latest_entry, get_protocol_digest, has_fits, read_ledger
from omicfreeze.store.locking import lock_study
from omicfreeze.store.sealed import Freeze, load_current_freeze, load_sealed_run, read_recorded_results

MAX_REASON_LENGTH = 10_000


def amend_study(study: Path, reason: str, fetcher: Fetcher) -> Freeze:
    reason = _validate_reason(reason)
    with lock_study(study):
        previous, entries = load_current_freeze(study), read_ledger(study)
        if get_latest_entry(entries, "seal", previous.id) or (study / RUN_SEAL_FILE).exists():
            run = load_sealed_run(study, previous)
            # No command rebuilds results after they have moved to the history.
            if get_latest_entry(entries, "aggregate", previous.id) and not read_recorded_results(study, run):
                aggregate_run(study, run)
        draft = draft_freeze(study, fetcher, get_layer_cache(study), previous)
        changes = diff_manifests(previous.manifest, draft.manifest)
        if not changes and hash_bytes(draft.protocol) == get_protocol_digest(entries):
            message = "Nothing differs from the freeze. Edit the protocol first, then amend."
            raise make_input_error("amend.no_change", message)
        changes = changes or [f"{PROTOCOL_FILE} changed only in its comments, layout or directories"]
        has_results = has_fits(entries)
        fields = {"amends": previous.id, "reason": reason, "changes": changes, "results_existed": has_results}
        return commit_freeze(study, draft, "amend", **fields)


def _validate_reason(reason: str) -> str:
    """Return `reason` as the ledger stores it."""
    if not reason.strip():
        raise make_input_error("amend.no_reason", "reason is empty; expected text, which the report will show.")
    if len(reason) > MAX_REASON_LENGTH:
        message = f"reason has {len(reason):,} characters; expected at most {MAX_REASON_LENGTH:,}."
        raise make_input_error("amend.bad_reason", message)
    try:
        reason.encode()
    except UnicodeEncodeError as error:
        message = f"reason has a byte that is not UTF-8 at index {error.start}; expected UTF-8 text."
        raise make_input_error("amend.bad_reason", message) from None
    return redact_text(reason.strip())
