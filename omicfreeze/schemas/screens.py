"""The record of a screen: one `[cohorts.NAME]` table that a freeze has expanded into many cohorts."""

from typing import Literal

from pydantic import Field

from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.record import Name, Record

ExclusionCode = Literal["skipped", "few_samples", "rare_class", "constant_outcome", "empty_layer", "no_origin"]
EXCLUSION_REASONS: dict[ExclusionCode, str] = {
    "skipped": "listed in `skip`",
    "few_samples": "too few samples, groups or batches for the design",
    "rare_class": "a class, the events or the censored samples are absent or too rare for the design",
    "constant_outcome": "the outcome is the same for every sample",
    "empty_layer": "a layer has none of its samples",
    "no_origin": "the cohort that it is trained on, or is a variant of, is absent or excluded",
}
"""They quote no count or value, because a deposit publishes them."""


class ScreenMember(Record):
    """One cohort of a screen."""

    value: str | None = None
    """Its value of `for_each`."""
    column: str | None = None
    """Its item of `outcome.columns`."""
    exclusion: ExclusionCode | None = None
    """Why it is not run. An excluded member is not among the protocol's `cohorts`."""


class Screen(Record):
    """A table with `for_each` or `outcome.columns`, or a variant or holdout of one, as the manifest records it."""

    declaration: CohortSpec
    """The table as it was written."""
    members: dict[Name, ScreenMember] = Field(default_factory=dict)
    """Every cohort that the table declares, by name."""

    @property
    def cohorts(self) -> list[str]:
        """The names of the members that are run."""
        return sorted(name for name, member in self.members.items() if member.exclusion is None)

    @property
    def exclusions(self) -> dict[str, str]:
        """The reason for each member that is not run, by name."""
        return {name: EXCLUSION_REASONS[each.exclusion] for name, each in self.members.items() if each.exclusion}
