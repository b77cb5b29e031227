"""Select the samples that have an outcome, and convert the outcome columns of the sample table to `y`."""

import re
from collections.abc import Collection

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers.cells import normalize_number
from omicfreeze.readers.labels import encode_labels, encode_levels, format_value_counts, make_label_key, parse_numbers
from omicfreeze.registry.outcome_transforms import transform_outcome
from omicfreeze.registry.sample_table import SampleTable
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.samples import Outcome
from omicfreeze.schemas.summaries import Note

MAX_CLASS_COUNT = 50
MAX_MAGNITUDE = 1e30
MIN_LOST_COUNT = 10
"""The least number of samples without a time that is rejected, unless they are a whole class."""

_BLANK_ADVICE = " If a blank cell stands for a value, set the sample table's `fill_blanks`."
_BINARY_CODES = {"0": 0, "false": 0, "1": 1, "true": 1}
_INDICATOR_CODES = _BINARY_CODES | {"no": 0, "yes": 1}
_STATUS_PATTERNS = (
    re.compile(r"(?i)alive|living|censored|0:\D.*"),
    re.compile(r"(?i)dead|deceased|died|death|event|1:\D.*"),
)
"""The words for censoring and for an event. cBioPortal prefixes each status with its code, as in `1:DECEASED`."""
_INVERTED_NAME = re.compile(r"(?i)(?<!li)cens|cnsr|alive|living|survived|survivor")
_CENSORING_NAME = re.compile(r"(?i)(is.?)?(censored|censorship|cnsr|alive)")


def select_labelled_rows(table: SampleTable, spec: CohortSpec) -> None:
    """Drop from `table` the samples with a blank or excluded outcome."""
    if (outcome := spec.outcome) is None:
        return
    if spec.get_task().is_censored:
        if not table.is_frozen:
            _reject_excluded_times(table, outcome)
            _check_event_direction(table, outcome)
            _reject_lost_class(table, outcome)
        name = " or ".join(outcome.table_columns[:-1])
        _drop_unusable_cells(table, name, _select_time_cells(table, outcome), outcome)
    _drop_unusable_cells(table, outcome.table_columns[-1], table.get_cells(outcome.table_columns[-1]), outcome)


def read_outcome(table: SampleTable, spec: CohortSpec) -> tuple[Floats, tuple[str, ...]]:
    """Return `y` and its class labels, for the rows that remain after `select_labelled_rows`."""
    task, outcome = spec.get_task(), spec.outcome
    if outcome is None:
        return np.empty((len(table.rows), 0)), ()
    name = outcome.table_columns[-1]
    if task.is_continuous:
        values = _read_measurements(table, name)
        return transform_outcome(values, outcome, table.get_column(name).file.name)[:, None], ()
    if task.is_one_vs_rest:
        classes = _list_classes(table, name, outcome)
        codes = _encode_labels(
            table, name, {label: code for code, label in enumerate(classes)}, "`classes` nor `exclude`"
        )
        _require_every_class(table, name, codes, classes)
        return codes[:, None].astype(np.float64), classes
    codes = _encode_labels(table, name, _get_label_codes(table, outcome), "`positive`, `negative` nor `exclude`")
    if task.is_censored:
        return np.column_stack([_read_times(table, outcome, codes), codes]), ("censored", "event")
    classes = ("0", "1")
    if outcome.positive or outcome.negative:
        classes = (" / ".join(outcome.negative) or "negative", " / ".join(outcome.positive) or "positive")
    _require_every_class(table, name, codes, classes)
    return codes[:, None].astype(np.float64), classes


def reject_vanished_classes(table: SampleTable, spec: CohortSpec, labelled_rows: list[int]) -> None:
    """Reject a multiclass outcome without `classes`, if a value of `labelled_rows` is in no remaining row."""
    if not spec.outcome or spec.outcome.classes or not spec.get_task().is_one_vs_rest:
        return
    column = table.get_column(spec.outcome.table_columns[0])
    remaining = set(map(make_label_key, table.get_cells(column.name)))
    if lost := [column.cells[row] for row in labelled_rows if make_label_key(column.cells[row]) not in remaining]:
        raise make_input_error(
            "outcome.lost_class",
            f"Every sample of these classes of {column.name!r} is dropped for missing layers or values: "
            f"{format_value_counts(lost)}. If that is meant, list them in `exclude`.",
            column.file.name,
        )


def _is_excluded(cells: list[str], outcome: Outcome) -> Bools:
    labels = dict.fromkeys((*outcome.positive, *outcome.negative, *outcome.classes), 0)
    return np.asarray(encode_labels(cells, labels | dict.fromkeys(outcome.exclude, 1), 0) == 1)


def _drop_unusable_cells(table: SampleTable, name: str, cells: list[str], outcome: Outcome) -> None:
    table.filter_rows(np.array([cell != "" for cell in cells]), f"{name} is blank")
    table.filter_rows(~_is_excluded([cell for cell in cells if cell], outcome), f"{name} is an excluded value")


