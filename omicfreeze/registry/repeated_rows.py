"""Collapse the rows of a sample table that share an id and agree in everything that the cohort uses."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from omicfreeze.errors import make_input_error
from omicfreeze.readers.labels import make_label_key
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.layers import MatchedLayer
from omicfreeze.registry.sample_table import SampleTable
from omicfreeze.schemas.cohorts import CohortSpec


def collapse_repeated_rows(table: SampleTable, spec: CohortSpec, layers: Mapping[str, MatchedLayer]) -> None:
    """Keep the first row of each id. Raise `InputError` if its rows differ, here or in a joined table."""
    if conflicts := [row for row in table.rows if row in table.join_conflicts]:
        file, name = table.join_conflicts[conflicts[0]]
        raise make_input_error(
            "ids.repeated",
            f"{len(conflicts)} samples ({format_examples([table.ids[row] for row in conflicts])}) match several rows "
            f"that differ, the first in the column {name!r}. Give the join a key of several columns in `id` and `on`, "
            "or select one row of each with `where`.",
            file,
        )
    rows_by_id = defaultdict(list)
    for row in table.rows:
        rows_by_id[table.ids[row]].append(row)
    repeated = {sample_id: rows for sample_id, rows in rows_by_id.items() if len(rows) > 1}
    for name in spec.used_columns:
        cells = table.get_column(name).cells
        ids = [key for key, rows in repeated.items() if len({make_label_key(cells[row]) for row in rows}) > 1]
        _reject_differing_rows(table, ids, f"the column {name!r}")
    for name, layer in layers.items():
        ids = [key for key, rows in repeated.items() if not _has_equal_values(layer, rows)]
        _reject_differing_rows(table, ids, f"the layer {name!r}")
    is_first = np.array([rows_by_id[table.ids[row]][0] == row for row in table.rows])
    table.filter_rows(is_first, "repeats another row of its id")


def _has_equal_values(layer: MatchedLayer, rows: list[int]) -> bool:
    indices = np.unique(layer.sample_indices[rows])
    if len(indices) == 1 or indices[0] < 0:
        return len(indices) == 1
    first, *others = layer.table.values[indices][:, layer.is_measurement]
    return all(np.array_equal(first, other, equal_nan=True) for other in others)


def _reject_differing_rows(table: SampleTable, ids: list[str], location: str) -> None:
    if ids:
        raise make_input_error(
            "ids.repeated",
            f"{len(ids)} ids of the column {table.id_column!r} are on several rows that differ in {location} "
            f"({format_examples(ids)}). Give as `id` the columns that together identify a sample, as in "
            'id = ["subject", "visit"], or select one row of each with `where`.',
            table.file_name,
        )
