"""Describe cohorts and methods for a paper: each design once, and each variant of a method by its differences."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from omicfreeze.report import glossary
from omicfreeze.report.formatting import format_count, format_count_range, format_list
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import MethodDeclaration

MAX_LISTED_ITEMS = 8
"""More cohorts of one design, or more designs, are summarised by counts and ranges."""


def list_distinct_methods(inputs: ReportInputs) -> list[MethodSpec]:
    """Return each method once, without its generated variants on fewer layers or with a noise layer."""
    specs = {
        name: method
        for cohort in inputs.cohorts.values()
        for name, method in cohort.methods.items()
        if name in inputs.manifest.protocol.methods
        or not (glossary.is_ablation(cohort, name) or (":" in name and method.kind in cohort.methods))
    }
    return [specs[name] for name in sorted(specs)]


def list_evidence_cohorts(inputs: ReportInputs) -> list[CohortResults]:
    cohorts = list(inputs.cohorts.values())
    return [cohort for cohort in cohorts if cohort.spec.role == "evidence"] or cohorts


def describe_data(inputs: ReportInputs) -> list[str]:
    cohorts = list_evidence_cohorts(inputs)
    by_design: dict[Hashable, list[CohortResults]] = defaultdict(list)
    for cohort in cohorts:
        layers, covariates = tuple(glossary.list_omics_layers(cohort)), cohort.data_spec.covariates
        by_design[cohort.spec.screen, cohort.summary.task, layers, covariates].append(cohort)
    lines = [_summarize_designs(cohorts)]
    if len(by_design) <= MAX_LISTED_ITEMS:
        lines = list(map(_describe_design, by_design.values()))
    if control_count := len(inputs.cohorts) - len(cohorts):
        lines.append(f"The study also ran {format_count(control_count, 'control or sensitivity cohort')}.")
    reasons = Counter(r for screen in inputs.manifest.protocol.screens.values() for r in screen.exclusions.values())
    if reasons:
        counts = "; ".join(f"{reason.replace('`', '')}: {count:,}" for reason, count in reasons.items())
        subject = format_count(reasons.total(), "further cohort was", "further cohorts were")
        lines.append(f"Before any fit, {subject} excluded ({counts}).")
    return lines


def _describe_design(cohorts: Sequence[CohortResults]) -> str:
    """Describe `cohorts`, which have the same task, layers and covariates, in one sentence."""
    first = cohorts[0]
    predictors = _describe_predictors(cohorts)
    if len(cohorts) == 1:
        size, outcome = glossary.describe_size(first), glossary.describe_outcome(first)
        return f"In {first.label} ({size}), {outcome} was predicted from {predictors}."
    task = "continuous" if first.task.is_continuous else first.summary.task
    scope = f"{len(cohorts):,} cohorts"
    if len(cohorts) <= MAX_LISTED_ITEMS and not first.spec.screen:
        members = "; ".join(
            f"{glossary.describe_outcome(each)} in {each.label} ({glossary.describe_size(each)})" for each in cohorts
        )
        return f"In each of {scope}, a {task} outcome was predicted from {predictors}: {members}."
    scope += f" of the screen {first.labels.format_cohort(first.spec.screen)}" if first.spec.screen else ""
    targets = format_list(map(glossary.describe_target, cohorts), 3)
    sizes = format_count_range([cohort.summary.samples for cohort in cohorts])
    return f"In each of {scope} ({sizes} samples), a {task} outcome ({targets}) was predicted from {predictors}."


def _describe_predictors(cohorts: Sequence[CohortResults]) -> str:
    first, layers = cohorts[0], []
    for name in glossary.list_omics_layers(first):
        counts = format_count_range([cohort.summary.layers[name].features for cohort in cohorts])
        layers.append(f"{first.labels.format_layer(name)} ({counts} feature{'s' * (counts != '1')})")
    covariates = format_list(first.data_spec.covariates, 20)
    return format_list(layers) + f", with {covariates} as covariates" * bool(covariates)


def _summarize_designs(cohorts: Sequence[CohortResults]) -> str:
    tasks = format_list(f"{count:,} {task}" for task, count in Counter(each.summary.task for each in cohorts).items())
    sizes = format_count_range([cohort.summary.samples for cohort in cohorts])
    layers = format_list((name for cohort in cohorts for name in glossary.list_layer_labels(cohort)), MAX_LISTED_ITEMS)
    return f"In {len(cohorts):,} cohorts of {sizes} samples, outcomes ({tasks}) were predicted from {layers}."


def describe_external_splits(inputs: ReportInputs) -> list[str]:
    """Describe the holdouts, and the cohorts that are split by batch. Those with the same origin share a sentence."""
    holdouts: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for cohort in inputs.cohorts.values():
        if origin := cohort.spec.trained_on:
            screen = inputs.manifest.protocol.cohorts[origin].screen
            label = f"the matching cohort of {inputs.labels.format_cohort(screen)}" if screen else cohort.origin_label
            holdouts[label, cohort.exploratory_reason].append(cohort.name)
    lines = []
    for (origin, reason), names in holdouts.items():
        verb, subject = ("was", "it is") if len(names) == 1 else ("were", "they are")
        status = f"; {subject} exploratory, because {reason}" if reason else ""
        lines.append(f"{inputs.format_cohorts(names, 3)} {verb} only predicted, by models trained on {origin}{status}.")
    if omitted := lines[MAX_LISTED_ITEMS:]:
        lines[MAX_LISTED_ITEMS:] = [f"The study had {format_count(len(omitted), 'more set')} of holdouts."]
    if batched := [cohort for cohort in inputs.cohorts.values() if cohort.spec.split == "batch"]:
        scope, counts = format_list((c.label for c in batched), 3), format_count_range([c.folds for c in batched])
        lines.append(f"In {scope}, each of {counts} batches was predicted from the others.")
    return lines


def describe_methods(inputs: ReportInputs) -> list[str]:
    """Define each learner once. A declared method with the same learner is described by how it differs."""
    declarations, labels = inputs.manifest.protocol.methods, inputs.labels
    by_learner: dict[Hashable, list[MethodSpec]] = defaultdict(list)
    for method in sorted(list_distinct_methods(inputs), key=lambda each: _rank_as_base(inputs, each)):
        declared = declarations.get(method.name)
        key = declared and (
            declared.builtin or declared.estimator or (declared.file and (declared.file, declared.object))
        )
        by_learner[key or method.name].append(method)
    definitions, variant_lines = [], []
    for base, *variants in by_learner.values():
        label, settings = labels.format_method(base.name), _list_settings(inputs, base)
        details = [glossary.describe_learner(base), *settings.values()]
        definitions.append(f"{label} ({', '.join(details)})")
        if differences := [
            f"{labels.format_method(each.name)} ({_describe_difference(settings, _list_settings(inputs, each))})"
            for each in variants
        ]:
            subject = "A variant of {} was" if len(differences) == 1 else "Variants of {} were"
            variant_lines.append(f"{subject.format(label)} {format_list(differences)}.")
    return [f"We evaluated {format_list(definitions)}.", *variant_lines]


def _rank_as_base(inputs: ReportInputs, method: MethodSpec) -> tuple[bool, int]:
    return method.name in inputs.manifest.protocol.methods, len(_list_settings(inputs, method))


def _list_settings(inputs: ReportInputs, method: MethodSpec) -> dict[str, str]:
    """Return a phrase for each setting that the protocol declares for `method`, by the setting's description."""
    declared = inputs.manifest.protocol.methods.get(method.name)
    return dict(_iter_settings(inputs, method, declared)) if declared else {}


def _iter_settings(inputs: ReportInputs, method: MethodSpec, declared: MethodDeclaration) -> Iterator[tuple[str, str]]:
    if declared.layers:
        yield "layers", f"on {format_list(map(inputs.labels.format_layer, declared.layers))}"
    if declared.input:
        yield "input", f"on {declared.input} input"
    for key, value in sorted(declared.parameters.items()):
        yield f"value of {key}", f"with {key} = {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
    for key, values in sorted(declared.grid.items()):
        yield f"value of {key}", f"with {key} tuned over {json.dumps(values, ensure_ascii=False, sort_keys=True)}"
    if method.prepare:
        yield "preparation", f"after {glossary.describe_steps(method, inputs.labels)}"


def _describe_difference(base: dict[str, str], variant: dict[str, str]) -> str:
    phrases = [phrase for key, phrase in variant.items() if base.get(key) != phrase]
    phrases += [f"with the default {key}" for key in base if key not in variant]
    return ", ".join(phrases) or "with the same settings"
