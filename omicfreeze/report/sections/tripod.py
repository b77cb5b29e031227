"""Fill in the TRIPOD+AI checklist from the study, and mark what only the authors can state."""

from collections.abc import Iterator

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report import glossary
from omicfreeze.report.document import Block, Table
from omicfreeze.report.formatting import format_count_range, format_list, format_percent
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.sections import concerns, designs, provenance, publication
from omicfreeze.report.sections.answer import build_answer
from omicfreeze.schemas.methods import PLUGIN_KINDS
from omicfreeze.schemas.sources import list_sources

ITEMS = (
    ("1", "Title", "Name the population and outcome, and say that models are developed or evaluated."),
    ("2", "Abstract", "Write it, following the guideline's separate list for abstracts."),
    ("3a", "Clinical context", "Say why this prediction is needed, and cite earlier models."),
    ("3b", "Intended use", "Say who would use a model, on whom, and at which point of care."),
    ("3c", "Health inequalities", "State any that are known in this population."),
    ("4", "Objectives", ""),
    ("5a", "Data sources", "Say how the data were collected, why they were chosen, and whom they represent."),
    ("5b", "Dates", "Give the periods of recruitment and follow-up."),
    ("6a", "Setting", "Give the level of care, and the centres."),
    ("6b", "Eligibility", "Give the criteria that applied before the sample table was made."),
    ("6c", "Treatments", "State any, and how the analysis dealt with them."),
    ("7", "Data preparation", "Add the processing that produced the files, and whether it differed between groups."),
    ("8a", "Outcome", "Say how and when it was measured, and why it was chosen."),
    ("8b", "Outcome assessors", "If the outcome is a judgement, say who made it."),
    ("8c", "Blinding to predictors", "Say what those who assessed the outcome could see."),
    ("9a", "Choice of predictors", "Say why these layers, and whether features were filtered beforehand."),
    ("9b", "Measurement of predictors", "Give the assays, their timing and any blinding."),
    ("9c", "Predictor assessors", "If a predictor is a judgement, say who made it."),
    ("10", "Sample size", "Justify it. The command omicfreeze power gives the detectable difference."),
    ("11", "Missing data", "Say why values are missing."),
    ("12a", "Partitioning", ""),
    ("12b", "Handling of predictors", ""),
    ("12c", "Models and tuning", "Say why these methods were chosen."),
    ("12d", "Heterogeneity between clusters", "Name any clusters, such as hospitals, that the protocol does not."),
    ("12e", "Performance measures", ""),
    ("12f", "Updating procedure", ""),
    ("12g", "Computation of predictions", ""),
    ("13", "Class imbalance", ""),
    ("14", "Fairness", "State what was done to make predictions fair, if anything."),
    ("15", "Model output", ""),
    ("16", "Development and evaluation data", "Say how setting, eligibility and measurement differ between them."),
    ("17", "Ethics", "Name the approving body, and say how consent was obtained or waived."),
    ("18a", "Funding", "Name the funders and their role."),
    ("18b", "Competing interests", "Declare them."),
    ("18c", "Protocol", "Say where the archive from export --kind protocol is deposited."),
    ("18d", "Registration", "Name any registry, with its number."),
    ("18e", "Data availability", "Say how others can obtain the data."),
    ("18f", "Code availability", "Say where that archive is deposited."),
    ("19", "Patient and public involvement", "Describe it, or say that there was none."),
    ("20a", "Participant flow", "Add those who never reached the sample table, and any follow-up time."),
    ("20b", "Participant characteristics", "Tabulate demographics, dates and treatments."),
    ("20c", "Comparison of the data sets", "Compare demographics and outcomes with those of the training data."),
    ("21", "Numbers analysed", ""),
    ("22", "The final model", "Say whether a model file is available, and on which terms."),
    ("23a", "Performance", ""),
    ("23b", "Performance between clusters", ""),
    ("24", "Results of updating", ""),
    ("25", "Interpretation", "Relate the results to the objectives, to fairness and to earlier work."),
    ("26", "Limitations", "Discuss bias, uncertainty and how far the results generalise."),
    ("27a", "Poor or absent input in use", "Say what a user should do about such input."),
    ("27b", "Expertise of users", "Say what a user must do and know."),
    ("27c", "Further research", "Say what must be shown before a model is applied."),
)
"""The number, topic and remaining task of each item. The numbers are the guideline's, and the wording is not."""
HOLDOUT_ITEMS = ("16", "20c")


