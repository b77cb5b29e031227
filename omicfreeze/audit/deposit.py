"""Build and check the protocol archive (the deposit)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from omicfreeze import env
from omicfreeze.audit import documents, files, installation
from omicfreeze.audit.freezes import check_manifest, open_freeze
from omicfreeze.audit.renderings import PREREGISTRATION, check_renderings
from omicfreeze.audit.user_files import check_protocol
from omicfreeze.audit.validation import read_validated_table
from omicfreeze.audit.verification import Inspection, Violations
from omicfreeze.errors import Finding, IntegrityError
from omicfreeze.partitions.rules import make_partition_key
from omicfreeze.schemas import json_schemas
from omicfreeze.schemas.manifest import Environment, Manifest
from omicfreeze.schemas.rows import OuterRow
from omicfreeze.store import filesystem, layout
from omicfreeze.store.disclosure import list_deposited_cohorts, list_deposited_files
from omicfreeze.store.sealed import Freeze
from omicfreeze.store.serialization import compute_pin, parse_record, read_pinned_file, read_study_file

CODE_PREFIX = "code/omicfreeze/"
SCHEMA_PREFIX = "schemas/"


def build_deposit_members(freeze: Freeze) -> dict[str, bytes]:
    """Return the members by name. They depend only on the stored manifest and the installed code, not on a run."""
    _require_frozen_code(freeze.manifest)
    content = read_study_file(freeze.directory, layout.MANIFEST_FILE)
    manifest = parse_record(Manifest, content, layout.MANIFEST_FILE)
    code = env.read_package_files(env.PACKAGE_DIRECTORY)
    wheel = installation.build_wheel(manifest.environment, code)
    return {
        layout.MANIFEST_FILE: content,
        **{name: read_pinned_file(freeze.directory, name, manifest.files) for name in list_deposited_files(manifest)},
        **_render_documents(replace(freeze, manifest=manifest)),
        **{CODE_PREFIX + name: text for name, text in code.items()},
        installation.get_wheel_file(manifest.environment): wheel,
        **installation.render_installation_files(manifest.environment, wheel),
    }


def _render_documents(freeze: Freeze) -> dict[str, bytes]:
    texts = {name: render(freeze) for name, render in documents.DEPOSIT_RENDERERS.items()}
    for path in map(json_schemas.get_schema_path, json_schemas.SCHEMA_NAMES):
        texts[SCHEMA_PREFIX + path.name] = path.read_text(encoding="utf-8")
    return {name: text.encode() for name, text in texts.items()}


def _require_frozen_code(manifest: Manifest) -> None:
    frozen = manifest.environment
    findings = list(env.find_drift(frozen, frozen.model_copy(update={"code": env.capture_environment().code})))
    if findings or not env.is_installed_release(frozen):
        advice = "The archive holds the installed code, which is not the code that froze the study."
        if manifest.format < 3:
            advice += " A deposit of its format discloses outcomes: `omicfreeze amend` freezes it in format 3."
        else:
            advice += f" Export with that omicfreeze {frozen.omicfreeze}, or run `omicfreeze amend`."
        raise IntegrityError(*findings, Finding("export.other_code", advice))


def check_deposit(inspection: Inspection, names: list[str]) -> Freeze | None:
    """Check an unpacked deposit with the members `names`. Return its freeze if the manifest is readable."""
    inspection.listed_files.update(documents.DEPOSIT_RENDERERS, [installation.REQUIREMENTS_FILE])
    inspection.listed_files.update(name for name in names if name.startswith((CODE_PREFIX, SCHEMA_PREFIX)))
    inspection.record_skip(
        "outcomes, inner partitions, predictions and results, which a protocol archive does not hold"
    )
    if (freeze := open_freeze(inspection, None, is_deposit=True)) is None:
        return None
    manifest = freeze.manifest
    code_paths = {n.removeprefix(CODE_PREFIX): inspection.root / n for n in names if n.startswith(CODE_PREFIX)}
    is_code_intact = _check_code(inspection, manifest, code_paths)
    if manifest.environment.dependencies:
        inspection.listed_files.update([installation.LOCK_FILE, installation.get_wheel_file(manifest.environment)])
        with inspection.capture_errors(CODE_PREFIX):
            if is_code_intact:
                _check_installation_files(inspection, manifest.environment, code_paths)
    check_protocol(inspection, manifest, None)
    if not check_manifest(inspection, manifest, None):
        inspection.unchecked_prefixes.add(f"{layout.FREEZE_DIRECTORY}/")
        return freeze
    pins = {name: manifest.files[name] for name in list_deposited_files(manifest)}
    intact = files.check_pins(inspection, pins, layout.MANIFEST_FILE)
    cohorts = list_deposited_cohorts(manifest)
    for cohort in cohorts:
        files.check_sealed(inspection, [name := layout.get_partition_file(cohort, "outer")], manifest.files)
        with inspection.capture_errors(name):
            if name in intact:
                inspection.add_violations(_find_outer_partition_violations(freeze, cohort, name), name)
    if cohorts:
        inspection.record_check(
            f"the outer partitions of {len(cohorts)} cohort(s), as far as they can be without outcomes"
        )
    if manifest.opening:
        inspection.record_skip("the salted commitment to private data, which the audit archive opens")
    with inspection.capture_errors(documents.README):
        rendered, schemas = _render_documents(freeze), [name for name in names if name.startswith(SCHEMA_PREFIX)]
        inspection.renderings[PREREGISTRATION] = rendered[documents.README]
        check_renderings(inspection, manifest.environment, rendered, schemas, "the deposit's documents and schemas")
    return freeze


def _check_code(inspection: Inspection, manifest: Manifest, paths: dict[str, Path]) -> bool:
    """Return whether the archived code matches the pinned files, and the package digest if the manifest has one."""
    finding_count = len(inspection.findings)
    pins, package_digest = manifest.environment.code, manifest.environment.package
    if package_digest:
        pinned_names = pins.keys() & paths.keys()
    else:  # Releases without a package digest pinned every module of a top-level package, so an added one is drift.
        packages = {name.partition("/")[0] for name in pins}
        pinned_names = {name for name in paths if name.partition("/")[0] in packages and name.endswith(".py")}
    changed_names = env.diff_keys(pins, {name: filesystem.hash_file(paths[name]) for name in pinned_names})
    for name in changed_names:
        inspection.add_finding("drift.code", "differs from the frozen code.", CODE_PREFIX + name)
    if package_digest and not changed_names:
        digest = env.compute_package_digest({name: path.read_bytes() for name, path in paths.items()})
        if digest != package_digest:
            inspection.add_finding("drift.code", f"has digest {digest}; expected {package_digest}.", CODE_PREFIX)
    scope = "" if package_digest else "fitting and statistical "
    inspection.record_check(f"the archive's {scope}code against the frozen digests")
    return len(inspection.findings) == finding_count


def _check_installation_files(inspection: Inspection, environment: Environment, paths: dict[str, Path]) -> None:
    """Check that the deposit installs the code at `paths` and the frozen libraries, whichever release wrote it."""
    wheel = installation.build_wheel(environment, {name: path.read_bytes() for name, path in paths.items()})
    expected = {installation.get_wheel_file(environment): wheel}
    expected |= installation.render_installation_files(environment, wheel)
    for name, content in expected.items():
        path = inspection.root / name
        if not (layout.is_safe_path(name) and path.is_file() and files.is_matching_pin(path, compute_pin(content))):
            inspection.add_finding("deposit.wheel", "does not install the archive's code and frozen libraries.", name)
    inspection.record_check(
        "that the wheel, requirements.txt and pylock.toml install that code and the frozen libraries"
    )


def _find_outer_partition_violations(freeze: Freeze, cohort: str, name: str) -> Violations:
    frozen = freeze.manifest.cohorts[cohort]
    repeat_count, sample_count = frozen.repeats, frozen.summary.samples
    outer = read_validated_table(OuterRow, freeze.directory, name, row_count := repeat_count * sample_count)
    if not np.array_equal(outer[["repeat", "row"]].T, np.divmod(np.arange(row_count), sample_count)):
        yield "partition.incomplete", "does not list each row once in each repeat."
    elif len(set(map(make_partition_key, outer["fold"].to_numpy().reshape(repeat_count, -1)))) < repeat_count:
        yield "partition.identical_repeats", "two repeats are the same partition."
    is_grouped = freeze.manifest.protocol.cohorts[cohort].split == "group"
    if is_grouped and (outer.groupby(["repeat", "group"])["fold"].nunique() > 1).any():
        yield "partition.group_split", "a group is in more than one fold."
