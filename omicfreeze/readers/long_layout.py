"""Detect a long table whose layer does not declare the key `value`."""

import numpy as np

from omicfreeze.errors import make_input_error
from omicfreeze.readers.axes import Axes
from omicfreeze.readers.grid import Grid
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.layers import Layer

_MAX_COLUMN_COUNT = 50
_MAX_SAMPLED_ROWS = 20_000


def resolve_long_layout(grid: Grid, axes: Axes, layer: Layer) -> dict[str, object]:
    """Return the layer keys that pivot `grid` if it is a long table, or else none. Raise `InputError` if ambiguous.

    A table is long if its sample ids repeat, and a text column tells the rows of a sample apart.
    """
    ids, names = axes.samples.labels, grid.table.columns
    if axes.orientation != "samples_in_rows" or len(names) > _MAX_COLUMN_COUNT or len(set(ids)) * 1.5 > len(ids):
        return {}
    text_columns = np.intersect1d(grid.find_text_columns(), axes.features.indices).tolist()
    numeric_names = [names[column] for column in axes.features.indices if not np.isnan(grid.numbers[:, column]).all()]
    # Sample whole samples, because the file may be sorted by feature.
    sampled_ids = set(sorted(set(ids))[:: len(ids) // _MAX_SAMPLED_ROWS + 1])
    feature_names = []
    for column in text_columns:
        labels = grid.get_labels(column)
        pairs = [pair for pair in zip(ids, labels, strict=True) if pair[0] in sampled_ids]
        is_key = len(set(pairs)) >= 0.9 * len(pairs) and len(set(labels)) * 1.5 <= len(labels)
        if is_key and names[column] not in numeric_names:
            feature_names.append(names[column])
    if layer.feature_id in feature_names:
        feature_names = [layer.feature_id]
    if not feature_names or not numeric_names:
        return {}
    key_columns = np.setdiff1d(np.arange(len(names)), axes.features.indices).tolist()
    key = layer.id or next(names[column] for column in key_columns if grid.get_labels(column) == ids)
    if len(feature_names) == len(numeric_names) == 1:
        return {"id": key, "feature_id": feature_names[0], "value": numeric_names[0]}
    message = (
        f"has several rows per sample. If it is a long table, with one row per measurement, set `id` to {key!r}, "
        f"`feature_id` to the column that names the features ({format_examples(feature_names)}) and `value` to the "
        f"column of measurements ({format_examples(numeric_names)}). If its rows are different samples, such as "
        "visits, list the columns that identify them as `id`, here and in the sample table."
    )
    raise make_input_error("layer.long_table", message, grid.table.file_name)
