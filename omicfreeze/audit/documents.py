"""Render the documents of an archive from the manifest."""

import json
import re
from collections.abc import Callable
from functools import cache, partial
from html import escape
from typing import Any

import pandas as pd
import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined

from omicfreeze.aggregation.tables import format_result_csv
from omicfreeze.audit.settings import list_settings_tables
from omicfreeze.protocol.screens import collapse_screens
from omicfreeze.report.comparisons import classify_contrast
from omicfreeze.report.glossary import describe_method
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.sources import get_source_pins, list_sources
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze

README = "README.md"
MARKDOWN_SYNTAX = re.compile(r"[\\`*<>\[\]|#~&!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""Characters that YAML forbids, or parses as line breaks."""
ANONYMOUS = "anonymous"
REGISTRY_COLUMNS = ["key", "file", "size", "sha256", "url", "fallback", "licence", "citation", "scale"]


def _escape_markdown(value: object) -> str:
    """Return `value` as one line, with Markdown syntax escaped."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(UNPRINTABLE.sub(" ", str(value)).split()))


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        finalize=_escape_markdown,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        settings_tables=list_settings_tables, definition=describe_method, classify=classify_contrast
    )
    return environment


def _render_template(name: str, freeze: Freeze) -> str:
    template = _create_environment().get_template(name)
    return template.render(freeze=freeze, manifest=freeze.manifest, protocol=freeze.manifest.protocol)


def render_audit_readme(freeze: Freeze) -> str:
    return _render_template("audit.md", freeze)


def _render_protocol(freeze: Freeze) -> str:
    """Return the protocol as TOML. Every `design` value is explicit, so a change of defaults cannot alter it."""
    protocol = collapse_screens(freeze.manifest.protocol)
    document = protocol.model_dump(mode="json", exclude_defaults=True) | {"design": protocol.design.model_dump()}
    return f"# Written from the manifest of freeze {freeze.id}.\n{tomli_w.dumps(document)}"


def _render_registry(freeze: Freeze) -> str:
    pins = get_source_pins(freeze.manifest)
    rows = [
        {
            "key": ".".join(key),
            "file": source.name or source.path,
            **(pins[key].model_dump(include={"size", "sha256"}) if key in pins else {}),
            "url": source.url,
            "fallback": " ".join(source.fallback),
            **source.model_dump(include={"licence", "citation", "scale"}),
        }
        for key, source in list_sources(freeze.manifest.protocol).items()
    ]
    return format_result_csv(pd.DataFrame(rows, columns=REGISTRY_COLUMNS, dtype=object).fillna("")).decode()


def _format_summary(freeze: Freeze) -> str:
    return f"The pre-registered protocol of an omicfreeze study, with freeze id {freeze.id}."


def _list_authors(protocol: Protocol) -> list[dict[str, str]]:
    """Return the distinct non-blank authors, or `ANONYMOUS`: both citation formats require at least one."""
    return [{"name": name} for name in dict.fromkeys(filter(str.strip, protocol.authors)) or [ANONYMOUS]]


def _render_citation(freeze: Freeze) -> str:
    """Return CITATION.cff, with JSON values (valid YAML). Names are not split, since the family name is unknown."""
    protocol = freeze.manifest.protocol
    fields: dict[str, Any] = {
        "cff-version": "1.2.0",
        "message": "If you refer to this pre-registration, please cite it.",
        "type": "dataset",
        "title": protocol.title,
        "abstract": protocol.description or _format_summary(freeze),
        "authors": _list_authors(protocol),
        "identifiers": [{"type": "other", "value": freeze.id, "description": "omicfreeze freeze id"}],
    }
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
    return "".join(UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n" for line in lines)


def _render_zenodo_metadata(freeze: Freeze) -> str:
    protocol = freeze.manifest.protocol
    paragraphs = filter(None, (protocol.description, _format_summary(freeze)))
    fields = {
        "upload_type": "other",
        "title": protocol.title,
        "description": "".join(f"<p>{escape(text)}</p>" for text in paragraphs),
        "creators": _list_authors(protocol),
        "access_right": "open",
        "license": protocol.licence.lower(),
        "keywords": ["pre-registration", "multi-omics", "benchmark"],
    }
    return json.dumps(fields, indent=1, ensure_ascii=False) + "\n"


DEPOSIT_RENDERERS: dict[str, Callable[[Freeze], str]] = {
    README: partial(_render_template, "preregistration.md"),
    layout.PROTOCOL_FILE: _render_protocol,
    "registry.csv": _render_registry,
    "CITATION.cff": _render_citation,
    ".zenodo.json": _render_zenodo_metadata,
}
