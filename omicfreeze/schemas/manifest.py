"""The schema of `freeze/manifest.json`, whose SHA-256 is the freeze id."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import Annotated, Any, Final, Literal

from pydantic import Field, JsonValue, model_validator

from omicfreeze.schemas.preparation import Step
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import Count, Digest, Pin, Record
from omicfreeze.schemas.summaries import CohortSummary, Note

Purpose = Literal[
    "registered", "former_primary", "covariates", "fusion", "coverage", "layer_gain", "noise_layer", "context"
]

CURRENT_FORMAT: Final = 3
FORMAT_2_METRICS: dict[str, tuple[str, ...]] = {
    "binary": ("auroc", "auprc", "brier", "log_loss", "calibration_slope", "calibration_intercept"),
    "multiclass": ("auroc", "balanced_accuracy", "brier", "log_loss"),
    "regression": ("r2", "rmse", "mae", "spearman"),
    "survival": ("c_index",),
}
"""The metrics of manifests in formats 1 and 2, which do not list them. Never change it."""
FORMAT_2_DESIGN = {"scoring": "pooled", "interval": "adaptive_variance"}
"""The design of manifests in formats 1 and 2, which lack these keys. Never change it."""
FILE_PREFIX, LIBRARY_PREFIX = "file:", "library:"
"""The prefixes of the keys of `MethodSpec.code`."""


class MethodSpec(Record):
    """A method resolved for one cohort. `kind` is a built-in method, `estimator`, `file` or `predictions`."""

    name: str
    kind: str
    layers: tuple[str, ...]
    """The input layers. `single_linear:protein` is the kind `single_linear` with that one layer."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    code: dict[str, str] = Field(default_factory=dict)
    """For a plug-in: the digest of each of its files, and the version of each library that it imports."""
    prepare: tuple[Step, ...] = ()
    """The preprocessing steps in order, each with explicit layers."""
    scrambled: tuple[float, ...] = ()
    """The fractions of each layer that are scrambled, in ascending order."""


class FrozenCohort(Record):
    summary: CohortSummary
    repeats: Count
    """The number of stored partitions. `Manifest.count_repeats` says how many of them each method uses."""
    folds: Count
    methods: tuple[MethodSpec, ...]
    stream: str
    """The cohort's name in random streams. A variant has that of its base cohort, and so the same draws."""
    identity: Digest | None
    """The digest of the sample ids, which identifies a holdout after a rename."""
    features: Digest | None
    """The digest of every layer's feature ids."""


class FrozenMechanism(Record):
    units: Count
    seconds: float
    """The estimated run time on one core."""
    libraries: dict[str, str]
    sources: dict[str, Pin]
    notes: tuple[Note, ...]


class FrozenContrast(Record):
    cohort: str
    a: str
    b: str
    primary: bool
    purpose: Purpose
    margin: float | None = None
    across_cohorts: bool = False
    """Whether it is or was part of a conclusion across cohorts."""


class FrozenConclusion(Record):
    """The mean of the contrast `a` minus `b` over `cohorts`."""

    a: str
    b: str
    cohorts: tuple[str, ...]
    primary: bool
    purpose: Literal["registered", "former_primary"] = "registered"
    margin: float | None = None


def list_contrasted_methods(contrasts: Iterable[FrozenContrast], methods: Iterable[MethodSpec]) -> set[str]:
    """Return the `methods` of one cohort that its `contrasts` give more repeats. Supplied predictions get none."""
    fitted = {method.name for method in methods if method.kind != "predictions"}
    pairs = [({each.a, each.b}, each) for each in contrasts]
    names = {name for pair, each in pairs if (each.primary or each.across_cohorts) and pair <= fitted for name in pair}
    return names | {name for pair, each in pairs if each.purpose == "coverage" and pair & names for name in pair}


def group_contrasts(contrasts: Iterable[FrozenContrast]) -> dict[str, list[FrozenContrast]]:
    """Return `contrasts` by the name of their cohort."""
    groups: dict[str, list[FrozenContrast]] = {}
    for contrast in contrasts:
        groups.setdefault(contrast.cohort, []).append(contrast)
    return groups


