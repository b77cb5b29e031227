"""Read the files of new samples as a cohort's layers are read, and match them to a model's features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from omicfreeze.arrays import Bools, Matrix
from omicfreeze.errors import InputError, make_input_error, suggest_closest
from omicfreeze.models.axes import find_samples
from omicfreeze.readers.labels import make_label_key
from omicfreeze.readers.matrices import LayerTable
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import has_layer, select_submatrix
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.registry.ids import IdMatcher
from omicfreeze.registry.layer_files import detect_excluded_features
from omicfreeze.registry.layers import align_layer, read_layer
from omicfreeze.registry.sample_table import Column, OpenedSource, SampleTable
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.models import ModelHeader
from omicfreeze.schemas.samples import Samples
from omicfreeze.schemas.summaries import Note, PinnedSource
from omicfreeze.transforms import apply_transform

LOCATION_KEYS = Source.model_fields.keys() - Dialect.model_fields.keys() | {"append"}
ID_COLUMN = "@sample"
"""The id column of the sample table that is built from a file's own ids."""


def remove_location(layer: Layer, name: str) -> Layer:
    """Return `layer` without its paths, URLs and checksums. `name` stands in for the required path."""
    return Layer(**layer.model_dump(exclude=LOCATION_KEYS), path=name)


def apply_settings(name: str, layer: Layer, settings: Mapping[str, Any]) -> Layer:
    """Return `layer` with the keys of `settings` replaced."""
    for key in settings.keys() - (Layer.model_fields.keys() - {"append"}):
        message = f"{name}.{key} is not a layer key that `predict` accepts.{suggest_closest(key, Layer.model_fields)}"
        raise make_input_error("usage.layer", message)
    try:
        return Layer.model_validate(layer.model_dump(exclude=LOCATION_KEYS) | {"scale": None} | dict(settings))
    except ValidationError as error:
        first = error.errors()[0]
        raise make_input_error("usage.layer", f"{'.'.join(map(str, [name, *first['loc']]))}: {first['msg']}.") from None


@dataclass(frozen=True)
class NewLayer:
    ids: list[str]
    values: Matrix
    """The transformed values of the model's features."""
    absent_features: list[str]
    """The model's features that the file lacks."""
    notes: list[Note]
    is_absent_zero: bool
    """Whether `absent_features` count as zero, and not as missing."""
    covers_all_samples: bool
    """Whether a sample without a row has zeros, as in a MAF file of a fully sequenced cohort."""


def _select_measurements(matrix: LayerTable, name: str, layer: Layer, features: tuple[str, ...]) -> Bools:
    """Return a mask of the model's `features` and the categories. `rarefy` also takes the other counts, as in a run."""
    mask = ~matrix.mask_other_features([*features, *(() if layer.rarefy else matrix.categories)])
    if layer.rarefy:
        excluded, _ = detect_excluded_features(matrix, name, layer.model_copy(update={"keep": ()}), (), name)
        mask |= matrix.mask_other_features([*excluded, *matrix.categories])
    return mask


def _read_values(
    name: str, layer: Layer, header: ModelHeader, fetcher: Fetcher
) -> tuple[Layer, SampleTable, Matrix, tuple[str, ...]]:
    """Read the file of `layer` against a sample table of its own ids. Also return the keys that it was read with."""
    located = fetcher.locate_source(layer)
    layer, ids = find_samples(located.path, layer, header.layers[name].features, header.id_column)
    if not ids:
        raise make_input_error("predict.no_ids", "has no sample with an id and numeric values.", located.name)
    if layer.value:  # A long table lacks a feature only if every sample does, so one rule must cover both cases.
        rule = layer.blanks or ("missing" if layer.zeros == "missing" else layer.absent)
        layer = layer.model_copy(update={"blanks": rule, "absent": rule})
    # As a frozen source with nothing left out, no feature is dropped because of the values of the other samples.
    source = PinnedSource(sha256="0" * 64, size=0, name=located.name, dialect=Dialect())
    table = SampleTable(ID_COLUMN, True, ids, list(range(len(ids))), [Column(ID_COLUMN, source, ids)], [ID_COLUMN])
    table.sources["samples"] = source
    opened, spec = (
        OpenedSource(located, layer, source),
        CohortSpec.model_construct(samples=Samples(path=name, id=ID_COLUMN)),
    )
    matched = read_layer(table, name, opened, spec, lambda _: opened)
    is_measurement = _select_measurements(matched.table, name, layer, header.layers[name].features)
    matched = replace(matched, is_measurement=is_measurement)
    if (matched.sample_indices < 0).all():  # A cohort may not lack a layer in every sample, but new samples may.
        return layer, table, matched.table.values, matched.table.features
    return layer, table, *align_layer(table, name, matched, layer)