def _get_label_codes(table: SampleTable, outcome: Outcome) -> dict[str, int]:
    """Return the 0/1 code of each label: from the lists of `outcome`, or else the defaults of its task."""
    if outcome.positive or outcome.negative:
        return dict.fromkeys(outcome.negative, 0) | dict.fromkeys(outcome.positive, 1)
    if outcome.event is None:
        return _BINARY_CODES
    return _INDICATOR_CODES | _get_status_codes(set(table.get_cells(outcome.event)))


def _get_status_codes(labels: Collection[str]) -> dict[str, int]:
    return {x: code for code, pattern in enumerate(_STATUS_PATTERNS) for x in labels if pattern.fullmatch(x)}


def infer_event_codes(name: str, labels: Collection[str]) -> dict[str, int]:
    """Return 1 (event) or 0 (censored) for those `labels` of the event column `name` whose meaning is certain."""
    indicators = {label: _INDICATOR_CODES[label.casefold()] for label in labels if label.casefold() in _INDICATOR_CODES}
    if _CENSORING_NAME.fullmatch(name):
        indicators = {label: 1 - code for label, code in indicators.items()}
    elif _INVERTED_NAME.search(name):
        indicators = {}
    return indicators | _get_status_codes(labels)


def _encode_events(table: SampleTable, outcome: Outcome) -> Ints:
    """Return 1 for an event, 0 for censoring and -1 for any other cell."""
    cells = table.get_cells(outcome.table_columns[-1])
    return np.where(_is_excluded(cells, outcome), -1, encode_labels(cells, _get_label_codes(table, outcome), -1))


def _select_time_cells(table: SampleTable, outcome: Outcome) -> list[str]:
    """Return each sample's cell of `time` if it has an event, and of `censoring_time` if it is censored."""
    times = table.get_cells(outcome.table_columns[0])
    if outcome.censoring_time is None:
        return times
    cells = zip(_encode_events(table, outcome), times, table.get_cells(outcome.censoring_time), strict=True)
    return [time if code == 1 else follow_up if code == 0 else time or follow_up for code, time, follow_up in cells]


def _check_event_direction(table: SampleTable, outcome: Outcome) -> None:
    """Require the lists for an indicator whose name suggests that 1 means censored, and warn if they look swapped."""
    name = outcome.table_columns[-1]
    if not (outcome.positive or outcome.negative):
        if _INVERTED_NAME.search(name) and (encode_labels(table.get_cells(name), _INDICATOR_CODES, -1) >= 0).any():
            raise make_input_error(
                "outcome.event_direction",
                f"The name of the event column {name!r} suggests that 1 means censored, but by default 1 is an event. "
                f"It holds {format_value_counts(table.get_cells(name))}. List the value of an event in `positive` and "
                "that of censoring in `negative`: positive = 0, negative = 1 if 1 means censored.",
                table.get_column(name).file.name,
            )
        return
    is_inverted = _CENSORING_NAME.fullmatch(name) and (encode_labels(outcome.positive, _INDICATOR_CODES, 0) == 1).any()
    if is_inverted or any(map(_STATUS_PATTERNS[0].fullmatch, outcome.positive)):
        message = (
            f"`positive` makes {name} = {' or '.join(outcome.positive)} an event, but that reads as censored. "
            "Check whether `positive` and `negative` are swapped."
        )
        table.notes.append(Note(code="outcome.event_direction", message=message, warning=True))


def _reject_lost_class(table: SampleTable, outcome: Outcome) -> None:
    """Reject times that are absent for all of one class, or for most of it and at over twice the other's rate."""
    if outcome.drop_blank_times:
        return
    codes, cells = _encode_events(table, outcome), _select_time_cells(table, outcome)
    is_lost = np.array([not cell for cell in cells]) | _is_excluded(cells, outcome)
    sizes, lost_counts = (np.bincount(codes[mask & (codes >= 0)], minlength=2) for mask in (True, is_lost))
    fractions = lost_counts / np.maximum(sizes, 1)
    for code in (1,) if outcome.uncensored else (0, 1):
        is_selective = lost_counts[code] >= MIN_LOST_COUNT and fractions[code] > max(0.5, 2 * fractions[1 - code])
        if fractions[code] == 1 or is_selective:
            name = (outcome.table_columns[-2], outcome.table_columns[0])[code]
            raise make_input_error(
                "outcome.lost_class",
                f"{lost_counts[code]} of the {sizes[code]} {('censored samples', 'events')[code]} have no time in "
                f"{name!r}, and dropping them would bias the cohort. If the times are in two columns, set `time` to "
                "that of events and `censoring_time` to that of the last follow-up. If those samples are meant to be "
                "dropped, set drop_blank_times = true in `outcome`.",
                table.get_column(name).file.name,
            )


