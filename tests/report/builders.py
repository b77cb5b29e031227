"""Build report inputs with invented numbers, to produce every verdict and concern without fitting."""

from dataclasses import replace

import pandas as pd

from omicfreeze.aggregation.procedures import CURRENT_PROCEDURES
from omicfreeze.protocol.plan import plan_contrasts, plan_methods
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.schemas.manifest import Environment, FrozenCohort, Manifest
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.results import RESULT_TABLES
from omicfreeze.schemas.seals import LedgerEntry
from omicfreeze.schemas.summaries import CohortSummary

FREEZE, EARLIER, IDENTITY = "f" * 64, "e" * 64, "1" * 64
CLASSES = {"binary": ["no", "yes"], "multiclass": ["a", "b", "c"], "survival": ["censored", "event"], "regression": []}
BETTER = {"estimate": 0.1, "low": 0.04, "high": 0.16, "p": 0.002, "p_holm": 0.002, "verdict": "favourable"}
WORSE = BETTER | {"estimate": -0.1, "low": -0.16, "high": -0.04, "verdict": "unfavourable"}
UNCLEAR = {"estimate": 0.01, "low": -0.03, "high": 0.05, "p": 0.6, "p_holm": 0.6, "verdict": "indeterminate"}
FAILED = dict.fromkeys(BETTER) | {"verdict": "", "status": "failed", "reason": "joint_linear failed"}
HOSTILE = {
    "title": "</title><script>alert(1)</script> =1+1 {{ 7 * 7 }}",
    "author": '"><img src=x onerror=alert(2)>',
    "cohort": '=HYPERLINK("x") <svg onload=alert(3)> ../..',
    "layer": "</text></svg><iframe src=x> +1 & {a}",
    "outcome": "<marquee>{b}</marquee>",
    "class": "=cmd|' /C calc'!A0 <u>",
    "level": "]]><!-- 患者",
    "feature": "<u onclick=alert(4)>&amp;",
    "method": "@<script>alert(5)</script>",
    "citation": "<a href=javascript:alert(6)>x</a>",
    "error": "</td><img src=x>",
}


def make_cohort(layers=("protein", "rna"), **keys):
    return {
        "task": "binary",
        "samples": {"path": "samples.csv", "id": "id"},
        "outcome": {"column": "relapse"},
        "group": "patient",
        "layers": {name: {"path": f"{name}.csv"} for name in layers},
    } | keys


def make_entry(event, freeze=FREEZE, **fields):
    return LedgerEntry(
        index=0, time="2027-01-02T10:00:00Z", event=event, freeze=freeze, previous=None, hash=EARLIER, **fields
    )


def _make_summary(spec, notes, layer_sample_count):
    layer = {
        "samples": layer_sample_count,
        "features": 50,
        "missing_share": 0,
        "zero_share": 0,
        "lowest": 0,
        "highest": 9,
    }
    layers = spec.layers or ["first", "second"]
    pinned = {"name": "table.csv", "sha256": EARLIER, "size": 1, "dialect": {}}
    return CohortSummary(
        task=spec.task,
        classes=CLASSES[spec.task],
        class_samples=[90 // len(CLASSES[spec.task]) for _ in CLASSES[spec.task]],
        samples=90,
        groups=45,
        with_every_layer=90,
        layers={name: layer | {"digest": EARLIER} for name in layers}
        | ({"covariates": layer | {"digest": EARLIER, "role": "covariates"}} if spec.covariates else {}),
        sources=dict.fromkeys(["samples", *(f"layers.{name}" for name in spec.layers)], pinned),
        notes=notes,
    )


def _make_manifest(protocol, notes, former, layer_sample_count):
    summaries = {name: _make_summary(spec, notes, layer_sample_count) for name, spec in protocol.cohorts.items()}
    methods = {name: plan_methods(protocol, name, summary, {}, former) for name, summary in summaries.items()}
    names = {name: [method.name for method in specs] for name, specs in methods.items()}
    return Manifest(
        protocol=protocol,
        cohorts={
            name: FrozenCohort(
                summary=summary,
                repeats=3,
                folds=5,
                methods=methods[name],
                stream=name,
                identity=IDENTITY,
                features=EARLIER,
            )
            for name, summary in summaries.items()
        },
        contrasts=plan_contrasts(protocol, summaries, names, former),
        procedures=CURRENT_PROCEDURES,
        environment=Environment(omicfreeze="0", python="3", libraries={}, code={}),
        files={},
    )


def make_table(name, rows, record=None):
    record = record or RESULT_TABLES[name]
    return pd.DataFrame([record(**row).model_dump() for row in rows], columns=list(record.model_fields))


def make_inputs(*results, cohorts=None, ledger=(), smoke=False, notes=(), former=(), layer_sample_count=90, **keys):
    """Return inputs without concerns whose primary contrasts have `results`, in order. `keys` are protocol keys."""
    protocol = Protocol(**{"title": "Relapse", "seed": 1, "cohorts": cohorts or {"trial": make_cohort()}} | keys)
    manifest = _make_manifest(protocol, notes, former, layer_sample_count)
    rows = {name: [] for name in RESULT_TABLES}
    metrics = {name: manifest.metrics[frozen.summary.task] for name, frozen in manifest.cohorts.items()}
    for name, frozen in manifest.cohorts.items():
        inference = "conditional" if protocol.cohorts[name].trained_on else "method_level"
        counts = dict.fromkeys(["samples", "groups", "repeats", "bootstraps", "redrawn", "sign_flips"], 3)
        rows["resampling"].append({"cohort": name, "inference": inference} | counts)
        for method in frozen.methods:
            key = {"cohort": name, "method": method.name}
            score = 0.5 if method.kind in ("missingness_only", "intercept_only") else 0.8
            estimate = {"estimate": score, "low": score - 0.1, "high": score + 0.1}
            rows["metrics"] += [key | estimate | {"metric": metric} for metric in metrics[name]]
            if protocol.design.permutations and not smoke and method.kind != "predictions":
                rows["alarms"].append(key | {"permutations": 10, "concordance": 0.5, "limit": 0.56})
                rows["permutations"].append(key | {"permutation": 1, "concordance": 0.5})
    remaining = iter(results)
    for contrast in manifest.contrasts:
        result = next(remaining) if contrast.primary else UNCLEAR | {"verdict": "context", "p_holm": None}
        rows["contrasts"].append(
            contrast.model_dump(exclude={"across_cohorts"})
            | result
            | {"metric": metrics[contrast.cohort][0], "test": "delong"}
        )
    tables = {name: make_table(name, rows[name]) for name in RESULT_TABLES}
    return ReportInputs(FREEZE, manifest, (make_entry("freeze"), *ledger), tables, smoke)


def replace_cells(inputs, name, methods, **cells):
    """Return `inputs` with `cells` replaced in the rows of `methods` in the table `name`."""
    rows = inputs.tables[name].to_dict("records")
    rows = [row | cells if row["method"] in methods else row for row in rows]
    return replace(inputs, tables=inputs.tables | {name: pd.DataFrame(rows)})


def replace_table(inputs, name, *rows):
    return replace(inputs, tables=inputs.tables | {name: make_table(name, [{"cohort": "trial"} | row for row in rows])})
