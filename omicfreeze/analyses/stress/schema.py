"""The protocol record and tables of `stress`: learn graphs, perturb the data, and learn them again."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from omicfreeze.analyses.causal.schema import Edge, GraphEdgeRow, GraphText, SealedGraph
from omicfreeze.analyses.schema import SettingGrid
from omicfreeze.analyses.variables.schema import PcSearchSpec
from omicfreeze.schemas.input_files import Source, StringList
from omicfreeze.schemas.record import Count, Proportion, Record

Learner = Literal["pc", "fci", "linear_sem", "nonlinear_sem", "glasso"]
Attack = Literal["confounding", "temporal", "structural"]
ALL_LAYERS, RESAMPLING = "all", "resampling"
CONSERVATIVE_GRAPH, REFERENCE_GRAPH, REFERENCE_CLASS = "firm", "reference", "reference_class"
"""The `learner` values of the additional graphs in the sealed table `graphs`."""


class SealedRelearning(Record):
    """One learner's result on one attacked or resampled data set. A data set that gave no graph has no row."""

    learner: Learner
    attack: Literal[Attack, "resampling"]
    layer: str
    strength: Proportion
    data_set: Count
    graph: GraphText
    correlation_change: float
    effect_change: float


class SealedPair(Record):
    """Two variables in the working graph's order, conditioned on the other parents of the later one."""

    earlier: Count
    later: Count
    joined: bool
    given: Annotated[str, Field(pattern=r"^([0-9]+( |$))*$")]
    partial_correlation: float
    bend_share: Proportion
    """The partial R² of the earlier variable's spline terms, beyond its linear term."""
    bend_freedom: Count
    """The degrees of freedom of the spline terms."""
    used_freedom: Count
    """The degrees of freedom of the linear term and the conditioning variables."""


class Estimate(Record):
    model: Literal["linear", "nonlinear"]
    estimand: Literal["direct", "total"]
    estimate: float
    """The mean change of the effect, in standard deviations, per standard deviation of the cause."""


class SealedEquation(Estimate):
    cause: Count
    effect: Count
    given: Annotated[str, Field(pattern=r"^([0-9]+( |$))*$")]
    standard_error: float | None


class AttackRow(Record):
    """`results/attacks.csv`: differences from the results on the original data, averaged over the data sets."""

    learner: Learner
    attack: Attack
    layer: str
    strength: Proportion
    shd: float | None
    """The structural Hamming distance: the number of pairs whose edge is added, removed or reoriented."""
    shd_low: float | None
    shd_high: float | None
    """The central 95% interval over the data sets."""
    added: float | None
    removed: float | None
    reoriented: float | None
    correlation_change: float | None
    """The mean absolute change over all pairs."""
    effect_change: float | None
    """The mean absolute change over the original edges."""
    resampled_shd: float | None
    resampled_correlation_change: float | None
    resampled_effect_change: float | None
    data_sets: Count
    """The number of data sets that gave a graph."""
    analysis: str


class FragileEdgeRow(Edge):
    """`results/fragile_edges.csv`. A learner's edges rank by `evidence`, `against_order` and then `fragility`."""

    rank: Count
    fragility: float | None
    """The fraction of attacked data sets in which the edge is removed or reoriented."""
    lost: float | None
    confounding: float | None
    temporal: float | None
    structural: float | None
    hidden_cause: bool
    against_order: bool
    nonlinear: bool
    evidence: Count
    """The number of these flags with firm evidence. The learner's own arrow against the order does not count."""
    analysis: str


class IndependenceRow(Record):
    """`results/independence_tests.csv`: a test of every pair of variables, conditioned by the working graph."""

    earlier: str
    later: str
    joined: bool
    given: str
    partial_correlation: float
    p: float | None
    p_holm: float | None
    """Adjusted over the nonadjacent pairs, which the graph implies to be independent."""
    finding: Literal["consistent", "dependent", "unsupported", "against_order", "untested"]
    analysis: str


class EquationRow(Estimate):
    """`results/structural_effects.csv`: the working graph's edges, with cluster-robust 95% intervals."""

    low: float | None
    high: float | None
    cause: str
    effect: str
    adjustment: str
    analysis: str


class DistanceRow(Record):
    """`results/graph_distances.csv`: each learner's graph against the reference."""

    learner: Learner
    shd: Count
    shd_from_class: float | None
    """The distance from the equivalence class of the reference, if that is acyclic."""
    shared: Count
    missing: Count
    extra: Count
    reoriented: Count
    """The number of shared pairs whose edge differs from the reference's arrow."""
    analysis: str


class StressSpec(PcSearchSpec):
    """Learns graphs, attacks the data, and learns them again, to rank the edges that most need an experiment."""

    kind: Literal["stress"]
    """Selects the stress test, for up to 100 variables."""
    with_outcome: bool = False
    """Whether the cohort's outcome is one of the variables. Its layer is named `outcome`."""
    learners: SettingGrid[Learner] = ("glasso", "linear_sem", "nonlinear_sem", "pc")
    """The algorithms that learn a graph: PC, FCI, linear or non-linear structural equations, and the graphical lasso.
    `fci` needs the extra `causal`."""
    attacks: SettingGrid[Attack] = ("confounding", "structural", "temporal")
    """The ways to perturb the data. `confounding` adds a hidden cause, `temporal` swaps the values of causes and
    effects, and `structural` replaces the term of a cause in its effect."""
    strengths: SettingGrid[Proportion] = (0, 0.25, 0.5, 0.75, 1)
    """The strengths of each attack, from 0 (no change) to 1."""
    data_sets: Annotated[int, Field(ge=2, le=1000, strict=True)] = 100
    """The number of random data sets for each attack, layer and strength."""
    attacked: StringList = ()
    """The layers to attack one at a time, where `all` is every layer at once. By default, `all` and each layer."""
    layer_order: StringList = ()
    """Some or all layers, from causes to effects. The order directs the working graph, and flags edges against it."""
    assumed: Source | None = None
    """A file of arrows, without a cycle, to use as the working graph for the attacks and equations. By default, the
    working graph is learned with PC."""
    reference: Source | None = None
    """A file of arrows from which each learned graph's distance is measured. Arrows at other variables are dropped with
    a warning."""
    penalty: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The penalty of the graphical lasso. By default, it is the correlation that is significant at `alpha` divided by
    the number of pairs."""

    sealed_tables: ClassVar = {
        "graphs": SealedGraph,
        "relearned": SealedRelearning,
        "pairs": SealedPair,
        "equations": SealedEquation,
    }
    result_tables: ClassVar = {
        "attacks": AttackRow,
        "fragile_edges": FragileEdgeRow,
        "graph_distances": DistanceRow,
        "graph_edges": GraphEdgeRow,
        "independence_tests": IndependenceRow,
        "structural_effects": EquationRow,
    }
