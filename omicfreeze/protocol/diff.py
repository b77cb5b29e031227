"""Describe the differences between two protocols or two manifests. The ledger stores these descriptions."""

import json
from collections.abc import Iterator
from typing import Any

from omicfreeze import env
from omicfreeze.protocol.screens import collapse_screens
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.portable import make_portable
from omicfreeze.schemas.protocol import Protocol

MAX_VALUE_LENGTH = 120
MAX_LISTED_FILES = 5


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH] + "..."


def _diff_values(key: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted({*old, *new}):
            child_key = f"{key}.{name}" if key else name
            if name in old and name in new:
                yield from _diff_values(child_key, old[name], new[name])
            else:
                yield f"{child_key} was {'added' if name in new else 'removed'}"
    elif isinstance(old, list) and isinstance(new, list) and sorted(map(repr, old)) != sorted(map(repr, new)):
        yield from (f"{key} gained {_format_value(item)}" for item in new if item not in old)
        yield from (f"{key} lost {_format_value(item)}" for item in old if item not in new)
    else:
        yield f"{key} changed from {_format_value(old)} to {_format_value(new)}"


def diff_protocols(old: Protocol, new: Protocol) -> list[str]:
    return list(
        _diff_values(
            "", *(make_portable(collapse_screens(protocol)).model_dump(mode="json") for protocol in (old, new))
        )
    )


def _extract_frozen_state(manifest: Manifest, other: Manifest) -> dict[str, Any]:
    """Return what `manifest` freezes beyond the protocol, for the cohorts and analyses that `other` also has."""
    state: dict[str, Any] = {
        "primary contrasts": [f"{c.a} minus {c.b} in {c.cohort}" for c in manifest.contrasts if c.primary],
        "primary conclusions": [
            f"{c.a} minus {c.b} across {', '.join(c.cohorts)}" for c in manifest.conclusions if c.primary
        ],
        "metrics": {task: list(names) for task, names in manifest.metrics.items() if task in other.metrics},
        "procedures": manifest.procedures,
        "screens": {
            name: {cohort: member.exclusion or "run" for cohort, member in screen.members.items()}
            for name, screen in manifest.protocol.screens.items()
            if name in other.protocol.screens
        },
        "omicfreeze": f"{manifest.environment.omicfreeze} {manifest.environment.package or '':.12}".strip(),
    }
    for name in manifest.cohorts.keys() & other.cohorts.keys():
        cohort = manifest.cohorts[name]
        state[f"cohort {name}"] = {
            "samples": cohort.summary.samples,
            "sources": {key: f"{pin.name} {pin.sha256[:12]}" for key, pin in cohort.summary.sources.items()},
            "values": {key: f"{layer.digest!s:.12}" for key, layer in cohort.summary.layers.items()},
            "methods": {method.name: method.code for method in cohort.methods},
        }
    for name in manifest.mechanisms.keys() & other.mechanisms.keys():
        analysis = manifest.mechanisms[name]
        state[f"analysis {name}"] = {
            "sources": {key: pin.sha256[:12] for key, pin in analysis.sources.items()},
            "libraries": analysis.libraries,
        }
    return state


def _summarize_drift(old: Manifest, new: Manifest) -> list[str]:
    """An upgrade changes hundreds of files, which would hide the other changes, so many files are only counted."""
    findings = list(env.find_drift(old.environment, new.environment))
    if (file_count := sum(bool(finding.file) for finding in findings)) <= MAX_LISTED_FILES:
        return list(map(str, findings))
    versions = [str(finding) for finding in findings if not finding.file]
    return [*versions, f"{file_count} files of method and statistical code changed"]


def diff_manifests(old: Manifest, new: Manifest) -> list[str]:
    return [
        *diff_protocols(old.protocol, new.protocol),
        *_diff_values("", _extract_frozen_state(old, new), _extract_frozen_state(new, old)),
        *(f"{name} changed" for name, pin in old.files.items() if new.files.get(name, pin) != pin),
        *_summarize_drift(old, new),
    ]