def build_checklist_blocks(inputs: ReportInputs) -> Iterator[Block]:
    if not inputs.cohorts:
        return
    answers = _describe_data_items(inputs) | _describe_analysis_items(inputs) | _describe_result_items(inputs)
    has_holdout = any(cohort.spec.trained_on for cohort in inputs.cohorts.values())
    rows = []
    for number, topic, task in ITEMS:
        answer = " ".join(filter(None, answers.get(number, [])))
        if number in HOLDOUT_ITEMS and not has_holdout:
            answer, task = "The study has no external holdout.", ""
        rows.append([number, topic, answer, task])
    open_count = sum(bool(row[-1]) for row in rows)
    yield (
        "TRIPOD+AI is a reporting guideline for clinical prediction models (Collins and others, BMJ 2024;385:e078378)."
        f" The authors must complete {open_count} of its {len(rows)} entries."
    )
    note = "The topics are paraphrased. Transfer the answers to the guideline's own form if a journal requires it."
    yield Table("TRIPOD+AI checklist", ["Item", "Topic", "From the study", "For the authors"], rows, note, True)


def _describe_data_items(inputs: ReportInputs) -> dict[str, list[str]]:
    cohorts = designs.list_evidence_cohorts(inputs)
    citations = [s.citation.rstrip(".") for s in list_sources(inputs.manifest.protocol).values() if s.citation]
    filters = [
        f"{column} is {' or '.join(map(str, values))}" + f" (in {cohort.label})" * (len(cohorts) > 1)
        for cohort in cohorts
        if cohort.spec.samples
        for column, values in cohort.spec.samples.where.items()
    ]
    missing = [layer.missing_share for cohort in cohorts for layer in cohort.summary.layers.values()]
    incomplete = format_count_range([cohort.summary.samples - cohort.summary.with_every_layer for cohort in cohorts])
    layers = format_list((name for cohort in cohorts for name in glossary.list_layer_labels(cohort)), 20)
    sizes = format_count_range([cohort.summary.samples for cohort in cohorts])
    details = "The table Who was analysed gives each cohort's exclusions."
    return {
        "5a": [f"The sources cite {format_list(citations, 8)}." * bool(citations)],
        "6b": [f"Samples were kept if {format_list(filters, 8)}." * bool(filters)],
        "7": [publication.describe_transforms(inputs), "Notes from checking the data are under Samples and layers."],
        "8a": [f"The outcome is {format_list(map(glossary.describe_outcome, cohorts), 8)}."],
        "9a": [f"The candidates were the features of {layers}."],
        "10": [f"{sizes} samples{' per cohort' * (len(cohorts) > 1)} were analysed."],
        "11": [
            f"The highest fraction of missing values in a layer was {format_percent(max(missing))}.",
            f"The number of samples that lacked a whole layer was {incomplete}{' per cohort' * (len(cohorts) > 1)}.",
            "Built-in methods mask missing values, or fill them from the training samples.",
            details,
        ],
        "16": designs.describe_external_splits(inputs),
        "18e": ["Sources lists each file with its checksum and any declared licence."],
        "20a": [details],
        "20c": ["Each holdout's Samples and layers compares its features and their scale."],
        "21": designs.describe_data(inputs),
    }


