"""`verify --refit`: compute random units again from the sources, which is the only check for forged predictions."""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from omicfreeze import env
from omicfreeze.audit.targets import CheckedTarget, inspect_target
from omicfreeze.audit.user_files import select_code_pins
from omicfreeze.comparators import catalogue
from omicfreeze.errors import Finding, IntegrityError, make_integrity_error
from omicfreeze.execution import pool
from omicfreeze.execution.estimate import choose_job_count
from omicfreeze.execution.layer_cache import get_layer_cache
from omicfreeze.execution.scheduling import execute_batches, iter_pending_batches, list_workloads
from omicfreeze.execution.units import UnitBatch, UnitId
from omicfreeze.execution.workload import REFIT_TOLERANCE, RunContext, Workload
from omicfreeze.pipeline.rebuilding import describe_rebuild
from omicfreeze.pipeline.source_loading import check_resources, load_frozen_cohorts
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.manifest import FILE_PREFIX, LIBRARY_PREFIX, MethodSpec
from omicfreeze.schemas.methods import PLUGIN_KINDS
from omicfreeze.schemas.portable import make_portable
from omicfreeze.store.disclosure import PARAMETERS_PIN
from omicfreeze.store.filesystem import PRIVATE_MODE, write_atomically
from omicfreeze.store.layout import METHOD_FILES_PREFIX, RUN_SEAL_FILE, UNITS_DIRECTORY, is_safe_path
from omicfreeze.store.sealed import Freeze, SealedRun
from omicfreeze.store.serialization import read_pinned_file
from omicfreeze.store.units import UnitStore

type Candidate = tuple[Workload[Any], UnitId, MethodSpec | None]
"""A unit that can be refitted, with the method that it fits, if any."""

EXECUTABLE_MODE = 0o700
ENVIRONMENT_DEPENDENT_CODES = ("refit.mismatch", "refit.status", "source.values", "source.resource", "manifest.units")
"""The findings that other libraries or other fitting code can cause in an honest study."""


def check_refits(target: CheckedTarget, count: int, mirror: Path | None, *, allow_code: bool) -> None:
    """Refit `count` random units of the definitive run of `target`, and add each difference to its findings."""
    inspection, run = target.inspection, target.checked_study.run
    if run is None:
        inspection.add_finding("refit.impossible", "There is no valid definitive run to refit.")
        return
    with tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory, inspection.capture_errors(RUN_SEAL_FILE):
        if not (candidates := _list_candidates(target, run.freeze, allow_code)):
            message = "None of this run's methods can be refitted here. See what was not checked."
            raise make_integrity_error("refit.impossible", message)
        # System entropy prevents the authors from predicting which units are checked.
        indices = secrets.SystemRandom().sample(range(len(candidates)), min(count, len(candidates)))
        units = [candidates[index] for index in sorted(indices)]
        drift, finding_count = _describe_environment_drift(target, run.freeze, units), len(inspection.findings)
        with inspection.capture_errors(RUN_SEAL_FILE):
            _refit_units(target, run, units, Path(directory), mirror)
        summary = f"{len(indices)} of {len(candidates)} units, refitted from the sources to within {REFIT_TOLERANCE:g}"
        if not (codes := {finding.code for finding in inspection.findings[finding_count:]}):
            inspection.record_check(summary + (f", although the environment differs: {drift}" if drift else ""))
        elif drift and not codes.isdisjoint(ENVIRONMENT_DEPENDENT_CODES):
            # The authors state the frozen environment, so a difference from it must not excuse a mismatch.
            rebuild = describe_rebuild(run.freeze, is_archive=target.is_archive)
            message = f"The refit disagrees, and the environment differs: {drift} Only a refit in the frozen one shows"
            inspection.add_finding("refit.environment", f"{message} whether that is the cause. {rebuild}")


def require_reproducible_method(study: Path, cohort: str, method_name: str, mirror: Path | None) -> str:
    """Raise `IntegrityError` unless a refit of one unit agrees with the run. Return how the environment differs."""
    with inspect_target(study.absolute()) as target, tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory:
        if target.inspection.findings or (run := target.checked_study.run) is None:
            raise IntegrityError(*target.inspection.findings)
        units: list[Candidate] = [
            (workload, unit_id, method)
            for workload, unit_id, method in _list_candidates(target, run.freeze, allow_code=True)
            if method and method.name == method_name and cohort in workload.cohorts
        ]
        del units[1:]
        rebuild = Finding("env.rebuild", describe_rebuild(run.freeze))
        if not units:
            raise IntegrityError(Finding("refit.impossible", f"{method_name!r} cannot be refitted here."), rebuild)
        drift = _describe_environment_drift(target, run.freeze, units)
        _refit_units(target, run, units, Path(directory), mirror)
        if target.inspection.findings:
            message = f"A refit of {method_name!r} disagrees with the run, and the environment differs: {drift}"
            raise IntegrityError(*target.inspection.findings, Finding("refit.environment", message), rebuild)
        return f"{drift} A refit of one fold agrees with the run to within {REFIT_TOLERANCE:g}.".strip()


