"""Report the data sources, sample exclusions, registrations and amendments."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from omicfreeze.report.document import Block, Table
from omicfreeze.report.formatting import (
    MISSING,
    format_count,
    format_list,
    format_measurement,
    format_number,
    format_p_value,
    format_percent,
)
from omicfreeze.report.inputs import CohortResults, ReportInputs
from omicfreeze.report.sections import intervals
from omicfreeze.schemas.portable import make_portable
from omicfreeze.schemas.results import ContrastRow
from omicfreeze.schemas.seals import FIT_EVENTS, LedgerEntry, Timestamp
from omicfreeze.schemas.sources import list_pinned_sources

EVENT_LABELS = {
    "freeze": "Protocol frozen",
    "amend": "Protocol amended",
    "register": "Timestamp obtained",
    "smoke": "Smoke run",
    "start": "Run started",
    "seal": "Run sealed",
}
"""Aggregation events are omitted, so that aggregating again renders the same report."""
MAX_CLOCK_SKEW = timedelta(minutes=5)
"""The tolerance for comparing an authority's time with a time of the ledger."""


def build_data_blocks(cohort: CohortResults) -> Iterator[Block]:
    if cohort.spec.like:
        return
    summary, published = cohort.summary, cohort.spec.expected_samples
    if published is not None:
        difference = abs(summary.samples - published)
        agreement = f"a difference of {difference:,}" if difference else "the same"
        yield f"Published: {format_count(published, 'sample')}. Observed here: {summary.samples:,}, {agreement}."
    yield Table(
        "Who was analysed",
        ["Step", "Dropped", "Remaining"],
        [[step.reason, f"{step.dropped:,}" if step.dropped else "", f"{step.remaining:,}"] for step in summary.flow],
    )
    yield _build_layer_table(cohort)
    yield _build_transport_table(cohort)
    yield Table(
        "Notes from reading the data and checking the design",
        ["Kind", "Note"],
        [
            ["Warning" if note.warning else "Note", note.message]
            for note in sorted(summary.notes, key=lambda note: not note.warning)
        ],
    )


def _build_layer_table(cohort: CohortResults) -> Table:
    rows = []
    for name, layer in cohort.summary.layers.items():
        declared = cohort.spec.layers.get(name)
        steps = [declared.scale, declared.transform] if declared else []
        rows.append(
            [
                cohort.labels.format_layer(name),
                f"{layer.samples:,}",
                f"{layer.features:,}",
                format_percent(layer.missing_share),
                format_percent(layer.zero_share),
                f"{format_measurement(layer.lowest)} to {format_measurement(layer.highest)}",
                ", then ".join(filter(None, steps)) or MISSING,
            ]
        )
    return Table(
        "Layers",
        ["Layer", "Samples", "Features", "Missing", "Zero", "Range", "Scale and transform"],
        rows,
        f"{cohort.summary.with_every_layer:,} of {format_count(cohort.summary.samples, 'sample')} have every layer. "
        "Shares are of the values of the samples that have the layer.",
    )


def _build_transport_table(cohort: CohortResults) -> Table:
    return Table(
        f"What was shared with {cohort.origin_label}",
        ["Layer", "Features in training", "In the holdout", "Shared", "Scale gates"],
        [
            [
                cohort.labels.format_layer(name),
                *(f"{count:,}" for count in (layer.training_features, layer.holdout_features, layer.shared_features)),
                "; ".join(
                    f"{gate.name}: {format_number(gate.value, decimals=2)} (limit {gate.limit:g})"
                    for gate in layer.gates
                )
                if layer.shared_features
                else "Nothing is shared, so no model uses this layer",
            ]
            for name, layer in cohort.summary.transport.items()
        ],
        "The gates compare the two cohorts' values without seeing outcomes. A study that fails one cannot be frozen.",
    )


def build_exclusion_blocks(inputs: ReportInputs) -> Iterator[Block]:
    yield Table(
        "Cohorts that were declared and not run",
        ["Cohort", "Reason"],
        [
            [inputs.labels.format_cohort(name), reason]
            for screen in inputs.manifest.protocol.screens.values()
            for name, reason in screen.exclusions.items()
        ],
        "They were excluded at the freeze, before any fit, and are not in the family of tests.",
    )


