"""The hash-chained log of every freeze, amendment, registration, run and aggregation of a study."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.seals import FIT_EVENTS, LedgerEntry
from omicfreeze.store.filesystem import DEFAULT_MODE, get_copy_mode, hash_bytes, write_atomically
from omicfreeze.store.layout import LEDGER_FILE
from omicfreeze.store.serialization import parse_record, read_study_file


def _serialize_line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode() + b"\n"


def serialize_hashed_line(fields: dict[str, Any]) -> bytes:
    """Return the ledger line for `fields`, with the hash of all other fields under `hash`."""
    body = {name: value for name, value in fields.items() if name != "hash"}
    return _serialize_line({**body, "hash": hash_bytes(_serialize_line(body))})


def read_ledger(study: Path) -> tuple[LedgerEntry, ...]:
    """Return every entry of the ledger of `study`. Raise `IntegrityError` if the hash chain is broken."""
    entries: list[LedgerEntry] = []
    for index, line in enumerate(read_study_file(study, LEDGER_FILE).splitlines(keepends=True)):
        entry = parse_record(LedgerEntry, line, LEDGER_FILE)
        if line != serialize_hashed_line(json.loads(line)):
            raise make_integrity_error("ledger.edited", f"line {index + 1} does not match its own hash.", LEDGER_FILE)
        if (entry.index, entry.previous) != (index, entries[-1].hash if entries else None):
            raise make_integrity_error(
                "ledger.chain", f"line {index + 1} does not follow the line before it.", LEDGER_FILE
            )
        entries.append(entry)
    if not entries or entries[0].event != "freeze":
        problem = f'starts with event="{entries[0].event}"' if entries else "is empty"
        raise make_integrity_error("ledger.chain", f'{problem}; expected event="freeze" on line 1.', LEDGER_FILE)
    return tuple(entries)


def append_entry(study: Path, event: str, freeze: str, *, mode: int = DEFAULT_MODE, **fields: Any) -> None:
    """Append an entry, if it parses back. The ledger keeps its permissions, restricted to `mode`."""
    path = study / LEDGER_FILE
    entries = read_ledger(study) if path.exists() else ()
    with LedgerEntry.require_storable():
        entry = LedgerEntry.model_validate(
            {
                "index": len(entries),
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "event": event,
                "freeze": freeze,
                "previous": entries[-1].hash if entries else None,
                "hash": hash_bytes(b""),
                **fields,
            }
        )
        LedgerEntry.model_validate_json(line := serialize_hashed_line(entry.model_dump(mode="json")))
    if entries:
        line, mode = path.read_bytes() + line, mode & get_copy_mode([path], study)
    write_atomically(path, line, mode)


def get_latest_entry(entries: tuple[LedgerEntry, ...], event: str, freeze: str) -> LedgerEntry | None:
    return next((entry for entry in reversed(entries) if (entry.event, entry.freeze) == (event, freeze)), None)


def has_fits(entries: Iterable[LedgerEntry]) -> bool:
    """Return whether `entries` record the start of a run or a smoke run."""
    return any(entry.event in FIT_EVENTS for entry in entries)


def get_protocol_digest(entries: tuple[LedgerEntry, ...]) -> str | None:
    """Return the digest of the `protocol.toml` that was last frozen or run."""
    return next((entry.protocol for entry in reversed(entries) if entry.protocol), None)
