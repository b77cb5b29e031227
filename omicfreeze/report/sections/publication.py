"""Build the text for a paper: definitions, the methods paragraph, the DOME summary and the scope of the claims."""

from collections.abc import Iterator

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report import glossary
from omicfreeze.report.document import Block, Passage, Table
from omicfreeze.report.formatting import TEST_LABELS, format_count, format_count_range, format_list, format_sentence
from omicfreeze.report.glossary import ADJUSTMENT_NAMES
from omicfreeze.report.inputs import ReportInputs, to_records
from omicfreeze.report.sections import designs
from omicfreeze.report.sections.analyses import list_analyses
from omicfreeze.schemas.clinical import ClinicalMetricRow
from omicfreeze.schemas.methods import PLUGIN_KINDS
from omicfreeze.schemas.results import (
    AlarmRow,
    ContrastRow,
    FailureRow,
    ScramblingRow,
)

METHOD_LEVEL_PROCEDURES = {
    "repeat-covariance-1": "an inverted t test whose variance adds, to the leave-one-group-out jackknife variance, the "
    "covariance between the groups' roles as test and as training data, which is estimated across repeats",
    "adaptive-variance-1": "the bootstrap variance, widened for the training data by how far the repeats disagree, "
    "with Student's t on the number of groups less one",
}
"""Keyed by the version in the manifest, so that a stored study's report describes the procedure that it froze."""
DISCLAIMER = "This report supports no claim of clinical use or of biological causation."
CREDIT = (
    "The design follows the Omicau Multi-Omics Benchmark Suite, and masked_fusion is an independent implementation of "
    "Omicau's architecture."
)
INTERVAL_DEFINITIONS = (
    (
        "Conditional interval",
        "How much the score of these very predictions could vary with other samples. It comes from resampling whole "
        "groups. After cross-validation it is too narrow for a claim about a method, because every sample also trained "
        "the models that predict the others.",
    ),
    (
        "Method-level interval",
        "How the method would do on cohorts like this one. It uses {procedure}. Its error rate was measured by "
        "simulation, and is not proven. Verdicts follow this kind, as does any interval or p-value that is not called "
        "conditional.",
    ),
    (
        "A holdout's interval",
        "A holdout is only predicted, by models that were fitted to another cohort. Its intervals are conditional "
        "on those models, and are not widened.",
    ),
    (
        "Holm p",
        "The p-value adjusted over all primary contrasts, failed ones included. A verdict of better or worse "
        "(favourable or unfavourable in contrasts.csv) needs it under 0.05. Intervals are not adjusted.",
    ),
)


Q_DEFINITION = (
    "q",
    "The p-value after Benjamini and Hochberg's adjustment over all primary contrasts, failed ones included. A verdict "
    "needs it under 0.05, so at most 5% of the clear verdicts are expected to be false. Intervals are not adjusted.",
)
MARGIN_DEFINITION = (
    "Margin",
    "The least gain that matters, as registered. The verdict is below the margin (below_margin in contrasts.csv) if a "
    "gain that large is rejected with an adjusted p under 0.05.",
)
SAMPLE_SIZE_DEFINITION = (
    "Samples that would decide",
    "Roughly the cohort size that would detect the stated gain four times in five. It ignores that models improve "
    "with more samples.",
)
BATCH_DEFINITION = (
    "Within batches",
    "A sample is compared only with others of its batch, so a model gains nothing by recognising the batch. The "
    "unadjusted score compares across batches too. Only ranking metrics and R² are adjusted.",
)


def _describe_procedure(inputs: ReportInputs) -> str:
    return METHOD_LEVEL_PROCEDURES[inputs.manifest.procedures["method_level"]]