def _refit_units(
    target: CheckedTarget, run: SealedRun, units: list[Candidate], scratch: Path, mirror: Path | None
) -> None:
    """Write only under `scratch`, and give the methods the frozen copies of their files."""
    freeze, inspection, study = run.freeze, target.inspection, scratch / "study"
    unit_ids, methods = defaultdict(set), [method for _, _, method in units if method]
    for workload, unit_id, _ in units:
        unit_ids[workload].add(unit_id)
    _copy_method_files(freeze, methods, study)
    protocol, cache = target.protocol or make_portable(freeze.manifest.protocol), get_layer_cache(scratch)
    # A fetcher with a mirror uses no network, so an archive cannot cause a request to a URL of its choice.
    fetcher = Fetcher(study, mirror or study) if target.is_archive else Fetcher(inspection.root, mirror)
    cohort_names = {name for workload in unit_ids for name in workload.cohorts}
    for name, cohort in load_frozen_cohorts(freeze, protocol, fetcher, cohort_names):
        cache.restore_cohort(name, cohort, freeze.manifest.cohorts[name], PRIVATE_MODE)
    context = RunContext(study, cache, UnitStore(scratch / UNITS_DIRECTORY), local_methods=protocol.methods)
    schedule = {each: list(_select_units(each.iter_batches(context), ids)) for each, ids in unit_ids.items()}
    with pool.start_local_backend(choose_job_count(freeze.manifest)) as backend:
        execute_batches(iter_pending_batches(schedule), backend, progress=False)
    check_resources(inspection, protocol, fetcher, schedule, cache)
    for workload, batches in schedule.items():
        inspection.add_findings(workload.find_refit_differences(run, batches))


def _select_units(batches: Iterable[UnitBatch[Any]], unit_ids: Collection[UnitId]) -> Iterator[UnitBatch[Any]]:
    for batch in batches:
        if units := tuple(unit for unit in batch.units if unit.id in unit_ids):
            yield replace(batch, units=units)


def _list_candidates(target: CheckedTarget, freeze: Freeze, allow_code: bool) -> list[Candidate]:
    """Return the units that can be refitted, and record a skipped check for each method that cannot."""
    candidates, skipped = list[Candidate](), set()
    for workload in list_workloads(freeze):
        for unit_id, method in workload.list_units().items():
            if method and (reason := _get_skip_reason(target, method, allow_code)):
                skipped.add((method.name, reason))
            else:
                candidates.append((workload, unit_id, method))
    for name, reason in sorted(skipped):
        target.inspection.record_skip(f"refits of {name}, because {reason}")
    return candidates


def _get_skip_reason(target: CheckedTarget, method: MethodSpec, allow_code: bool) -> str | None:
    """Return why `method` is not refitted. A study is untrusted, so its code runs only with `allow_code`."""
    if method.kind not in catalogue.FITTED_KINDS:
        return "its predictions were made elsewhere"
    if method.kind in PLUGIN_KINDS and not allow_code:
        return "that would run the study's own code (read it, then add --allow-code)"
    if PARAMETERS_PIN in method.code and target.protocol is None:
        return "its parameters hold local paths or credentials, which only the study's protocol.toml has"
    if not all((target.inspection.root / name).is_file() for name in _list_frozen_files(method).values()):
        return "a data file that it uses is not published"
    return None


def _list_frozen_files(method: MethodSpec) -> dict[str, str]:
    """Return the frozen copy of each file that `method` reads, by the path at which it reads it."""
    files = {name: METHOD_FILES_PREFIX + name for name in select_code_pins(method.code, FILE_PREFIX)}
    gene_sets = method.parameters.get("gene_sets")
    return files | ({gene_sets: gene_sets} if isinstance(gene_sets, str) else {})


def _describe_environment_drift(target: CheckedTarget, freeze: Freeze, units: list[Candidate]) -> str:
    """Return the differences from the frozen environment that can affect `units`. Raise if a library is missing."""
    frozen: dict[str, str] = {}
    for workload, _, method in units:
        frozen |= {**workload.libraries, **select_code_pins(method.code if method else {}, LIBRARY_PREFIX)}
    installed = env.get_installed_versions(frozen)
    if missing := sorted(frozen.keys() - installed.keys()):
        rebuild = describe_rebuild(freeze, is_archive=target.is_archive)
        raise make_integrity_error("refit.impossible", f"The refit needs {', '.join(missing)}. {rebuild}")
    drift = [*env.find_fitting_drift(freeze.manifest.environment), *env.find_version_drift(frozen, installed)]
    sentences = list(dict.fromkeys(finding.message for finding in drift if not finding.file))
    if file_count := sum(bool(finding.file) for finding in drift):
        release = freeze.manifest.environment.omicfreeze
        sentences.append(f"{file_count} file(s) of fitting code differ from those of the frozen omicfreeze {release}.")
    return " ".join(sentences)


def _copy_method_files(freeze: Freeze, methods: list[MethodSpec], directory: Path) -> None:
    directory.mkdir()
    files = {name: frozen_name for method in methods for name, frozen_name in _list_frozen_files(method).items()}
    for name, frozen_name in files.items():
        if not is_safe_path(name):
            raise make_integrity_error("refit.impossible", "is not a path inside the study.", name)
        content = read_pinned_file(freeze.directory, frozen_name, freeze.manifest.files)
        write_atomically(directory / name, content, EXECUTABLE_MODE)
