"""Linear models on features that are derived without the outcome, and so shared by all permutations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import NonEstimableError, Rows, TrainingSet
from omicfreeze.comparators.linear.basis import estimate_basis_cost
from omicfreeze.comparators.linear.ridge import LinearModel, estimate_tuning_seconds, get_tuned_ridge
from omicfreeze.comparators.operators.arithmetic import (
    IsMissing,
)
from omicfreeze.comparators.operators.graph import (
    Concatenate,
    Operator,
    ReadLayer,
    SelectColumns,
    replace_layers,
)
from omicfreeze.comparators.scaling import get_moments


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """A fitted map from rows to derived features."""

    extract: Callable[[Rows], Matrix]
    export_operator: Callable[[], Operator]
    """Returns a graph that computes `extract`."""
    parameter_count: int = 0
    details: Mapping[str, float] = field(default_factory=dict)

    def transform_rows(self, rows: Rows) -> Rows:
        return rows.get_or_compute(self, lambda: Rows({"derived": self.extract(rows)}, timer=rows.timer))


@dataclass(frozen=True, eq=False)
class DerivedFeatureModel:
    extractor: FeatureExtractor
    linear: LinearModel

    @property
    def parameter_count(self) -> int:
        return self.extractor.parameter_count + self.linear.parameter_count

    @property
    def details(self) -> Mapping[str, float]:
        return {**self.linear.details, **self.extractor.details}

    def predict(self, rows: Rows) -> Floats:
        return self.linear.predict(self.extractor.transform_rows(rows))

    def export_operator(self) -> Operator:
        return replace_layers(self.linear.export_operator(), {"derived": self.extractor.export_operator()})


def fit_on_derived_features(
    name: str, fit_extractor: Callable[[Rows], FeatureExtractor], training: TrainingSet
) -> DerivedFeatureModel:
    rows = training.rows
    extractor = rows.get_or_compute((name, *rows.layers), partial(fit_extractor, rows))
    derived = training.replace_rows(extractor.transform_rows(rows), extractor)
    return DerivedFeatureModel(extractor, get_tuned_ridge(derived).model)


def _fit_missingness_indicators(rows: Rows) -> FeatureExtractor:
    """Fit indicators of the features that are missing in some, but not all, training samples."""
    counts = {name: get_moments(rows, name)[0] for name in rows.layers}
    columns = {name: np.flatnonzero((count > 0) & (count < len(rows))) for name, count in counts.items()}
    if not any(map(len, columns.values())):
        raise NonEstimableError("the training samples do not differ in which values are missing")
    # The indicators have one byte per cell. Scaling converts one block at a time to float32.
    indicators = Concatenate(
        tuple(SelectColumns(IsMissing(ReadLayer(name)), indices) for name, indices in columns.items() if len(indices))
    )
    return FeatureExtractor(indicators, lambda: indicators)


class MissingnessOnly:
    """The linear model on missingness indicators only."""

    def fit(self, training: TrainingSet) -> DerivedFeatureModel:
        return fit_on_derived_features("indicators", _fit_missingness_indicators, training)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        if shape.complete:
            return []
        # The indicators' rank is unknown. It is small if whole layers are missing, and the basis then has few axes.
        basis = estimate_basis_cost(shape, "missingness")
        return [
            replace(
                basis, fixed_seconds=basis.fixed_seconds / 2, seconds_per_outcome=estimate_tuning_seconds(shape) / 3
            )
        ]
