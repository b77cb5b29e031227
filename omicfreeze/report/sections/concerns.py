"""Find the concerns that qualify a study's answer, most severe first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from omicfreeze.aggregation.metrics import METRICS
from omicfreeze.report.formatting import format_count, format_list, format_number, format_sentence
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.sections.analyses import list_analyses
from omicfreeze.schemas.learning_curve import LearningCurveRow
from omicfreeze.schemas.results import AlarmRow, AnchorRow, ContrastRow, FailureRow, ScramblingRow


@dataclass(frozen=True)
class Concern:
    """A concern, with details in `section`. A `banner` is shown before the answer, which the concern undermines."""

    text: str
    section: str
    banner: str = ""


def find_concerns(inputs: ReportInputs) -> list[Concern]:
    checks = (
        _check_leakage,
        _check_smoke_run,
        _check_amendments,
        _check_failures,
        _check_alarm_coverage,
        _check_holdout_exposure,
        _collect_warnings,
        _check_diagnostics,
        _check_synthetic_data,
    )
    return [concern for check in checks for concern in check(inputs)]


def describe_passed_checks(inputs: ReportInputs) -> str:
    """Describe the checks that a study without concerns has passed."""
    amended = "no amendment followed the results" if inputs.amendments else "the protocol was never amended"
    fitting = "The leakage alarm stayed quiet, no fit failed" if inputs.cohorts else "Every analysis finished"
    return f"{fitting}, no check of the data warned, and {amended}."


def _get_subsection_id(inputs: ReportInputs, cohort: str, part: str) -> str:
    return f"{inputs.cohorts[cohort].section}-{part}"


def _format_methods_in_cohorts(inputs: ReportInputs, rows: Sequence[AlarmRow | FailureRow]) -> str:
    methods = inputs.format_methods((row.method for row in rows), 3)
    return f"{methods} in {inputs.format_cohorts((row.cohort for row in rows), 3)}"


def _check_leakage(inputs: ReportInputs) -> Iterator[Concern]:
    if rows := [row for row in inputs.get_rows(AlarmRow) if row.ringing]:
        scope = _format_methods_in_cohorts(inputs, rows)
        yield Concern(
            f"The leakage alarm rang for {scope}: shuffled outcomes were predicted better than chance.",
            _get_subsection_id(inputs, rows[0].cohort, "leakage"),
            "The leakage alarm rang. Do not rely on these results until the cause is known.",
        )


def _check_smoke_run(inputs: ReportInputs) -> Iterator[Concern]:
    if inputs.smoke:
        yield Concern(
            "This is a smoke run: one repeat, no leakage check, and output that is never reused.",
            "deviations",
            "Smoke run: a trial of the set-up, not a result.",
        )


def _check_amendments(inputs: ReportInputs) -> Iterator[Concern]:
    if late := [entry for entry in inputs.amendments if entry.results_existed]:
        times = "once" if len(late) == 1 else f"{len(late)} times"
        yield Concern(f"The protocol was amended {times} after results existed.", "deviations")
    if former := [row for row in inputs.get_rows(ContrastRow) if row.purpose == "former_primary"]:
        pairs = format_list((inputs.labels.format_contrast(row.a, row.b) for row in former), 2)
        yield Concern(f"An amendment changed what is primary. Formerly primary: {pairs}.", "deviations")


def _check_failures(inputs: ReportInputs) -> Iterator[Concern]:
    if rows := [row for row in inputs.get_rows(FailureRow) if row.status == "failed"]:
        unscored = " A method that fails on the real outcome is not scored." * any(row.real_fits for row in rows)
        fits = format_count(sum(row.fits for row in rows), "fit")
        yield Concern(f"{fits} failed, of {_format_methods_in_cohorts(inputs, rows)}.{unscored}", "failures")
    failed_methods = {(row.cohort, row.method) for row in rows}
    scrambled = (row for row in inputs.get_rows(ScramblingRow) if (row.cohort, row.method) not in failed_methods)
    if failed := [row for row in scrambled if row.status == "failed"]:
        yield Concern(
            f"With a layer scrambled, {inputs.format_methods((row.method for row in failed), 3)} failed to predict.",
            _get_subsection_id(inputs, failed[0].cohort, "analyses"),
        )
    points = (row for row in inputs.get_rows(LearningCurveRow) if (row.cohort, row.a) not in failed_methods)
    if failed_points := [row for row in points if row.status == "failed" and not row.b]:
        yield Concern(
            f"On a subset of the training groups, {inputs.format_methods((r.a for r in failed_points), 3)} failed.",
            _get_subsection_id(inputs, failed_points[0].cohort, "analyses"),
        )
    if missing := [row.cohort for row in inputs.primary_contrasts if row.estimate is None]:
        section = _get_subsection_id(inputs, missing[0], "contrasts")
        yield Concern(f"A primary contrast has no estimate in {inputs.format_cohorts(missing, 3)}.", section)
    for analysis in list_analyses(inputs):
        if analysis.status_row.status != "estimated":
            reason = format_sentence(analysis.status_row.reason)
            yield Concern(f"The analysis {analysis.name} has no result: {reason}", analysis.section)


def _check_alarm_coverage(inputs: ReportInputs) -> Iterator[Concern]:
    """Yield concerns about scores that the leakage check did not cover."""
    checked = {(row.cohort, row.method) for row in inputs.get_rows(AlarmRow) if row.status == "estimated"}
    scored = [
        (cohort.name, cohort.methods[name])
        for cohort in inputs.cohorts.values()
        for name, row in cohort.scores.items()
        if row.estimate is not None and (cohort.name, name) not in checked
    ]
    if supplied := [(name, method.name) for name, method in scored if method.kind == "predictions"]:
        yield Concern(
            f"The predictions of {inputs.format_methods((method for _, method in supplied), 3)} were made elsewhere, "
            "and are not verified for leakage.",
            _get_subsection_id(inputs, supplied[0][0], "performance"),
        )
    fitted = [(name, method.name) for name, method in scored if method.kind != "predictions"]
    if fitted and not inputs.smoke:
        cohort_names, method_names = zip(*fitted, strict=True)
        where = f"{inputs.format_methods(method_names, 3)} in {inputs.format_cohorts(cohort_names, 3)}"
        yield Concern(
            f"The leakage alarm could not check {where}."
            if inputs.manifest.protocol.design.permutations
            else "No permutations were registered, so nothing was checked for leakage.",
            _get_subsection_id(inputs, fitted[0][0], "leakage"),
        )


def _check_holdout_exposure(inputs: ReportInputs) -> Iterator[Concern]:
    by_reason: dict[str, list[str]] = {}
    for cohort in inputs.cohorts.values():
        if reason := cohort.exploratory_reason:
            by_reason.setdefault(reason, []).append(cohort.name)
    for reason, (name, *others) in by_reason.items():
        more = f" The same holds for {inputs.format_cohorts(others, 3)}." * bool(others)
        holdout = inputs.cohorts[name]
        yield Concern(f"The holdout {holdout.label} is exploratory, because {reason}.{more}", holdout.section)


def _collect_warnings(inputs: ReportInputs) -> Iterator[Concern]:
    """Yield one concern for each warning code, so that a frequent code cannot displace the others.

    Variants are skipped because they repeat their original's warnings, and synthetic cohorts because theirs are
    planted.
    """
    by_code: dict[str, list[tuple[str, str, str]]] = {}
    sources = [(cohort.label, f"{cohort.section}-data", cohort.summary.notes) for cohort in inputs.file_cohorts]
    sources += [
        (item.name, item.section, inputs.manifest.mechanisms[item.name].notes) for item in list_analyses(inputs)
    ]
    for name, section, notes in sources:
        for note in notes:
            if note.warning:
                by_code.setdefault(note.code, []).append((name, section, note.message))
    for _, _, message in by_code.pop("screen.excluded", []):
        yield Concern(format_sentence(message), "exclusions")
    for (name, section, message), *others in by_code.values():
        where = f"{name}: " * (len(inputs.manifest.cohorts) + len(inputs.manifest.mechanisms) > 1)
        more = f" {format_count(len(others), 'more warning is', 'more warnings are')} of this kind." * bool(others)
        yield Concern(f"{where}{format_sentence(message)}{more}", section)


def _check_diagnostics(inputs: ReportInputs) -> Iterator[Concern]:
    predictive = [
        row
        for cohort in inputs.cohorts.values()
        if cohort.spec.role == "evidence" and (row := cohort.scores.get("missingness_only"))
        if row.low is not None and row.low > cohort.task.chance_score
    ]
    if predictive:
        where = format_list(
            (
                f"{inputs.cohorts[row.cohort].label} ({METRICS[row.metric].label} {format_number(row.estimate)})"
                for row in predictive
            ),
            3,
        )
        yield Concern(
            f"The pattern of missing values predicts the outcome in {where}, so scores may partly reflect how samples "
            "were measured.",
            _get_subsection_id(inputs, predictive[0].cohort, "performance"),
        )
    if opposite := [row for row in inputs.get_rows(AnchorRow) if row.verdict == "opposite"]:
        anchors = format_list((f"{row.label} in {inputs.cohorts[row.cohort].label}" for row in opposite), 3)
        yield Concern(
            f"Against the literature's direction: {anchors}. Check the outcome's coding and the sample ids.",
            _get_subsection_id(inputs, opposite[0].cohort, "analyses"),
        )


def _check_synthetic_data(inputs: ReportInputs) -> Iterator[Concern]:
    """Yield a concern if the answer rests on synthetic data, but not for synthetic controls beside real evidence."""
    relevant = [inputs.cohorts[row.cohort] for row in inputs.primary_contrasts] or list(inputs.cohorts.values())
    synthetic = [cohort for cohort in relevant if cohort.data_spec.synthetic]
    all_synthetic = len(synthetic) == len(relevant)
    if synthetic and (all_synthetic or inputs.primary_contrasts):
        yield Concern(
            f"The data of {format_list((cohort.label for cohort in synthetic), 3)} are synthetic.",
            synthetic[0].section,
            "Synthetic data: these results say nothing about biology." * all_synthetic,
        )
