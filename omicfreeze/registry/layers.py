"""Read a layer, match it to the sample table, and exclude non-measurements and incomplete samples."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.labels import parse_numbers
from omicfreeze.readers.matrices import LayerTable
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import has_layer, select_submatrix
from omicfreeze.registry.ids import IdMatcher, count_similar_ids, find_id_indices, normalize_id
from omicfreeze.registry.layer_checks import check_blanks_and_zeros, reject_batches_as_layers
from omicfreeze.registry.layer_files import detect_excluded_features, read_layer_file, stack_batches
from omicfreeze.registry.outcomes import read_outcome
from omicfreeze.registry.sample_table import OpenedSource, SampleTable, require_same_length
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.samples import list_key_columns
from omicfreeze.schemas.summaries import Note
from omicfreeze.tasks import get_task
from omicfreeze.transforms import iter_row_blocks, rarefy_counts

_WIDE_TABLE_FORMATS = ("text", "xlsx", "parquet", "feather", "rdata")
"""The formats in which a sample table's columns are also columns of a layer that is read from the same file."""


def _handle_negative_values(values: Matrix, name: str, layer: Layer, file: str) -> int:
    """Reject negative values that a transform cannot accept, or set them to NaN in place. Return their count."""
    if not (layer.transform or layer.rarefy) and layer.negatives == "refuse":
        return 0
    count = sum(int(np.count_nonzero(block < 0)) for block in iter_row_blocks(values))
    if count and layer.negatives == "refuse":
        raise make_input_error(
            "layer.negative",
            f"The layer {name!r} has {count} negative values (down to {np.nanmin(values):.3g}), which "
            f"{layer.transform or 'rarefy'} cannot accept. If it is on a log scale already, remove the transform. "
            'If they are artefacts, set negatives = "missing".',
            file,
        )
    for block in iter_row_blocks(values):
        block[block < 0] = np.nan
    return count


@dataclass(frozen=True)
class MatchedLayer:
    table: LayerTable
    is_measurement: Bools
    """A mask of the features to use."""
    sample_indices: Ints
    """For each row of the sample table, the index of its sample in `table`, or -1."""


def check_layers(table: SampleTable, layers: Mapping[str, MatchedLayer], spec: CohortSpec) -> None:
    """Reject `layers` that are batches of one, and drop the samples that are too shallow for `rarefy`."""
    if not table.is_frozen:
        features = {name: layer.table.features for name, layer in layers.items()}
        reject_batches_as_layers(features, {name: layer.sample_indices for name, layer in layers.items()})
    for name, layer in layers.items():
        if depth := spec.layers[name].rarefy:
            _drop_shallow_samples(table, name, layer, depth)


def read_layer(
    table: SampleTable, name: str, opened: OpenedSource, spec: CohortSpec, open_source: Callable[[str], OpenedSource]
) -> MatchedLayer:
    """Read the layer `name`, match its samples to the rows of `table`, and record its sources and notes there."""
    key, (located, declared, frozen) = f"layers.{name}", opened
    assert isinstance(declared, Layer)
    layer = _apply_sample_table(table, name, declared, located.pin.sha256, spec)
    matcher, batches = IdMatcher(table.ids, layer.id_pattern), []
    for source_key in (key, *(f"{key}.append.{index}" for index in range(len(layer.append)))):
        batch, pinned = read_layer_file(table, opened if source_key == key else open_source(source_key), layer, matcher)
        table.sources[source_key] = pinned
        batches.append((pinned.name, batch))
    matrix = stack_batches(batches, layer)
    del batches, batch
    indices = _match_samples(table, name, matrix, layer, matcher)
    if matrix.dialect.format == "maf" and layer.blanks == "zero":
        matrix = _append_zero_rows(matrix, indices)

    design_columns = layer.ignore[len(declared.ignore) :]
    notes = [*matrix.notes, *_report_unused_content(matrix, design_columns)]
    if frozen:
        left_out = frozen.left_out
    else:
        left_out, exclusion_notes = detect_excluded_features(matrix, name, layer, design_columns, located.name)
        notes += exclusion_notes + check_blanks_and_zeros(
            matrix, matrix.mask_other_features(left_out), layer, located.name
        )
    table.notes += [note.model_copy(update={"message": f"Layer {name}: {note.message}"}) for note in notes]
    table.sources[key] = table.sources[key].model_copy(update={"left_out": left_out})
    is_measurement = _find_measured_features(table, name, matrix, indices, spec) & matrix.mask_other_features(left_out)
    sample_indices = np.full(len(table.ids), -1, dtype=np.int64)
    sample_indices[table.rows] = np.where(has_layer(matrix.values, is_measurement)[indices], indices, -1)
    return MatchedLayer(matrix, is_measurement, sample_indices)


