"""Work units, and the batches in which they are sent to a worker. Workers import this module, so it stays light."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.store.units import UnitStore
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

type UnitId = tuple[str | int, ...]
"""The values of `Workload.id_columns` that identify the rows of a unit in the sealed tables."""


def read_features(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the feature names of each layer from the layer cache file `path`."""
    return {name: tuple(ids) for name, ids in json.loads(path.read_bytes()).items()}


@dataclass(frozen=True)
class Unit:
    """The smallest amount of work that is checkpointed."""

    key: str
    """The digest of every input of the unit, so that a stored result is reused only for identical inputs."""
    id: UnitId
    estimated_seconds: float


@dataclass(frozen=True)
class FatalFailure:
    """A timeout or crash that terminated the worker process, and is attributed to the method."""

    permutation: int
    """The index of the failed fit, or the number of fits during scrambling, or one more during a learning curve."""
    code: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class UnitBatch[UnitType: Unit](ABC):
    """Units that one worker executes together."""

    store: UnitStore
    time_limit: float
    units: tuple[UnitType, ...]
    fatal_failures: dict[str, FatalFailure] = field(default_factory=dict)
    sharing_key: str = ""
    """If set, batches with the same key have the same outcome-free inputs, and are executed in succession."""

    entry_point: ClassVar[str]
    """`MODULE:FUNCTION` that takes the batch and the worker's `Watchdog`, and stores the result of each unit."""

    def select_pending(self) -> Self:
        """Return a copy with only the units that have no stored result."""
        return replace(self, units=tuple(unit for unit in self.units if self.store.read_unit(unit.key) is None))

    @abstractmethod
    def describe_unit(self, unit: UnitType) -> str:
        """Return a noun phrase that identifies `unit` in an error message."""


@dataclass(frozen=True)
class FitUnit(Unit):
    """The fits of one method on one training set: for the observed outcome and for each permutation."""

    method: MethodSpec
    has_importance: bool
    training_shares: tuple[float, ...] = ()
    """The fractions of the training groups on which the method is refitted, for a learning curve."""


@dataclass(frozen=True)
class RowSubset:
    """The training rows or the held-out rows of a split."""

    layers: dict[str, Path]
    rows: Ints
    groups: Ints
    batches: Ints
    outcomes: Floats
    """Indexed by `[permutation, row]`. Permutation 0 is the observed outcome."""

    def select_rows(self, rows: Ints, outcome_count: int) -> RowSubset:
        outcomes = self.outcomes[:outcome_count, rows]
        return RowSubset(self.layers, self.rows[rows], self.groups[rows], self.batches[rows], outcomes)


@dataclass(frozen=True, kw_only=True)
class FitBatch(UnitBatch[FitUnit]):
    """Units of one training set that share its preprocessing."""

    study: Path
    cohort: str
    repeat: int
    fold: int
    training: RowSubset
    test: RowSubset
    inner_folds: Ints
    features_path: Path
    complete_features: bool
    task: Task
    stream: RandomStream

    entry_point = "omicfreeze.execution.fit_worker:execute_fit_batch"

    def describe_unit(self, unit: FitUnit) -> str:
        return f"{unit.method.name} in cohort {self.cohort!r}, repeat {self.repeat}, fold {self.fold}"
