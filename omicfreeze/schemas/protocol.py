"""The schema of `protocol.toml`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from omicfreeze.analyses.catalogue import TaggedAnalysisSpec
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.methods import MethodDeclaration
from omicfreeze.schemas.record import MAX_COHORTS, Name, Proportion, Record
from omicfreeze.schemas.screens import Screen

REFERENCE_METHODS = (
    "early_linear",
    "early_neural",
    "late_fusion",
    "latent_pls",
    "masked_fusion",
    "missingness_only",
    "single_linear",
    "single_neural",
    "unmasked_fusion",
)
DEFAULT_METHODS = ("best_layer", "blend", "joint_linear", *REFERENCE_METHODS)
MAX_AUTOMATIC_REPEATS = 20
AUTOMATIC_PREDICTION_COUNT = 20_000
"""Repeats times samples. In a larger cohort, repeats cost more and add less."""
AUTOMATIC_SCREEN_REPEAT_COUNT = 200
"""Repeats times the cohorts of one screen, which bounds the work that automatic repeats add to it."""
Repeats = Annotated[int, Field(ge=1, le=100, strict=True)]


class Design(Record):
    """The `[design]` table: cross-validation, resampling counts and methods."""

    folds: Annotated[int, Field(ge=2, le=100, strict=True)] = 5
    """The number of outer cross-validation folds. Each class needs at least this many groups."""
    repeats: Repeats = 3
    """The number of different partitions into outer folds. Setting it also sets the next two defaults."""
    contrast_repeats: Repeats | None = None
    """The repeats of the methods of a primary contrast. By default 20, and fewer above 1,000 samples or in a
    screen of over 10 cohorts.
    """
    permutation_repeats: Repeats = 1
    """The repeats in which permuted outcomes are fitted too. At most `repeats`."""
    scoring: Literal["within_fold", "pooled"] = "within_fold"
    """`"within_fold"` ranks a sample only against those of its fold and `batch`, and `"pooled"` against all."""
    interval: Literal["repeat_covariance", "adaptive_variance"] = "repeat_covariance"
    """The rule for method-level intervals and tests. `"adaptive_variance"` is wider, and is the reference suite's."""
    multiplicity: Literal["holm", "benjamini_hochberg"] = "holm"
    """The adjustment behind the verdicts of primary contrasts. `"holm"` bounds the chance of any false verdict at 5%,
    and `"benjamini_hochberg"` the expected fraction of false ones among the clear verdicts.
    """
    inner_folds: Annotated[int, Field(ge=2, le=20, strict=True)] = 5
    """The number of folds of each training set, on which methods are tuned."""
    bootstraps: Annotated[int, Field(ge=10, le=100_000, strict=True)] = 5000
    """The number of paired bootstrap draws of whole groups."""
    sign_flips: Annotated[int, Field(ge=9, le=100_000, strict=True)] = 4999
    """The number of draws for the conditional test of R²."""
    permutations: Annotated[int, Field(ge=0, le=1000, strict=True)] = 10
    """The number of permuted outcomes that go through the whole pipeline, for the leakage alarm."""
    time_limit: Annotated[float, Field(gt=0, le=1_000_000)] = 3600
    """The timeout of one fit, in seconds. A fit that takes longer is recorded as failed."""
    methods: Annotated[tuple[str, ...], Field(min_length=1, max_length=200)] = DEFAULT_METHODS
    """The built-in methods to run; those under `[methods]` always run. `single_linear` and `single_neural` also run on
    each layer, under names such as `single_linear:protein`, which can be listed alone.
    """

    @model_validator(mode="before")
    @classmethod
    def _apply_explicit_repeats(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and type(repeats := keys.get("repeats")) is int and 1 <= repeats <= 100:
            return {"contrast_repeats": repeats, "permutation_repeats": repeats} | keys
        return keys

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if self.permutation_repeats > self.repeats:
            raise ValueError(f"permutation_repeats = {self.permutation_repeats} exceeds repeats = {self.repeats}.")
        if (self.contrast_repeats or self.repeats) < self.repeats:
            raise ValueError(f"contrast_repeats = {self.contrast_repeats} is under repeats = {self.repeats}.")
        return self

    def count_contrast_repeats(self, sample_count: int, screen_size: int = 1) -> int:
        limits = AUTOMATIC_PREDICTION_COUNT // max(sample_count, 1), AUTOMATIC_SCREEN_REPEAT_COUNT // screen_size
        automatic = min(*limits, MAX_AUTOMATIC_REPEATS)
        return self.contrast_repeats or max(automatic, self.repeats)


class Scrambling(Record):
    """The `[scrambling]` table: each method's loss when part of a layer is replaced with training values."""

    shares: Annotated[tuple[Proportion, ...], Field(min_length=1, max_length=21)] = (0.2, 0.4, 0.6, 0.8, 1.0)
    """The fractions of a layer's features to scramble, from 0 to 1."""
    methods: StringList = ()
    """The methods to evaluate. By default, all."""
    cohorts: StringList = ()
    """The cohorts to evaluate. By default, all."""


class Contrast(Record):
    """A `[[contrasts]]` table: a comparison of two methods in the primary metric."""

    a: str | None = None
    """The first method. The estimate is its score minus that of `b`. Without `a` and `b`, the table stands for each
    cohort's default contrast, and is primary.
    """
    b: str | None = None
    """The method that `a` is compared with."""
    margin: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = None
    """The least gain that matters. The verdict is `below_margin` if a gain that large is ruled out."""
    primary: bool = False
    """Whether the contrast gets a verdict. The primary contrasts of all cohorts form one Holm family."""
    cohorts: StringList = ()
    """The cohorts to compare in; by default, all that have both methods. A contrast is primary in a holdout only if
    this list names it.
    """
    across_cohorts: bool = False
    """Whether to draw one conclusion from the mean difference over the cohorts, instead of one in each. It makes
    `primary` true by default. Without `a` and `b`, each default pair that two or more cohorts share is one conclusion.
    """

    @model_validator(mode="before")
    @classmethod
    def _make_default_primary(cls, keys: Any) -> Any:
        is_primary = isinstance(keys, dict) and (not keys.keys() & {"a", "b"} or keys.get("across_cohorts") is True)
        return {"primary": True} | keys if is_primary else keys

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        if (self.a is None) != (self.b is None):
            raise ValueError("give both `a` and `b`, or neither for the default contrast.")
        return self


class Protocol(Record):
    """The top level of `protocol.toml`."""

    title: Annotated[str, Field(min_length=1, max_length=500)]
    """The title of the study."""
    seed: Annotated[int, Field(strict=True)]
    """The seed from which every random stream is derived."""
    description: str | None = None
    """A summary for the report and for a deposit's citation metadata."""
    authors: StringList = ()
    """The authors, for the report and for a deposit's citation metadata."""
    licence: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.+-]{0,63}$")] = "CC-BY-4.0"
    """The SPDX identifier of the protocol deposit's licence."""
    design: Design = Design()
    """The folds, resampling counts and built-in methods."""
    methods: dict[Name, MethodDeclaration] = Field(default_factory=dict)
    """Plug-in methods, and built-in methods with other layers or with preprocessing steps, by name."""
    cohorts: dict[Name, CohortSpec] = Field(default_factory=dict, max_length=MAX_COHORTS)
    """The cohorts, by name. Each has samples, an outcome and layers."""
    screens: dict[Name, Screen] = Field(default_factory=dict)
    """Set by the freeze, never by hand: the tables that were expanded into many `cohorts`, by name."""
    mechanisms: dict[Name, TaggedAnalysisSpec] = Field(default_factory=dict, max_length=100)
    """Factor, pathway, causal and exploratory analyses, by name. They generate hypotheses only."""
    contrasts: Annotated[tuple[Contrast, ...], Field(max_length=1000)] = ()
    """The comparisons to test. If none is primary, the default contrast is primary in every internal cohort, unless
    its pair is listed without `primary`.
    """
    scrambling: Scrambling | None = None
    """Measures how much each method relies on each layer. Off unless the table is present."""
    labels: Labels = Labels()
    """Display labels for cohorts, layers and methods. They change no result, and no name in a stored table."""

    def count_contrast_repeats(self, cohort: str, sample_count: int) -> int:
        """Return the repeats that the methods of a primary contrast get in `cohort`, if its groups allow that many."""
        return self.design.count_contrast_repeats(
            sample_count, self.get_screen_size(self.cohorts[cohort].like or cohort)
        )

    def get_screen_size(self, cohort: str) -> int:
        """Return the number of cohorts that the screen of `cohort` declares, or 1 if it is in none."""
        screen = self.screens.get(self.cohorts[cohort].screen or "")
        return max(len(screen.members), 1) if screen else 1

    def is_public(self, cohort: str) -> bool:
        """Return whether `cohort`, or the cohort that it is a variant of, declares `public = true`."""
        return self.cohorts[self.cohorts[cohort].like or cohort].public

    def is_private(self, cohort: str) -> bool:
        """Return whether `cohort`, or the cohort that trains it, reads files that are not declared public."""
        spec = self.cohorts[cohort]
        origins = (self.cohorts.get(name or cohort, spec) for name in (spec.like, spec.trained_on))
        return any(origin.samples and not origin.public for origin in origins)
