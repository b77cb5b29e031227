"""The fitted form of a preprocessing step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Ints, Matrix
from omicfreeze.comparators.interface import Rows, make_read_only
from omicfreeze.comparators.operators.graph import (
    Constant,
    Operator,
    ReadLayer,
    SelectColumns,
    replace_layers,
)


@dataclass(frozen=True, eq=False)
class LayerTransform:
    layer: str
    features: tuple[str, ...]
    """The names of the output features."""
    operator: Operator
    """Computes the output. An all-NaN row must stay all-NaN."""
    adjust_batches: Callable[[Rows], Matrix] | None = None
    """Replaces `operator` in a study, where a sample may belong to a training batch."""

    def apply(self, rows: Rows) -> Rows:
        """Return `rows` with only the transformed layer."""
        values = make_read_only((self.adjust_batches or self.operator)(rows))
        return Rows({self.layer: values}, {self.layer: self.features}, rows.timer, rows.batches)


def make_column_selector(rows: Rows, layer: str, columns: Ints) -> LayerTransform:
    """Return a transform that selects `columns`. If there are none, every sample lacks the layer."""
    if not len(columns):
        return LayerTransform(layer, ("",), Constant(np.full(1, np.nan, np.float32)))
    features = tuple(rows.features[layer][column] for column in columns)
    return LayerTransform(layer, features, SelectColumns(ReadLayer(layer), columns))


def export_chain(chain: Sequence[LayerTransform], output: Operator) -> Operator:
    """Return `output` on the layers that result from applying `chain` in order."""
    for transform in reversed(chain):
        output = replace_layers(output, {transform.layer: transform.operator})
    return output