def describe_splits(inputs: ReportInputs) -> list[str]:
    design = inputs.manifest.protocol.design
    repeats = 1 if inputs.smoke else design.repeats
    lines = []
    if internal := [c.name for c in inputs.cohorts.values() if not c.spec.trained_on and c.spec.split == "group"]:
        # The cohorts of a screen share folds that use no outcome.
        stratified = "stratified " * all(not inputs.cohorts[name].spec.screen for name in internal)
        lines.append(
            f"Performance was estimated by {stratified}{design.folds}-fold cross-validation with "
            f"{format_count(repeats, 'repeat')}, on stored partitions that were the same for every method and kept "
            "each group of samples together."
        )
        repeated = [name for name in internal if inputs.manifest.cohorts[name].repeats > repeats and not inputs.smoke]
        counts = (item for name in repeated for item in inputs.manifest.count_repeats(name).items())
        if extended := [(method, count) for method, count in counts if count > repeats]:
            names, extent = (
                inputs.format_methods(name for name, _ in extended),
                format_count_range([n for _, n in extended]),
            )
            lines.append(f"To narrow their contrasts, {names} had {extent} repeats.")
    return lines + designs.describe_external_splits(inputs)


def describe_tuning(inputs: ReportInputs) -> list[str]:
    design, specs = inputs.manifest.protocol.design, designs.list_distinct_methods(inputs)
    lines = []
    if any(method.kind not in PLUGIN_KINDS for method in specs):
        lines.append(
            "Imputation, scaling, feature selection and tuning of the built-in methods used training samples only, "
            f"with {design.inner_folds} inner folds."
        )
    if any(map(glossary.has_supervised_step, specs)):
        lines.append(glossary.SELECTION_SHRINKAGE_NOTE)
    if plugins := [method.name for method in specs if method.kind in ("estimator", "file")]:
        lines.append(f"Held-out outcomes were never passed to {inputs.format_methods(plugins)}.")
    if supplied := [method.name for method in specs if method.kind == "predictions"]:
        names = inputs.format_methods(supplied)
        lines.append(f"The predictions of {names} were made elsewhere and not verified for leakage.")
    return lines


def describe_metrics(inputs: ReportInputs) -> str:
    cohorts = designs.list_evidence_cohorts(inputs)
    names = format_list(cohort.metric_label for cohort in cohorts)
    return f"Methods were scored by {names}. {glossary.describe_scoring(cohorts)}"


def describe_clinical_metrics(inputs: ReportInputs) -> list[str]:
    if "clinical_metrics" not in inputs.tables:
        return []
    table = inputs.tables["clinical_metrics"].dropna(subset="estimate").drop_duplicates("cohort")
    rows, lines = to_records(ClinicalMetricRow, table), []
    if any(row.horizon is None for row in rows):
        lines.append(
            "Sensitivity, specificity, predictive values, F1 and MCC used a decision rule from the training samples."
        )
    if horizons := [
        f"{row.horizon:g} in {inputs.cohorts[row.cohort].label}" for row in rows if row.horizon is not None
    ]:
        lines.append(
            "Uno's C, the time-dependent AUC and Brier scores were weighted by the inverse probability of censoring, "
            f"with a horizon of {format_list(horizons, 5)}."
        )
    return lines + ["The intervals of these clinical metrics are conditional on the predictions."] * bool(lines)


def describe_inference(inputs: ReportInputs) -> list[str]:
    design = inputs.manifest.protocol.design
    lines = [f"Conditional 95% intervals came from {design.bootstraps:,} paired bootstraps of whole groups."]
    contrasts = inputs.get_rows(ContrastRow)
    if tests := [f"the {TEST_LABELS[row.test]} for {METRICS[row.metric].label}" for row in contrasts]:
        lines.append(f"Conditional p-values came from {format_list(tests)}.")
    kinds = {cohort.resampling.inference for cohort in inputs.cohorts.values()}
    if "method_level" in kinds:
        procedure = _describe_procedure(inputs)
        lines.append(f"The reported intervals and p-values of cross-validated results used {procedure}.")
    if "conditional" in kinds:
        lines.append("Those of holdouts are conditional on the fitted models.")
    return lines


