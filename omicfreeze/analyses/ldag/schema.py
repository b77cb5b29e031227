"""The protocol record and tables of `ldag`: labelled and plain DAGs of a few discrete variables."""

from typing import ClassVar, Literal

from omicfreeze.analyses.causal.schema import DagLearner, GraphEdgeRow, Priors, ResampleCount, SealedGraph
from omicfreeze.analyses.variables.schema import VariablesSpec
from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.record import Count, Proportion, Record


class SealedLabel(Record):
    """A context in which an edge has no effect, in one best structure."""

    resample: Count
    source: Count
    target: Count
    context: str


class SealedScore(Record):
    learner: DagLearner
    log_score: float


class LabelRow(Record):
    """`results/ldag_labels.csv`."""

    source: str
    target: str
    context: str
    stability: Proportion
    """The fraction of resamples in which the pair has this label."""
    analysis: str


class ScoreRow(SealedScore):
    """`results/ldag_scores.csv`: the log of the best structure's marginal likelihood times its prior."""

    analysis: str


class LdagSpec(VariablesSpec, Priors):
    """The best labelled and plain DAGs of discrete variables. A label is a context in which an edge has no effect."""

    kind: Literal["ldag"]
    """Selects the search for labelled DAGs, for up to eight variables with up to four distinct values each."""
    with_outcome: bool = False
    """Whether the cohort's outcome is one of the variables."""
    roots: StringList = ()
    """The variables that are known to have no cause among the other variables."""
    resamples: ResampleCount = 100
    """The number of random halves of the groups on which the search is repeated, to measure stability."""

    learns_graph: ClassVar = True
    sealed_tables: ClassVar = {"graphs": SealedGraph, "labels": SealedLabel, "scores": SealedScore}
    result_tables: ClassVar = {"graph_edges": GraphEdgeRow, "ldag_labels": LabelRow, "ldag_scores": ScoreRow}
