"""The model without features, which is the baseline of the question whether a layer predicts at all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.operators.graph import Constant, Operator


@dataclass(frozen=True, eq=False)
class ConstantModel:
    baseline: Floats
    details: Mapping[str, float] = field(default_factory=dict)

    @property
    def parameter_count(self) -> int:
        return len(self.baseline)

    def predict(self, rows: Rows) -> Floats:
        return np.tile(self.baseline, (len(rows), 1))

    def export_operator(self) -> Operator:
        return Constant(self.baseline)


class InterceptOnly:
    def fit(self, training: TrainingSet) -> ConstantModel:
        return ConstantModel(training.task.compute_baseline(training.y))

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        return [shape.make_cost("intercept", 0, 1e-5)]
