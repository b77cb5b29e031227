"""Check a freeze: its manifest against its protocol, its pinned files, and its partitions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omicfreeze.aggregation.metrics import validate_frozen_metrics
from omicfreeze.aggregation.procedures import require_released_procedures
from omicfreeze.audit import files, validation
from omicfreeze.audit.archives import INDEX
from omicfreeze.audit.validation import BOOLEAN, INTEGER, NUMBER, NUMBER_OR_NAN, Schema, read_limited_bytes
from omicfreeze.audit.verification import Inspection, Violations
from omicfreeze.partitions.rules import check_partitions
from omicfreeze.protocol import plan
from omicfreeze.protocol.conclusions import plan_conclusions
from omicfreeze.protocol.limits import MAX_MANIFEST_BYTES, find_limit_violations
from omicfreeze.protocol.screens import collapse_screens, expand_as_frozen
from omicfreeze.schemas.manifest import Manifest, Opening
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.rows import InnerRow, LinkRow, OuterRow, SampleRow, TrainingRow
from omicfreeze.store import filesystem, layout
from omicfreeze.store.disclosure import list_withheld_files, open_manifest
from omicfreeze.store.layout import MANIFEST_FILE, OPENING_FILE
from omicfreeze.store.sealed import Freeze

type TableSpec = tuple[type[Record], int, dict[str, Schema]]
"""The row type of a table, its approximate row count, and the schemas of its additional columns."""


@dataclass(frozen=True)
class CheckedFreeze:
    freeze: Freeze
    valid_cohorts: frozenset[str]
    """The cohorts whose tables are intact enough to check a run against."""
    is_complete: bool = False
    """Whether every cohort and the resource of every analysis is valid."""


def open_freeze(inspection: Inspection, expected_id: str | None, *, is_deposit: bool = False) -> Freeze | None:
    """Return the freeze, or None if its manifest is unreadable. A deposit has no opening, and stays concealed."""
    inspection.listed_files.add(inspection.prefix + MANIFEST_FILE)
    with inspection.capture_errors(MANIFEST_FILE):
        content = read_limited_bytes(inspection.directory, MANIFEST_FILE, MAX_MANIFEST_BYTES)
        if expected_id not in (None, filesystem.hash_bytes(content)):
            inspection.add_finding("manifest.changed", f"is not the manifest of freeze {expected_id}.", MANIFEST_FILE)
        manifest = validation.validate_record(Manifest, content, MANIFEST_FILE)
        if manifest.opening and not is_deposit:
            inspection.listed_files.add(inspection.prefix + OPENING_FILE)
            opening = read_limited_bytes(inspection.directory, OPENING_FILE, MAX_MANIFEST_BYTES)
            record = validation.validate_record(Opening, opening, OPENING_FILE)
            manifest = open_manifest(manifest, record, filesystem.hash_bytes(opening))
            inspection.record_check(f"that {OPENING_FILE} opens the manifest's salted commitment")
        return Freeze(inspection.directory, filesystem.hash_bytes(content), manifest)
    inspection.unchecked_prefixes.add(f"{inspection.prefix}{layout.FREEZE_DIRECTORY}/")
    return None


def check_manifest(inspection: Inspection, manifest: Manifest, previous: Manifest | None) -> bool:
    """Check that `manifest` follows from its protocol. Return whether the files of its cohorts can be checked."""
    with inspection.capture_errors(MANIFEST_FILE):
        require_released_procedures(manifest.procedures)
    with inspection.capture_errors(MANIFEST_FILE):
        validate_frozen_metrics(manifest)
    if violations := [("manifest.design", message) for message in _find_design_violations(manifest)]:
        inspection.add_violations(violations, MANIFEST_FILE)
        return False
    with inspection.capture_errors(MANIFEST_FILE):
        if expand_as_frozen(collapse_screens(manifest.protocol), manifest.protocol) != manifest.protocol:
            inspection.add_finding("manifest.screens", "its cohorts do not follow from its screens.", MANIFEST_FILE)
        inspection.add_violations(_find_plan_violations(manifest, previous), MANIFEST_FILE)
    inspection.record_check("that what the manifest registers follows from its protocol")
    return True


def _find_design_violations(manifest: Manifest) -> Iterator[str]:
    specs, design = manifest.protocol.cohorts, manifest.protocol.design
    origins = {spec.like or spec.trained_on or name for name, spec in specs.items()}
    if not set(manifest.cohorts) == set(specs) >= origins:
        yield f"its cohorts {sorted(manifest.cohorts)} are inconsistent with its protocol."
        return
    if set(manifest.mechanisms) != set(manifest.protocol.mechanisms):
        yield f"its analyses {sorted(manifest.mechanisms)} differ from those of its protocol."
    for name, cohort in manifest.cohorts.items():
        spec, sample_count = specs[name], cohort.summary.samples
        # A cohort with few groups has fewer distinct partitions than the contrasts ask for.
        repeats = int(
            np.clip(cohort.repeats, design.repeats, manifest.protocol.count_contrast_repeats(name, sample_count))
        )
        shape = (1, cohort.summary.batches) if spec.split == "batch" else (repeats, design.folds)
        shape = (0, 0) if not cohort.summary.get_task().has_outcome else (1, 1) if spec.trained_on else shape
        if cohort.summary.task != specs[spec.like or name].task:
            yield f"cohort {name!r} has task {cohort.summary.task!r}; expected {specs[spec.like or name].task!r}."
        if (cohort.repeats, cohort.folds) != shape or cohort.folds > sample_count:
            expected = f"{shape[0]} of {shape[1]}, and at most {sample_count} folds"
            yield f"cohort {name!r} has {cohort.repeats} repeats of {cohort.folds} folds; expected {expected}."
        if cohort.stream != (spec.like or name):
            yield f"cohort {name!r} has random stream {cohort.stream!r}; expected {spec.like or name!r}."
        yield from find_limit_violations(manifest, name)


def _find_plan_violations(manifest: Manifest, previous: Manifest | None) -> Violations:
    # If the amended freeze is unavailable, the manifest's own record of formerly primary contrasts is trusted.
    lacks_history = manifest.amends is not None and previous is None
    previous_contrasts = manifest.contrasts if lacks_history else previous.contrasts if previous else ()
    ever_primary = plan.select_ever_primary(previous_contrasts)
    for name, cohort in manifest.cohorts.items():
        code = {method.name: method.code for method in cohort.methods}
        planned = plan.plan_methods(manifest.protocol, name, cohort.summary, code, ever_primary, manifest.format)
        if planned != tuple(method for method in cohort.methods if not lacks_history or method in planned):
            yield "manifest.methods", f"the methods of cohort {name!r} differ from those of its protocol."
    summaries = {name: cohort.summary for name, cohort in manifest.cohorts.items()}
    methods = {name: [method.name for method in cohort.methods] for name, cohort in manifest.cohorts.items()}
    contrasts = plan.plan_contrasts(manifest.protocol, summaries, methods, ever_primary, manifest.format)
    if contrasts != manifest.contrasts:
        names = sorted({f"{c.a} minus {c.b} in {c.cohort}" for c in set(contrasts) ^ set(manifest.contrasts)})
        yield "manifest.contrasts", f"its contrasts differ from its protocol's in {'; '.join(names[:3]) or 'order'}."
    former = manifest.conclusions if lacks_history else previous.conclusions if previous else ()
    if plan_conclusions(manifest.protocol, summaries, methods, former, manifest.format) != manifest.conclusions:
        yield "manifest.contrasts", "its conclusions across cohorts differ from its protocol's."


def check_freeze(inspection: Inspection, freeze: Freeze, previous: Manifest | None) -> CheckedFreeze:
    """Check the files, manifest and partitions of `freeze`. `previous` is the manifest that it amends."""
    manifest = freeze.manifest
    pins = dict(manifest.files)
    for name in list_withheld_files(manifest) if (inspection.root / INDEX).exists() else ():
        if layout.is_safe_path(name) and not (inspection.directory / name).exists():
            inspection.record_skip(f"{name}, a data file that the protocol does not publish")
            del pins[name]
    intact = files.check_pins(inspection, pins, MANIFEST_FILE)
    if not check_manifest(inspection, manifest, previous):
        return CheckedFreeze(freeze, frozenset())
    readable = {name for name in manifest.cohorts if _check_tables(inspection, freeze, name, intact)}
    valid = readable - set(manifest.supervised_cohorts)
    for name in manifest.supervised_cohorts:
        if readable >= {name, manifest.protocol.cohorts[name].trained_on or name}:
            with inspection.capture_errors(layout.get_partition_file(name, "inner")):
                inspection.add_findings(findings := check_partitions(freeze, name))
                if not {"partition.incomplete", "partition.inner_outside"} & {finding.code for finding in findings}:
                    valid.add(name)
        else:
            inspection.record_skip(f"the partitions of cohort {name!r}, because one of their files is invalid")
    rules = ", its schemas and every partition rule" if manifest.supervised_cohorts else " and its schemas"
    inspection.record_check(f"the freeze's {len(pins)} digests{rules}")
    resources = [_check_resource(inspection, freeze, name, intact) for name in manifest.mechanisms]
    resources.append(_check_links(inspection, freeze, intact))
    return CheckedFreeze(freeze, frozenset(valid), is_complete=all(resources) and valid == set(manifest.cohorts))


def _check_links(inspection: Inspection, freeze: Freeze, intact: set[str]) -> bool:
    with inspection.capture_errors(name := layout.LINKS_FILE):
        if name in intact:
            row_count = sum(cohort.summary.samples for cohort in freeze.manifest.cohorts.values())
            validation.read_validated_table(LinkRow, freeze.directory, name, row_count)
            return True
    return name not in freeze.manifest.files


def _check_resource(inspection: Inspection, freeze: Freeze, analysis: str, intact: set[str]) -> bool:
    files.check_sealed(inspection, [name := layout.get_resource_file(analysis)], freeze.manifest.files)
    with inspection.capture_errors(name):
        if name in intact:
            validation.parse_strict_json(
                read_limited_bytes(freeze.directory, name, validation.MAX_TEXT_FILE_BYTES), name
            )
            return True
    return False


def _check_tables(inspection: Inspection, freeze: Freeze, cohort: str, intact: set[str]) -> bool:
    tables, finding_count = _build_table_specs(freeze, cohort), len(inspection.findings)
    files.check_sealed(inspection, tables, freeze.manifest.files)
    for name, (record, row_count, columns) in tables.items():
        with inspection.capture_errors(name):
            if name in intact:
                table = validation.read_validated_table(record, freeze.directory, name, row_count, columns)
                if record in (SampleRow, TrainingRow) and not np.array_equal(table["row"], np.arange(row_count)):
                    inspection.add_finding("samples.mismatch", f"must list {row_count} rows in order.", name)
                elif record is SampleRow and (field := _find_summary_mismatch(freeze, cohort, table)):
                    inspection.add_finding("samples.mismatch", f"its {field} differ from the manifest's.", name)
    return intact >= tables.keys() and len(inspection.findings) == finding_count


def _build_table_specs(freeze: Freeze, cohort: str) -> dict[str, TableSpec]:
    specs, frozen = freeze.manifest.protocol.cohorts, freeze.manifest.cohorts[cohort]
    spec, summary = specs[cohort], frozen.summary
    training_count = freeze.manifest.cohorts[spec.trained_on or cohort].summary.samples
    masks: dict[str, Schema] = {f"mask:{layer}": INTEGER for layer in summary.layers}
    columns: dict[str, Schema] = {
        **dict.fromkeys(freeze.get_task(cohort).outcome_columns, NUMBER),
        **{f"has:{layer}": BOOLEAN for layer in summary.layers},
        **{f"subgroup:{column}": INTEGER for column in summary.subgroups},
        **{f"anchor:{index}": NUMBER_OR_NAN for index in range(len(specs[spec.like or cohort].anchors))},
    }
    partitions: dict[str, TableSpec] = {
        layout.get_partition_file(cohort, "outer"): (OuterRow, summary.samples * frozen.repeats, {}),
        layout.get_partition_file(cohort, "inner"): (InnerRow, training_count * frozen.repeats * frozen.folds, {}),
    }
    return {
        layout.get_samples_file(cohort): (SampleRow, summary.samples, columns | masks),
        **(partitions if frozen.folds else {}),
        **({layout.get_training_file(cohort): (TrainingRow, training_count, masks)} if spec.trained_on else {}),
    }


def _find_summary_mismatch(freeze: Freeze, cohort: str, samples: pd.DataFrame) -> str | None:
    summary, task = freeze.manifest.cohorts[cohort].summary, freeze.get_task(cohort)
    groups = np.unique(samples["group"])
    if len(groups) != summary.groups or groups[-1] != summary.groups - 1:
        return "groups"
    if not samples["batch"].between(-1, summary.batches - 1).all():
        return "batches"
    if task.class_count or summary.classes:
        codes = samples[task.outcome_columns[-1]].to_numpy()
        counts = tuple(int((codes == code).sum()) for code in range(task.class_count or len(summary.classes)))
        if counts != summary.class_samples or sum(counts) != len(codes):
            return "classes"
    return None
