"""Select a plug-in's parameters from a grid, on the frozen inner folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.comparators.interface import Method, Model, NonEstimableError, Rows, TrainingSet
from omicfreeze.comparators.operators.graph import Operator
from omicfreeze.comparators.preprocessing.pipeline import select_nested_training_set
from omicfreeze.tasks import Task

type Grid = Mapping[str, Sequence[Any]]


def list_candidates(grid: Grid) -> list[dict[str, Any]]:
    """Return every combination of the values in `grid`. The last parameter by name varies fastest."""
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in product(*(grid[name] for name in names))]


def _sum_losses(task: Task, y: Floats, prediction: Floats) -> float:
    """For survival, count the discordant pairs, because a plug-in's risk need not be a log hazard ratio."""
    if not task.is_censored:
        return len(y) * task.compute_loss(y, prediction)
    time, risk = y[:, 0], prediction[:, 0]
    return float(sum((1 + np.sign(risk[time > time[row]] - risk[row])).sum() / 2 for row in np.flatnonzero(y[:, 1])))


@dataclass(frozen=True, eq=False)
class TunedModel:
    model: Model
    selection: dict[str, float]

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count

    @property
    def details(self) -> Mapping[str, float]:
        return {**self.model.details, **self.selection}

    def predict(self, rows: Rows) -> Floats:
        return self.model.predict(rows)

    def export_operator(self) -> Operator:
        return self.model.export_operator()


@dataclass(frozen=True)
class GridSearch:
    grid: Grid
    build_candidate: Callable[[Mapping[str, Any]], Method]

    def _compute_fold_losses(self, training: TrainingSet, fold: int) -> list[float]:
        """Return the loss of each candidate on `fold`. A fold that cannot be fitted gives no evidence."""
        held_out = training.inner_folds == fold
        nested, rows = select_nested_training_set(training, ~held_out, fold), training.rows.take(held_out)
        methods = map(self.build_candidate, candidates := list_candidates(self.grid))
        try:
            return [
                _sum_losses(training.task, training.y[held_out], each.fit(nested).predict(rows)) for each in methods
            ]
        except NonEstimableError:
            return [0.0] * len(candidates)

    def fit(self, training: TrainingSet) -> TunedModel:
        folds = np.unique(training.inner_folds).tolist()
        losses = np.sum([self._compute_fold_losses(training, fold) for fold in folds], axis=0)
        best = list_candidates(self.grid)[int(np.nan_to_num(losses, nan=np.inf).argmin())]
        selection = {}
        for name, value in best.items():
            is_numeric = all(isinstance(item, int | float) for item in self.grid[name])
            selection[f"grid:{name}" if is_numeric else f"grid_index:{name}"] = float(
                value if is_numeric else self.grid[name].index(value)
            )
        return TunedModel(self.build_candidate(best).fit(training), selection)
