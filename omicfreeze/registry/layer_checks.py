"""Checks for layers that would be misread: markers, blanks, zeros, and batches declared as layers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from omicfreeze.arrays import Bools, Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers.matrices import LayerTable
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.depth import MIN_INTENSITY
from omicfreeze.registry.markers import MAX_ORDINAL_LEVELS, could_be_level, find_missing_code
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note
from omicfreeze.transforms import BLOCK_CELL_COUNT, iter_row_blocks

_MIN_FEATURE_COUNT, _MIN_BLANK_FRACTION = 5, 0.1
_MAXQUANT_LABEL = re.compile(r"(LFQ.intensity|iBAQ|Intensity|Reporter.intensity)\b")


def reject_ambiguous_markers(matrix: LayerTable, layer: Layer, file_name: str) -> None:
    levels = defaultdict(set)
    for name, feature in matrix.categories.items():
        levels[feature].add(name.removeprefix(f"{feature}="))
    for feature, marker in sorted(matrix.category_markers):
        if marker in layer.missing_values or not could_be_level(marker, levels[feature], is_filter=False):
            continue
        message = (
            f"In the feature {feature!r}, {marker!r} could be a missing value or a level. In the layer, set "
            f'levels = "{marker}" or missing_values = "{marker}".'
        )
        raise make_input_error("layer.ambiguous_marker", message, file_name)
    # A positive code cannot be told from a large count.
    code = layer.negatives == "refuse" and find_missing_code(matrix.values, negative_only=True)
    if code and code not in layer.levels:
        message = (
            f"Its lowest value, {code}, is far below all others, so it is probably a code for a missing value. In the "
            f"layer, set missing_values = {code}, or levels = {code} if it is a measurement."
        )
        raise make_input_error("layer.ambiguous_marker", message, file_name)


def check_blanks_and_zeros(matrix: LayerTable, is_measurement: Bools, layer: Layer, file_name: str) -> list[Note]:
    """Reject blanks that probably mean zero, and return a warning on zeros that probably mean not measured."""
    columns = np.flatnonzero(is_measurement & matrix.mask_other_features(matrix.categories))
    if layer.zeros == "missing" or not len(columns):
        return []
    values = matrix.values[:, columns[:: len(matrix.samples) * len(columns) // BLOCK_CELL_COUNT + 1]]
    values = values[~np.isnan(values).all(axis=1)]
    positive = values[values > 0]
    if not positive.size or (values < 0).any():
        return []
    is_intensity, has_enough_features = positive.min() > MIN_INTENSITY, len(columns) >= _MIN_FEATURE_COUNT
    if zero_fraction := (values == 0).mean():
        is_maxquant = any(map(_MAXQUANT_LABEL.match, (*matrix.features, *matrix.samples)))
        if "zeros" in layer.model_fields_set or not (is_maxquant or (is_intensity and has_enough_features)):
            return []
        message = (
            f"{zero_fraction:.0%} of its values are zeros among intensities, where zero usually means not measured. "
            'If so, set zeros = "missing". Otherwise set zeros = "measured".'
        )
        return [Note(code="layer.zeros", message=message, warning=True)]
    if layer.blanks is not None or is_intensity or not has_enough_features:
        return []
    missing_fraction = np.isnan(values).mean()
    if missing_fraction < _MIN_BLANK_FRACTION:
        return []
    totals = np.concatenate([np.nansum(block[:, columns], axis=1) for block in iter_row_blocks(matrix.values)])
    is_composition = any(np.allclose(totals[totals > 0], total, rtol=0.02) for total in (1, 100))
    if not (is_composition or (positive % 1 == 0).all()):
        return []
    subject = f"It holds {'proportions' if is_composition else 'whole numbers'} with"
    if (blank_fraction := missing_fraction - matrix.marker_counts.total() / matrix.values.size) >= _MIN_BLANK_FRACTION:
        message = (
            f"{subject} {blank_fraction:.0%} blank cells and no zero, so a blank probably means zero. If so, set "
            'blanks = "zero". If a blank means not measured, set blanks = "missing".'
        )
        raise make_input_error("layer.blanks", message, file_name)
    marker = max(matrix.marker_counts, key=matrix.marker_counts.__getitem__)
    # Ordinal scores, such as 1 to 5, have no zero either.
    if marker in layer.missing_values or not (is_composition or positive.max() > MAX_ORDINAL_LEVELS):
        return []
    message = (
        f"{subject} {missing_fraction:.0%} missing cells and no zero, so {marker!r} may mean zero. If so, set "
        f'zero_values = "{marker}". Otherwise set missing_values = "{marker}".'
    )
    return [Note(code="layer.blanks", message=message, warning=True)]


def reject_batches_as_layers(features: Mapping[str, tuple[str, ...]], sample_indices: Mapping[str, Ints]) -> None:
    """Reject two layers that have mostly the same `features` and no common sample."""
    for first, second in combinations(features, 2):
        if ((sample_indices[first] >= 0) & (sample_indices[second] >= 0)).any():
            continue
        shared = sorted(set(features[first]) & set(features[second]))
        if len(shared) * 2 > max(len(features[first]), len(features[second])):
            message = (
                f"The layers {first!r} and {second!r} have the same features ({format_examples(shared, 3)}) and no "
                f"sample in common, so they are batches of one layer. List the file of {second!r} under `append` of "
                f"{first!r}, or make it a holdout cohort with `trained_on`."
            )
            raise make_input_error("layer.batches", message)