class Environment(Record):
    omicfreeze: str
    python: str
    libraries: dict[str, str]
    code: dict[str, Digest]
    package: Digest | None = None
    """The digest of all files of the package, which identifies the release that renders reports and documents."""
    dependencies: tuple[Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*==[ -~]+$")], ...] = ()
    """A requirement with the exact version of every library that the study needs, directly or through another."""


class Manifest(Record):
    """The frozen state of a study. With an `opening`, the stored manifest omits all that depends on private data."""

    format: Literal[1, 2, 3] = CURRENT_FORMAT
    protocol: Protocol
    cohorts: dict[str, FrozenCohort]
    contrasts: tuple[FrozenContrast, ...]
    """Sorted by cohort."""
    conclusions: tuple[FrozenConclusion, ...] = ()
    mechanisms: dict[str, FrozenMechanism] = Field(default_factory=dict)
    metrics: dict[str, tuple[str, ...]] = FORMAT_2_METRICS
    """The metrics of each task in the study, the primary metric first."""
    procedures: dict[str, str]
    """The versioned statistical procedure behind each kind of result."""
    environment: Environment
    files: dict[str, Pin]
    """Every other file of `freeze/`, by its path relative to the study directory."""
    amends: Digest | None = None
    withholds_amends: bool = False
    """Whether `amends` is an unsalted digest of private data, from before format 3. The stored manifest has zeros."""
    opening: Digest | None = None
    """The salted commitment to the complete manifest: the SHA-256 of `freeze/opening.json`."""

    @model_validator(mode="before")
    @classmethod
    def _apply_released_design(cls, fields: Any) -> Any:
        match fields:
            case {"format": 1 | 2, "protocol": {"design": dict(design)} as protocol}:
                return fields | {"protocol": {**protocol, "design": design | FORMAT_2_DESIGN}}
        return fields

    def list_contrasts(self, cohort: str) -> tuple[FrozenContrast, ...]:
        """Return the contrasts of `cohort`, by bisection."""
        start, stop = (find(self.contrasts, cohort, key=attrgetter("cohort")) for find in (bisect_left, bisect_right))
        return self.contrasts[start:stop]

    def count_shared_repeats(self, cohort: str) -> int:
        """Return the number of repeats of `cohort` in which every method is fitted."""
        return min(self.cohorts[cohort].repeats, self.protocol.design.repeats)

    def count_repeats(self, cohort: str) -> dict[str, int]:
        """Return the number of repeats of each method of `cohort`, by name."""
        frozen, shared = self.cohorts[cohort], self.count_shared_repeats(cohort)
        contrasted = list_contrasted_methods(self.list_contrasts(cohort), frozen.methods)
        return {method.name: frozen.repeats if method.name in contrasted else shared for method in frozen.methods}

    def count_fits(self, cohort: str) -> dict[str, int]:
        """Return the number of fits of each method of `cohort`, permuted outcomes included."""
        design, frozen = self.protocol.design, self.cohorts[cohort]
        permuted = design.permutations * min(design.permutation_repeats, frozen.repeats)
        return {name: frozen.folds * (repeats + permuted) for name, repeats in self.count_repeats(cohort).items()}

    @property
    def family_size(self) -> int:
        """The number of primary contrasts and conclusions, which form one Holm family."""
        return sum(each.primary for each in self.contrasts) + sum(each.primary for each in self.conclusions)

    @property
    def supervised_cohorts(self) -> tuple[str, ...]:
        """The cohorts that have an outcome, and so partitions and methods."""
        return tuple(name for name, cohort in self.cohorts.items() if cohort.summary.get_task().has_outcome)


class Opening(Record):
    """`freeze/opening.json`, which opens the manifest's commitment. It is in the audit archive, and in no deposit."""

    salt: Digest
    """256 random bits."""
    manifest: Manifest
