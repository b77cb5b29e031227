"""Read the sources of a frozen study again, and compare what they yield with the freeze."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from omicfreeze.analyses.interface import create_analysis
from omicfreeze.audit.verification import Inspection
from omicfreeze.errors import InputError, make_integrity_error
from omicfreeze.execution.analysis_workload import AnalysisWorkload
from omicfreeze.execution.layer_cache import LayerCache
from omicfreeze.execution.workload import Workload
from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.cohort import Cohort
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.store.layout import MANIFEST_FILE, get_resource_file, get_samples_file
from omicfreeze.store.sealed import Freeze


def load_frozen_cohorts(
    freeze: Freeze, protocol: Protocol, fetcher: Fetcher, names: Collection[str]
) -> Iterator[tuple[str, Cohort]]:
    """Yield the cohorts `names` and their training cohorts. Each must have the frozen ids, outcomes and groups."""
    frozen = freeze.manifest.cohorts
    summaries = {name: cohort.summary for name, cohort in frozen.items()}
    required_names = {*names, *(protocol.cohorts[name].trained_on or name for name in names)}
    for name, cohort in assemble_cohorts(protocol, fetcher, summaries, required_names):
        samples = freeze.read_samples(name)
        if not (
            cohort.identity == frozen[name].identity
            and np.array_equal(cohort.y, samples[list(freeze.get_task(name).outcome_columns)])
            and np.array_equal(cohort.groups, samples["group"])
        ):
            message = "does not match the samples, outcomes and groups of the sources."
            raise make_integrity_error("source.outcomes", message, get_samples_file(name))
        yield name, cohort


def check_resources(
    inspection: Inspection, protocol: Protocol, fetcher: Fetcher, workloads: Iterable[Workload[Any]], cache: LayerCache
) -> None:
    """Prepare the frozen resource of each analysis in `workloads` again, because its units do not validate it."""
    for workload in (workload for workload in workloads if isinstance(workload, AnalysisWorkload)):
        name = workload.name
        spec, frozen, file = protocol.mechanisms[name], workload.manifest.mechanisms[name], get_resource_file(name)
        analysis = create_analysis(spec, adjusts_confounders="confounding" in workload.manifest.procedures)
        resource = json.loads(workload.freeze.read_resource(name))
        if (unit_count := len(analysis.list_units(resource))) != frozen.units:
            message = f"lists {frozen.units} unit(s) of the analysis {name!r}; its settings give {unit_count}."
            inspection.add_finding("manifest.units", message, MANIFEST_FILE)
        try:
            files = {key: fetcher.locate_source(each, frozen.sources[key]) for key, each in spec.get_sources().items()}
        except InputError:
            inspection.record_skip(f"that {file} follows from the analysis's own files, which are not available")
            continue
        cohorts = {cohort: cached.load_data() for cohort, cached in workload.locate_cohorts(cache).items()}
        if json.loads(json.dumps(analysis.prepare_resource(cohorts, files).resource)) != resource:
            inspection.add_finding("source.resource", "differs from the resource that the sources give.", file)
        inspection.record_check(f"that {file} follows from the sources")
