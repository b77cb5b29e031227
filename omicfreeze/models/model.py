"""A fitted model, independent of its study."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.operators.graph import Operator, list_operators, predict_in_blocks
from omicfreeze.schemas.models import ModelHeader
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task, get_task

PROBE_SAMPLE_COUNT = 8


@dataclass(frozen=True, eq=False)
class FittedModel:
    header: ModelHeader
    output: Operator
    moments: Mapping[str, Floats]
    """For each layer, the training mean and standard deviation of each feature, with shape (2, features)."""

    @property
    def task(self) -> Task:
        return get_task(self.header.task, len(self.header.classes))

    @cached_property
    def operators(self) -> list[Operator]:
        return list_operators(self.output)

    @property
    def executes_code(self) -> bool:
        return any(operator.executes_code for operator in self.operators)

    def predict_values(self, layers: Mapping[str, Matrix]) -> Floats:
        """Predict from the transformed values of every layer in `header.layers`."""
        return predict_in_blocks(self.output, layers)

    def make_probe_layers(self) -> dict[str, Matrix]:
        """Return synthetic samples that depend only on `moments`. Files store their predictions: never change them."""
        layers = {}
        for name, (mean, deviation) in self.moments.items():
            offsets = 3 * RandomStream("probe", name).draw_uniform((PROBE_SAMPLE_COUNT, len(mean))) - 1.5
            layers[name] = (mean + deviation * offsets).astype(np.float32)
        return layers
