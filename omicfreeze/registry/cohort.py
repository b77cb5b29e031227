"""Cohorts before and after their layers are transformed, and their summaries."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.errors import suggest_closest
from omicfreeze.schemas.cohorts import ADDED_LAYERS, Anchor, CohortSpec
from omicfreeze.schemas.summaries import CohortSummary, FlowStep, LayerSummary, Note, PinnedSource
from omicfreeze.transforms import apply_transform, iter_row_blocks


@dataclass(eq=False)
class LayerPool:
    """The transformed layers of all samples of a screen. The layers of each of its cohorts are rows of these."""

    layers: dict[str, Matrix]
    digests: dict[str, str]
    groups: Ints
    file_indices: dict[str, Ints]
    is_clean: bool | None = None
    """Whether it has neither near-duplicates nor shifted rows, once that is checked."""


@dataclass(frozen=True, eq=False)
class ScreenLink:
    """What a cohort shares with the other cohorts of its screen."""

    pool: LayerPool | None
    """None if the cohorts have few samples in common."""
    pool_rows: Ints
    cache: dict[Hashable, Any]
    """Outcome-free results, for the cohorts that have the same samples."""


def get_or_compute[Value](link: ScreenLink | None, key: Hashable, compute: Callable[[], Value]) -> Value:
    """Return `compute()`, cached under `key` for the cohorts of a screen with the same samples."""
    cache = link.cache if link else {}
    if key not in cache:
        cache[key] = compute()
    value: Value = cache[key]
    return value


@dataclass
class RawCohort:
    """A cohort whose samples are selected, and whose layers are not yet transformed."""

    spec: CohortSpec
    ids: tuple[str, ...]
    y: Floats
    classes: tuple[str, ...]
    groups: list[str]
    batches: Ints
    layers: dict[str, Matrix]
    features: dict[str, tuple[str, ...]]
    flow: list[FlowStep]
    subgroups: dict[str, tuple[tuple[str, ...], Ints]] = field(default_factory=dict)
    file_indices: dict[str, Ints] = field(default_factory=dict)
    """Each sample's index in each layer's file, or -1."""
    sources: dict[str, PinnedSource] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    best_score: float | None = None
    link: ScreenLink | None = None

    def get_transform(self, layer: str) -> str | None:
        return self.spec.layers[layer].transform if layer in self.spec.layers else None


def has_layer(values: Matrix, features: Bools | bool = True) -> Bools:
    """Return whether each row of `values` has an observed value among `features`."""
    return np.concatenate([~np.isnan(block).all(axis=1, where=features) for block in iter_row_blocks(values)])


def select_submatrix(values: Matrix, rows: Ints, columns: Ints, fill: float = np.nan) -> Matrix:
    """Copy `rows` and `columns` of `values`. Row -1 is NaN, and column -1 is `fill` in rows that have the layer."""
    result = np.full((len(rows), len(columns)), np.nan, dtype=np.float32)
    has_all_columns = np.array_equal(columns, np.arange(values.shape[1]))
    absent = np.flatnonzero(columns < 0)
    for row in np.flatnonzero(rows >= 0):
        source = values[rows[row]]
        result[row] = source if has_all_columns else source[columns]
        if len(absent) and not np.isnan(source).all():
            result[row, absent] = fill
    return result


@dataclass(frozen=True)
class Cohort:
    """An assembled cohort. Samples and features are sorted by id, and layers by name."""

    summary: CohortSummary
    ids: tuple[str, ...]
    y: Floats
    groups: Ints
    """Codes from zero, in order of first appearance."""
    batches: Ints
    """Codes from zero, or -1."""
    layers: dict[str, Matrix]
    """A sample that lacks a layer has a row of NaN."""
    features: dict[str, tuple[str, ...]]
    training_layers: dict[str, Matrix] = field(default_factory=dict)
    """For a holdout: its training cohort's samples, with the same layers and features as `layers`."""
    subgroups: dict[str, Ints] = field(default_factory=dict)
    anchors: tuple[Floats, ...] = ()
    """Each anchor's values, all NaN where the feature was not found."""
    group_labels: tuple[str, ...] = ()
    """Each sample's group, as the sample table spells it."""
    link: ScreenLink | None = None

    @property
    def identity(self) -> str:
        return hashlib.sha256(json.dumps(self.ids).encode()).hexdigest()


