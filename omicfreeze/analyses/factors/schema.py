"""Records of the factor analysis. Factors are numbered from 1, by decreasing variance explained."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.record import Count, Name, Proportion, Record

Likelihood = Literal["gaussian", "bernoulli", "poisson"]
AnnotationName = Literal["outcome", "batch"]
Iterations = Annotated[int, Field(ge=1, le=100_000, strict=True)]


class FactorSettings(Record):
    factors: Annotated[int, Field(ge=1, le=50, strict=True)] = 10
    """The number of factors to start from, up to 50."""
    iterations: Iterations = 1000
    """The maximum number of iterations. The report says if a fit reaches it."""
    convergence: Literal["fast", "medium", "slow"] = "medium"
    """The tolerance: 1e-5 (`fast`), 1e-6 (`medium`) or 1e-7 (`slow`) of ELBO per iteration and observed value."""
    elbo_start: Iterations = 5
    """The iteration at which the evidence lower bound (ELBO) is first recorded."""
    elbo_every: Iterations = 5
    """The number of iterations between ELBO records. Factors are dropped and convergence is judged at each record."""
    min_variance: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """A factor that explains less than this fraction of every layer's variance is dropped."""


class SealedVariance(Record):
    factor: Count
    """0 denotes all factors together."""
    layer: str
    variance_explained: Proportion


class SealedWeight(Record):
    """One of a factor's largest weights in a layer."""

    factor: Count
    layer: str
    feature: str
    weight: float


class SealedScore(Record):
    factor: Count
    row: Count
    score: float


class SealedConvergenceCheck(Record):
    iteration: Count
    elbo: float
    factors: Count
    converged: bool


class FactorRow(Record):
    """`results/factors.csv`: the fraction of a layer's variance that one factor explains."""

    cohort: str
    factor: Count
    layer: str
    variance_explained: Proportion
    scope: Literal["shared", "unique", "inactive"]
    """Whether the factor is active in this layer and another, in this layer alone, or not in this layer."""
    analysis: str


class FactorLayerRow(Record):
    """`results/factor_layers.csv`: the fraction of a layer's variance that all factors explain together."""

    cohort: str
    layer: str
    likelihood: Likelihood
    variance_explained: Proportion
    analysis: str


class FactorWeightRow(SealedWeight):
    """`results/factor_weights.csv`: each factor's largest weights, in the layers in which it is active."""

    rank: Count
    cohort: str
    analysis: str


class FactorAssociationRow(Record):
    """`results/factor_associations.csv`: a factor's scores against the outcome or the batch."""

    cohort: str
    factor: Count
    variable: AnnotationName
    r2: float
    """Adjusted for the number of classes or batches."""
    p: float | None
    """By the F test on one sample of each group."""
    p_adjusted: float | None
    """By Holm's method, over the factors."""
    analysis: str


class FactorScoreRow(Record):
    """`results/factor_scores.csv`: the quartiles of a factor's scores in one class, range of the outcome or batch."""

    cohort: str
    factor: Count
    variable: AnnotationName
    level: str
    samples: Count
    lower: float
    median: float
    upper: float
    analysis: str


class FactorTraceRow(SealedConvergenceCheck):
    """`results/factor_trace.csv`: the evidence lower bound, each time that it was computed."""

    cohort: str
    analysis: str


class FactorsSpec(AnalysisSpec, FactorSettings):
    """A factor model of the whole cohort, fitted without the outcome, that shows which variation the layers share."""

    kind: Literal["factors"]
    """Selects factor analysis."""
    cohort: Name
    """The name of the cohort to analyse, which may have any task or none."""
    layers: StringList = ()
    """The layers to model. The default is every omics layer."""
    likelihoods: dict[str, Likelihood] = Field(default_factory=dict)
    """The likelihood of each layer. The default is `bernoulli` for zeros and ones, and otherwise `gaussian`."""
    top_weights: Annotated[int, Field(ge=1, le=1000, strict=True)] = 10
    """The number of largest weights to keep for each factor and layer, up to 1,000."""

    sealed_tables: ClassVar = {
        "variance": SealedVariance,
        "weights": SealedWeight,
        "scores": SealedScore,
        "trace": SealedConvergenceCheck,
    }
    result_tables: ClassVar = {
        "factors": FactorRow,
        "factor_layers": FactorLayerRow,
        "factor_weights": FactorWeightRow,
        "factor_associations": FactorAssociationRow,
        "factor_scores": FactorScoreRow,
        "factor_trace": FactorTraceRow,
    }

    @property
    def activity_threshold(self) -> float:
        """The minimum fraction of a layer's variance that an active factor explains."""
        return self.min_variance or 0.01

    def list_cohorts(self) -> tuple[str, ...]:
        return (self.cohort,)