def _match_samples(table: SampleTable, name: str, matrix: LayerTable, layer: Layer, matcher: IdMatcher) -> Ints:
    """Return the index in `matrix` of each remaining sample of `table`, or -1."""
    file_name, ids = table.sources[f"layers.{name}"].name, table.get_cells(table.id_column)
    if layer.id_columns == (ROW_NUMBER_COLUMN,):
        require_same_length(table, len(matrix.samples), file_name)
        return np.array(table.rows, dtype=np.int64)
    resolved = matcher.resolve_labels(matrix.samples, set(ids), file_name)
    _record_id_matches(table, name, matrix.samples, resolved, layer)
    first_indices: dict[str, int] = {}
    copies = [
        index
        for index, label in enumerate(matrix.samples)
        if (first := first_indices.setdefault(label, index)) != index
        and np.array_equal(matrix.values[index], matrix.values[first], equal_nan=True)
    ]
    for index in copies:
        resolved[index] = ""
    if copies:
        message = f"Layer {name}: repeats of a sample with the same values are left out: {len(copies):,}."
        table.notes.append(Note(code="layer.repeated_samples", message=message))
    return find_id_indices(matrix.samples, resolved, ids, file_name)


def _append_zero_rows(matrix: LayerTable, indices: Ints) -> LayerTable:
    """Append a row of zeros for each -1 in `indices`, and set that item to the row's index."""
    count = int(np.count_nonzero(indices < 0))
    indices[indices < 0] = len(matrix.samples) + np.arange(count)
    note = Note(code="layer.blanks_zero", message=f"Samples with no row, read as having no variant: {count:,}.")
    values = np.pad(matrix.values, ((0, count), (0, 0)))
    return replace(matrix, values=values, samples=(*matrix.samples, *[""] * count), notes=(*matrix.notes, note))


def _report_unused_content(matrix: LayerTable, design_columns: Sequence[str]) -> list[Note]:
    """Return notes on the features and columns that are not read, and on the cells that became missing."""
    unselected = [label for label in matrix.unselected_labels if label not in design_columns]
    markers = ", ".join(f"{marker!r} ({count:,})" for marker, count in sorted(matrix.marker_counts.items()))
    findings = (
        ("layer.unselected", "Not selected by the layer's keys", format_examples(unselected)),
        ("layer.other_columns", "Left out as columns without measurements", format_examples(matrix.other_columns)),
        ("layer.missing_markers", "Cells read as missing", markers),
    )
    return [Note(code=code, message=f"{subject}: {examples}.") for code, subject, examples in findings if examples]


def _drop_shallow_samples(table: SampleTable, name: str, layer: MatchedLayer, depth: int) -> None:
    """Drop the samples with fewer than `depth` counts. If they only lacked the layer, that would reveal their depth."""
    blocks = (np.rint(block[:, layer.is_measurement]) for block in iter_row_blocks(layer.table.values))
    totals = np.concatenate([block.sum(axis=1, where=block > 0, dtype=np.float64) for block in blocks])
    indices = layer.sample_indices[table.rows]
    detail = f"The largest total is {totals.max():,.0f}. `rarefy` needs raw counts."
    table.filter_rows((indices < 0) | (totals[indices] >= depth), f"has under {depth:,} counts in {name}", detail)


