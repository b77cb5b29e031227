"""Assemble the cohorts of a protocol: read or simulate each one, and run the design checks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from omicfreeze.arrays import Matrix
from omicfreeze.errors import annotate_input_errors, make_input_error, make_integrity_error
from omicfreeze.protocol.limits import find_size_violations
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import (
    Cohort,
    LayerPool,
    RawCohort,
    append_notes,
    finalize_cohort,
    get_or_compute,
    hash_matrix,
    replace_layers,
)
from omicfreeze.registry.depth import check_depth
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.registry.identity_checks import (
    check_sample_types,
    check_subject_columns,
    read_subject_columns,
    reject_misaligned_rows,
)
from omicfreeze.registry.layers import MatchedLayer, align_layer, check_layers, drop_incomplete_samples, read_layer
from omicfreeze.registry.outcome_checks import (
    check_confounding,
    check_horizon,
    check_outcome_copies,
    reject_untransformed_copies,
)
from omicfreeze.registry.outcome_sources import check_covariate_sources, check_layer_sources
from omicfreeze.registry.outcome_transforms import check_influence, require_same_transform
from omicfreeze.registry.outcomes import read_outcome, reject_vanished_classes, select_labelled_rows
from omicfreeze.registry.repeated_rows import collapse_repeated_rows
from omicfreeze.registry.sample_checks import check_duplicates, check_row_shifts, find_duplicates, reject_summary_rows
from omicfreeze.registry.sample_reading import read_samples
from omicfreeze.registry.sample_table import (
    OpenedSource,
    SampleTable,
    read_batches,
    read_categories,
    read_covariates,
    read_groups,
    reject_published_ids,
)
from omicfreeze.registry.screens import ScreenReader
from omicfreeze.registry.synthetic import draw_cohort, draw_normal_matrix
from omicfreeze.registry.transport import build_holdout
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.screens import Screen, ScreenMember
from omicfreeze.schemas.sources import list_cohort_sources
from omicfreeze.schemas.summaries import CohortSummary, Note, PinnedSource, Transport
from omicfreeze.store.layout import MANIFEST_FILE
from omicfreeze.streams import RandomStream

MAX_NOISE_FEATURES = 2000


type Guard = Callable[[str], AbstractContextManager[None]]
"""Given the name of a cohort, encloses its assembly. If it suppresses an error, the cohort is left out."""


def _read_cohort(spec: CohortSpec, open_source: Callable[[str], OpenedSource], folds: int) -> RawCohort:
    table = read_samples(spec, open_source)
    reject_published_ids(table, spec)
    select_labelled_rows(table, spec)  # First, so that a layer may repeat a sample that is dropped.
    return _join_layers(table, _read_layers(table, spec, open_source), spec, open_source, folds)


def _read_member(reader: ScreenReader, member: ScreenMember, spec: CohortSpec, folds: int) -> RawCohort:
    table = reader.select_member(member, spec)
    select_labelled_rows(table, spec)
    return _join_layers(table, dict(reader.layers), spec, reader.open_source, folds, reader)


def _join_layers(
    table: SampleTable,
    layers: dict[str, MatchedLayer],
    spec: CohortSpec,
    open_source: Callable[[str], OpenedSource],
    folds: int,
    screen: ScreenReader | None = None,
) -> RawCohort:
    """Join `layers` to `table` by id, and record every dropped sample. `layers` is emptied, to free each in turn."""
    assert spec.samples and spec.group  # noqa: PT018
    labelled_rows = table.rows
    check_layers(table, layers, spec)
    if spec.require == "all":
        for name, layer in layers.items():
            table.filter_rows(layer.sample_indices[table.rows] >= 0, f"lacks the layer {name}")
    has_any_layer = np.any([layer.sample_indices[table.rows] >= 0 for layer in layers.values()], axis=0)
    table.filter_rows(has_any_layer, "has no layer")
    collapse_repeated_rows(table, spec, layers)
    drop_incomplete_samples(table, layers, spec, folds)
    if not table.is_frozen:
        reject_vanished_classes(table, spec, labelled_rows)
    groups = read_groups(table, spec.group)
    if screen and not spec.trained_on and len(set(groups)) < folds:  # Before the checks, which assume more samples.
        message = f"There are {len(set(groups))} groups, fewer than the {folds} of design.folds."
        raise make_input_error("partition.few_groups", message)
    y, classes = read_outcome(table, spec)
    cohort = RawCohort(
        spec=spec,
        ids=tuple(table.get_cells(table.id_column)),
        y=y,
        classes=classes,
        groups=groups,
        batches=read_batches(table, spec.batch),
        layers={},
        features={},
        flow=table.flow,
        subgroups={name: read_categories(table, name) for name in sorted(spec.subgroups)},
        file_indices={name: layer.sample_indices[table.rows] for name, layer in layers.items()},
        sources=table.sources,
        notes=table.notes,
        link=screen.link_member(table) if screen else None,
    )
    should_check = bool(y.size) and not table.is_frozen
    if should_check:
        table.notes += check_influence(y, spec) + check_sample_types(cohort)
        subjects = screen.subject_columns if screen else read_subject_columns(table, spec, open_source("samples"))
        table.notes += check_subject_columns(table, cohort, subjects)
    for name in list(layers):
        if should_check:  # Before `negatives` and the transform, which would conceal a threshold.
            table.notes += check_layer_sources(cohort, name, layers[name], table.rows)
        cohort.layers[name], cohort.features[name], notes = get_or_compute(
            cohort.link, ("aligned", name), partial(_align_layer, table, name, layers.pop(name), spec.layers[name])
        )
        table.notes += notes
    if spec.covariates:
        cohort.layers["covariates"], cohort.features["covariates"] = read_covariates(table, spec)
    if should_check:
        table.notes += check_depth(cohort) + check_covariate_sources(cohort)
        reject_untransformed_copies(cohort)
    return cohort


def _read_layers(
    table: SampleTable, spec: CohortSpec, open_source: Callable[[str], OpenedSource]
) -> dict[str, MatchedLayer]:
    layers = {}
    for name in sorted(spec.layers):
        opened = open_source(f"layers.{name}")
        if (spec.layers[name].id_columns or (table.id_column,)) == (ROW_NUMBER_COLUMN,):
            reject_misaligned_rows(table, open_source("samples"), opened)
        layers[name] = read_layer(table, name, opened, spec, open_source)
    return layers


def _align_layer(
    table: SampleTable, name: str, matched: MatchedLayer, layer: Layer
) -> tuple[Matrix, tuple[str, ...], list[Note]]:
    """Return the result of `align_layer` with its notes, which are not added to `table`."""
    notes: list[Note] = []
    return *align_layer(replace(table, notes=notes), name, matched, layer), notes


def open_screen(name: str, spec: CohortSpec, fetcher: Fetcher, pins: Mapping[str, PinnedSource]) -> ScreenReader:
    """Read the sample table of the screen `name`, whose declaration is `spec`."""
    sources = list_cohort_sources(spec)
    fetcher.locate_sources((source, pins.get(key)) for key, source in sources.items())
    with annotate_input_errors(f"cohort {name}"):
        return ScreenReader(spec, partial(_open_cohort_source, fetcher, spec, pins))


def _check_screen_values(name: str, screen: Screen, reader: ScreenReader) -> None:
    frozen_values = {member.value for member in screen.members.values()}
    if screen.declaration.for_each and (values := frozen_values ^ reader.rows_by_value.keys()):
        examples = format_examples(sorted(map(str, values)))
        message = f"the screen {name!r} and its sample table differ in these values of `for_each`: {examples}."
        raise make_integrity_error("source.members", message, MANIFEST_FILE)


@dataclass(frozen=True)
class _CohortLoader:
    protocol: Protocol
    fetcher: Fetcher
    pins: Mapping[str, Mapping[str, PinnedSource]]
    readers: dict[str, ScreenReader]
    pending_counts: Counter[str | None]
    """The number of cohorts of each screen that are still to be read."""

    def prepare_cohort(self, name: str) -> Callable[[], RawCohort]:
        """Read what cohort `name` shares with its screen, whose errors concern all of it. Return its own reader."""
        spec, pins, folds = self.protocol.cohorts[name], self.pins[name], self.protocol.design.folds
        if spec.synthetic:
            return partial(draw_cohort, name, spec, self.protocol.seed)
        if spec.screen is None:
            return partial(_read_cohort, spec, partial(_open_cohort_source, self.fetcher, spec, pins), folds)
        screen = self.protocol.screens[spec.screen]
        reader = self.readers.pop(spec.screen, None) or open_screen(spec.screen, screen.declaration, self.fetcher, pins)
        if not reader.layers:
            _check_screen_values(spec.screen, screen, reader)
            with annotate_input_errors(f"cohort {spec.screen}"):
                reader.set_layers(_read_layers(reader.table, reader.spec, reader.open_source))
        self.pending_counts[spec.screen] -= 1
        if self.pending_counts[spec.screen]:
            self.readers[spec.screen] = reader
        return partial(_read_member, reader, screen.members[name], spec, folds)


def assemble_cohorts(
    protocol: Protocol,
    fetcher: Fetcher,
    frozen_summaries: Mapping[str, CohortSummary] | None = None,
    cohort_names: Collection[str] | None = None,
    *,
    readers: dict[str, ScreenReader] | None = None,
    guard: Guard = lambda _: nullcontext(),
) -> Iterator[tuple[str, Cohort]]:
    """Yield the cohorts in `cohort_names` (default: all) one at a time, each before its variants and holdouts.

    With `frozen_summaries`, files are parsed with their frozen settings, and the design checks are skipped. `readers`
    has the screens that are already open, by name. Each is removed after its last cohort.
    """
    specs, readers = protocol.cohorts, {} if readers is None else readers
    selected = specs.keys() if cohort_names is None else specs.keys() & cohort_names
    dependents = defaultdict(list)
    for name in sorted(selected):
        dependents[specs[name].like or specs[name].trained_on or name].append(name)
    summaries = frozen_summaries or {}
    pins = {name: summaries[name].sources if name in summaries else {} for name in specs}
    names = sorted({*selected, *dependents})
    fetcher.locate_sources(
        (source, pins[name].get(key)) for name in names for key, source in list_cohort_sources(specs[name]).items()
    )
    loader = _CohortLoader(protocol, fetcher, pins, readers, Counter(specs[name].screen for name in names))

    def check_cohort(cohort: Cohort, raw: RawCohort) -> Cohort:
        return cohort if frozen_summaries else _run_design_checks(cohort, raw)

    for origin in sorted(dependents):
        holdouts = [name for name in dependents[origin] if specs[name].trained_on]
        load_cohort, cohort = loader.prepare_cohort(origin), None
        with guard(origin), annotate_input_errors(f"cohort {origin}"):
            raw = load_cohort()
            cohort = check_cohort(finalize_cohort(raw, keep_raw=bool(holdouts)), raw)
        if cohort is None:
            continue
        cohort = _add_noise_layer(cohort, specs[origin], RandomStream(protocol.seed, origin))
        if origin in selected:
            yield origin, cohort
        for name in (name for name in dependents[origin] if specs[name].like):
            yield name, _add_noise_layer(cohort, specs[name], RandomStream(protocol.seed, origin))
        del cohort
        for name in holdouts:
            load_cohort, holdout = loader.prepare_cohort(name), None
            with guard(name), annotate_input_errors(f"cohort {name}"):
                require_same_transform(specs[origin], specs[name])
                raw_holdout = load_cohort()
                holdout = check_cohort(build_holdout(raw, raw_holdout, check=not frozen_summaries), raw_holdout)
                del raw_holdout
            if holdout is not None:
                yield name, _add_noise_layer(holdout, specs[name], RandomStream(protocol.seed, name))
            del holdout
        del raw


def _open_cohort_source(fetcher: Fetcher, spec: CohortSpec, pins: Mapping[str, PinnedSource], key: str) -> OpenedSource:
    source, pinned = list_cohort_sources(spec)[key], pins.get(key)
    located = fetcher.locate_source(source, pinned)
    if pinned is None:
        return OpenedSource(located, source, None)
    resolved = dict(pinned.dialect) | ({"orientation": pinned.orientation} if isinstance(source, Layer) else {})
    resolved["reader_version"] = pinned.dialect.reader_version or 1
    return OpenedSource(replace(located, name=pinned.name), source.model_copy(update=resolved), pinned)


def _run_design_checks(cohort: Cohort, raw: RawCohort) -> Cohort:
    """Return `cohort` with the notes of the design checks, or raise `InputError`."""
    for violation in find_size_violations(cohort.summary):  # First, since the other checks take time.
        raise make_input_error("cohort.too_large", f"The cohort {violation}")
    reject_summary_rows(cohort.ids)
    if raw.spec.horizon:
        check_horizon(cohort.y, raw.spec.horizon)
    notes = check_outcome_copies(cohort, raw.spec.outcome_markers) + check_confounding(cohort) if cohort.y.size else []
    if raw.link and raw.link.pool and _is_pool_clean(raw.link.pool):
        return append_notes(cohort, notes)
    key = ("sample checks", *cohort.summary.transport.items())
    return append_notes(cohort, notes + get_or_compute(raw.link, key, partial(_check_samples, cohort, raw)))


def _check_samples(cohort: Cohort, raw: RawCohort) -> list[Note]:
    """Run the design checks that use no outcome."""
    if not (omics := {name: (values,) for name, values in cohort.layers.items() if name in raw.file_indices}):
        return []
    notes = check_duplicates(find_duplicates(omics, cohort.groups), raw.ids, raw.spec.distinct_samples, holdout=False)
    return notes + check_row_shifts(cohort.layers, {name: raw.file_indices[name] for name in omics})


def _is_pool_clean(pool: LayerPool) -> bool:
    """Return whether `_check_samples` finds nothing among all samples of a screen, so that no cohort repeats it."""
    if pool.is_clean is None:
        duplicates = find_duplicates({name: (values,) for name, values in pool.layers.items()}, pool.groups)
        shifts = check_row_shifts(pool.layers, pool.file_indices)
        pool.is_clean = bool((duplicates.partners < 0).all() and not duplicates.partial_counts and not shifts)
    return pool.is_clean


def _add_noise_layer(cohort: Cohort, spec: CohortSpec, stream: RandomStream) -> Cohort:
    """If `spec` asks for it, add a standard normal layer with the median feature count of the omics layers."""
    if "noise_layer" not in spec.analyses or "noise" in cohort.layers:
        return cohort
    widths = [layer.features for layer in cohort.summary.layers.values() if layer.role == "omics"]
    width = min(int(np.median(widths)), MAX_NOISE_FEATURES)
    if cohort.training_layers:
        row_count = len(next(iter(cohort.training_layers.values())))
        noise = draw_normal_matrix(stream.derive_child("training noise"), row_count, width)
        transport = Transport(
            training_features=width, holdout_features=width, shared_features=width, training_digest=hash_matrix(noise)
        )
        summary = cohort.summary.model_copy(update={"transport": cohort.summary.transport | {"noise": transport}})
        training = dict(sorted((cohort.training_layers | {"noise": noise}).items()))
        cohort = replace(cohort, summary=summary, training_layers=training)
    layers = cohort.layers | {"noise": draw_normal_matrix(stream.derive_child("noise"), len(cohort.ids), width)}
    return replace_layers(
        cohort, layers, cohort.features | {"noise": tuple(f"n{column:04}" for column in range(width))}
    )
