"""Remove credentials and local directories from a protocol, before a manifest stores it."""

from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

from omicfreeze.redaction import CREDENTIAL_KEY, REDACTED, redact_path, redact_text, redact_url
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import Record

NO_URLS = {"url": None, "fallback": (), "lfs": None}
PROSE_FIELDS = frozenset({"citation", "description", "distinct_samples", "exploratory", "licence", "title"})


def map_records[Part](part: Part, transform: Callable[[Record], Record]) -> Part:
    """Return a copy of `part` with `transform` applied to each record in it, innermost first."""
    result: Any = part
    if isinstance(part, Record):
        result = transform(part.model_copy(update={name: map_records(value, transform) for name, value in part}))
    elif isinstance(part, dict):
        result = {key: map_records(value, transform) for key, value in part.items()}
    elif isinstance(part, tuple):
        result = tuple(map_records(value, transform) for value in part)
    return result  # type: ignore[no-any-return]


def map_sources(protocol: Protocol, transform: Callable[[Source, bool], Source]) -> Protocol:
    """Return `protocol` with each source replaced by `transform(source, is_private)`."""

    def map_table[Table](table: Table, is_private: bool) -> Table:
        return map_records(table, lambda part: transform(part, is_private) if isinstance(part, Source) else part)

    cohorts = {name: map_table(spec, not spec.public) for name, spec in protocol.cohorts.items()}
    mechanisms = {name: map_table(spec, spec.reads_participant_data) for name, spec in protocol.mechanisms.items()}
    screens = {name: map_table(screen, not screen.declaration.public) for name, screen in protocol.screens.items()}
    return protocol.model_copy(update={"cohorts": cohorts, "screens": screens, "mechanisms": mechanisms})


def make_portable(protocol: Protocol) -> Protocol:
    """Return `protocol` with its paths, URLs, prose and method parameters redacted. This is idempotent."""
    methods = {
        name: method.model_copy(update={"parameters": redact_parameters(method.parameters)})
        for name, method in protocol.methods.items()
    }
    return map_records(map_sources(protocol, _redact_source), _redact_prose).model_copy(update={"methods": methods})


def redact_parameters(value: Any, key: object = "") -> Any:
    """Return the JSON `value` with every string redacted, and with nothing under a `key` that names a credential."""
    if isinstance(key, str) and CREDENTIAL_KEY.search(key) and not isinstance(value, bool):
        return REDACTED
    if isinstance(value, dict):
        return {redact_path(name): redact_parameters(item, name) for name, item in value.items()}
    if isinstance(value, list):  # In a command line, the key of an item is the option before it.
        options = ["", *(item if str(item).startswith("-") else "" for item in value)]
        return list(map(redact_parameters, value, options, strict=False))
    return redact_path(value) if isinstance(value, str) else value


def _redact_source(source: Source, is_private: bool) -> Source:
    return source.model_copy(
        update={
            "path": source.path and PureWindowsPath(source.path).name,  # which splits at both kinds of slash
            "name": source.name and redact_path(source.name),
            "url": source.url and redact_url(source.url, is_private=is_private),
            "lfs": source.lfs and redact_url(source.lfs, is_private=is_private),
            "fallback": tuple(redact_url(url, is_private=is_private) for url in source.fallback),
        }
    )


def _redact_prose(record: Record) -> Record:
    prose = {name: redact_text(value) for name, value in record if name in PROSE_FIELDS and value}
    return record.model_copy(update=prose)
