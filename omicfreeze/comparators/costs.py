"""Estimates of a method's run time and memory. The methods' constants were measured on a 2.2 GHz AMD EPYC core."""

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Cost:
    """The cost of one computation on a training set. Methods that declare equal costs share the computation."""

    name: str
    layers: tuple[str, ...]
    fixed_seconds: float
    """The time that does not depend on the number of outcomes."""
    seconds_per_outcome: float
    memory_bytes: float = 0
    """The size of the result, which stays cached beside the training rows."""
    scratch_bytes: float = 0
    """The additional memory that is freed when the computation ends."""


@dataclass(frozen=True)
class TrainingShape:
    """The dimensions of the training set that a method receives."""

    row_count: float
    widths: Mapping[str, int]
    output_count: int
    complete: bool
    """Whether the cohort has no missing value."""

    @property
    def feature_count(self) -> int:
        return sum(self.widths.values())

    @property
    def cell_count(self) -> float:
        return self.row_count * self.feature_count

    @property
    def rank(self) -> float:
        return min(self.row_count, self.feature_count)

    @property
    def is_primal(self) -> bool:
        return self.feature_count < self.row_count

    def split_by_layer(self) -> list[TrainingShape]:
        return [replace(self, widths={layer: width}) for layer, width in self.widths.items()]

    def replace_feature_count(self, count: float) -> TrainingShape:
        return replace(self, widths={"": int(count)})

    def make_cost(
        self,
        name: str,
        fixed_seconds: float,
        seconds_per_outcome: float,
        memory_bytes: float = 0,
        scratch_bytes: float = 0,
    ) -> Cost:
        return Cost(name, tuple(self.widths), fixed_seconds, seconds_per_outcome, memory_bytes, scratch_bytes)
