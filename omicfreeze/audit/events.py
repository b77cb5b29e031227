"""Check the hash chain of the ledger and the order of its events."""

from collections.abc import Iterator, Sequence

from omicfreeze.audit.validation import read_limited_bytes, validate_record
from omicfreeze.audit.verification import Inspection
from omicfreeze.schemas.seals import FIT_EVENTS, LedgerEntry
from omicfreeze.store import layout
from omicfreeze.store.layout import LEDGER_FILE
from omicfreeze.store.ledger import read_ledger

MAX_LEDGER_BYTES = 2**23
REQUIRED_KEYS = {"seal": "seal", "aggregate": "seal", "smoke_seal": "seal", "register": "timestamp"}
"""The field that each event requires, if it is not `protocol`."""
type Ledger = tuple[LedgerEntry, ...]


def check_ledger(inspection: Inspection) -> Ledger:
    """Return the ledger entries, or an empty tuple if the ledger is unreadable or truncated."""
    inspection.listed_files.add(LEDGER_FILE)
    with inspection.capture_errors(LEDGER_FILE):
        for line in read_limited_bytes(inspection.root, LEDGER_FILE, MAX_LEDGER_BYTES).splitlines():
            validate_record(LedgerEntry, line, LEDGER_FILE)
        entries = read_ledger(inspection.root)
        for entry, message in _find_order_violations(entries):
            inspection.add_finding("ledger.events", f"line {entry.index + 1} ({entry.event}) {message}.", LEDGER_FILE)
        inspection.record_check(f"the chain and order of the ledger's {len(entries)} event(s)")
        if not layout.get_history_directory(inspection.root, entries[-1].freeze).exists():
            return entries
        report_missing_entry(inspection, "the amendment that moved its last freeze to the history")
    inspection.record_skip("the seals against the ledger, and smoke runs, because the ledger is invalid")
    return ()


def report_missing_entry(inspection: Inspection, description: str) -> None:
    message = f"does not record {description}. Lines were removed, or a command was interrupted and should be repeated."
    inspection.with_prefix().add_finding("ledger.truncated", message, LEDGER_FILE)


def get_freeze_entries(ledger: Ledger) -> dict[str, LedgerEntry]:
    """Return the entry that created each freeze, by freeze id, oldest first."""
    return {entry.freeze: entry for entry in ledger if entry.event in ("freeze", "amend")}


def iter_smoke_runs(ledger: Ledger) -> Iterator[tuple[LedgerEntry, str | None]]:
    """Yield the entry of each smoke run with the digest of its results seal, which is None if it did not finish."""
    for entry, next_entry in zip(ledger, [*ledger[1:], None], strict=False):
        if entry.event == "smoke":
            yield entry, next_entry.seal if next_entry and next_entry.event == "smoke_seal" else None


def _find_order_violations(entries: Sequence[LedgerEntry]) -> Iterator[tuple[LedgerEntry, str]]:
    events: dict[str, set[str]] = {entries[0].freeze: set()}
    has_fits = False
    for previous, entry in zip([None, *entries], entries, strict=False):
        if getattr(entry, key := REQUIRED_KEYS.get(entry.event, "protocol")) is None:
            yield entry, f"has no `{key}` digest"
        if entry.event != "register" and (entry.timestamp or entry.doi):
            yield entry, "has a `timestamp` or a `doi`, which only `register` records"
        if previous is not None and entry.event == "amend":
            for message in _find_amendment_violations(entry, previous, entry.freeze in events, has_fits):
                yield entry, message
        elif previous is not None and (reason := _find_transition_violation(entry, previous, events[previous.freeze])):
            yield entry, reason
        events.setdefault(entry.freeze, set()).add(entry.event)
        has_fits |= entry.event in FIT_EVENTS


def _find_amendment_violations(
    entry: LedgerEntry, previous: LedgerEntry, is_reused: bool, has_fits: bool
) -> Iterator[str]:
    if entry.amends != previous.freeze or is_reused:
        yield f"must amend freeze {previous.freeze} and create a new freeze"
    if not (entry.reason and entry.changes):
        yield "has an empty `reason` or `changes`"
    if entry.results_existed != has_fits:
        yield f"has results_existed={entry.results_existed}; expected {has_fits}"


def _find_transition_violation(entry: LedgerEntry, previous: LedgerEntry, past_events: set[str]) -> str | None:
    if entry.event == "freeze" or entry.freeze != previous.freeze:
        return "changes the freeze without an amendment"
    if entry.event == "register":
        return None
    if entry.event == "aggregate":
        return None if "seal" in past_events else "precedes the `seal` event"
    if "seal" in past_events:
        return "follows the `seal` event, after which only `aggregate`, `register` and `amend` are allowed"
    if (entry.event == "seal" and "start" not in past_events) or (
        entry.event == "smoke_seal" and previous.event != "smoke"
    ):
        return "seals a run that has no start event"
    return None
