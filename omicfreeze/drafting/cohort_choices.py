"""Build the choices of a cohort, and settle those that the user's arguments name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from omicfreeze.drafting.choices import Choice, Option
from omicfreeze.drafting.cohorts import DraftCohort
from omicfreeze.drafting.columns import Column, ColumnRoles
from omicfreeze.drafting.outcomes import OutcomeProposal, align_with_training, match_outcomes, suggest_outcomes
from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.labels import format_value_counts
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.ids import get_sample_type

_MAX_GROUP_OPTIONS = 8


@dataclass(frozen=True)
class Arguments:
    """The arguments of `init` that settle choices."""

    outcome: str | None = None
    group: str | None = None
    task: str | None = None

    @property
    def column_names(self) -> set[str]:
        names = (self.outcome or "", *(self.outcome or "").split(","), self.group or "")
        return {name.strip().casefold() for name in names} - {""}


def _make_outcome_option(outcome: OutcomeProposal) -> Option:
    return Option({"task": outcome.task, "outcome": outcome.keys}, outcome.comment)


class CohortChoices:
    """The choices of `cohort`. `training` has those of its training cohort, if it is a holdout."""

    def __init__(self, cohort: DraftCohort, training: CohortChoices | None) -> None:
        self.cohort, ids = cohort, cohort.ids
        rows = range(len(ids)) if cohort.key.condition else sorted({x: row for row, x in enumerate(ids)}.values())
        columns = {name: [cells[row] for row in rows] for name, cells in cohort.columns.items()}
        self.roles = ColumnRoles(columns, cohort.key.names[0], [ids[row] for row in rows])
        self._conditions = self.roles.columns[cohort.key.condition] if cohort.is_screen else None
        self._training_outcomes: list[OutcomeProposal] = training.outcomes if training else []
        self.outcomes: list[OutcomeProposal] = self._align(suggest_outcomes(self.roles, self._conditions))
        self.outcome = Choice("outcome", "What is to be predicted?", list(map(_make_outcome_option, self.outcomes)))
        question = "Which column names the person, animal or family? Samples of one group stay in one fold."
        names = [column.name for column in self.roles.groups if column is not self._conditions][:_MAX_GROUP_OPTIONS]
        names.insert(0 if cohort.key.names[1:] or cohort.key.condition else len(names), cohort.key.names[0])
        self.group = Choice("group", question, list(map(self._make_group_option, names)))

    def _align(self, outcomes: list[OutcomeProposal]) -> list[OutcomeProposal]:
        return [align_with_training(outcome, self._training_outcomes) for outcome in outcomes]

    def _make_group_option(self, name: str) -> Option:
        ids = self.cohort.ids
        if (name,) == self.cohort.key.names:
            comment = f"{len(set(ids)):,} groups of 1; only if no two samples are from one person, animal or family"
            return Option({"group": name}, comment)
        sizes = Column(
            name, [cell for _, cell in set(zip(ids, self.cohort.columns[name], strict=True))]
        ).counts.values()
        size_range = " to ".join(map(str, sorted({min(sizes, default=0), max(sizes, default=0)})))
        return Option({"group": name}, f"{len(sizes):,} groups of {size_range}")

    @cached_property
    def sample_choices(self) -> list[Choice]:
        """The choices of the rows to use."""
        return list(self._iter_sample_choices())

    def _iter_sample_choices(self) -> Iterator[Choice]:
        if (condition := self.cohort.key.condition) and not self.cohort.is_screen:
            question = f"Each id has several rows, which differ in {condition}. Select one with `samples.where`, or:"
            yield Choice("for_each", question, [Option({"for_each": condition}, "one cohort for each value")])
        sample_types = list(filter(None, map(get_sample_type, set(self.cohort.ids))))
        if len(codes := sorted(set(sample_types))) > 1:
            key, counts = "samples.tcga_sample_types", format_value_counts(sample_types)
            options = [Option({key: [code]}, f"{sample_types.count(code):,} samples") for code in codes]
            question = f"The TCGA barcodes have the sample types {counts}. Which are used? 01 is a primary tumour."
            yield Choice(key, question, [*options, Option({key: codes}, "all")])

    def _find_column(self, name: str) -> Column | None:
        matches = [column for key, column in self.roles.columns.items() if key.casefold() == name.strip().casefold()]
        return self.roles.columns.get(name) or (matches[0] if len(matches) == 1 else None)

    def select_group(self, name: str) -> bool:
        """Select the column `name` as the group. Return whether the cohort has it."""
        if name == ROW_NUMBER_COLUMN and not self.cohort.key.names[1:]:
            self.group.selected = self._make_group_option(self.cohort.key.names[0])
        elif column := self._find_column(name):
            self.group.selected = self._make_group_option(column.name)
        return self.group.selected is not None

    def select_outcome(self, text: str, task: str | None) -> bool:
        """Select the outcome in the comma-separated columns `text`. Return whether the cohort has them."""
        names = [text] if self._find_column(text) else text.split(",", 2)
        if len(columns := list(filter(None, map(self._find_column, names)))) < len(names):
            return False
        matches = self._align(match_outcomes(columns, task, self.outcomes, self._conditions))
        if not matches:
            message = (
                f"outcome={text!r} has {len(columns[-1].counts):,} distinct values, and is no valid {task or 'study'} "
                "outcome. Name a column of numbers or of 2 to 50 classes, or TIME,EVENT for survival."
            )
            raise make_input_error("draft.outcome", message, self.cohort.table.title)
        if matches[1:]:
            arguments = " or ".join(f"--outcome {','.join(x.columns)!r} --task {x.task}" for x in matches)
            message = f"outcome={text!r} is ambiguous. Pass {arguments}."
            raise make_input_error("draft.outcome", message, self.cohort.table.title)
        self.outcome.selected = _make_outcome_option(matches[0])
        self.outcomes = [matches[0], *self.outcomes]
        return True


def build_choices(cohorts: list[DraftCohort], arguments: Arguments) -> list[CohortChoices]:
    """Return the choices of `cohorts`. Each of `arguments` applies to every cohort that has its columns."""
    if arguments.task and arguments.outcome is None:
        raise make_input_error("draft.outcome", f"task={arguments.task!r} needs `outcome`.")
    choices: dict[str, CohortChoices] = {}
    unknown = {
        key: name for key, name in (("outcome", arguments.outcome), ("group", arguments.group)) if name is not None
    }
    for cohort in cohorts:
        choices[cohort.name] = current = CohortChoices(cohort, choices.get(cohort.trained_on))
        if arguments.outcome and current.select_outcome(arguments.outcome, arguments.task):
            unknown.pop("outcome", None)
        if arguments.group and current.select_group(arguments.group):
            unknown.pop("group", None)
    for key, name in unknown.items():
        columns = list(dict.fromkeys(column for cohort in cohorts for column in cohort.columns))
        message = f"{key}={name!r} is not a column of a sample table. The columns are {format_examples(columns, 30)}."
        raise make_input_error("draft.unknown_column", message + suggest_closest(name, columns))
    return list(choices.values())