def _describe_analysis_items(inputs: ReportInputs) -> dict[str, list[str]]:
    cohorts = designs.list_evidence_cohorts(inputs)
    plugins = inputs.format_methods(m.name for m in designs.list_distinct_methods(inputs) if m.kind in PLUGIN_KINDS)
    methods = inputs.format_methods((method.name for method in designs.list_distinct_methods(inputs)), 20)
    plugin_caveat = f"That does not cover what {plugins} may do internally." * bool(plugins)
    batches = format_list((cohort.spec.batch for cohort in cohorts if cohort.spec.batch), 8)
    measures = format_list(METRICS[metric].label for cohort in cohorts for metric in cohort.metrics)
    has_classes = any(cohort.task.class_count for cohort in cohorts)
    has_holdout = any(cohort.spec.trained_on for cohort in cohorts)
    return {
        "4": [
            f"Models were developed and cross-validated{', and evaluated on external holdouts' * has_holdout}.",
            publication.describe_contrasts(inputs),
        ],
        "12a": publication.describe_splits(inputs),
        "12b": [
            publication.describe_transforms(inputs),
            "Built-in methods scaled features by training samples only. Terms gives any preparation steps.",
            plugin_caveat,
        ],
        "12c": [f"The methods paragraph defines {methods}.", *publication.describe_tuning(inputs)],
        "12d": [
            f"Batches were declared by {batches}. {glossary.describe_scoring(cohorts)}" * bool(batches),
            "Differences between cohorts were modelled as random effects." * bool(inputs.manifest.conclusions),
        ],
        "12e": [
            f"The measures are {measures}.",
            publication.describe_metrics(inputs),
            *publication.describe_inference(inputs),
            *publication.describe_clinical_metrics(inputs),
        ],
        "12f": ["No model was updated or recalibrated on held-out samples."],
        "12g": ["Each held-out sample was predicted by a model fitted without its group.", plugin_caveat],
        "13": ["No class was resampled or reweighted.", plugin_caveat] if has_classes else ["No outcome has classes."],
        "15": [
            f"The output is {format_list(cohort.task.prediction_description for cohort in cohorts)}.",
            "Any decision rule is stated under Decisions, and comes from the training samples.",
        ],
        "18c": [f"It was frozen with the id {inputs.freeze_id}.", publication.describe_amendments(inputs)],
        "18d": _describe_registration(inputs),
        "18f": [f"The protocol archive has the code of omicfreeze {inputs.manifest.environment.omicfreeze}."],
        "22": ["The command omicfreeze fit writes a model that is trained on a whole cohort."],
        "27a": ["The command omicfreeze predict reports missing and shifted features, and rejects a wrong scale."],
    }


def _describe_registration(inputs: ReportInputs) -> list[str]:
    return [
        f"{entry.timestamp.signer} timestamped the freeze at {entry.timestamp.time}, "
        f"{provenance.describe_timing(inputs, entry, entry.timestamp)}{f' (DOI {entry.doi})' * bool(entry.doi)}."
        for entry in inputs.ledger
        if entry.timestamp and entry.freeze == inputs.freeze_id
    ] or ["The freeze has no timestamp."]


def _describe_result_items(inputs: ReportInputs) -> dict[str, list[str]]:
    subgroups = format_list((name for cohort in inputs.cohorts.values() for name in cohort.spec.subgroups), 8)
    comparisons = ["Each batch, predicted from the others"] * any(
        c.spec.split == "batch" for c in inputs.cohorts.values()
    )
    comparisons += ["Across cohorts"] * bool(inputs.manifest.conclusions)
    subgroup_text = f"Performance is reported by {subgroups}." if subgroups else "No subgroup was registered."
    return {
        "14": [subgroup_text],
        "23a": ["Performance has every estimate with its 95% interval, as does metrics.csv.", subgroup_text],
        "23b": [f"See {'; '.join(comparisons)}." if comparisons else "It was not examined."],
        "24": ["No model was updated."],
        "25": [verdict.lead for verdict in build_answer(inputs).verdicts],
        "26": [concern.text for concern in concerns.find_concerns(inputs)],
    }
