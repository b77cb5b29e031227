"""List the outcomes that the columns of a sample table could be, and find the one that the user names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.drafting.columns import MAX_CLASSES, NUMBERED_LEVEL, Column, ColumnRoles
from omicfreeze.drafting.sample_keys import RESPONSE_PATTERN
from omicfreeze.readers.labels import encode_labels
from omicfreeze.readers.non_measurements import is_clinical_name
from omicfreeze.registry.outcome_transforms import suggest_outcome_transform
from omicfreeze.registry.outcomes import MAX_CLASS_COUNT, infer_event_codes

_OUTCOME_NAME = re.compile(
    r"(?i)outcome|status|label|class|diagnos|disease|type|group|condition|target|stage|event|^y$|^case"
)
_NEGATIVE_LEVEL = re.compile(
    r"(?i)(0|1:?$|no|false|neg|control|ctrl|healthy|well$|normal|benign|wt$|wild|alive|living|censor"
    r"|hc$|cn$|adjacent|.*\bnegative$)"
)
_TIME_NAME = re.compile(r"(?i)(?!.*(birth|(?<![a-z])age|time.?point)).*(time|months|days|years|surv|follow)")
_EVENT_NAME = re.compile(
    r"(?i)event|dea[dt]|died|relapse|recur|progress|(?<!li)cens|cnsr|alive|vital"
    r"|^((os|pfs|dfs|dss|pfi|dfi|rfs|efs|survival).?)?(status)?$"
)
_MAX_STATUS_LEVELS, _MAX_TIME_COLUMNS = 4, 3


@dataclass(frozen=True)
class OutcomeProposal:
    task: str
    keys: dict[str, object]
    comment: str

    @property
    def columns(self) -> list[str]:
        return [str(self.keys[key]) for key in ("column", "time", "censoring_time", "event") if key in self.keys]


def _get_first_word(name: str) -> str:
    return re.split(r"[\W_]", name.casefold())[0]


def _suggest_transform(values: Floats, conditions: Column | None) -> dict[str, object]:
    """Return the key `transform` if `values` are skewed, for a screen within any of its `conditions`."""
    codes = np.unique(conditions.cells, return_inverse=True)[1] if conditions else np.zeros(len(values), np.int64)
    codes, values = codes[np.isfinite(values)], values[np.isfinite(values)]
    parts = np.split(values[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    # A value that no transform helps may be miscoded, so `check` is left to report it.
    if not (transforms := set(map(suggest_outcome_transform, parts)) - {None, "none"}):
        return {}
    valid = ["log"] * bool(values.min() > 0) + ["log1p", "sqrt"] * bool(values.min() >= 0)
    return {"transform": next((name for name in valid if name in transforms), "asinh")}


def _propose_for_column(column: Column, conditions: Column | None, max_classes: int) -> Iterator[OutcomeProposal]:
    counts, keys = column.counts, {"column": column.name}
    if len(counts) == 2:
        hints = {x: (x.startswith(("0", "-")), bool(_NEGATIVE_LEVEL.match(x))) for x in counts}
        negative = max(counts, key=lambda x: (hints[x], counts[x]))
        advice = "; swap the classes if the wrong one is positive" * (len(set(hints.values())) == 1)
        classes = {"positive": [level for level in counts if level != negative], "negative": [negative]}
        yield OutcomeProposal("binary", {**keys, **classes}, column.level_summary + advice)
        return
    is_categorical = 2 < len(counts) <= min(max_classes, counts.total() // 2)
    if (values := column.numbers) is not None and len(counts) > 2:
        comment = f"{np.isfinite(values).sum():,} values, {len(counts):,} distinct"
        transform = _suggest_transform(values, conditions)
        yield OutcomeProposal("regression", {**keys, **transform}, comment + "; skewed" * bool(transform))
        is_categorical &= len(counts) <= MAX_CLASSES and all(map(str.isdecimal, counts))
    if is_categorical and values is None and all(map(NUMBERED_LEVEL.fullmatch, counts)):  # They may be participant ids.
        yield OutcomeProposal("multiclass", {**keys}, f"{len(counts)} classes")
    elif is_categorical:
        levels = [*counts] if values is None else sorted(counts, key=int)
        yield OutcomeProposal("multiclass", {**keys, "classes": levels}, column.level_summary)


def _make_survival(event: Column, *times: str) -> OutcomeProposal:
    """Return the outcome with the columns `time` and optionally `censoring_time`. Only certain codes are listed."""
    codes = infer_event_codes(event.name, event.counts)
    keys: dict[str, object] = {**dict(zip(("time", "censoring_time"), times, strict=False)), "event": event.name}
    if len(set(codes.values())) < 2:
        return OutcomeProposal("survival", keys, f"{event.level_summary}; list the event's value as `positive`")
    keys |= {key: [x for x in codes if codes[x] == code] for key, code in (("positive", 1), ("negative", 0))}
    return OutcomeProposal("survival", keys, event.level_summary)


def _propose_survival(event: Column, times: dict[str, Floats]) -> Iterator[OutcomeProposal]:
    codes = encode_labels(event.cells, infer_event_codes(event.name, event.counts), -1)
    names = [name for name in times if _get_first_word(name) == _get_first_word(event.name)] or list(times)
    if {0, 1} <= set(codes):
        coverage = {name: [np.isfinite(times[name][codes == code]).mean() for code in (0, 1)] for name in names}
        event_times = [name for name in names if coverage[name][0] < 0.1 and coverage[name][1] > 0.5]
        names = [name for name in names if coverage[name][0] > 0.5]
        if event_times and names:
            yield from (_make_survival(event, event_times[0], name) for name in names[:_MAX_TIME_COLUMNS])
        names = [name for name in names if coverage[name][1] > (0.99 if event_times else 0.5)]
    elif len(event.counts) > 2 or not event.is_numeric:
        return
    yield from (_make_survival(event, name) for name in names[:_MAX_TIME_COLUMNS])


def suggest_outcomes(roles: ColumnRoles, conditions: Column | None) -> list[OutcomeProposal]:
    """Return the candidate outcomes, the most probable first. `conditions` has the compound of each row of a screen."""
    batches = roles.find_batches()
    columns = [column for column in roles.publishable if column is not conditions and column not in batches]
    times = {
        column.name: values
        for column in columns
        if _TIME_NAME.match(column.name) and len(column.counts) > 2
        if (values := column.numbers) is not None and (values < 0).mean() < 0.5
    }
    events = [x for x in columns if len(x.counts) <= _MAX_STATUS_LEVELS and _EVENT_NAME.search(x.name)]
    proposals = [proposal for event in events for proposal in _propose_survival(event, times)]
    censored_times = {name for proposal in proposals for name in proposal.columns[:-1]}

    def rank_column(column: Column) -> tuple[bool, ...]:
        is_named = bool(_OUTCOME_NAME.search(column.name))
        is_covariate = not is_named and is_clinical_name(column.name)
        return not RESPONSE_PATTERN.search(column.name), not is_named, is_covariate, len(column.counts) > MAX_CLASSES

    for column in sorted((column for column in columns if column.name not in censored_times), key=rank_column):
        proposals += _propose_for_column(column, conditions, MAX_CLASSES)
    return proposals


def match_outcomes(
    columns: list[Column], task: str | None, proposals: list[OutcomeProposal], conditions: Column | None
) -> list[OutcomeProposal]:
    """Return the outcomes that the user's `columns` and `task` could mean. The last of several columns is an event."""
    if len(columns) > 1:
        is_valid = len(columns[-1].counts) <= MAX_CLASSES and task in (None, "survival")
        return [_make_survival(columns[-1], *(column.name for column in columns[:-1]))] if is_valid else []
    matches = [x for x in proposals if columns[0].name in x.columns and task in (None, x.task)]
    return matches or [
        x for x in _propose_for_column(columns[0], conditions, MAX_CLASS_COUNT) if task in (None, x.task)
    ]


def align_with_training(outcome: OutcomeProposal, training_outcomes: list[OutcomeProposal]) -> OutcomeProposal:
    """Give a holdout's `outcome` the positive class and the transform of the same outcome of its training cohort."""
    for training in training_outcomes:
        is_swapped = outcome.task == "binary" and training.keys.get("positive") == outcome.keys["negative"]
        if (training.task, training.columns) == (outcome.task, outcome.columns) and (
            is_swapped or outcome.task == "regression"
        ):
            return replace(outcome, keys=training.keys)
    return outcome