def describe_contrasts(inputs: ReportInputs) -> str:
    means = [each for each in inputs.manifest.conclusions if each.primary]
    entries = [(m.a, m.b, f" as a random-effects mean over {len(m.cohorts):,} cohorts", m.margin) for m in means]
    entries += [(row.a, row.b, "", row.margin) for row in inputs.primary_contrasts]
    names = [
        inputs.labels.format_contrast(a, b) + scope + (f" with a margin of {margin:g}" if margin else "")
        for a, b, scope, margin in entries
    ]
    if len(names) > 1:
        pairs, adjustment = format_list(names), ADJUSTMENT_NAMES[inputs.manifest.protocol.design.multiplicity]
        return (
            f"The {len(names):,} primary contrasts ({pairs}) were adjusted by {adjustment} method; "
            "all others are unadjusted."
        )
    if names:
        return f"The primary contrast was {names[0]}; all others are unadjusted context."
    return "No primary contrast was tested."


def describe_safeguards(inputs: ReportInputs) -> list[str]:
    alarms = [row for row in inputs.get_rows(AlarmRow) if row.status == "estimated"]
    alarmed = format_list(
        (
            f"{inputs.labels.format_method(row.method)} in {inputs.cohorts[row.cohort].label}"
            for row in alarms
            if row.ringing
        ),
        10,
    )
    design = inputs.manifest.protocol.design
    permutations = format_count(design.permutations, "permutation")
    outcome = f"an alarm for {alarmed}" if alarmed else "no alarm"
    scope = f", in {format_count(design.permutation_repeats, 'repeat')}," * (
        design.permutation_repeats < design.repeats
    )
    leakage = f"A leakage check on {permutations} of the outcome{scope} raised {outcome}."
    lines = [leakage if alarms else "No permutation check for leakage was made."]
    if failed := [row for row in inputs.get_rows(FailureRow) if row.status == "failed"]:
        fits = format_count(sum(row.fits for row in failed), "fit")
        lines.append(f"{fits} failed ({inputs.format_methods(row.method for row in failed)}).")
    return lines


def _describe_analyses(inputs: ReportInputs) -> str:
    names = [
        f"{item.name} ({item.report_module.TITLE}{', which gave no result' * (item.status_row.status != 'estimated')})"
        for item in list_analyses(inputs)
    ]
    return f"Registered to generate hypotheses, with settings in the manifest: {format_list(names)}." * bool(names)


def describe_amendments(inputs: ReportInputs) -> str:
    count, late = len(inputs.amendments), sum(bool(entry.results_existed) for entry in inputs.amendments)
    return f"The protocol had {format_count(count, 'amendment')}, {late or 'none'} after results existed." * bool(count)


def build_dome_blocks(inputs: ReportInputs) -> Iterator[Block]:
    if not inputs.cohorts:
        return
    yield (
        "DOME is the community's checklist for supervised learning in biology: data, optimisation, model and "
        "evaluation (Walsh and others, Nature Methods, 2021)."
    )
    for title, rows in (
        ("Data", _build_dome_data_rows(inputs)),
        ("Optimisation", _build_dome_optimization_rows(inputs)),
        ("Model", _build_dome_model_rows(inputs)),
        ("Evaluation", _build_dome_evaluation_rows(inputs)),
    ):
        yield Table(title, [], rows)


def _build_dome_data_rows(inputs: ReportInputs) -> list[tuple[str, str]]:
    groups = [
        f"{cohort.spec.group} in {cohort.label}"
        for cohort in designs.list_evidence_cohorts(inputs)
        if cohort.spec.group
    ]
    grouping = (
        f"Groups are declared by {format_list(groups, designs.MAX_LISTED_ITEMS)}."
        if groups
        else "The groups are synthetic."
    )
    return [
        ("Provenance", " ".join(designs.describe_data(inputs))),
        ("Splits", " ".join(describe_splits(inputs))),
        ("Redundancy between splits", f"No group is on both sides of an outer or inner split. {grouping}"),
        ("Availability", "Sources lists each file with its checksum. Where to get them is for the authors to state."),
    ]


