"""Read the files of a layer as one matrix, and decide which of its features are not measurements."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from omicfreeze.errors import InputError, make_input_error
from omicfreeze.readers.lineages import find_nested_ranks, find_other_ranks
from omicfreeze.readers.matrices import LayerTable, read_matrix
from omicfreeze.readers.non_measurements import (
    find_atypical_features,
    find_clinical_variables,
    find_non_measurements,
    find_summary_names,
)
from omicfreeze.readers.table import format_examples, make_unknown_column_error
from omicfreeze.registry.cohort import select_submatrix
from omicfreeze.registry.ids import IdMatcher
from omicfreeze.registry.layer_checks import reject_ambiguous_markers
from omicfreeze.registry.sample_table import OpenedSource, SampleTable
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note, PinnedSource


def read_layer_file(
    table: SampleTable, opened: OpenedSource, layer: Layer, matcher: IdMatcher
) -> tuple[LayerTable, PinnedSource]:
    """Read the file `opened`, which is the file of `layer` or one that it appends."""
    located, source, frozen = opened
    if not isinstance(source, Layer):
        dialect = {key: getattr(source, key) for key in Dialect.model_fields}
        layer = layer.model_copy(update=dialect)
    try:
        matrix = read_matrix(located.path, located.name, layer, is_sample_id=matcher.match_labels)
    except InputError as error:
        if (finding := error.findings[0]).code != "layer.no_match":
            raise
        message = f"{finding.message} The sample table has {format_examples(table.get_cells(table.id_column))}."
        raise make_input_error(finding.code, message, finding.file) from None
    if not frozen:
        reject_ambiguous_markers(matrix, layer, located.name)
    pinned = PinnedSource(
        **dict(located.pin),
        name=located.name,
        dialect=matrix.dialect
        if isinstance(source, Layer)
        else matrix.dialect.model_copy(update={"orientation": matrix.orientation}),
        orientation=matrix.orientation,
    )
    return matrix, pinned


def stack_batches(batches: list[tuple[str, LayerTable]], layer: Layer) -> LayerTable:
    """Stack the samples of `batches`, given with their file names. `layer.absent` decides on unshared features."""
    matrices = [matrix for _, matrix in batches]
    if len(matrices) == 1:
        return matrices[0]
    categories = {feature: variable for matrix in matrices for feature, variable in matrix.categories.items()}
    file_counts = Counter(
        name for m in matrices for name in {categories.get(feature, feature) for feature in m.features}
    )
    unshared = {name for name, count in file_counts.items() if count < len(matrices)}
    if len(unshared) == len(file_counts):
        message = (
            f"The files {format_examples([name for name, _ in batches])} share no feature, so they are not one layer."
        )
        raise make_input_error("layer.no_features", message)
    excluded = set() if layer.absent == "zero" else unshared
    features = sorted({name for m in matrices for name in m.features if categories.get(name, name) not in excluded})
    notes = [note.model_copy(update={"message": f"{file}: {note.message}"}) for file, m in batches for note in m.notes]
    if unshared:
        action = "are zero there" if layer.absent == "zero" else 'are left out, unless absent = "zero"'
        message = f"Features that some of its files lack {action}: {format_examples(sorted(unshared))}."
        notes.append(Note(code="layer.unshared_features", message=message, warning=len(excluded) > len(features)))
    blocks = []
    for matrix in matrices:
        indices = {feature: index for index, feature in enumerate(matrix.features)}
        columns = np.array([indices.get(feature, -1) for feature in features], np.int64)
        blocks.append(select_submatrix(matrix.values, np.arange(len(matrix.samples)), columns, fill=0))
    return replace(
        matrices[0],
        values=np.concatenate(blocks),
        samples=tuple(sample for matrix in matrices for sample in matrix.samples),
        features=tuple(features),
        categories=categories,
        notes=tuple(notes),
        unselected_labels=tuple(dict.fromkeys(label for m in matrices for label in m.unselected_labels)),
        other_columns=tuple(dict.fromkeys(name for m in matrices for name in m.other_columns)),
        marker_counts=sum((matrix.marker_counts for matrix in matrices), Counter()),
    )


def detect_excluded_features(
    matrix: LayerTable, name: str, layer: Layer, design_columns: Collection[str], file_name: str
) -> tuple[tuple[str, ...], list[Note]]:
    """Return the features of the layer `name` to leave out, and their notes. `design_columns` are in its file."""
    variables = {*matrix.features, *matrix.categories.values()}
    if unknown := [feature for feature in layer.keep if feature not in variables]:
        raise make_unknown_column_error("keep", unknown[0], matrix.features, file_name)
    declared, excluded, notes = {*layer.columns, *layer.keep, *layer.categories}, set[str](), []

    def exclude_features(
        features: Collection[str], code: str, reason: str, advice: str = "", max_count: int = 5
    ) -> None:
        if features := [feature for feature in features if matrix.categories.get(feature, feature) not in declared]:
            excluded.update(features)
            message = f"left out {reason}: {format_examples(features, max_count)}. {advice}".strip()
            notes.append(Note(code=code, message=message, warning=bool(advice)))

    reason = "as totals, row numbers, ids or a program's counters"
    exclude_features(find_non_measurements(matrix), "layer.bookkeeping", reason)
    may_hold_clinical_variables = layer.selects_all and "clin" not in name.lower()
    if may_hold_clinical_variables:
        advice = "Confirm this with `ignore`, or list real measurements under `keep`."
        exclude_features(
            find_clinical_variables(matrix, design_columns), "layer.clinical", "as clinical variables", advice, 20
        )
    if layer.rank is None:
        advice = 'Choose a rank with `rank`, or keep every rank with rank = "all".'
        exclude_features(find_nested_ranks(matrix), "layer.ranks", "because the taxonomic ranks are nested", advice)
    elif layer.rank != "all":
        exclude_features(
            find_other_ranks(matrix, layer.rank, file_name), "layer.ranks", f"as ranks other than {layer.rank}"
        )
    if totals := sorted(set(find_summary_names(matrix.features)) - excluded - declared):
        message = f"Kept as features, since they are not the sum or mean of the others: {format_examples(totals)}."
        notes.append(Note(code="layer.named_total", message=f"{message} To leave one out, list it under `ignore`."))
    if may_hold_clinical_variables:
        notes += _report_atypical_features(matrix, {*excluded, *declared, *totals})
    return tuple(sorted(excluded)), notes


def _report_atypical_features(matrix: LayerTable, settled: Collection[str]) -> list[Note]:
    """Name the features other than `settled` that differ from the rest. Only their values justify a warning."""
    integer, renamed = find_atypical_features(matrix, matrix.mask_other_features(settled))
    if not (features := sorted({*integer, *renamed})):
        return []
    reasons = ["hold whole numbers"] * bool(integer) + ["follow another naming scheme"] * bool(renamed)
    message = (
        f"Unlike the other features, these {' or '.join(reasons)}: {format_examples(features, 20)}. They are used. "
        "List clinical variables under `ignore`, and measurements under `keep`."
    )
    return [Note(code="layer.atypical_features", message=message, warning=bool(integer))]
