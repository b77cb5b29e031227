"""Draft a protocol. The options of an open choice are commented out, so `check` reports the key as not set."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from omicfreeze.drafting.choices import Choice, Option, Selector
from omicfreeze.drafting.cohort_choices import Arguments, CohortChoices, build_choices
from omicfreeze.drafting.cohorts import DraftCohort
from omicfreeze.drafting.directories import find_cohorts
from omicfreeze.drafting.layers import DraftLayer
from omicfreeze.drafting.overlap import find_word_boundaries
from omicfreeze.drafting.survey import SurveyedTable, survey_directory
from omicfreeze.drafting.table_roles import is_annotation_table
from omicfreeze.drafting.toml_lines import format_comment, format_key, format_proposal, format_setting
from omicfreeze.errors import Finding, InputError, make_input_error
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.table import format_examples

MAX_OPTIONS = 20
DEFAULT_MARGIN = 0.03

_UNUSED_REASONS = {
    True: "it holds annotations, but has no column of the sample table's ids",
    False: "its labels are not the sample table's ids; if it is a layer, map them with `id_pattern`",
}
"""Why a table is not in any cohort, by `is_annotation_table`."""
_OUTCOME_TEMPLATE = Option(
    {"task": "binary", "outcome": {"column": "COLUMN", "positive": ["CASE"], "negative": ["CONTROL"]}}
)


@dataclass(frozen=True)
class Draft:
    text: str
    """The content of `protocol.toml`."""
    skip_reasons: dict[str, str]
    """Why each file that is not in the protocol was left out."""
    open_keys: list[str]
    """The keys that remain to be chosen."""
    unreadable_files: dict[str, str]
    """The finding code of each drafted layer that `check` will reject."""


def _format_choice(choice: Choice) -> Iterator[str]:
    if option := choice.selected:
        *others, last = option.settings.items()
        yield from (*(format_setting(*setting) for setting in others), format_setting(*last, option.comment))
        return
    yield from ("", *format_comment(f"CHOOSE `{choice.key}`, by uncommenting one option. {choice.question}"))
    for option in choice.options[:MAX_OPTIONS] or [_OUTCOME_TEMPLATE]:
        *others, last = option.settings.items()
        yield from (*(format_proposal(*setting) for setting in others), format_proposal(*last, option.comment))
        yield from [""] * len(others)
    yield ""


def _format_samples(cohort: DraftCohort, choices: CohortChoices) -> Iterator[str]:
    for name, value in cohort.table.keys.items():
        yield format_setting(f"samples.{name}", value)
    row_count, id_count = len(cohort.ids), len(set(cohort.ids))
    comment = f"{row_count:,} rows" + f" of {id_count:,} samples" * (id_count < row_count)
    yield format_setting(
        "samples.id", cohort.key.value, comment + ", which have no id" * (cohort.key.value == ROW_NUMBER_COLUMN)
    )
    if cohort.joins:
        yield format_setting("samples.join", cohort.joins)
    if cohort.is_screen:
        count = len(choices.roles.columns[cohort.key.condition].counts)
        yield format_setting("for_each", cohort.key.condition, f"one cohort for each of its {count:,} values")
    for choice in choices.sample_choices:
        yield from _format_choice(choice)
    if filters := choices.roles.find_filters():
        yield from format_comment("To use only some samples:")
        for column in filters:
            mode = column.counts.most_common(1)[0][0]
            yield format_proposal(f"samples.where.{format_key(column.name)}", [mode], column.level_summary)


def _format_layer(layer: DraftLayer) -> Iterator[str]:
    if layer.error_code:
        yield from format_comment(f"This cannot be read as it is ({layer.error_code}). `omicfreeze check` says why.")
    else:
        samples = f"{layer.sample_count:,} ({layer.matched_count:,} in the sample table)"
        yield f"## Samples: {samples}. Features: {len(layer.features):,}."
    yield from (format_setting(name, value) for name, value in layer.table.keys.items())
    if layer.batches:
        comment = (
            "the same features for other samples; for external validation, draft a cohort with `trained_on` instead"
        )
        yield format_setting("append", [table.keys for table in layer.batches], comment)
    yield from (format_setting(name, *setting) for name, setting in (layer.read_settings | layer.scaling).items())
    for choice in layer.choices:
        yield from _format_choice(choice)


def _format_cohort(choices: CohortChoices, first_name: str) -> Iterator[str]:
    cohort = choices.cohort
    yield from ("", f"[cohorts.{cohort.name}]")
    if cohort.trained_on:
        comment = "a holdout, to judge by its name; remove to cross-validate it"
        yield format_setting("trained_on", cohort.trained_on, comment)
    elif cohort.name != first_name:
        yield format_proposal("trained_on", first_name, "would make this cohort an external holdout of that one")
    yield from (*_format_samples(cohort, choices), "", *_format_choice(choices.outcome))
    if not choices.outcome.selected and (others := choices.outcomes[MAX_OPTIONS:]):
        yield from format_comment(
            f"Also possible: {format_examples([*dict.fromkeys(x.columns[-1] for x in others)], 100)}."
        )
    yield from _format_choice(choices.group)
    if batches := choices.roles.find_batches():
        yield from format_comment("If samples were processed in batches, name the column to have confounding checked.")
        yield from (format_proposal("batch", column.name, f"{len(column.counts)} batches") for column in batches[:5])
    for layer in cohort.layers:
        yield from ("", f"[cohorts.{cohort.name}.layers.{layer.name}]", *_format_layer(layer))


def _format_skipped_files(skip_reasons: dict[str, str], identifiers: set[str]) -> Iterator[str]:
    """List the skipped files by reason, and redact each file name that contains one of `identifiers`."""
    folded_ids = {label.casefold() for label in identifiers if len(label) > 1}
    names_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in skip_reasons.items():
        boundaries = find_word_boundaries(name)
        contains_id = any(name[start:end].casefold() in folded_ids for start in boundaries for end in boundaries)
        names_by_reason[reason].append("(a file named after a sample)" if contains_id else name)
    for reason, names in names_by_reason.items():
        yield from format_comment(f"Left out ({reason}): {'; '.join(dict.fromkeys(names))}.")


def _make_no_cohort_error(directory: Path, tables: list[SurveyedTable], skip_reasons: dict[str, str]) -> InputError:
    summary = (
        f"Its tables are {format_examples([table.title for table in tables], 30)}" if tables else "It has no table"
    )
    message = (
        f"no cohort was found. {summary}. A cohort needs a sample table (one row per sample, with its id and outcome) "
        "and a table of measurements with the same ids, or one table that holds both. Naming the sample table "
        'samples.csv, or passing --outcome, helps. For measurements with no outcome, write a cohort with task = "none".'
    )
    findings = [table.finding for table in tables if table.finding]
    findings += [Finding("draft.skipped", f"is left out: {reason}.", name) for name, reason in skip_reasons.items()]
    return InputError(*findings, Finding("draft.no_cohort", message, str(directory)))


def _list_unused_tables(tables: list[SurveyedTable], cohorts: list[DraftCohort]) -> dict[str, str]:
    used_titles = {table.title for cohort in cohorts for table in cohort.used_tables}
    reasons = {table: reason for cohort in cohorts for table, reason in cohort.skip_reasons.items()}
    return {
        table.title: reasons.get(table)
        or (_UNUSED_REASONS[is_annotation_table(table)] if table.preview else "it has no readable rows")
        for table in tables
        if table.title not in used_titles
    }


def _settle_choices(choices: CohortChoices, select: Selector | None) -> Iterator[str]:
    """Pass each open choice of a cohort to `select`, and yield the keys of those that remain open."""
    cohort, table_name = choices.cohort, f"cohorts.{choices.cohort.name}"
    named_choices = [(table_name, choice) for choice in (choices.outcome, choices.group, *choices.sample_choices)]
    named_choices += [(f"{table_name}.layers.{x.name}", choice) for x in cohort.layers for choice in x.choices]
    for name, choice in named_choices:
        if select and choice.options and not choice.selected:
            choice.selected = select(name, choice)
        if not choice.selected:
            yield f"{name}.{choice.key}"
    for option in [choices.outcome.selected] if choices.outcome.selected else choices.outcome.options[:1]:
        if option.settings["task"] in ("binary", "multiclass") and isinstance(keys := option.settings["outcome"], dict):
            for layer in cohort.layers:
                layer.ignore_outcome_sources(keys["column"], cohort.columns[keys["column"]])


def draft_protocol(directory: Path, arguments: Arguments | None = None, select: Selector | None = None) -> Draft:
    """Draft a protocol for the tables in `directory`. `select` settles the choices that `arguments` leave open."""
    if not directory.is_dir():
        message = "is not a directory. Pass the directory that contains the study's tables."
        raise make_input_error("draft.no_folder", message, str(directory))
    arguments = arguments or Arguments()
    tables, skip_reasons = survey_directory(directory)
    if not (cohorts := find_cohorts(directory, tables, arguments.column_names)):
        raise _make_no_cohort_error(directory, tables, skip_reasons)
    skip_reasons |= _list_unused_tables(tables, cohorts)
    cohort_choices = build_choices(cohorts, arguments)
    open_keys = [key for choices in cohort_choices for key in _settle_choices(choices, select)]
    lines = [
        *format_comment("A draft. Make any choice marked CHOOSE, read the rest, and then run `omicfreeze check`."),
        format_setting("title", directory.resolve().name.encode(errors="replace").decode() or "Study"),
        "seed = 1",
        "",
        *_format_skipped_files(skip_reasons, set().union(*(choices.roles.identifiers for choices in cohort_choices))),
        "",
        "[[contrasts]]  # without `a` and `b`, the default question of each cohort",
        format_setting("margin", DEFAULT_MARGIN, "the smallest gain in AUROC, C-index or R² that would matter to you"),
        *(line for choices in cohort_choices for line in _format_cohort(choices, cohorts[0].name)),
    ]
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"
    unreadable_files = {x.table.title: x.error_code for cohort in cohorts for x in cohort.layers if x.error_code}
    return Draft(text, skip_reasons, open_keys, unreadable_files)