def _build_dome_optimization_rows(inputs: ReportInputs) -> list[tuple[str, str]]:
    methods, cohorts = designs.list_distinct_methods(inputs), designs.list_evidence_cohorts(inputs)
    counts = [count for count in inputs.tables["parameters"]["parameters"].tolist() if count]
    parameters = f"{format_count_range(counts)} a model; see each cohort's cost table." if counts else "Not recorded."
    stacked = inputs.format_methods(
        method.name for method in methods if method.kind in ("blend", "joint_linear", "late_fusion")
    )
    features = [sum(layer.features for layer in cohort.summary.layers.values()) for cohort in cohorts]
    configuration = "freeze/manifest.json spells out every setting, and run/fits what each fit chose."
    return [
        ("Algorithms", f"{inputs.format_methods(method.name for method in methods)}, as defined under Terms."),
        (
            "Meta-predictions",
            f"{stacked}: weights learnt from out-of-sample predictions of the training samples."
            if stacked
            else "None.",
        ),
        ("Encoding", f"{describe_transforms(inputs)} {_describe_preprocessing(inputs)}"),
        ("Parameters", parameters),
        ("Features", f"{format_count_range(features)} before any selection."),
        ("Fitting", " ".join(describe_tuning(inputs) + describe_safeguards(inputs))),
        ("Availability of configuration", configuration),
    ]


def describe_transforms(inputs: ReportInputs) -> str:
    by_layer: dict[str, dict[str, list[str]]] = {}
    for cohort in designs.list_evidence_cohorts(inputs):
        for name, layer in cohort.spec.layers.items():
            parts = [f"rarefaction to {layer.rarefy:,} counts" if layer.rarefy else None, layer.transform]
            by_layer.setdefault(name, {}).setdefault(" then ".join(filter(None, parts)), []).append(cohort.label)
    transforms = [
        f"{steps} for {inputs.labels.format_layer(name)}" + f" in {format_list(labels, 3)}" * (len(variants) > 1)
        for name, variants in by_layer.items()
        for steps, labels in variants.items()
        if steps
    ]
    return f"Each sample was transformed separately, with {format_list(transforms, 20)}." * bool(transforms)


def _describe_preprocessing(inputs: ReportInputs) -> str:
    prepared = [method for method in designs.list_distinct_methods(inputs) if method.prepare]
    if not prepared:
        return "Missing values reach each method as missing."
    return (
        f"The preparation of {inputs.format_methods(each.name for each in prepared)}, as defined under Terms, was "
        "learnt within each training set. Values that it did not impute reach each method as missing."
    )


def _build_dome_model_rows(inputs: ReportInputs) -> list[tuple[str, str]]:
    importance = " and the held-out importance of features" * bool(len(inputs.tables["importance"]))
    scrambling = " It shows what scrambling each layer costs a method." * bool(inputs.get_rows(ScramblingRow))
    outputs = format_list(cohort.task.prediction_description for cohort in designs.list_evidence_cohorts(inputs))
    environment = inputs.manifest.environment
    return [
        (
            "Interpretability",
            f"The report shows the weight of each layer{importance}, for methods that have them.{scrambling}",
        ),
        ("Output", format_sentence(outputs.capitalize())),
        ("Execution time", "Each cohort's cost table gives the CPU time of one fit."),
        ("Software", f"omicfreeze {environment.omicfreeze} (MIT licence), on Python {environment.python}."),
    ]


def _build_dome_evaluation_rows(inputs: ReportInputs) -> list[tuple[str, str]]:
    holdouts = [cohort for cohort in inputs.cohorts.values() if cohort.spec.trained_on]
    external = format_list((each.label + " (exploratory)" * bool(each.exploratory_reason) for each in holdouts), 20)
    measures = format_list(
        METRICS[metric].label for cohort in designs.list_evidence_cohorts(inputs) for metric in cohort.metrics
    )
    return [
        ("Method", f"Held-out predictions only. External validation: {external or 'none'}."),
        ("Measures", f"{measures}. {describe_metrics(inputs)}"),
        ("Comparison", f"{describe_contrasts(inputs)} {describe_amendments(inputs)}"),
        ("Confidence", " ".join(describe_inference(inputs))),
        (
            "Availability",
            "omicfreeze export --kind audit writes the predictions and results, for the authors to deposit.",
        ),
    ]


