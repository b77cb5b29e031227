"""Validate display labels against the names in a manifest, and read them from a separate file."""

import tomllib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from omicfreeze.errors import Finding, InputError, make_input_error, suggest_closest
from omicfreeze.protocol.loading import MAX_FINDINGS, MAX_PROTOCOL_SIZE
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.manifest import Manifest


def read_labels(path: Path) -> Labels:
    """Return the `[labels]` table of the TOML file `path`. Other tables are ignored, so it can be a protocol."""
    if not path.is_file() or path.stat().st_size > MAX_PROTOCOL_SIZE:
        raise make_input_error("labels.invalid", f"is not a file of at most {MAX_PROTOCOL_SIZE:,} bytes.", str(path))
    try:
        return Labels.model_validate(tomllib.loads(path.read_text("utf-8-sig"))["labels"])
    except KeyError:
        message = "has no table [labels.cohorts], [labels.layers] or [labels.methods]."
    except ValidationError as error:
        details = error.errors()[0]
        message = f"{'.'.join(map(str, ('labels', *details['loc']))):.200}: {details['msg']}."
    except (ValueError, RecursionError) as error:
        message = f"is not valid TOML in UTF-8: {error}."
    raise make_input_error("labels.invalid", message, str(path))


def check_labels(labels: Labels, manifest: Manifest, file: str) -> None:
    """Reject `labels`, which are from `file`, if one has an unknown name or two names would be shown alike."""
    if labels != Labels() and (messages := list(islice(_find_problems(labels, manifest), MAX_FINDINGS))):
        raise InputError(*(Finding("labels.invalid", message, file) for message in messages))


def _find_problems(labels: Labels, manifest: Manifest) -> Iterator[str]:
    cohorts, screens = manifest.cohorts.values(), manifest.protocol.screens
    cohort_names = {*manifest.cohorts, *screens, *(name for screen in screens.values() for name in screen.members)}
    layer_names = {name for cohort in cohorts for name in cohort.summary.layers}
    method_names = {method.name for cohort in cohorts for method in cohort.methods}
    for key, names, format_name in (
        ("cohorts", cohort_names, labels.format_cohort),
        ("layers", layer_names, labels.format_layer),
        ("methods", method_names | {name.partition(":")[0] for name in method_names}, labels.format_method),
    ):
        for name in sorted(getattr(labels, key).keys() - names):
            yield f"labels.{key} has {name!r}, which is not among the study's {key}.{suggest_closest(name, names)}"
        name_by_label: dict[str, str] = {}
        for name in sorted(names):
            if (other := name_by_label.setdefault(label := format_name(name), name)) != name:
                yield f"labels.{key} would show both {other!r} and {name!r} as {label!r}. Give them distinct labels."