def _reject_excluded_times(table: SampleTable, outcome: Outcome) -> None:
    """Reject an `exclude` value that is both an event code and a time, since it applies to both columns."""
    times = parse_numbers(_select_time_cells(table, outcome))
    events = parse_numbers(table.get_cells(outcome.table_columns[-1]))
    codes = parse_numbers(outcome.exclude)
    max_time = np.max(times, where=~np.isin(times, codes) & ~np.isnan(times), initial=0)
    for code in codes[np.isin(codes, events) & (codes >= 0) & (codes < max_time)]:
        if ((times == code) & (events != code)).any():
            raise make_input_error(
                "outcome.ambiguous_exclusion",
                f"`exclude` lists {code:g}, which is a code of {outcome.event!r} and also a time in {outcome.time!r}. "
                "Select the valid event codes with the sample table's `where`, or blank the other cells.",
                table.file_name,
            )


def _list_classes(table: SampleTable, name: str, outcome: Outcome) -> tuple[str, ...]:
    classes = outcome.classes or encode_levels(table.get_cells(name))[0]
    if not 3 <= len(classes) <= MAX_CLASS_COUNT:
        raise make_input_error(
            "outcome.class_count",
            f"A multiclass outcome needs 3 to {MAX_CLASS_COUNT} classes, and {name!r} gives {len(classes)}: "
            f"{format_value_counts(table.get_cells(name))}. "
            'For two classes use task = "binary", and for a measurement "regression".',
            table.get_column(name).file.name,
        )
    return classes


def _encode_labels(table: SampleTable, name: str, code_by_label: dict[str, int], keys: str) -> Ints:
    cells = table.get_cells(name)
    codes = encode_labels(cells, code_by_label, -1)
    if unlisted := [cell for cell, code in zip(cells, codes, strict=True) if code < 0]:
        raise make_input_error(
            "outcome.unlisted",
            f"The outcome column {name!r} has values that are in neither {keys}: {format_value_counts(unlisted)}. "
            "Add each to one of those lists.",
            table.get_column(name).file.name,
        )
    return codes


def _require_every_class(table: SampleTable, name: str, codes: Ints, classes: tuple[str, ...]) -> None:
    for code, label in enumerate(classes):
        if code not in codes:
            counts = format_value_counts(table.get_cells(name))
            message = f"No sample is in the class {label!r}. The column {name!r} holds {counts}."
            message += _BLANK_ADVICE if "" in table.get_column(name).cells else ""
            raise make_input_error("outcome.empty_class", message, table.get_column(name).file.name)


def _read_numbers(table: SampleTable, name: str, cells: list[str]) -> Floats:
    values = parse_numbers(cells)
    if np.isnan(values).any():  # Text in a row that was dropped may have prevented numeric parsing.
        decimal = table.get_column(name).file.dialect.decimal or "."
        values = parse_numbers(normalize_number(cell, decimal) or "" for cell in cells)
    if invalid := [cell for cell, value in zip(cells, values, strict=True) if not abs(value) < MAX_MAGNITUDE]:
        raise make_input_error(
            "outcome.not_numeric",
            f"The outcome column {name!r} has values that are not numbers under {MAX_MAGNITUDE:g}: "
            f"{format_value_counts(invalid)}. List them in `exclude`, or choose a task with classes.",
            table.get_column(name).file.name,
        )
    return values + 0.0


def _read_measurements(table: SampleTable, name: str) -> Floats:
    values = _read_numbers(table, name, table.get_cells(name))
    if values.min() == values.max():
        message = f"The outcome column {name!r} is {values[0]:g} for every sample, so there is nothing to predict."
        raise make_input_error("outcome.constant", message, table.get_column(name).file.name)
    return values


def _read_times(table: SampleTable, outcome: Outcome, events: Ints) -> Floats:
    name, cells = outcome.table_columns[0], _select_time_cells(table, outcome)
    times, file = _read_numbers(table, name, cells), table.get_column(name).file.name
    if negative := [cell for cell, time in zip(cells, times, strict=True) if time < 0]:
        message = (
            f"The time column {' or '.join(map(repr, outcome.table_columns[:-1]))} has negative values: "
            f"{format_value_counts(negative)}. Correct or `exclude` them."
        )
        raise make_input_error("outcome.negative_time", message, file)
    if not events.any():
        message = "No sample has an event. List the event column's values in `positive` and `negative` (censored)."
        raise make_input_error("outcome.no_events", message, file)
    if events.all() and not (outcome.uncensored or table.is_frozen):
        message = (
            f"All {len(events)} samples have an event in {outcome.event!r}, and none is censored. Check `where`, "
            "`exclude` and `censoring_time`. If that is meant, set uncensored = true in `outcome`."
        )
        message += _BLANK_ADVICE if "" in table.get_column(outcome.table_columns[-1]).cells else ""
        raise make_input_error("outcome.no_censoring", message, file)
    return times