def build_term_blocks(inputs: ReportInputs) -> Iterator[Block]:
    if not inputs.cohorts:
        return
    terms = [(name, text.format(procedure=_describe_procedure(inputs))) for name, text in INTERVAL_DEFINITIONS]
    if inputs.manifest.protocol.design.multiplicity != "holm":
        terms = [Q_DEFINITION if term[0] == "Holm p" else term for term in terms]
    terms += [MARGIN_DEFINITION] * any(row.margin is not None for row in inputs.get_rows(ContrastRow))
    terms += [SAMPLE_SIZE_DEFINITION] * any(row.samples_to_decide for row in inputs.primary_contrasts)
    terms += [BATCH_DEFINITION] * any(cohort.is_within_batches for cohort in inputs.cohorts.values())
    yield Table("Intervals and tests", [], terms)
    metrics = dict.fromkeys(metric for cohort in inputs.cohorts.values() for metric in cohort.metrics)
    yield Table("Metrics", [], [(METRICS[metric].label, METRICS[metric].description) for metric in metrics])
    yield Table(
        "Methods",
        [],
        [
            [inputs.labels.format_method(method.name), glossary.describe_method(method, inputs.labels)]
            for method in designs.list_distinct_methods(inputs)
        ],
        "A name such as single_linear:protein is that method on that layer alone.",
    )


def build_label_blocks(inputs: ReportInputs) -> Iterator[Block]:
    rows = [(label, name, key) for key, labels in inputs.labels for name, label in sorted(labels.items())]
    yield Table(
        "Labels and names", ["Label", "Name", "Among"], rows, "The protocol and the result tables use the names."
    )


def build_methods_blocks(inputs: ReportInputs) -> Iterator[Block]:
    yield "Written from the frozen protocol and the ledger. Click to select it."
    yield Passage(format_methods_paragraph(inputs))


def format_methods_paragraph(inputs: ReportInputs) -> str:
    lines = [
        "This was a smoke run, and is not to be published." * inputs.smoke,
        f"The analysis was specified and frozen with omicfreeze {inputs.manifest.environment.omicfreeze} before it was "
        f"run (freeze id {inputs.freeze_id}).",
        *(_describe_benchmark(inputs) if inputs.cohorts else []),
        _describe_analyses(inputs),
        describe_amendments(inputs),
    ]
    return " ".join(filter(None, lines))


def _describe_benchmark(inputs: ReportInputs) -> list[str]:
    return [
        *designs.describe_data(inputs),
        describe_transforms(inputs),
        *designs.describe_methods(inputs),
        *describe_splits(inputs),
        *describe_tuning(inputs),
        describe_metrics(inputs),
        describe_contrasts(inputs),
        *describe_inference(inputs),
        *describe_clinical_metrics(inputs),
        *describe_safeguards(inputs),
        CREDIT,
    ]


def build_scope_blocks(inputs: ReportInputs) -> Iterator[Block]:
    manifest = inputs.manifest
    yield manifest.protocol.description or ""
    yield f"{DISCLAIMER} {CREDIT}" if inputs.cohorts else DISCLAIMER
    yield "The freeze id is the SHA-256 of everything that was fixed before the run. To check a copy of the study:"
    yield Passage(f"omicfreeze verify STUDY --expect {inputs.freeze_id}")
    libraries = {"omicfreeze": manifest.environment.omicfreeze, **manifest.environment.libraries}
    for analysis in manifest.mechanisms.values():
        libraries |= analysis.libraries
    yield Table(
        "Software and statistical procedures",
        [],
        [
            ("Seed", f"{manifest.protocol.seed}"),
            ("Software", format_list(f"{name} {version}" for name, version in libraries.items())),
            ("Procedures", format_list(f"{name}: {version}" for name, version in manifest.procedures.items())),
        ],
        collapsed=True,
    )