def build_registration_blocks(inputs: ReportInputs) -> Iterator[Block]:
    registrations = [(entry, entry.timestamp) for entry in inputs.ledger if entry.timestamp]
    if current := [(entry, timestamp) for entry, timestamp in registrations if entry.freeze == inputs.freeze_id]:
        entry, timestamp = current[0]
        yield (
            f"A timestamp signed as “{timestamp.signer}” attests that this freeze existed at {timestamp.time}. "
            f"It was obtained {describe_timing(inputs, entry, timestamp)}."
        )
    else:
        subject = "The current freeze, an amendment, has" if registrations else "This freeze has"
        yield f"{subject} no timestamp. Only the authors' clock, or a deposit of the freeze id, dates it."
    if not registrations:
        return
    yield Table(
        "Timestamps",
        ["Freeze", "Existed at", "Signed as", "Obtained", "DOI"],
        [
            [
                entry.freeze[:12] + ("" if entry.freeze == inputs.freeze_id else " (since amended)"),
                timestamp.time,
                timestamp.signer,
                describe_timing(inputs, entry, timestamp),
                entry.doi or MISSING,
            ]
            for entry, timestamp in registrations
        ],
        "RFC 3161 timestamps of the freeze id. A DOI is the authors' statement: check that its record shows this id.",
    )
    yield (
        "A timestamp proves that the plan existed by that time. It does not prove that the authors had not yet "
        "analysed the data, that they registered no other plan, or that the run came later: the order of events is the "
        "ledger's own claim. Anyone can sign under any name, so check the signer with verify --timestamp-root and a "
        "certificate from the authority itself."
    )


def describe_timing(inputs: ReportInputs, registration: LedgerEntry, timestamp: Timestamp) -> str:
    """Compare by ledger order and by time, because the authors can move a ledger entry, but not an attested time."""
    threshold = (datetime.fromisoformat(timestamp.time) - MAX_CLOCK_SKEW).isoformat()
    fitted_freezes = {
        entry.freeze
        for entry in inputs.ledger
        if entry.event in FIT_EVENTS and (entry.index < registration.index or entry.time < threshold)
    }
    if not fitted_freezes:
        return "before any fit that the ledger records"
    return "after fitting had begun" + ("" if registration.freeze in fitted_freezes else " under another freeze")


def build_deviation_blocks(inputs: ReportInputs) -> Iterator[Block]:
    if not inputs.amendments:
        yield "The protocol has not been amended since it was frozen."
    yield Table(
        "Amendments",
        ["When", "Results existed", "Reason", "What changed"],
        [
            [entry.time, "Yes" if entry.results_existed else "No", entry.reason or "", "; ".join(entry.changes)]
            for entry in inputs.amendments
        ],
        "Each earlier freeze is kept under history/, with its results if it had any.",
    )
    yield Table(
        "Contrasts that were primary before an amendment",
        ["Cohort", "Contrast", "Difference (95% interval)", "p, not adjusted"],
        [
            [
                inputs.cohorts[row.cohort].label,
                inputs.labels.format_contrast(row.a, row.b),
                intervals.format_row_estimate(row),
                format_p_value(row.p),
            ]
            for row in inputs.get_rows(ContrastRow)
            if row.purpose == "former_primary"
        ],
    )
    column_count = 4 if any(entry.holdouts for entry in inputs.ledger) else 3
    yield Table(
        "The ledger",
        ["When", "Event", "Freeze", "Holdouts predicted"][:column_count],
        [
            [entry.time, EVENT_LABELS[entry.event], entry.freeze[:12], format_list(entry.holdouts, 10) or MISSING][
                :column_count
            ]
            for entry in inputs.ledger
            if entry.event in EVENT_LABELS
        ],
        "The ledger cannot show trials made before the first freeze, or in another copy of the study.",
    )


def build_source_blocks(inputs: ReportInputs) -> Iterator[Block]:
    files = list_pinned_sources(make_portable(inputs.manifest.protocol), inputs.manifest)
    if not files:
        yield "The study reads no file: its data are generated from its seed."
    used = [(owner, source) for (_, owner, _), (source, _) in files.items()]
    credited = {owner for owner, source in used if source.citation or source.licence}
    credits: dict[tuple[str, str], list[str]] = {}
    for owner, source in used:
        if source.citation or source.licence or owner not in credited:
            credits.setdefault((source.citation or "not declared", source.licence or "not declared"), []).append(owner)
    yield Table(
        "Citations and licences",
        ["Used by", "Citation", "Licence"],
        [[inputs.format_cohorts(owners, 30), *credit] for credit, owners in credits.items()],
    )
    users: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for (_, owner, key), (source, pin) in files.items():
        cells = source.url or source.path or MISSING, source.licence or MISSING, f"{pin.size:,}", pin.sha256
        users.setdefault(cells, []).append((owner, key))
    rows = [
        ["\n".join(format_list(names, 3) for names in zip(*each, strict=True)), *cells] for cells, each in users.items()
    ]
    yield Table("Files", ["Used by", "File", "Licence", "Bytes", "SHA-256"], rows, collapsed=True)