def _apply_sample_table(table: SampleTable, name: str, layer: Layer, sha256: str, spec: CohortSpec) -> Layer:
    """Give `layer` the sample table's key, and make it ignore the design columns if its file is the sample table."""

    def select_in_file(names: Iterable[str]) -> set[str]:
        return {
            column.name
            for column in map(table.get_column, names)
            if column.file.sha256 == sha256
            and column.file.dialect.format in _WIDE_TABLE_FORMATS
            and layer.selects_table(column.file.dialect)
        }

    assert spec.samples
    key = list_key_columns(spec.samples.id)
    id_columns, ids = select_in_file(key), layer.id
    if id_columns and table.sources["samples"].dialect.orientation == "features_in_rows":
        layer, id_columns = (
            layer.model_copy(update={"orientation": "features_in_rows"}),
            id_columns - {table.headers[0]},
        )
    elif ids is None and (id_columns or key == (ROW_NUMBER_COLUMN,)):
        # Match the sample table's own rows by position, since `where` may have selected among rows with one id.
        ids = ROW_NUMBER_COLUMN
    elif ids is None and len(key) > 1 and not layer.id_pattern and layer.orientation != "features_in_rows":
        ids = key
    layer = layer.model_copy(update={"id": ids})
    annotations = select_in_file([*spec.covariates, *spec.subgroups]) - set(layer.columns)
    excluded = sorted(
        (id_columns | select_in_file(spec.design_columns) | annotations) - {ROW_NUMBER_COLUMN, *layer.id_columns}
    )
    if layer.value:
        return layer
    if layer.columns and not (layer.prefix or layer.suffix) and set(layer.columns) <= set(excluded):
        message = (
            f"The layer {name!r} lists only columns that filter, label or group the samples "
            f"({format_examples(layer.columns)}), and those are never features. List measurements in `columns`."
        )
        raise make_input_error("layer.no_features", message, table.file_name)
    if requested := [column for column in excluded if column in layer.columns or layer.selects_all]:
        table.notes.append(_make_design_column_note(name, requested))
    return layer.model_copy(update={"ignore": (*layer.ignore, *excluded)})


def _find_measured_features(
    table: SampleTable, name: str, matrix: LayerTable, indices: Ints, spec: CohortSpec
) -> Bools:
    """Mask out copies of the design columns. A feature with the same name but other values is a measurement."""
    design = {column.casefold(): column for column in spec.design_columns if not column.startswith("@")}
    mask, repeated = np.ones(len(matrix.features), dtype=bool), set()
    for index, feature in enumerate(matrix.features):
        if column := design.get(feature.casefold()):
            values = matrix.values[indices[indices >= 0], index]
            expected = parse_numbers(table.get_cells(column))[indices >= 0]
            differs = (abs(values - expected) > 1e-3 * abs(expected)).any()
            mask[index] = differs and column not in (spec.group, spec.batch)
        elif "=" in feature and (column := design.get(feature.partition("=")[0].casefold())):
            mask[index] = False
        if column and not mask[index]:
            repeated.add(column)
    if repeated:
        table.notes.append(_make_design_column_note(name, sorted(repeated)))
    return mask


def _make_design_column_note(layer: str, columns: list[str]) -> Note:
    message = (
        f"Layer {layer}: columns that describe the samples are not used as features: {format_examples(columns, 20)}."
    )
    return Note(code="layer.design_column", message=message)


def _record_id_matches(table: SampleTable, name: str, labels: Sequence[str], resolved: list[str], layer: Layer) -> None:
    skipped = sum(not re.search(layer.id_pattern, label) for label in labels) if layer.id_pattern else 0
    if skipped:
        message = f"Layer {name}: {skipped} of its {len(labels)} labels do not match `id_pattern`, and are unused."
        table.notes.append(Note(code="layer.unknown_samples", message=message))
    if unknown_count := resolved.count("") - skipped:
        count = len(labels) - skipped
        message = f"Layer {name}: {unknown_count} of its {count} samples are not in the sample table, and are unused."
        unknown_labels = [label for label, match in zip(labels, resolved, strict=True) if not match]
        if similar_count := count_similar_ids(unknown_labels, set(table.get_cells(table.id_column)) - set(resolved)):
            message += (
                f" {similar_count} resemble the id of a sample that lacks the layer. Match them with `id_pattern`."
            )
        table.notes.append(Note(code="layer.unknown_samples", message=message, warning=bool(similar_count)))
    inexact_count = sum(match not in ("", label) for label, match in zip(labels, resolved, strict=True))
    if inexact_count and not layer.id_pattern:
        message = f"Layer {name}: {inexact_count} ids were matched despite case, spaces, punctuation or a TCGA suffix."
        table.notes.append(Note(code="layer.respelt_ids", message=message))


