"""The schema of one item of a method's `prepare` list."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from omicfreeze.schemas.input_files import Pattern, StringList
from omicfreeze.schemas.record import Record

StepName = Literal[
    "combat",
    "drop_zeros",
    "impute_bpca",
    "impute_neighbours",
    "prune_correlated",
    "quantile_normalise",
    "select_elastic_net",
    "sum_to_genes",
]
STEP_DEFAULTS: dict[str, dict[str, Any]] = {
    "drop_zeros": {"above": 0.5},
    "impute_bpca": {"components": 5},
    "impute_neighbours": {"neighbours": 5},
    "prune_correlated": {"above": 0.9},
    "sum_to_genes": {"pattern": None, "combine": "sum"},
}
"""The settings of each step, with defaults. Stored protocols depend on them, so never change a released default."""


class Step(Record):
    """A preprocessing step, fitted on each fold's training rows. A bare name selects the step with its defaults."""

    step: StepName
    """The name of the step. Settings that belong to other steps are rejected."""
    layers: StringList = ()
    """The layers to process. By default, all of the method's layers except the covariates."""
    above: Annotated[float, Field(ge=0, lt=1)] | None = None
    """For `drop_zeros`, the fraction of zeros above which a feature is dropped (default 0.5). For `prune_correlated`,
    the absolute correlation above which it is dropped (default 0.9).
    """
    components: Annotated[int, Field(ge=1, le=30, strict=True)] | None = None
    """For `impute_bpca`, the number of principal components (default 5)."""
    neighbours: Annotated[int, Field(ge=1, le=1000, strict=True)] | None = None
    """For `impute_neighbours`, the number of nearest training samples to average (default 5)."""
    pattern: Pattern | None = None
    """For `sum_to_genes`, a regular expression whose first group extracts the gene from a feature id. Required."""
    combine: Literal["sum", "mean"] | None = None
    """For `sum_to_genes`, how the features of one gene are combined (default `"sum"`)."""

    @property
    def uses_outcome(self) -> bool:
        return self.step == "select_elastic_net"

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"step", "layers"}, exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, value: Any) -> Any:
        table = {"step": value} if isinstance(value, str) else value
        return STEP_DEFAULTS.get(str(table.get("step")), {}) | table if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        defaults = STEP_DEFAULTS.get(self.step, {})
        for name in sorted(self.settings.keys() - defaults):
            raise ValueError(f"{self.step} takes {', '.join(['layers', *defaults])}, and not `{name}`.")
        for name in defaults.keys() - self.settings:
            example = "pattern = '^(.+)-' finds the gene A2M in the feature A2M-K135"
            raise ValueError(f"{self.step} needs `{name}`. For example, {example}.")
        return self
