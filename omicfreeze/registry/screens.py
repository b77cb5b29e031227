"""Read the sources of a screen once, and select the rows of each of its cohorts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from omicfreeze.arrays import Ints
from omicfreeze.errors import make_input_error
from omicfreeze.readers.labels import encode_levels
from omicfreeze.registry.cohort import LayerPool, ScreenLink, hash_matrix
from omicfreeze.registry.identity_checks import is_subject_name, read_subject_columns
from omicfreeze.registry.layers import MatchedLayer, align_layer
from omicfreeze.registry.sample_reading import read_samples
from omicfreeze.registry.sample_table import OpenedSource, SampleTable, reject_published_ids
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.screens import ScreenMember
from omicfreeze.schemas.summaries import FlowStep, Note
from omicfreeze.transforms import apply_transform

MIN_POOL_USE = 2
"""The mean number of cohorts per sample from which the cohorts of a screen refer to one copy of each layer."""


class ScreenReader:
    """The sample table and the layers of the table `spec`, which declares many cohorts.

    Layers are read for the whole declaration, so no outcome of the screen is a feature of any of its cohorts.
    """

    def __init__(self, spec: CohortSpec, open_source: Callable[[str], OpenedSource]) -> None:
        self.spec, self.open_source = spec, open_source
        self.table = read_samples(spec, open_source)
        reject_published_ids(self.table, spec)
        self.outcome_columns = {
            name: self.table.get_column(name) for name in (spec.outcome.columns if spec.outcome else ())
        }
        self.rows_by_value = self.split_rows(spec.for_each) if spec.for_each else {}
        if self.outcome_columns:  # So that a layer may repeat a sample that no cohort has.
            cells = [column.cells for column in self.outcome_columns.values()]
            is_labelled = [any(column[row] for column in cells) for row in self.table.rows]
            self.table.filter_rows(np.array(is_labelled), "every outcome column is blank")
        self.layers: dict[str, MatchedLayer] = {}
        self._shared: tuple[object, dict[Any, Any]] = None, {}

    def split_rows(self, name: str) -> dict[str, list[int]]:
        """Return the rows of each value of the column `name`, and drop those in which it is blank."""
        if is_subject_name(name) and not (self.spec.public or self.table.is_frozen):
            message = (
                f"The column {name!r} may name people, but the values of `for_each` are published as cohort names."
            )
            raise make_input_error("samples.identifying", f"{message} Use a column of other labels.")
        cells = self.table.get_cells(name)
        self.table.filter_rows(np.array([bool(cell) for cell in cells]), f"{name} is blank")
        if (blank_count := cells.count("")) and not self.table.is_frozen:
            message = f"{blank_count:,} rows have no value for {name!r}, and are in no cohort."
            self.table.notes.append(Note(code="screen.blank_value", message=message, warning=True))
        values, codes = encode_levels(self.table.get_cells(name))
        rows: list[list[int]] = [[] for _ in values]
        for row, code in zip(self.table.rows, codes.tolist(), strict=True):
            rows[code].append(row)
        return dict(zip(values, rows, strict=True))

    def set_layers(self, layers: dict[str, MatchedLayer]) -> None:
        for layer in layers.values():
            layer.table.values.flags.writeable = False  # `align_layer` then copies them before any change.
        self.layers = layers

    def select_member(self, member: ScreenMember, spec: CohortSpec) -> SampleTable:
        """Return the table with the rows of `member`, and without the outcome columns that its `spec` does not use."""
        table = self.table
        other_names = {column.name for column in self.outcome_columns.values()}
        other_names -= {table.get_column(name).name for name in spec.used_columns}
        flow, rows = list(table.flow), table.rows
        if self.spec.for_each:
            rows = self.rows_by_value.get(member.value or "", [])
            if dropped := len(table.rows) - len(rows):
                reason = f"{self.spec.for_each} is not {member.value}"
                flow.append(FlowStep(reason=reason, dropped=dropped, remaining=len(rows)))
        return replace(
            table,
            rows=rows,
            columns=[column for column in table.columns if column.name not in other_names],
            flow=flow,
            notes=[note for note in table.notes if table.note_columns.get(note.message) not in other_names],
        )

    @cached_property
    def subject_columns(self) -> dict[str, list[str]]:
        return read_subject_columns(self.table, self.spec, self.open_source("samples"))

    @cached_property
    def _pooled(self) -> tuple[LayerPool | None, Ints]:
        """The transformed layers of the screen's distinct samples, and each table row's index among those."""
        assert self.spec.group
        table, rows = self.table, np.array(self.table.rows)
        groups = encode_levels(table.get_cells(self.spec.group))[1]
        keys = np.column_stack([groups, *(layer.sample_indices[rows] for layer in self.layers.values())])
        codes = np.zeros(len(rows), dtype=np.int64)
        for key in keys.T:  # Much faster than `np.unique` along an axis.
            first, codes = np.unique(codes * (key.max() + 2) + key + 1, return_index=True, return_inverse=True)[1:]
        pool_rows = np.full(len(table.ids), -1, dtype=np.int64)
        order = np.argsort(first)  # By id, as in a cohort.
        pool_rows[rows], first = np.argsort(order)[codes], first[order]
        if len(rows) * max(len(self.outcome_columns), 1) < MIN_POOL_USE * len(first):
            return None, pool_rows
        distinct = replace(table, rows=rows[first].tolist(), notes=[])
        layers = {
            name: apply_transform(align_layer(distinct, name, self.layers[name], layer)[0], layer.transform)
            for name, layer in self.spec.layers.items()
        }
        file_indices = {name: layer.sample_indices[distinct.rows] for name, layer in self.layers.items()}
        digests = {name: hash_matrix(values) for name, values in layers.items()}
        return LayerPool(layers, digests, groups[first], file_indices), pool_rows

    def link_member(self, table: SampleTable) -> ScreenLink:
        """Relate the final rows of a member's `table` to the screen, and to the previous member if it had the same."""
        pool, pool_rows = self._pooled
        rows = pool_rows[table.rows]
        if self._shared[0] != (key := (rows.tobytes(), table.get_cells(table.id_column))):
            self._shared = key, {}
        return ScreenLink(pool, rows, self._shared[1])
