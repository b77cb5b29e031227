"""Decide at a freeze which cohorts of each screen are run, and record why the others are not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from omicfreeze.errors import Finding, InputError
from omicfreeze.protocol import plan
from omicfreeze.protocol.loading import check_references
from omicfreeze.protocol.screens import check_screens, expand_screens
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.manifest import FrozenCohort
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.screens import EXCLUSION_REASONS, ExclusionCode
from omicfreeze.schemas.summaries import Note
from omicfreeze.store.layout import PROTOCOL_FILE

EXCLUSIONS: dict[str, ExclusionCode] = {
    "cohort.empty": "few_samples",
    "cohort.too_incomplete": "few_samples",
    "partition.batches": "few_samples",
    "partition.few_groups": "few_samples",
    "partition.identical_repeats": "few_samples",
    "samples.level_count": "few_samples",
    "design.horizon": "rare_class",
    "outcome.class_count": "rare_class",
    "outcome.empty_class": "rare_class",
    "outcome.no_censoring": "rare_class",
    "outcome.no_events": "rare_class",
    "partition.rare_class": "rare_class",
    "outcome.constant": "constant_outcome",
    "layer.empty": "empty_layer",
}
"""The findings that mean too little data. Any other, such as a leak or an unreadable value, stops the freeze."""
MAX_LISTED_COHORTS = 20


def note_exclusions(protocol: Protocol, cohorts: Mapping[str, FrozenCohort]) -> dict[str, FrozenCohort]:
    """Return the `cohorts` that `protocol` runs. The first of each screen gets a warning per reason for exclusion."""
    result = {name: cohorts[name] for name in protocol.cohorts}
    for name, screen in protocol.screens.items():
        excluded = defaultdict(list)
        for cohort, reason in screen.exclusions.items():
            excluded[reason].append(cohort)
        first = result[screen.cohorts[0]]
        notes = [
            Note(
                code="screen.excluded",
                message=f"{len(names):,} of the {len(screen.members):,} cohorts of the screen {name!r} are excluded "
                f"({reason}): {format_examples(names, MAX_LISTED_COHORTS)}.",
                warning=True,
            )
            for reason, names in excluded.items()
        ]
        summary = first.summary.model_copy(update={"notes": (*first.summary.notes, *notes)})
        result[screen.cohorts[0]] = first.model_copy(update={"summary": summary})
    return result


class ScreenExpansion:
    """The expansion of the protocol `declared`, given the `values` of each `for_each` column."""

    def __init__(self, declared: Protocol, values: Mapping[str, Sequence[str]]) -> None:
        self._declared, self._values = declared, values
        self._errors: dict[str, InputError] = {}
        self._cohorts = expand_screens(declared, values, {}).cohorts

    @contextmanager
    def exclude_if_unusable(self, name: str) -> Iterator[None]:
        """Suppress and record an error of the block, if cohort `name` is in a screen and has too little data."""
        try:
            yield
        except InputError as error:
            if self._cohorts[name].screen is None:
                raise
            if any(finding.code not in EXCLUSIONS for finding in error.findings):
                advice = "To run the screen without this cohort, list its value or column in `skip`."
                raise InputError(
                    *(replace(each, message=f"{each.message} {advice}") for each in error.findings)
                ) from error
            self._errors[name] = InputError(*error.findings)  # Without the traceback, whose frames hold layers.

    def build_protocol(self) -> Protocol:
        """Return the validated protocol without the cohorts that are excluded so far."""
        exclusions = {name: EXCLUSIONS[error.findings[0].code] for name, error in self._errors.items()}
        protocol = expand_screens(self._declared, self._values, exclusions)
        check_screens(protocol)
        for name, screen in protocol.screens.items():
            if not screen.cohorts:
                first_name, first = next(iter(screen.members.items()))
                reason = EXCLUSION_REASONS[first.exclusion or "no_origin"]
                message = (
                    f"none of the {len(screen.members):,} cohorts of cohorts.{name} can run. {first_name}: {reason}."
                )
                causes = self._errors[first_name].findings if first_name in self._errors else ()
                raise InputError(Finding("screen.empty", message, PROTOCOL_FILE), *causes)
        try:
            check_references(protocol)
            plan.check_names(protocol)
        except InputError as error:
            reasons = {
                name: reason for screen in protocol.screens.values() for name, reason in screen.exclusions.items()
            }
            causes = tuple(
                Finding("screen.excluded", f"cohort {name!r} is excluded: {reason}.", PROTOCOL_FILE)
                for name, reason in reasons.items()
                if repr(name) in str(error)
            )
            raise InputError(*error.findings, *causes) from None
        return protocol
