"""Records of the pathway analysis."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.schemas.input_files import Source, StringList
from omicfreeze.schemas.record import Count, Proportion, Record

Approach = Literal["gsea", "autoencoder"]
Universe = Literal["large", "annotated"]
Variant = Literal["all", "small", "medium", "large", "without_outliers"]

FALSE_DISCOVERY_RATE = 0.05
SIZE_RANGES: dict[Variant, range] = {"small": range(1, 10), "medium": range(10, 50), "large": range(50, 2**62)}
"""The number of measured genes that a pathway has in each size variant."""


class PathwayScope(Record):
    cohort: str
    approach: Approach
    universe: Universe


class PathwayTestRow(PathwayScope):
    """`run/mechanisms/NAME.tests.parquet`: each pathway's score, and its p-value from permuted labels."""

    pathway: str
    genes: Count
    score: float | None
    p: Proportion


class PathwayListRow(PathwayScope):
    """`run/mechanisms/NAME.lists.parquet`: the members of each list. Permutation 0 is the real outcome."""

    variant: Variant
    permutation: Count
    pathway: str


class PathwayNullRow(PathwayScope):
    """`run/mechanisms/NAME.nulls.parquet`: how many pathways each permutation of the labels would have discovered."""

    discoveries: Count


class PathwayRow(PathwayScope):
    """`results/pathways.csv`. Rank 1 has the score furthest from zero. A positive score is higher in cases."""

    pathway: str
    rank: Count
    score: float | None
    p_adjusted: Proportion
    """By Benjamini and Hochberg, within the cohort, approach and universe."""
    genes: Count
    """The number of its genes that are measured and not constant."""
    analysis: str


class PathwayDiscoveryRow(PathwayScope):
    """`results/pathway_discoveries.csv`: the pathways with `p_adjusted` under 0.05."""

    pathways: Count
    discoveries: Count
    false_alarms: Proportion
    """The fraction of permutations with any discovery, which is the false discovery rate under the global null."""
    analysis: str


class PathwaySimilarityRow(Record):
    """`results/pathway_similarity.csv`: the Sørensen similarity of one approach's lists in the cohorts `a` and `b`."""

    approach: Approach
    universe: Universe
    variant: Variant
    a: str
    b: str
    similarity: Proportion
    permuted: Proportion
    """The mean over all pairs of lists from permuted labels."""
    analysis: str


class PathwaysSpec(AnalysisSpec):
    """Gene sets ranked by GSEA and by an autoencoder, and compared between cohorts. It needs the `pathways` extra."""

    kind: Literal["pathways"]
    """Selects pathway analysis."""
    cohorts: Annotated[StringList, Field(min_length=1, max_length=20)]
    """Up to 20 cohorts with the same outcome. With only one, there is no comparison between cohorts."""
    gene_sets: Source
    """A GMT file, plain or compressed. Its gene sets are copied into the freeze."""
    layers: StringList = ()
    """The layers whose feature ids are genes, on a logarithmic scale. The default is every omics layer."""
    ignore_case: bool = False
    """Whether to match gene names in any letter case, such as `Ifi27` to `IFI27`."""
    universes: Annotated[tuple[Universe, ...], Field(min_length=1, max_length=2)] = ("large", "annotated")
    """`large` tests the pathways with ten or more measured genes, and `annotated` those with at least one."""
    top: Annotated[int, Field(ge=1, le=200, strict=True)] = 20
    """The number of pathways in each list that is compared between cohorts, up to 200."""
    permutations: Annotated[int, Field(ge=100, le=10_000, strict=True)] = 1000
    """The number of label permutations from which the p-values are computed."""
    baselines: Annotated[int, Field(ge=1, le=100, strict=True)] = 5
    """How many of those permutations also get lists, for the baseline of similarity between cohorts."""

    sealed_tables: ClassVar = {"tests": PathwayTestRow, "lists": PathwayListRow, "nulls": PathwayNullRow}
    result_tables: ClassVar = {
        "pathways": PathwayRow,
        "pathway_discoveries": PathwayDiscoveryRow,
        "pathway_similarity": PathwaySimilarityRow,
    }

    def list_cohorts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.cohorts))