def align_layer(table: SampleTable, name: str, matched: MatchedLayer, layer: Layer) -> tuple[Matrix, tuple[str, ...]]:
    """Return the values and feature ids of the layer, for the rows that remain in `table`."""
    rows, columns = matched.sample_indices[table.rows], np.flatnonzero(matched.is_measurement)
    file = table.sources[f"layers.{name}"].name
    if (rows < 0).all():
        message = f"The layer {name!r} has no value for any of the cohort's {len(rows)} samples. Check `where`."
        raise make_input_error("layer.empty", message, file)
    values = matched.table.values
    if not (matched.is_measurement.all() and np.array_equal(rows, np.arange(len(values))) and values.flags.carray):
        values = select_submatrix(values, rows, columns)
    if count := _handle_negative_values(values, name, layer, file):
        message = f"Layer {name}: {count:,} negative values ({count / values.size:.2%}) were set to missing."
        table.notes.append(Note(code="layer.negatives_missing", message=message, warning=count > values.size / 20))
    if layer.rarefy:
        rarefy_counts(values, layer.rarefy)
    return values, tuple(matched.table.features[column] for column in columns)


def drop_incomplete_samples(
    table: SampleTable, layers: Mapping[str, MatchedLayer], spec: CohortSpec, folds: int
) -> None:
    """Apply `spec.max_missing` to the samples that have an outcome. It uses each sample alone, so it cannot leak."""
    if spec.max_missing is None:
        return
    assert spec.task and spec.group  # noqa: PT018
    y, classes = read_outcome(table, spec)
    rows, groups = np.array(table.rows), np.array([normalize_id(group) for group in table.get_cells(spec.group)])
    subsets = {"the cohort": np.arange(len(rows))}
    for code, members in get_task(spec.task, len(classes)).get_required_rows(y).items():
        subsets[f"the class {classes[code]!r}"] = members
    min_groups = 1 if spec.trained_on or not spec.has_outcome else folds
    mask = np.ones(len(rows), dtype=bool)
    for name, layer in layers.items():
        fractions = _compute_missing_fractions(layer, spec.layers[name])[rows]
        previous_mask, mask = mask, mask & ~(fractions > spec.max_missing)
        for subset, members in subsets.items():
            remaining, initial = (len(set(groups[members[state[members]]])) for state in (mask, previous_mask))
            if remaining < min_groups <= initial:
                minimum, median = np.nanquantile(fractions, [0, 0.5])
                raise make_input_error(
                    "cohort.too_incomplete",
                    f"max_missing = {spec.max_missing:g} leaves {subset} {remaining} of its {initial} groups at the "
                    f"layer {name!r}, and it needs {min_groups}. The most complete sample lacks {minimum:.1%} of that "
                    f"layer, and the median one {median:.1%}. Raise `max_missing`, or remove the key or the layer.",
                    table.sources[f"layers.{name}"].name,
                )
        table.filter_rows(mask[previous_mask], f"over {100 * spec.max_missing:g}% of {name} is missing")
    if mask.mean() < 0.5:
        message = f"max_missing drops {(~mask).sum()} of {len(mask)} samples, so the rest may not stand for the cohort."
        table.notes.append(Note(code="cohort.mostly_incomplete", message=message, warning=True))


def _compute_missing_fractions(matched: MatchedLayer, layer: Layer) -> Floats:
    """Return each row's fraction of missing features, or NaN if it lacks the layer. A category counts once."""
    features, categories = matched.table.features, matched.table.categories
    index_by_variable = {
        categories.get(features[index], index): index for index in np.flatnonzero(matched.is_measurement)
    }
    columns = list(index_by_variable.values())
    minimum = 0 if layer.negatives == "missing" else -np.inf
    missing = np.concatenate(
        [(~(block >= minimum))[:, columns].sum(axis=1) for block in iter_row_blocks(matched.table.values)]
    )
    return np.where(matched.sample_indices >= 0, missing[matched.sample_indices] / max(len(columns), 1), np.nan)