def read_new_layer(name: str, settings: Mapping[str, Any], header: ModelHeader, fetcher: Fetcher) -> NewLayer:
    """Read the layer `name` with its training settings, of which `settings` replaces `path` and possibly others."""
    features, declared = header.layers[name].features, header.layers[name].settings
    layer = apply_settings(name, declared, settings)
    try:
        layer, table, values, file_features = _read_values(name, layer, header, fetcher)
    except InputError:  # The training file's separator, sheet or header line may not apply to this file.
        if (detected := apply_settings(name, declared, {**Dialect().model_dump(), **settings})) == layer:
            raise
        layer, table, values, file_features = _read_values(name, detected, header, fetcher)
    column_by_id = {feature: column for column, feature in enumerate(file_features)}
    columns = np.array([column_by_id.get(feature, -1) for feature in features])
    categories = {feature.partition("=")[0] for feature in file_features if "=" in feature}
    is_level = np.array(["=" in feature and feature.partition("=")[0] in categories for feature in features])
    # A file that omits zeros has a feature only if some sample does, which must not affect the other samples.
    is_maf = table.sources[f"layers.{name}"].dialect.format == "maf"
    is_absent_zero = layer.absent == "zero" or layer.blanks == "zero" or is_maf
    selected = select_submatrix(values, np.arange(len(values)), columns, 0 if is_absent_zero else np.nan)
    for column in np.flatnonzero(is_level & (columns < 0)):
        prefix = features[column].partition("=")[0] + "="
        sibling = next(index for feature, index in column_by_id.items() if feature.startswith(prefix))
        selected[:, column] = 0 * values[:, sibling]
    notes = [note for note in table.notes if note.warning] + _check_levels(name, features, file_features)
    absent = [features[column] for column in np.flatnonzero((columns < 0) & ~is_level)]
    if layer.rarefy and (shallow := np.flatnonzero(has_layer(values) & (np.nansum(values, 1) < layer.rarefy))).size:
        examples = format_examples([table.ids[row] for row in shallow])
        message = f"Layer {name}: {len(shallow):,} sample(s) have under {layer.rarefy:,} counts ({examples})."
        notes.append(Note(code="predict.shallow", message=f"{message} The study dropped such samples.", warning=True))
    values = apply_transform(selected, layer.transform)
    return NewLayer(table.ids, values, absent, notes, is_absent_zero, is_maf and layer.blanks == "zero")


def _check_levels(name: str, features: tuple[str, ...], file_features: tuple[str, ...]) -> list[Note]:
    """Reject a level that differs from a training level only in spelling, and report one that is new."""
    levels = {make_label_key(feature): feature for feature in features if "=" in feature}
    categories = {feature.partition("=")[0] for feature in levels.values()}
    unseen = sorted(each for each in set(file_features) - set(features) if each.partition("=")[0] in categories)
    for feature in unseen:
        if expected := levels.get(make_label_key(feature)):
            message = f"The layer {name!r} has {feature!r}; the model expects the spelling {expected!r}."
            raise make_input_error("predict.respelt_level", message)
    message = f"Layer {name}: the training data lack {format_examples(unseen)}, so every known level is 0 there."
    return [Note(code="predict.new_levels", message=message, warning=True)] if unseen else []


def join_layers(layers: Mapping[str, NewLayer], header: ModelHeader) -> tuple[list[str], dict[str, Matrix]]:
    """Return the ids of all `layers` in order of appearance, and one row per id of each of the model's layers."""
    row_by_id: dict[str, int] = {}
    rows = {}
    for name, layer in layers.items():
        # A label that another label of its own file matches exactly belongs to that sample.
        matcher = IdMatcher(row_by_id.keys() - set(layer.ids))
        candidates = [
            [label] if label in row_by_id else matcher.find_candidates(label) or [label] for label in layer.ids
        ]
        rows[name] = [row_by_id.setdefault(ids[0], len(row_by_id)) for ids in candidates]
        if len(set(rows[name])) < len(rows[name]) or any(len(ids) > 1 for ids in candidates):
            message = f"The ids of the layer {name!r} match those of another layer ambiguously. Spell them alike."
            raise make_input_error("ids.ambiguous", message)
    values = {
        name: np.full((len(row_by_id), len(each.features)), np.nan, np.float32) for name, each in header.layers.items()
    }
    for name, layer in layers.items():
        if layer.covers_all_samples:
            values[name][:] = 0
        values[name][rows[name]] = layer.values
    return list(row_by_id), values
