"""Bound the memory that the graph of an untrusted model file can request."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

import numpy as np

from omicfreeze.comparators.operators.graph import Operator, ReplaceLayers, Scope, Values

BASE_COLUMN_COUNT, COLUMNS_PER_FILE_BYTE = 2**22, 8
MIN_OPERATOR_COLUMNS = 32
"""The least charge for one evaluation, which bounds the number of evaluations."""


class ColumnBudget:
    """The number of columns that the operators of a model file of `file_size` bytes may compute in total."""

    def __init__(self, file_size: int) -> None:
        self.limit = self.remaining = BASE_COLUMN_COUNT + COLUMNS_PER_FILE_BYTE * file_size

    def charge_columns(self, column_count: int) -> None:
        self.remaining -= max(column_count, MIN_OPERATOR_COLUMNS)
        if self.remaining < 0:
            raise ValueError(f"its graph computes over {self.limit:,} values per sample")


def _iter_arrays(operator: Operator) -> Iterator[Values]:
    for value in (getattr(operator, field.name) for field in fields(operator)):
        yield from (item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, np.ndarray))


class BoundedScope(Scope):
    """Charges `budget` with an upper bound of each operator's columns, before the operator allocates them."""

    def __init__(self, layers: Mapping[str, Values], row_count: int, budget: ColumnBudget) -> None:
        super().__init__(layers, row_count)
        self.budget = budget

    def replace_layers(self, replacements: Mapping[str, Values]) -> Scope:
        return BoundedScope({**self.layers, **replacements}, self.row_count, self.budget)

    def compute_operator(self, operator: Operator) -> Values:
        inputs = operator.replacements if isinstance(operator, ReplaceLayers) else operator.iter_inputs()
        widths = [self.evaluate(source).shape[1] for source in inputs]
        lengths = [max(array.shape, default=0) for array in _iter_arrays(operator)]
        self.budget.charge_columns(sum(widths) + sum(lengths) + operator.count_workspace_columns())
        values = super().compute_operator(operator)
        if values.ndim != 2 or len(values) != self.row_count:
            raise ValueError(f"an operator gives the shape {values.shape} for {self.row_count} samples")
        return values
