"""Parse and validate `protocol.toml`, and convert validation errors to findings."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from omicfreeze.analyses.catalogue import ANALYSIS_KINDS
from omicfreeze.errors import Finding, InputError, make_input_error, suggest_closest
from omicfreeze.protocol.screens import collapse_screens
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import MAX_NAME_LENGTH
from omicfreeze.store import layout

MAX_PROTOCOL_SIZE = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_FINDINGS = 20
MAX_VALUE_LENGTH = 80
MAX_MESSAGE_LENGTH = 1000

_URL_KEYS = ("url", "fallback", "lfs")
_URL_MARKER = re.compile(r"://[^\s.]|:[^\s:@]*@|[?#][\w.-]+=")
"""A scheme with an authority, a login, or a query or fragment with a parameter."""


def read_protocol_bytes(study: Path) -> bytes:
    path = study / layout.PROTOCOL_FILE
    if not path.is_file():
        advice = "Give the study directory, or draft a protocol there with `omicfreeze init`."
        raise make_input_error("protocol.missing", f"does not exist. {advice}", str(path))
    if path.stat().st_size > MAX_PROTOCOL_SIZE:
        raise _make_protocol_error("protocol.too_large", f"is larger than the limit of {MAX_PROTOCOL_SIZE:,} bytes.")
    return path.read_bytes()


def load_protocol(study: Path) -> Protocol:
    return parse_protocol(read_protocol_bytes(study))


def parse_protocol(content: bytes, frozen: Protocol | None = None) -> Protocol:
    """Parse `content` into a protocol in canonical order, with the cohort variants that its analyses imply.

    Screens are not yet expanded.

    `frozen` is the protocol that the same `content` gave at its freeze. It supplies the defaults of that release.
    """
    frozen = frozen and collapse_screens(frozen)
    try:
        protocol: Protocol = _apply_frozen_defaults(Protocol.model_validate(_parse_toml(content)), frozen)
    except ValidationError as error:
        errors = (details for details in error.errors() if not _is_consequential_error(details))
        raise _make_input_error(map(_convert_validation_error, errors)) from None
    variants = _apply_frozen_defaults(dict(_iter_batch_variants(protocol)), frozen and frozen.cohorts)
    cohorts = dict(sorted((protocol.cohorts | variants).items()))
    if not cohorts and not protocol.mechanisms:
        raise _make_protocol_error("protocol.missing_key", "has nothing to run. Add a table such as [cohorts.NAME].")
    if protocol.screens or any(spec.screen for spec in cohorts.values()):
        message = (
            "sets `screens` or a cohort's `screen`, which only a freeze sets. Use `for_each` or `outcome.columns`."
        )
        raise _make_protocol_error("protocol.unknown_key", message)
    findings = [*_find_invalid_names(cohorts), *_find_invalid_names(protocol.mechanisms)]
    if not any(spec.is_screen for spec in cohorts.values()):  # Otherwise the names depend on the sources.
        findings += _find_reference_problems(protocol, cohorts)
    if findings:
        raise _make_input_error(findings)
    return protocol.model_copy(
        update={
            "cohorts": {name: _sort_layers(spec) for name, spec in cohorts.items()},
            "mechanisms": dict(sorted(protocol.mechanisms.items())),
            "design": protocol.design.model_copy(update={"methods": tuple(sorted(set(protocol.design.methods)))}),
        }
    )


def check_references(protocol: Protocol) -> None:
    """Validate the cohort names in the variants, holdouts and analyses of the expanded `protocol`."""
    if findings := _find_reference_problems(protocol, protocol.cohorts):
        raise _make_input_error(findings)


def _find_reference_problems(protocol: Protocol, cohorts: dict[str, CohortSpec]) -> list[Finding]:
    findings = list(islice(_find_invalid_references(protocol, cohorts), MAX_FINDINGS))
    return findings or list(_find_conflicts(protocol, cohorts))


def _apply_frozen_defaults(part: Any, frozen: Any) -> Any:
    """Return `part` with the values of `frozen` for every field that is not set explicitly."""
    if type(part) is not type(frozen):
        return part
    if isinstance(part, BaseModel):
        explicit = {
            name: _apply_frozen_defaults(getattr(part, name), getattr(frozen, name)) for name in part.model_fields_set
        }
        return frozen.model_copy(update=explicit)
    if isinstance(part, dict):
        return {name: _apply_frozen_defaults(value, frozen.get(name)) for name, value in part.items()}
    if isinstance(part, tuple) and len(part) == len(frozen):
        return tuple(map(_apply_frozen_defaults, part, frozen, strict=True))
    return part


def _make_protocol_error(code: str, message: str) -> InputError:
    return _make_input_error([Finding(code, message, layout.PROTOCOL_FILE)])


def _make_input_error(findings: Iterable[Finding]) -> InputError:
    """Limit the number of `findings` and the length of their messages, which may quote any text of the protocol."""
    findings = islice(findings, MAX_FINDINGS)
    return InputError(*(replace(item, message=_sanitize_text(item.message, MAX_MESSAGE_LENGTH)) for item in findings))


def _sanitize_text(text: str, max_length: int) -> str:
    """Replace each URL in `text`, since it may contain credentials, and truncate the result to `max_length`."""
    text = re.sub(r"\S+", lambda word: "<URL>" if _URL_MARKER.search(word[0]) else word[0], text)
    return text if len(text) <= max_length else f"{text[:max_length]}..."


def _parse_toml(content: bytes) -> dict[str, Any]:
    depth_error = _make_protocol_error("protocol.too_deep", f"is nested more than {MAX_NESTING_DEPTH} levels deep.")
    try:
        text = content.decode("utf-8-sig")
        document = tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise _make_protocol_error(
            "protocol.encoding", f"is not UTF-8 (byte {error.start}). Save it as UTF-8."
        ) from None
    except ValueError as error:
        advice = " In a Windows path, write / for \\." if "\\" in text else ""
        raise _make_protocol_error("protocol.syntax", f"is not valid TOML: {error}.{advice}") from None
    except RecursionError:
        raise depth_error from None
    level: list[Any] = [document]
    for _ in range(MAX_NESTING_DEPTH):
        containers = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for node in containers for child in node if isinstance(child, dict | list)]
    if level:
        raise depth_error
    return document


def _is_consequential_error(error: ErrorDetails) -> bool:
    """Return whether a list is too short only because pydantic does not count its invalid items."""
    return error["type"] == "too_short" and len(error["input"]) >= error["ctx"]["min_length"]


def _describe_value(value: object) -> str:
    """Describe a container by its size, and never quote a URL."""
    match value:
        case dict():
            return f"a table with {len(value):,} key(s)"
        case list() | tuple():
            return f"a list of {len(value):,} item(s)"
        case str() if _URL_MARKER.search(value):
            return "a URL"
        case str():
            return repr(_sanitize_text(value, MAX_VALUE_LENGTH))
        case int() if abs(value) >= 10**MAX_VALUE_LENGTH:
            return f"an integer of more than {MAX_VALUE_LENGTH} digits"
    return str(value)


def _is_malformed_url(error: ErrorDetails) -> bool:
    """Return whether the error comes from `urlsplit`, whose messages quote the login."""
    if isinstance(error["input"], str) and any(part in _URL_KEYS for part in error["loc"][-2:]):
        try:
            urlsplit(error["input"])
        except ValueError:
            return True
    return False


def _describe_violation(error: ErrorDetails) -> str:
    error_type, value, context = error["type"], error["input"], error.get("ctx", {})
    if error_type.startswith("union_tag"):
        return f"`kind` must be one of {', '.join(ANALYSIS_KINDS)}."
    if error_type == "value_error":
        return "it is not a valid URL." if _is_malformed_url(error) else error["msg"].removeprefix("Value error, ")
    if error_type in ("too_long", "string_too_long", "too_short", "string_too_short"):
        unit = "character(s)" if isinstance(value, str) else "key(s)" if isinstance(value, dict) else "item(s)"
        limit = f"most {context['max_length']:,}" if "max_length" in context else f"least {context['min_length']:,}"
        return f"it should have at {limit} {unit}, but has {len(value):,}."
    is_table_expected = error_type in ("model_type", "model_attributes_type", "dict_type")
    rule = "Input should be a table" if is_table_expected else error["msg"]
    return f"{rule.replace('tuple', 'list').replace('Input', 'it')}, but is {_describe_value(value)}."


def _convert_validation_error(error: ErrorDetails) -> Finding:
    location = error["loc"]
    record: type[BaseModel] = Protocol
    start = 0
    if (
        location[:1] == ("mechanisms",) and len(location) > 2 and location[2] in ANALYSIS_KINDS
    ):  # pydantic inserts the kind
        record, start, location = ANALYSIS_KINDS[str(location[2])], 2, location[:2] + location[3:]
    key = ".".join(
        str(part + 1) if isinstance(part, int) else _sanitize_text(part, MAX_VALUE_LENGTH) for part in location
    )
    if error["type"] == "extra_forbidden":
        valid_keys = _list_valid_keys(record, location[start:-1])
        advice = suggest_closest(str(location[-1]), valid_keys) or f" The keys here are {', '.join(valid_keys)}."
        return Finding("protocol.unknown_key", f"{key} is not a known key.{advice}", layout.PROTOCOL_FILE)
    if error["type"] == "missing":
        return Finding("protocol.missing_key", f"{key} is required.", layout.PROTOCOL_FILE)
    return Finding("protocol.bad_value", f"{key}: {_describe_violation(error)}", layout.PROTOCOL_FILE)


def _find_record_type(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_record_type, get_args(annotation))), None)


def _list_valid_keys(record: type[BaseModel], location: Sequence[str | int]) -> list[str]:
    parts = iter(location)
    for part in parts:
        if isinstance(part, str) and (field := record.model_fields.get(part)):
            record = _find_record_type(field.annotation) or record
            if getattr(field.annotation, "__origin__", None) is dict:
                next(parts, None)  # Skip a user-defined name.
    return sorted(record.model_fields)


def _sort_layers(spec: CohortSpec) -> CohortSpec:
    return spec.model_copy(update={"layers": dict(sorted(spec.layers.items()))})


def _iter_batch_variants(protocol: Protocol) -> Iterator[tuple[str, CohortSpec]]:
    for name, spec in protocol.cohorts.items():
        if "leave_batch_out" in spec.analyses and f"{name}_by_batch" not in protocol.cohorts:
            yield f"{name}_by_batch", CohortSpec(like=name, split="batch", role="control")


def _find_invalid_names(names: Iterable[str]) -> Iterator[Finding]:
    """Check that `names` can be file names, also on case-insensitive file systems."""
    by_casefold: dict[str, str] = {}
    for name in names:
        if by_casefold.setdefault(name.casefold(), name) != name:
            message = f"{by_casefold[name.casefold()]!r} and {name!r} differ only in case. Rename one."
            yield Finding("protocol.bad_name", message, layout.PROTOCOL_FILE)
        if len(name) > MAX_NAME_LENGTH:  # Only a generated variant's name can exceed it.
            message = f"{name!r} would be longer than {MAX_NAME_LENGTH} characters. Shorten the cohort's name."
            yield Finding("protocol.bad_name", message, layout.PROTOCOL_FILE)


def _find_invalid_references(protocol: Protocol, cohorts: dict[str, CohortSpec]) -> Iterator[Finding]:
    analyses = {cohort: name for name, spec in protocol.mechanisms.items() for cohort in spec.list_cohorts()}
    for cohort in sorted(analyses.keys() - cohorts.keys()):
        advice = suggest_closest(cohort, cohorts)
        if cohort in protocol.screens:
            advice = f" An analysis names single cohorts of a screen, such as {protocol.screens[cohort].cohorts[0]!r}."
        message = f"mechanisms.{analyses[cohort]} names {cohort!r}, which is not a cohort.{advice}"
        yield Finding("protocol.bad_reference", message, layout.PROTOCOL_FILE)
    for name in (name for name, spec in cohorts.items() if not spec.has_outcome and name not in analyses):
        message = f'cohorts.{name} has task = "none", and no table of [mechanisms] uses it. Choose its task.'
        yield Finding("protocol.bad_reference", message, layout.PROTOCOL_FILE)
    base_cohorts = {name for name, spec in cohorts.items() if spec.has_outcome and not (spec.like or spec.trained_on)}
    for name, spec in cohorts.items():
        for key, target in (("like", spec.like), ("trained_on", spec.trained_on)):
            if target is not None and target not in base_cohorts:
                rule = "must name another cohort that has an outcome, and is neither a variant nor a holdout"
                message = f"cohorts.{name}.{key} is {target!r}, but {rule}.{suggest_closest(target, base_cohorts)}"
                yield Finding("protocol.bad_reference", message, layout.PROTOCOL_FILE)


def _find_conflicts(protocol: Protocol, cohorts: dict[str, CohortSpec]) -> Iterator[Finding]:
    for name, spec in protocol.mechanisms.items():
        for conflict in spec.find_conflicts(cohorts):
            yield Finding("protocol.conflict", f"mechanisms.{name}.{conflict}.", layout.PROTOCOL_FILE)
