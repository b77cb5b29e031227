"""Tabulate every field of a manifest, from its records, so that a new field needs no change here."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from omicfreeze.schemas.manifest import FrozenCohort, Manifest
from omicfreeze.schemas.protocol import Design, Protocol
from omicfreeze.schemas.record import Record

UNTABULATED_FIELDS = {"files", "environment.code"}
"""Long lists of digests. The freeze id covers them, and `environment.package` is the digest of all code."""
BENCHMARK_FIELDS: dict[type[Record], set[str]] = {
    Design: Design.model_fields.keys() - {"time_limit"},
    FrozenCohort: {"folds", "methods", "repeats"},
    Manifest: {"conclusions", "contrasts", "metrics", "procedures"},
    Protocol: {"contrasts", "methods", "scrambling"},
}
"""The fields that have no effect in a study without outcomes."""
EMPTY_VALUES: tuple[object, ...] = (None, (), {})


@dataclass(frozen=True)
class SettingsTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    unset_keys: list[str]


def list_settings_tables(manifest: Manifest) -> list[SettingsTable]:
    """Return a table for each record of `manifest`, those of the protocol first. Every value is JSON."""
    excluded = {} if any(cohort.folds for cohort in manifest.cohorts.values()) else BENCHMARK_FIELDS
    protocol_tables = _iter_tables("protocol", manifest.protocol, "protocol.", excluded)
    return [*protocol_tables, *_iter_tables("manifest", manifest, "", excluded)]


def _format_value(value: Any) -> str:
    return json.dumps(to_jsonable_python(value), ensure_ascii=False)


def _iter_tables(
    title: str, record: Record, prefix: str, excluded: dict[type[Record], set[str]]
) -> Iterator[SettingsTable]:
    table, children = SettingsTable(title, ["Setting", "Value"], [], []), list[SettingsTable]()
    for key, value in record:
        if (path := prefix + key) in {"protocol", *UNTABULATED_FIELDS} or key in excluded.get(type(record), ()):
            continue
        if value in EMPTY_VALUES:
            table.unset_keys.append(key)
        elif isinstance(value, Record):
            children += _iter_tables(path, value, f"{path}.", excluded)
        elif isinstance(value, dict) and all(isinstance(item, Record) for item in value.values()):
            for name, item in value.items():
                children += _iter_tables(f"{path}.{name}", item, f"{path}.{name}.", excluded)
        elif isinstance(value, tuple) and all(isinstance(item, Record) for item in value):
            children.append(_tabulate_records(path, list(map(dict, value))))
        else:
            table.rows.append([key, _format_value(value)])
    yield table
    yield from children


def _tabulate_records(title: str, records: list[dict[str, Any]]) -> SettingsTable:
    """Return one row per record, and a column for each key that one of `records` sets."""
    keys = dict.fromkeys(key for record in records for key in record)
    columns = [key for key in keys if any(record.get(key) not in EMPTY_VALUES for record in records)]
    rows = [[_format_value(record.get(key)) for key in columns] for record in records]
    return SettingsTable(title, columns, rows, [key for key in keys if key not in columns])
