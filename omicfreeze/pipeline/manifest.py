"""Build the manifest of a freeze and the files that it pins, from a protocol and its sources."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pandas as pd

from omicfreeze import env
from omicfreeze.aggregation.metrics import list_metrics
from omicfreeze.aggregation.procedures import select_procedures
from omicfreeze.analyses.interface import CohortData, create_analysis
from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.comparators.plugins.building import is_estimator_method
from omicfreeze.comparators.plugins.pinning import pin_plugin
from omicfreeze.comparators.preprocessing.genes import check_gene_patterns
from omicfreeze.errors import annotate_input_errors, make_input_error
from omicfreeze.execution.fit_workload import restore_parameters
from omicfreeze.execution.layer_cache import LayerCache, serialize_features
from omicfreeze.execution.preflight import check_estimators
from omicfreeze.partitions import building
from omicfreeze.partitions.masks import hash_row_masks
from omicfreeze.partitions.rules import Partitions
from omicfreeze.partitions.sharing import SharedPartitions
from omicfreeze.pipeline.screens import ScreenExpansion, note_exclusions
from omicfreeze.protocol import plan
from omicfreeze.protocol.conclusions import plan_conclusions
from omicfreeze.protocol.labels import check_labels
from omicfreeze.protocol.limits import find_study_violations
from omicfreeze.protocol.loading import parse_protocol, read_protocol_bytes
from omicfreeze.registry.assembly import assemble_cohorts, open_screen
from omicfreeze.registry.cohort import Cohort, get_or_compute, has_layer
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.registry.links import build_links_table
from omicfreeze.schemas.learning_curve import list_subsampled_methods
from omicfreeze.schemas.manifest import (
    FILE_PREFIX,
    FrozenCohort,
    FrozenContrast,
    FrozenMechanism,
    Manifest,
    group_contrasts,
    list_contrasted_methods,
)
from omicfreeze.schemas.portable import make_portable, redact_parameters
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.summaries import CohortSummary
from omicfreeze.store.disclosure import PARAMETERS_PIN
from omicfreeze.store.filesystem import get_copy_mode, hash_bytes
from omicfreeze.store.layout import (
    LINKS_FILE,
    METHOD_FILES_PREFIX,
    PROTOCOL_FILE,
    get_partition_file,
    get_resource_file,
    get_samples_file,
    get_training_file,
)
from omicfreeze.store.sealed import Freeze
from omicfreeze.store.serialization import compute_pin, serialize_table
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import get_task


@dataclass(frozen=True)
class FreezeDraft:
    """A freeze that is not yet written."""

    protocol: bytes
    manifest: Manifest
    files: dict[str, bytes]
    mode: int
    """The permissions that keep its files no more readable than its sources."""


def pin_plugin_code(protocol: Protocol, study: Path) -> dict[str, dict[str, str]]:
    """Return the file digests and library versions of each method that `protocol` declares, by method name."""
    specs, code = protocol.cohorts, {}
    for name, method in protocol.methods.items():
        base_specs = [specs[specs[cohort].like or cohort] for cohort in method.cohorts or specs]
        tasks = {str(spec.task) for spec in base_specs if spec.has_outcome}
        with annotate_input_errors(f"methods.{name}"):
            code[name] = pin_plugin(method, study, tasks)
        if redact_parameters(method.parameters) != method.parameters:
            code[name][PARAMETERS_PIN] = hash_bytes(json.dumps(method.parameters, sort_keys=True).encode())
    return code


def draft_freeze(
    study: Path,
    fetcher: Fetcher,
    cache: LayerCache | None = None,
    previous: Freeze | None = None,
    *,
    allow_code: bool = True,
) -> FreezeDraft:
    """Draft the freeze that follows `previous`, and store its layers in `cache`.

    Without `allow_code`, plug-in methods are neither imported nor pinned.
    """
    content = read_protocol_bytes(study)
    declared = parse_protocol(content)
    readers = {name: open_screen(name, spec, fetcher, {}) for name, spec in declared.cohorts.items() if spec.for_each}
    expansion = ScreenExpansion(declared, {name: list(reader.rows_by_value) for name, reader in readers.items()})
    protocol = expansion.build_protocol()
    code = pin_plugin_code(protocol, study) if allow_code else {}
    former_primary = plan.select_ever_primary(previous.manifest.contrasts if previous else ())
    portable, method_files = make_portable(protocol), _list_method_files(code)
    cohorts, files = {}, {METHOD_FILES_PREFIX + name: (study / name).read_bytes() for name in method_files}
    populations: dict[str, building.Population] = {}
    analysis_inputs: dict[str, CohortData] = {}
    labels = {}
    partitioner, preflighted = _Partitioner(protocol, populations), set[str]()
    cohort_files: dict[str, dict[str, bytes]] = {}
    for name, cohort in assemble_cohorts(protocol, fetcher, readers=readers, guard=expansion.exclude_if_unusable):
        population = populations[name] = _make_population(protocol.cohorts[name].like or name, cohort)
        cohorts[name] = _freeze_cohort(portable, name, cohort, code, former_primary)
        if cohorts[name].methods:
            labels[name] = cohort.ids, cohort.group_labels
        check_gene_patterns(cohorts[name].methods, cohort.features)
        estimators = [
            restore_parameters(each, protocol.methods) for each in cohorts[name].methods if is_estimator_method(each)
        ]
        # One cohort of a screen stands for all that have the same estimators.
        preflight = repr((protocol.cohorts[name].screen or name, estimators))
        if allow_code and estimators and not protocol.cohorts[name].trained_on and preflight not in preflighted:
            with expansion.exclude_if_unusable(name):
                partitions = partitioner.build_partitions(name, is_contrasted=False)
                with annotate_input_errors(f"cohort {name}"):
                    check_estimators(estimators, study, cohort, partitions, protocol.design.time_limit)
                preflighted.add(preflight)
        cohort_files[name] = _serialize_cohort_files(name, cohort, population.make_private_stream(protocol.seed))
        if any(name in spec.list_cohorts() for spec in protocol.mechanisms.values()):
            analysis_inputs[name] = CohortData(
                cohort.summary, cohort.layers, cohort.features, cohort.y, cohort.groups, cohort.batches
            )
        if cache:
            cache.store_cohort(cohort, cohorts[name], fetcher.get_copy_mode(study))
        del cohort
    protocol = expansion.build_protocol()
    contrasts = plan.plan_contrasts(protocol, *_list_summaries_and_methods(protocol, cohorts), former_primary)
    contrasts_by_cohort = group_contrasts(contrasts)
    for name in (name for name in protocol.cohorts if cohorts[name].methods):
        is_contrasted = list_contrasted_methods(contrasts_by_cohort.get(name, ()), cohorts[name].methods)
        with expansion.exclude_if_unusable(name):
            partitions = partitioner.build_partitions(name, is_contrasted=bool(is_contrasted))
            counts = {f"{column}s": partitions.outer[column].nunique() for column in ("repeat", "fold")}
            cohorts[name] = cohorts[name].model_copy(update=counts)
            cohort_files[name] |= partitioner.serialize_partitions(name, partitions)
    protocol = expansion.build_protocol()
    cohorts = note_exclusions(protocol, cohorts)
    files |= {file: content for name in cohorts for file, content in cohort_files[name].items()}
    summaries, methods = _list_summaries_and_methods(protocol, cohorts)
    if (links := build_links_table({name: labels[name] for name in labels if name in cohorts})) is not None:
        files[LINKS_FILE] = serialize_table(links, LINKS_FILE)
    mechanisms = {}
    for name, spec in protocol.mechanisms.items():
        mechanisms[name], files[get_resource_file(name)] = _pin_analysis(name, spec, analysis_inputs, fetcher)
    tasks = {cohort.summary.task for cohort in cohorts.values() if cohort.folds}
    manifest = Manifest(
        protocol=make_portable(protocol),
        cohorts=cohorts,
        contrasts=plan.plan_contrasts(protocol, summaries, methods, former_primary),
        conclusions=plan_conclusions(protocol, summaries, methods, previous.manifest.conclusions if previous else ()),
        mechanisms=mechanisms,
        metrics={task: list_metrics(get_task(task)) for task in sorted(tasks)},
        procedures=select_procedures(protocol.design),
        environment=env.capture_environment(),
        files={name: compute_pin(files[name]) for name in sorted(files)},
        amends=previous.id if previous else None,
        withholds_amends=bool(previous and previous.manifest.format < 3 and any(map(protocol.is_private, cohorts))),
    )
    for violation in find_study_violations(manifest):
        raise make_input_error("cohort.too_large", violation, PROTOCOL_FILE)
    _require_curve_methods(manifest)
    check_labels(protocol.labels, manifest, PROTOCOL_FILE)
    manifest = env.add_dependencies(manifest)
    mode = fetcher.get_copy_mode(study) & get_copy_mode((study / name for name in method_files), study)
    return FreezeDraft(content, manifest, files, mode)


def _require_curve_methods(manifest: Manifest) -> None:
    for name, spec in manifest.protocol.cohorts.items():
        if "learning_curve" in spec.analyses and not list_subsampled_methods(manifest, name):
            message = f"cohorts.{name}.analyses: learning_curve needs a [[contrasts]] table with a method to refit."
            raise make_input_error("protocol.no_method", message, PROTOCOL_FILE)


def _list_method_files(code: dict[str, dict[str, str]]) -> set[str]:
    return {key.removeprefix(FILE_PREFIX) for pins in code.values() for key in pins if key.startswith(FILE_PREFIX)}


def _make_population(name: str, cohort: Cohort) -> building.Population:
    task, labels = cohort.summary.get_task(), cohort.summary.classes
    return building.Population(name, cohort.ids, cohort.y, cohort.groups, cohort.batches, task, labels)


def _list_summaries_and_methods(
    protocol: Protocol, cohorts: Mapping[str, FrozenCohort]
) -> tuple[dict[str, CohortSummary], dict[str, list[str]]]:
    summaries = {name: cohorts[name].summary for name in protocol.cohorts}
    methods = {name: [method.name for method in cohorts[name].methods] for name in protocol.cohorts}
    return summaries, methods


class _Partitioner:
    """Builds and serializes the partitions of each cohort. Those that the cohorts of a screen share are made once."""

    def __init__(self, protocol: Protocol, populations: Mapping[str, building.Population]) -> None:
        self._protocol, self._populations = protocol, populations
        self._shared = SharedPartitions(protocol.design, protocol.seed)
        self._serialized: tuple[Partitions | None, dict[str, bytes]] = None, {}

    def build_partitions(self, name: str, *, is_contrasted: bool) -> Partitions:
        protocol, population = self._protocol, self._populations[name]
        spec, design, seed = protocol.cohorts[name], protocol.design, protocol.seed
        if spec.trained_on:
            return building.build_holdout_partitions(population, self._populations[spec.trained_on], design, seed)
        if spec.split == "batch":
            return building.build_batch_partitions(population, design, seed)
        extra_repeats = is_contrasted * (protocol.count_contrast_repeats(name, len(population.y)) - design.repeats)
        if screen := protocol.cohorts[spec.like or name].screen:
            return self._shared.build_partitions(screen, population, extra_repeats)
        return building.build_cross_validation(population, design, seed, extra_repeats)

    def serialize_partitions(self, name: str, partitions: Partitions) -> dict[str, bytes]:
        files = {part: get_partition_file(name, part) for part in vars(partitions)}
        if self._serialized[0] is not partitions:
            contents = {part: serialize_table(table, files[part]) for part, table in vars(partitions).items()}
            self._serialized = partitions, contents
        return {file: self._serialized[1][part] for part, file in files.items()}


def _freeze_cohort(
    protocol: Protocol,
    name: str,
    cohort: Cohort,
    code: dict[str, dict[str, str]],
    former_primary: Sequence[FrozenContrast],
) -> FrozenCohort:
    """Freeze `cohort` without partitions, whose number depends on the contrasts of the whole study."""
    return FrozenCohort(
        summary=cohort.summary,
        repeats=0,
        folds=0,
        methods=plan.plan_methods(protocol, name, cohort.summary, code, former_primary),
        stream=protocol.cohorts[name].like or name,
        identity=cohort.identity,
        features=hash_bytes(serialize_features(cohort)),
    )


def _serialize_cohort_files(name: str, cohort: Cohort, private_stream: RandomStream) -> dict[str, bytes]:
    tables = {get_samples_file(name): _build_samples_table(cohort, private_stream)}
    if cohort.training_layers:
        masks = {f"mask:{layer}": hash_row_masks(values) for layer, values in cohort.training_layers.items()}
        tables[get_training_file(name)] = pd.DataFrame(masks).rename_axis("row").reset_index()
    return {file: serialize_table(table, file) for file, table in tables.items()}


def _build_samples_table(cohort: Cohort, private_stream: RandomStream) -> pd.DataFrame:
    row_count = len(cohort.ids)
    masks = {
        name: get_or_compute(cohort.link, ("masks", layer.digest), partial(hash_row_masks, cohort.layers[name]))
        for name, layer in cohort.summary.layers.items()
    }
    return pd.DataFrame(
        {
            "row": np.arange(row_count),
            "group": cohort.groups,
            **dict(zip(cohort.summary.get_task().outcome_columns, cohort.y.T, strict=True)),
            "batch": cohort.batches,
            "salt": private_stream.derive_child("salt").draw_uint64(row_count).view(np.int64),
            **{f"has:{name}": has_layer(values) for name, values in cohort.layers.items()},
            **{f"mask:{name}": hashes for name, hashes in masks.items()},
            **{f"subgroup:{name}": codes for name, codes in cohort.subgroups.items()},
            **{f"anchor:{index}": values for index, values in enumerate(cohort.anchors)},
        }
    )


def get_library_versions(spec: AnalysisSpec) -> dict[str, str]:
    libraries = create_analysis(spec).libraries
    try:
        return {library: version(library) for library in libraries}
    except PackageNotFoundError as error:
        message = f"{spec.kind} needs {error.name}: install omicfreeze with its `{libraries[error.name]}` extra."
        raise make_input_error("mechanism.extra", message, PROTOCOL_FILE) from None


def _pin_analysis(
    name: str, spec: AnalysisSpec, cohorts: Mapping[str, CohortData], fetcher: Fetcher
) -> tuple[FrozenMechanism, bytes]:
    """Return the manifest entry and the serialized resource of the analysis `name`."""
    analysis, libraries = create_analysis(spec), get_library_versions(spec)
    files = {key: fetcher.locate_source(source) for key, source in spec.get_sources().items()}
    with annotate_input_errors(f"mechanisms.{name}"):
        prepared = analysis.prepare_resource({cohort: cohorts[cohort] for cohort in spec.list_cohorts()}, files)
    resource = json.dumps(prepared.resource, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
    seconds = analysis.list_units(json.loads(resource)).values()
    frozen = FrozenMechanism(
        units=len(seconds),
        seconds=round(sum(seconds), 1),
        libraries=libraries,
        sources={key: located.pin for key, located in files.items()},
        notes=tuple(prepared.notes),
    )
    return frozen, resource
