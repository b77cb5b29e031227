"""The output of the commands. User-defined text is never parsed as markup, and its control characters are escaped."""

import math
import re
import shlex
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omicfreeze.errors import Finding
from omicfreeze.report.formatting import format_count, format_count_range, format_list

if TYPE_CHECKING:
    from omicfreeze.aggregation.power import DetectableDifference
    from omicfreeze.audit.verification import Verification
    from omicfreeze.pipeline.aggregate import Results
    from omicfreeze.pipeline.check import Checked
    from omicfreeze.pipeline.register import Registration
    from omicfreeze.schemas.manifest import Manifest
    from omicfreeze.schemas.summaries import CohortSummary, Note

CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
MAX_TABULATED_COHORTS = 2
EXPORT_DESCRIPTIONS = {
    "protocol": "It holds no identifier, outcome or result, and can be deposited.",
    "audit": "It holds no identifier, but any outcomes and values that the study sealed. Share it as you would those.",
    "paper": "It holds the figures, tables and methods paragraph. index.csv lists them with their captions.",
    "folds": "It holds sample ids. Add your predictions to it.",
}


def print_line(text: str = "", *, to_stderr: bool = False) -> None:
    escaped = CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], text)
    print(escaped, file=sys.stderr if to_stderr else sys.stdout)


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *cells in lines:
        print_line("  ".join(["", first.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip())


def suggest_command(command: str, study: Path, mirror: Path | None = None) -> None:
    directory = f"./{study}" if str(study).startswith("-") else str(study)
    options = ["--mirror", str(mirror)] if mirror else []
    print_line(f"Next: {shlex.join(['omicfreeze', command, directory, *options])}", to_stderr=True)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print_line(f"error [{finding.code}] {finding}", to_stderr=True)


def print_export(kind: str, study: Path, path: Path) -> None:
    """List each member of the archive at `path`. The package's own files are counted, not named."""
    from zipfile import ZipFile

    from omicfreeze.audit.deposit import CODE_PREFIX, SCHEMA_PREFIX
    from omicfreeze.store.disclosure import list_withheld_files
    from omicfreeze.store.sealed import Freeze

    print_line(f"Wrote {path}. {EXPORT_DESCRIPTIONS[kind]}")
    if kind in ("folds", "paper"):
        return
    with ZipFile(path) as archive:
        names = archive.namelist()
    for name in names:
        if not name.startswith((CODE_PREFIX, SCHEMA_PREFIX)):
            print_line(f"  {name}")
    for prefix in (CODE_PREFIX, SCHEMA_PREFIX):
        if count := sum(name.startswith(prefix) for name in names):
            print_line(f"  {prefix} ({format_count(count, 'file')} of omicfreeze)")
    if withheld_count := len(list_withheld_files(Freeze.from_directory(study).manifest)):
        print_line(f"Left out {format_count(withheld_count, 'data file')} in `uses` that no method lists in `publish`.")


def print_verification(verification: Verification) -> None:
    for line in verification.checked:
        print_line(f"checked: {line}")
    for line in verification.skipped:
        print_line(f"not checked: {line}")
    print_findings(verification.findings)
    count = len(verification.findings)
    print_line(f"FAILED with {count} finding(s)." if count else f"Verified freeze {verification.freeze_id}")


def print_freeze(study: Path, freeze_id: str) -> None:
    """Print only `freeze_id` to standard output, so that a script can capture it, and the rest to standard error."""
    from omicfreeze.store.ledger import get_latest_entry, read_ledger
    from omicfreeze.store.sealed import Freeze

    manifest = Freeze.from_directory(study).manifest
    specs = manifest.protocol.cohorts
    cohort_notes = [(name, each.summary.notes) for name, each in manifest.cohorts.items() if not specs[name].screen]
    cohort_notes += [(name, _merge_screen_notes(manifest, name)) for name in manifest.protocol.screens]
    for name, notes in [*cohort_notes, *((name, analysis.notes) for name, analysis in manifest.mechanisms.items())]:
        for note in notes:
            if note.warning:
                print_line(f"warning: {name}: {note.message}", to_stderr=True)
    if amendment := get_latest_entry(read_ledger(study), "amend", freeze_id):
        for change in amendment.changes:
            print_line(f"amended: {change}", to_stderr=True)
    print_line("Frozen. Register and deposit this id before you run:", to_stderr=True)
    print_line(freeze_id)


def print_registration(registration: Registration) -> None:
    statement = f"attests that freeze {registration.freeze_id} existed at {registration.time}."
    print_line(f"A timestamp signed as {registration.signer!r} {statement}")
    if not registration.is_authenticated:
        print_line("Its signature is not checked. Run `omicfreeze verify` with the authority's --timestamp-root.")
    print_line(f"Wrote {registration.path}" + (f", and recorded DOI {registration.doi}" if registration.doi else ""))
    if registration.results_existed:
        print_line("warning: this timestamp was obtained after fitting had begun. The report says so.", to_stderr=True)


def print_check(checked: Checked) -> None:
    manifest, cost = checked.manifest, checked.estimate
    print_line(manifest.protocol.title)
    for name in manifest.cohorts:
        if not manifest.protocol.cohorts[name].screen:
            _print_cohort(manifest, name)
    for name in manifest.protocol.screens:
        _print_screen(manifest, name)
    print_line()
    if manifest.supervised_cohorts:
        _print_primary_contrasts(manifest)
    for name, each in manifest.mechanisms.items():
        print_line(f"Analysis {name}: {manifest.protocol.mechanisms[name].kind}, {format_count(each.units, 'unit')}")
        _print_notes(each.notes)
    fits = f"{cost.fits:,} fits, " * bool(cost.fits)
    time = f"{cost.seconds:.0f} s" if cost.seconds < 120 else f"{cost.seconds / 60:.0f} min"
    workers = format_count(cost.jobs, "worker")
    print_line(f"Estimated cost: {fits}about {time} and {cost.peak_bytes / 1e9:.1f} GB with {workers}")
    if any(method.builtin is None for method in manifest.protocol.methods.values()):
        print_line("That excludes plug-in methods.")


def _print_primary_contrasts(manifest: Manifest) -> None:
    from omicfreeze.report.comparisons import classify_contrast

    cohorts_by_question: dict[tuple[str, str], list[str]] = {}
    for each in (contrast for contrast in manifest.contrasts if contrast.primary):
        comparison = classify_contrast(manifest.cohorts[each.cohort], each.a, each.b)
        details = [f"{comparison.a} against {comparison.b}"] * (comparison.topic != "methods")
        details += [f"margin {each.margin:g}"] if each.margin else []
        key = f"{each.a} minus {each.b}", f" ({', '.join(details)})" * bool(details)
        cohorts_by_question.setdefault(key, []).append(each.cohort)
    lines = [f"{pair} in {format_list(names, 5)}{details}" for (pair, details), names in cohorts_by_question.items()]
    lines += [f"{c.a} minus {c.b} across {len(c.cohorts):,} cohorts" for c in manifest.conclusions if c.primary]
    print_line(f"Primary contrasts: {'; '.join(lines) or 'none'}")


def print_power(rows: Sequence[DetectableDifference]) -> None:
    if not rows:
        print_line("No cohort has an outcome, so no methods are compared.")
        return
    print_line("The smallest difference that a primary contrast detects four times in five:")
    cells = (
        (
            row.cohort,
            f"{row.metric} {row.score:.2f}",
            *("too few groups" if each is None else f"{each:.3f}" for each in (row.similar, row.different)),
        )
        for row in rows
    )
    _print_table(("cohort", "if scores are near", "similar methods", "different methods"), cells)
    print_line("A fusion and its best layer are similar; two layers or two kinds of learner are different.")
    print_line("These are rough, and come from the outcomes and groups alone.")


def _print_cohort(manifest: Manifest, name: str) -> None:
    spec, frozen = manifest.protocol.cohorts[name], manifest.cohorts[name]
    summary = frozen.summary
    published = f" ({spec.expected_samples} published)" if spec.expected_samples else ""
    task = summary.task if name in manifest.supervised_cohorts else "no outcome"
    print_line(f"\n{name}: {task}, {summary.samples} samples{published} in {summary.groups} groups")
    if spec.like:
        print_line(f"  a variant of {spec.like}: {spec.features} features, {frozen.folds} folds by {spec.split}")
        return
    for label, samples, groups in zip(summary.classes, summary.class_samples, summary.class_groups, strict=False):
        print_line(f"  {label}: {samples} samples in {groups} groups")
    for step in summary.flow:
        print_line(f"  {step.remaining:>6}  {step.reason}" + (f" ({step.dropped} dropped)" if step.dropped else ""))
    _print_layers(summary)
    for layer, each in summary.transport.items():
        counts = f"{each.shared_features} of the {each.training_features}"
        print_line(f"  {layer}: shares {counts} features of {spec.trained_on}")
    _print_notes(summary.notes)
    if frozen.methods:
        print_line(f"  methods: {', '.join(method.name for method in frozen.methods)}")
        shared_count = manifest.count_shared_repeats(name)
        if extended := [method for method, count in manifest.count_repeats(name).items() if count > shared_count]:
            print_line(f"  repeats: {frozen.repeats} for {format_list(extended)}; {shared_count} for any other method")
        if summary.batches > 1 and manifest.protocol.design.scoring == "within_fold":
            print_line(f"  scored within {summary.batches} batches")


def _print_screen(manifest: Manifest, name: str) -> None:
    """Summarise the cohorts of the screen `name` by ranges, so that the output does not grow with their number."""
    screen = manifest.protocol.screens[name]
    cohorts = [manifest.cohorts[member] for member in screen.cohorts]
    summaries = [cohort.summary for cohort in cohorts]
    samples, groups = (format_count_range([getattr(s, key) for s in summaries]) for key in ("samples", "groups"))
    extent = format_count(len(cohorts), "cohort") + f" of {len(screen.members):,} declared" * bool(screen.exclusions)
    print_line(f"\n{name}: a screen of {extent}, {summaries[0].task}, each with {samples} samples in {groups} groups")
    print_line(f"  cohorts: {format_list(screen.cohorts, 5)}")
    rows = []
    for layer in dict.fromkeys(layer for summary in summaries for layer in summary.layers):
        layers = [summary.layers[layer] for summary in summaries if layer in summary.layers]
        counts = (format_count_range([getattr(each, key) for each in layers]) for key in ("samples", "features"))
        rows.append((layer, *counts, f"{max(each.missing_share for each in layers):.1%}"))
    _print_table(("layer", "samples", "features", "missing, at most"), rows)
    _print_notes(_merge_screen_notes(manifest, name))
    print_line(f"  methods: {', '.join(dict.fromkeys(each.name for cohort in cohorts for each in cohort.methods))}")
    print_line(f"  repeats of contrasted methods: {format_count_range([cohort.repeats for cohort in cohorts])}")


def _merge_screen_notes(manifest: Manifest, name: str) -> tuple[Note, ...]:
    """Return the notes of the screen `name`. Those of one code are given for one cohort, and name the others."""
    members = manifest.protocol.screens[name].cohorts
    notes, by_code = [], dict[tuple[str, bool], list[tuple[str, "Note"]]]()
    for member in members:
        for note in manifest.cohorts[member].summary.notes:
            if note.code == "screen.excluded":
                notes.append(note)
            else:
                by_code.setdefault((note.code, note.warning), []).append((member, note))
    for entries in by_code.values():
        first_member, other_members = entries[0][0], {member for member, _ in entries} - {entries[0][0]}
        scope = first_member + f"; similar in {format_list(sorted(other_members), 3)}" * bool(other_members)
        notes += [n.model_copy(update={"message": f"{n.message} ({scope})"}) for m, n in entries if m == first_member]
    return tuple(notes)


def _print_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        print_line(f"  {'warning' if note.warning else 'note'}: {note.message}")


def _print_layers(summary: CohortSummary) -> None:
    rows = (
        (
            name,
            *(f"{count:,}" for count in (layer.samples, layer.features)),
            *(f"{share:.1%}" for share in (layer.missing_share, layer.zero_share)),
            *("" if value is None else f"{value:.4g}" for value in (layer.lowest, layer.highest)),
        )
        for name, layer in summary.layers.items()
    )
    _print_table(("layer", "samples", "features", "missing", "zeros", "lowest", "highest"), rows)
    print_line(f"  {summary.with_every_layer} samples have every layer")


def print_results(results: Results) -> None:
    if not results.fresh:
        print_line("This study has already been run, and nothing was redone.", to_stderr=True)
    cohorts = results.metrics.groupby("cohort", sort=False)
    for cohort, metrics in cohorts if len(cohorts) <= MAX_TABULATED_COHORTS else ():
        primary = metrics[metrics["metric"] == metrics["metric"].iloc[0]]
        rows = primary.sort_values("estimate", ascending=False).to_dict("records")
        header = [str(cohort), rows[0]["metric"], "95% interval"]
        cells = [_format_score_row(row) for row in rows]
        if "unadjusted" in primary and primary["unadjusted"].notna().any():
            header = [header[0], f"{header[1]} within batches", header[2], "unadjusted"]
            cells = [[*line, _format_score(row["unadjusted"])] for line, row in zip(cells, rows, strict=True)]
        print_line()
        _print_table(header, cells)
    print_line()
    for line in results.headline:
        print_line(line)
    for line in results.concerns:
        print_line(f"! {line}")
    print_line(f"\nFreeze {results.freeze_id}\nReport {results.report}")


def _format_score(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}"


def _format_score_row(row: Mapping[Hashable, Any]) -> list[str]:
    interval = " to ".join(filter(None, map(_format_score, (row["low"], row["high"]))))
    return [row["method"], _format_score(row["estimate"]), interval if row["status"] == "estimated" else row["status"]]
