"""The base class of each kind's `compute` module, and the inputs that it receives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from omicfreeze.analyses.catalogue import import_kind_module
from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import CohortSummary, Note
from omicfreeze.store import layout
from omicfreeze.streams import RandomStream

if TYPE_CHECKING:
    from omicfreeze.registry.fetching import LocatedSource


type UnitKey = tuple[str | int | float, ...]
"""Identifies a unit within its analysis."""
type SourceFiles = Mapping[str, LocatedSource]
"""The source files that an analysis declares, by protocol key."""


@dataclass(frozen=True)
class CohortData:
    """All samples of a cohort, without their ids. The arrays in `layers` are read-only."""

    summary: CohortSummary
    layers: Mapping[str, Matrix]
    features: Mapping[str, tuple[str, ...]]
    y: Floats
    groups: Ints
    batches: Ints

    def resolve_layers(self, names: Collection[str], key: str = "layers") -> list[str]:
        """Return the sorted `names` that the protocol's `key` lists, or all omics layers if `names` is empty."""
        require_layers(key, names, self.layers)
        return sorted(set(names) or (name for name, layer in self.summary.layers.items() if layer.role == "omics"))


def require_layers(key: str, names: Iterable[str], valid_layers: Collection[str]) -> None:
    for name in (name for name in names if name not in valid_layers):
        suggestion = suggest_closest(name, valid_layers) or f" Valid layers: {', '.join(sorted(valid_layers))}."
        message = f"`{key}` names {name!r}, which is not a layer of this analysis.{suggestion}"
        raise make_input_error("protocol.unknown_layer", message, layout.PROTOCOL_FILE)


@dataclass(frozen=True)
class PreparedResource:
    """The output of `Analysis.prepare_resource`."""

    resource: Any = None
    """JSON data that is frozen, and that units and aggregation read, such as parsed gene sets or selected variables."""
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class UnitInputs:
    cohorts: Mapping[str, CohortData]
    resource: Any
    stream: RandomStream
    """Derived from the seed and the analysis name, and identical for all its units."""


class Analysis[Spec: AnalysisSpec](ABC):
    """The computation of one `[mechanisms.NAME]` table, whose settings are `spec`."""

    def __init__(self, spec: Spec, *, adjusts_confounders: bool = True) -> None:
        self.spec = spec
        self.adjusts_confounders = adjusts_confounders
        """Whether `prepare_resource` registers the adjustments for batches and compositions, which units then read.

        It is false only to check the resource of a study that was frozen without the procedure `confounding`.
        """

    @property
    def libraries(self) -> Mapping[str, str]:
        """The extra that installs each optional distribution that the units import. Their versions are frozen."""
        return {}

    def prepare_resource(self, cohorts: Mapping[str, CohortData], files: SourceFiles) -> PreparedResource:
        """Parse and validate the inputs before the freeze, without fitting anything.

        Parameters
        ----------
        cohorts
            The cohorts of `spec.list_cohorts()`, by name.
        files
            The files of `spec.get_sources()`, by protocol key.

        Raises
        ------
        InputError
            If the analysis cannot run on these inputs.
        """
        return PreparedResource()

    @abstractmethod
    def list_units(self, resource: Any) -> dict[UnitKey, float]:
        """Return the key of each unit for the frozen `resource`, with its estimated seconds on one core.

        A unit should take between a second and a minute.
        """

    @abstractmethod
    def run_unit(self, key: UnitKey, inputs: UnitInputs) -> Iterable[Record]:
        """Compute the unit `key`, and return rows of the record types in `spec.sealed_tables`.

        Raises
        ------
        NonEstimableError
            If `inputs` leave nothing to estimate.
        """


def split_into_units(
    draw_count: int, draws_per_unit: int, seconds_per_draw: float, *name: str | int | float
) -> dict[UnitKey, float]:
    """Split `draw_count` draws into units, and return their seconds by the key `(*name, start, stop)`."""
    ranges = (range(start, min(start + draws_per_unit, draw_count)) for start in range(0, draw_count, draws_per_unit))
    return {(*name, draws.start, draws.stop): seconds_per_draw * len(draws) for draws in ranges}


def get_draw_range(key: UnitKey) -> range:
    return range(int(key[-2]), int(key[-1]))


def create_analysis(spec: AnalysisSpec, *, adjusts_confounders: bool = True) -> Analysis[Any]:
    analysis_class: type[Analysis[Any]] = import_kind_module(spec.kind, "compute").ANALYSIS
    return analysis_class(spec, adjusts_confounders=adjusts_confounders)
