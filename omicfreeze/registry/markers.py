"""Resolve which cells of a sample table's column are missing, and which markers are levels."""

import re
from collections.abc import Mapping

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.cells import clean_cell, is_missing_number, is_number, normalize_column, normalize_label
from omicfreeze.readers.labels import format_value_counts, make_label_key, parse_numbers
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.file_formats import DecimalMark
from omicfreeze.schemas.summaries import Note

GDC_MARKER = "'--"
MAX_ORDINAL_LEVELS = 10
_TWO_LETTER_CODE = re.compile(r"(?![ACGT]{2}|[AB]{2}|I[IVABC]|[CPN]R|[SP]D|NE)[A-Z]{2}")
"""A code such as a country's. Among genotypes, stages and RECIST responses, NA is a missing value."""
_REGION = re.compile(r"(?i)eur?|apac|emea|latam|row|(.* )?(europe|asia|africa|oceania)|(south|latin) america")
_MISSING_CODE = re.compile(r"-9+|9{2,}|-(666|777|888)")


def get_column_setting[Value](settings: Mapping[str, Value], name: str, default: Value) -> Value:
    """Return the entry of `settings` for the column `name`, ignoring case."""
    return next((value for key, value in settings.items() if _is_same_name(key, name)), default)


def _is_same_name(key: str | None, name: str) -> bool:
    return key is not None and key.strip().casefold() == name.casefold()


def resolve_cells(name: str, verbatim: list[str], decimal: DecimalMark, spec: CohortSpec) -> list[str]:
    """Return the labels of the column `name`, after `missing_values`, `levels` and `fill_blanks`."""
    assert spec.samples
    markers = get_column_setting(spec.samples.missing_values, name, ())
    if outcome := spec.outcome:
        measurements = outcome.table_columns if spec.get_task().is_continuous else ()
        if any(_is_same_name(key, name) for key in (*measurements, outcome.time, outcome.censoring_time)):
            markers += (GDC_MARKER,)
    marker_keys, levels = set(map(make_label_key, markers)), get_column_setting(spec.samples.levels, name, ())
    fill = normalize_label(str(get_column_setting(spec.samples.fill_blanks, name, "")))
    texts = list(map(clean_cell, verbatim))
    labels = normalize_column(["" if make_label_key(text) in marker_keys else text for text in texts], decimal)
    return [text if text in levels else label if text else fill for text, label in zip(texts, labels, strict=True)]


def check_markers(name: str, verbatim: list[str], labels: list[str], spec: CohortSpec, file: str) -> list[Note]:
    """Return a note on the cells that became missing. Reject a marker that could be a level, unless it is declared."""
    assert spec.samples
    _reject_missing_code(name, labels, spec, file)
    markers = [text for cell, label in zip(verbatim, labels, strict=True) if not label and (text := clean_cell(cell))]
    if not markers:
        return []
    declared = get_column_setting(spec.samples.missing_values, name, ())
    class_labels: tuple[str, ...] = ()
    if (outcome := spec.outcome) and any(_is_same_name(key, name) for key in outcome.table_columns):
        declared += outcome.exclude
        class_labels = (*outcome.positive, *outcome.negative, *outcome.classes)
    is_filter = any(_is_same_name(key, name) for key in spec.samples.where)
    for marker in sorted(filter(is_missing_number, set(markers) - set(declared))):
        if marker in class_labels or could_be_level(marker, set(labels) - {""}, is_filter=is_filter):
            raise make_input_error(
                "samples.ambiguous_marker",
                f"In the column {name!r}, {marker!r} ({markers.count(marker)}) could be a missing value or a level "
                f"beside {format_value_counts(filter(None, labels), 5)}. In the sample table's keys, set "
                f'levels = {{ "{name}" = "{marker}" }} or missing_values = {{ "{name}" = "{marker}" }}.',
                file,
            )
    message = f"In the column {name!r} of {file}, these cells are read as missing: {format_value_counts(markers)}."
    return [Note(code="samples.missing_markers", message=message)]


def could_be_level(marker: str, levels: set[str], *, is_filter: bool) -> bool:
    """Return whether `marker` resembles `levels`, or is all that makes the column vary."""
    if not levels:
        return False
    if all(map(is_number, levels)):
        return marker.casefold() in ("none", "nil") and len(levels) <= MAX_ORDINAL_LEVELS
    if marker == "NA" and (any(map(_REGION.fullmatch, levels)) or 2 * sum(map(_is_code, levels)) > len(levels)):
        return True
    return len(levels) == 1 and marker.isalpha() and not is_filter


def _is_code(level: str) -> bool:
    return bool(_TWO_LETTER_CODE.fullmatch(level))


def find_missing_code(values: Floats | Matrix, *, negative_only: bool = False) -> str | None:
    """Return a code such as -999 that is further from the other `values` than their range, or alone below zero."""
    if not values.size:
        return None
    for extreme in (np.fmin,) if negative_only else (np.fmin, np.fmax):
        value = extreme.reduce(values, axis=None)
        if not _MISSING_CODE.fullmatch(code := f"{value:g}") or (value < 0) != (extreme is np.fmin):
            continue
        is_other = values != value
        low, high = (each.reduce(values, axis=None, where=is_other, initial=np.nan) for each in (np.fmin, np.fmax))
        is_isolated = max(low - value, value - high) > high - low > 0 or (value <= -99 and low >= 0)
        if is_isolated and (value <= -99 or (values == value).sum() > 1):
            return code
    return None


def _reject_missing_code(name: str, labels: list[str], spec: CohortSpec, file: str) -> None:
    """Reject a code such as -999 in the column `name`, if that is a covariate or a continuous outcome."""
    assert spec.samples
    is_outcome = spec.outcome and spec.get_task().is_continuous and _is_same_name(spec.outcome.column, name)
    if not (is_outcome or any(_is_same_name(key, name) for key in spec.covariates)):
        return
    values = parse_numbers(labels)
    if is_outcome and spec.outcome:
        values = values[~np.isin(values, parse_numbers(spec.outcome.exclude))]
    if (code := find_missing_code(values)) and code not in get_column_setting(spec.samples.levels, name, ()):
        message = (
            f"In the column {name!r}, {code} is far from all other values, so it is probably a code for a missing "
            f'value. In the sample table\'s keys, set missing_values = {{ "{name}" = {code} }}, or '
            f'levels = {{ "{name}" = {code} }} if it is a measurement.'
        )
        raise make_input_error("samples.ambiguous_marker", message, file)
