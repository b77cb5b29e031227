"""Select and rename the features of a layer, and apply its `duplicates` rule to blank and repeated feature ids."""

import re
from collections import defaultdict

import numpy as np

from omicfreeze.arrays import Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.axes import Axis
from omicfreeze.readers.table import format_examples, make_unknown_column_error
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note

_DUPLICATES_HINT = 'Set `duplicates` to "mean", "sum", "first" or "drop"'


def select_features(features: Axis, layer: Layer, header: list[str], file_name: str) -> Axis:
    """Apply the keys `prefix`, `suffix`, `columns` and `ignore`, which refer to the labels before `feature_pattern`."""
    feature_labels = set(features.labels)
    for key, labels, valid_labels in (
        ("columns", layer.columns, feature_labels),
        ("categories", layer.categories, feature_labels),
        ("ignore", layer.ignore, feature_labels.union(header) if layer.ignore else feature_labels),
    ):
        for label in labels:
            if label not in valid_labels:
                raise make_unknown_column_error(key, label, features.labels, file_name)
    affixes = {key: affix for key, affix in (("prefix", layer.prefix), ("suffix", layer.suffix)) if affix}

    def has_affixes(label: str) -> bool:
        return label.startswith(layer.prefix or "") and label.endswith(layer.suffix or "")

    if affixes and not any(map(has_affixes, features.labels)):
        expected = " and ".join(f"the {key} {affix!r}" for key, affix in affixes.items())
        message = f"no feature has {expected}. The file has {format_examples(features.labels, 10)}."
        raise make_input_error("layer.prefix", message, file_name)
    included, ignored = set(layer.columns), set(layer.ignore)

    def is_included(label: str) -> bool:
        return label in included or (has_affixes(label) if affixes else not included)

    return features.select_where([is_included(label) and label not in ignored for label in features.labels])


def extract_feature_ids(labels: list[str], pattern: str, file_name: str) -> list[str]:
    """Replace each label that matches `pattern` with the first group, or with the match if there is no group."""
    regex = re.compile(pattern)
    matches = [regex.search(label) for label in labels]
    if not any(matches):
        message = f"feature_pattern {pattern!r} matches none of {format_examples(labels)}."
        raise make_input_error("layer.feature_pattern", message, file_name)
    group = min(regex.groups, 1)
    return [(match and match[group]) or label for label, match in zip(labels, matches, strict=True)]


def group_duplicates(ids: list[str], rule: str, file_name: str) -> tuple[dict[str, list[int]], list[Note]]:
    """Return the indices into `ids` that form each feature under `rule`, and a note if any id is repeated."""
    indices: defaultdict[str, list[int]] = defaultdict(list)
    for index, feature in enumerate(ids):
        indices[feature].append(index)
    duplicates = sorted(feature for feature, group in indices.items() if len(group) > 1)
    if not duplicates:
        return indices, []
    summary = f"Feature ids that occur more than once: {format_examples(duplicates)}"
    if rule == "refuse":
        message = f"{summary}. {_DUPLICATES_HINT}, or `feature_id` to another column."
        raise make_input_error("layer.repeated_features", message, file_name)
    for feature in duplicates:
        if rule == "drop":
            del indices[feature]
        elif rule == "first":
            del indices[feature][1:]
    action = {"drop": "All are left out", "first": "The first of each is kept"}.get(rule, f"Each is their {rule}")
    return indices, [Note(code="layer.repeated_features", message=f"{summary}. {action}.")]


def report_blank_ids(count: int, first_location: str, rule: str, file_name: str) -> Note:
    """Return a note on `count` features without an id, or raise `InputError` if `rule` is "refuse"."""
    summary = f"Features with no id: {count:,}, the first in {first_location}"
    if rule == "refuse":
        message = f"{summary}. {_DUPLICATES_HINT}, each of which excludes them, or `feature_id` to another column."
        raise make_input_error("layer.blank_features", message, file_name)
    return Note(code="layer.blank_features", message=f"{summary}. They are left out.")


def combine_duplicates(columns: Matrix, rule: str) -> Matrix:
    """Return the "mean" or "sum" of each row's observed values, independent of column order; NaN if it has none."""
    observed_counts = np.count_nonzero(~np.isnan(columns), axis=1)
    total = np.nansum(np.sort(columns, axis=1), axis=1, dtype=np.float64)
    divisor = np.where(observed_counts > 0, observed_counts if rule == "mean" else 1, np.nan)
    with np.errstate(over="ignore"):
        combined: Matrix = (total / divisor).astype(np.float32)
    return combined