def hash_matrix(values: Matrix) -> str:
    """Return the SHA-256 of the shape and bytes of `values`. Every NaN must have NumPy's default bit pattern."""
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def finalize_cohort(raw: RawCohort, *, keep_raw: bool) -> Cohort:
    """Transform the layers of `raw`, in place unless `keep_raw`, and summarise it without identifiers."""
    assert raw.spec.task

    def transform_layer(name: str) -> tuple[Matrix, LayerSummary]:
        values, transform = raw.layers[name], raw.get_transform(name)
        values = apply_transform(values.copy() if transform and (keep_raw or raw.link) else values, transform)
        return values, _summarize_layer(name, values)

    transformed = {
        name: get_or_compute(raw.link if name in raw.file_indices else None, name, partial(transform_layer, name))
        for name in raw.layers
    }
    layers = {name: values for name, (values, _) in transformed.items()}
    codes = {group: code for code, group in enumerate(dict.fromkeys(raw.groups))}
    groups = np.array([codes[group] for group in raw.groups], dtype=np.int64)
    members = [raw.y[:, -1] == code for code in range(len(raw.classes))]
    notes = [*raw.notes, *_check_sample_count(raw)]
    anchors = tuple(_extract_anchor(anchor, layers[anchor.layer], raw, notes) for anchor in raw.spec.anchors)
    summary = CohortSummary(
        task=raw.spec.task,
        classes=raw.classes,
        class_samples=tuple(int(member.sum()) for member in members),
        class_groups=tuple(len(np.unique(groups[member])) for member in members),
        samples=len(raw.ids),
        groups=len(codes),
        batches=int(raw.batches.max()) + 1,
        with_every_layer=0,
        flow=tuple(raw.flow),
        layers={name: summary for name, (_, summary) in transformed.items()},
        sources=dict(sorted(raw.sources.items())),
        subgroups={name: labels for name, (labels, _) in raw.subgroups.items()},
        best_score=raw.best_score,
        notes=tuple(notes),
    )
    subgroups = {name: members for name, (_, members) in raw.subgroups.items()}
    cohort = Cohort(
        summary, raw.ids, raw.y, groups, raw.batches, layers, {}, subgroups=subgroups, anchors=anchors, link=raw.link
    )
    return replace_layers(replace(cohort, group_labels=tuple(raw.groups)), layers, raw.features)


def replace_layers(cohort: Cohort, layers: dict[str, Matrix], features: dict[str, tuple[str, ...]]) -> Cohort:
    """Return `cohort` with `layers` and `features`, and an updated summary."""
    names = sorted(layers)
    summaries = {
        name: cohort.summary.layers[name]
        if cohort.layers.get(name) is layers[name]
        else _summarize_layer(name, layers[name])
        for name in names
    }
    is_complete = np.all([has_layer(layers[name]) for name in names if name not in ADDED_LAYERS], axis=0)
    return replace(
        cohort,
        summary=cohort.summary.model_copy(update={"layers": summaries, "with_every_layer": int(is_complete.sum())}),
        layers={name: layers[name] for name in names},
        features={name: features[name] for name in names},
    )


def append_notes(cohort: Cohort, notes: list[Note]) -> Cohort:
    return replace(cohort, summary=cohort.summary.model_copy(update={"notes": (*cohort.summary.notes, *notes)}))


def _summarize_layer(name: str, values: Matrix) -> LayerSummary:
    samples = int(has_layer(values).sum())
    observed = sum(block.size - np.count_nonzero(np.isnan(block)) for block in iter_row_blocks(values))
    zeros = sum(np.count_nonzero(block == 0) for block in iter_row_blocks(values))
    # Extremes are single samples' values, so they are rounded before they are published.
    minimum, maximum = (float(f"{extreme.reduce(values, axis=None):.3g}") for extreme in (np.fmin, np.fmax))
    return LayerSummary(
        role="covariates" if name == "covariates" else "noise" if name == "noise" else "omics",
        samples=samples,
        features=values.shape[1],
        missing_share=1 - observed / (samples * values.shape[1]) if observed else 1,
        zero_share=zeros / max(observed, 1),
        lowest=minimum if observed else None,
        highest=maximum if observed else None,
        digest=hash_matrix(values),
    )


def _check_sample_count(raw: RawCohort) -> list[Note]:
    expected = raw.spec.expected_samples
    if expected in (None, len(raw.ids)):
        return []
    message = f"{expected} samples were expected, and {len(raw.ids)} were found. The flow table says who was dropped."
    return [Note(code="cohort.unexpected_size", message=message, warning=True)]


def _extract_anchor(anchor: Anchor, values: Matrix, raw: RawCohort, notes: list[Note]) -> Floats:
    features = raw.features[anchor.layer]
    matches = [feature for feature in features if feature.casefold() == anchor.feature.casefold()]
    if anchor.feature in matches or len(matches) == 1:
        return values[:, features.index(matches[0] if len(matches) == 1 else anchor.feature)].astype(np.float64)
    message = (
        f"The anchor {anchor.feature!r} is not in the layer {anchor.layer}.{suggest_closest(anchor.feature, features)}"
    )
    notes.append(Note(code="anchor.absent", message=message, warning=True))
    return np.full(len(values), np.nan)
