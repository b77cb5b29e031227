"""The protocol keys that select an analysis's variables from a cohort's layers."""

from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.record import Name, Proportion, Record

Alpha = Annotated[float, Field(ge=1e-12, le=0.5)]


class FeatureSelection(Record):
    """The features to take from one layer. A feature must meet every criterion, and `{}` selects all."""

    features: StringList = ()
    """Keep only the features with these ids."""
    prevalence: Proportion = 0
    """Keep features that are neither zero nor missing in at least this fraction of samples, before `transform`."""
    transform: Literal["log2p1", "clr", "log_cpm"] | None = None
    """`clr` for a composition, `log2p1` or `log_cpm`. It is applied to the whole layer, before any selection."""
    above: float | None = None
    """Binarise each feature after `transform`: 1 above this value, and 0 elsewhere."""
    most_variable: Annotated[int, Field(ge=1, strict=True)] | None = None
    """Of the remaining features, keep this many with the greatest variance after `transform` and `above`."""
    composition: bool | None = None
    """Whether the layer has relative abundances, which `network`, `ida` and `stress` analyse as log-ratios.

    By default, it is true for counts, proportions and their transforms `clr`, `log_cpm` and `log2p1`.
    """


class VariablesSpec(AnalysisSpec):
    cohort: Name
    """The name of the cohort to analyse."""
    variables: dict[Name, FeatureSelection] = Field(default_factory=dict)
    """The features to analyse, by layer; the layer `covariates` has the cohort's covariates.

    The default is every feature of every omics layer, and for `network` also the covariates.
    """

    learns_graph: ClassVar[bool] = False
    """If true, a sample needs every variable, and no variable may be determined by others."""

    def list_cohorts(self) -> tuple[str, ...]:
        return (self.cohort,)

    def find_conflicts(self, cohorts: Mapping[str, CohortSpec]) -> Iterator[str]:
        layers = cohorts[cohorts[self.cohort].like or self.cohort].layers
        for name in sorted(self.variables.keys() & layers.keys()):
            selection, layer = self.variables[name], layers[name]
            if selection.transform and (layer.transform or layer.scale in ("log2", "log10")):
                yield f"variables.{name} has a transform, but the layer is on a log scale already. Keep one"
            elif layer.transform == "clr" and (selection.prevalence or selection.above == 0):
                yield (
                    f'variables.{name} needs the layer\'s zeros, which its transform removes. Move transform = "clr" '
                    'to `variables`. If a benchmark needs it on the layer, declare a second cohort with task = "none"'
                )


class PcSearchSpec(VariablesSpec):
    """The keys of an analysis that runs the PC algorithm."""

    alpha: Alpha = 0.01
    """The significance level of each conditional independence test."""
    largest_set: Annotated[int, Field(ge=0, le=500, strict=True)] | None = None
    """The most variables that one test conditions on; by default unlimited. Set it if a graph exceeds `time_limit`."""

    learns_graph: ClassVar = True
