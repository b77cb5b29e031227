"""`fit`: train a frozen method on a whole cohort, and write it as a model file."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from omicfreeze import __version__, env
from omicfreeze.arrays import Ints
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import NO_BATCH, CostTimer, TrainingSet
from omicfreeze.comparators.operators.graph import Operator
from omicfreeze.comparators.preprocessing.transform import export_chain
from omicfreeze.errors import IntegrityError, make_input_error, make_integrity_error, suggest_closest
from omicfreeze.execution.fit_workload import restore_parameters
from omicfreeze.execution.fits import run_fit
from omicfreeze.execution.inputs import make_read_only_rows, make_read_only_training, select_complete_features
from omicfreeze.models.card import list_disclosures, render_card
from omicfreeze.models.covariates import select_covariate_settings
from omicfreeze.models.files import write_model
from omicfreeze.models.inputs import remove_location
from omicfreeze.models.model import FittedModel
from omicfreeze.models.scales import summarize_layer
from omicfreeze.partitions import building
from omicfreeze.partitions.registered import get_fit_stream
from omicfreeze.partitions.rules import Partitions
from omicfreeze.pipeline import aggregate, preconditions
from omicfreeze.pipeline.refit import require_reproducible_method
from omicfreeze.pipeline.source_loading import load_frozen_cohorts
from omicfreeze.registry.cohort import Cohort
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.report.formatting import format_count
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.manifest import Manifest, MethodSpec
from omicfreeze.schemas.models import ModelHeader, Performance
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.store.destinations import open_destination
from omicfreeze.store.filesystem import get_copy_mode
from omicfreeze.store.layout import MANIFEST_FILE
from omicfreeze.store.sealed import Freeze, load_current_freeze, load_sealed_run


@dataclass(frozen=True)
class Fitted:
    """The result of `fit`.

    Attributes
    ----------
    path : Path
        The model file.
    model_id : str
        The SHA-256 digest that pins the file's content. Publish it, and check a copy with ``verify(expect=...)``.
    card : str
        The model card in Markdown, which the file holds as `MODEL_CARD.md`.
    disclosures : list of str
        What the file reveals about single training samples, beyond what any model does.
    """

    path: Path
    model_id: str
    card: str = field(repr=False)
    disclosures: list[str] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_markdown_(self) -> str:
        return self.card


def _require_name(noun: str, name: str, valid_names: list[str]) -> None:
    if name not in valid_names:
        advice = f"{suggest_closest(name, valid_names)} There are: {', '.join(valid_names) or 'none'}."
        raise make_input_error(f"usage.{noun}", f"The frozen study has no {noun} {name!r} to fit.{advice}")


def _find_method(manifest: Manifest, cohort: str, name: str) -> MethodSpec:
    _require_name("cohort", cohort, list(manifest.supervised_cohorts))
    methods = {each.name: each for each in manifest.cohorts[cohort].methods if each.kind in catalogue.FITTED_KINDS}
    _require_name("method", name, list(methods))
    return methods[name]


def _get_inner_folds(freeze: Freeze, name: str, cohort: Cohort) -> Ints:
    """Return the inner folds that a holdout of `name` has frozen, or else those that it would have."""
    protocol = freeze.manifest.protocol
    for holdout in (holdout for holdout, spec in protocol.cohorts.items() if spec.trained_on == name):
        return next(Partitions.from_freeze(freeze, holdout).iter_splits()).inner
    stream_name, task, labels = freeze.manifest.cohorts[name].stream, freeze.get_task(name), cohort.summary.classes
    population = building.Population(stream_name, cohort.ids, cohort.y, cohort.groups, cohort.batches, task, labels)
    return next(
        building.build_holdout_partitions(population, population, protocol.design, protocol.seed).iter_splits()
    ).inner


def _make_training_set(freeze: Freeze, name: str, cohorts: dict[str, Cohort], layers: tuple[str, ...]) -> TrainingSet:
    """Return the training set of a holdout run. If `name` is a holdout, it has only the features that both share."""
    training_name = freeze.manifest.protocol.cohorts[name].trained_on or name
    cohort, values = cohorts[training_name], cohorts[name].training_layers or cohorts[name].layers
    rows = make_read_only_rows(
        {layer: values[layer] for layer in layers}, cohorts[name].features, CostTimer(), cohort.batches
    )
    inner_folds, stream = _get_inner_folds(freeze, training_name, cohort), get_fit_stream(freeze.manifest, name)
    return make_read_only_training(
        rows, cohort.y, inner_folds, cohort.groups, freeze.get_task(name), stream.derive_child(0, 0, 0)
    )


def _fit_operator(
    method: MethodSpec, study: Path, training: TrainingSet, *, complete_features: bool
) -> tuple[Operator, dict[str, float]]:
    """Return the graph and the tuned values of `method`. It runs on one thread, as in a worker."""
    rows = training.rows
    filters = [select_complete_features(rows, layer) for layer in rows.layers if complete_features]
    rows = rows.replace_layers(*(each.apply(rows) for each in filters))
    test_rows = replace(rows.take(slice(1)), batches=np.array([NO_BATCH]))
    with threadpool_limits(1):
        fit = run_fit(method, study, replace(training, rows=rows), test_rows, probe=False)
        if fit.model is None:
            raise make_input_error(fit.code, f"The method {method.name!r} cannot be fitted: {fit.reason}")
        return export_chain(filters, fit.model.export_operator()), json.loads(fit.details)


def _list_performance(manifest: Manifest, results: aggregate.Results, cohort: str, method: str) -> list[Performance]:
    """Return the metrics of `method` in the training `cohort`, followed by those in its holdouts."""
    holdouts = sorted(name for name, spec in manifest.protocol.cohorts.items() if spec.trained_on == cohort)
    metrics = results.metrics[results.metrics["method"] == method].astype(object)
    records = metrics.where(metrics.notna(), None).to_dict("records")
    return [
        Performance(
            cohort=name, is_holdout=name != cohort, **{key: row[key] for key in ("metric", "estimate", "low", "high")}
        )
        for name in (cohort, *holdouts)
        for row in records
        if row["cohort"] == name
    ]


def _build_model(
    freeze: Freeze, name: str, method: MethodSpec, training: TrainingSet, results: aggregate.Results, drift: str
) -> FittedModel:
    """Fit `method`. The header has its frozen parameters, in which credentials and local paths are redacted."""
    manifest, specs = freeze.manifest, freeze.manifest.protocol.cohorts
    training_name = specs[name].trained_on or name
    frozen, spec = manifest.cohorts[training_name], specs[specs[training_name].like or training_name]
    output, details = _fit_operator(
        method, freeze.directory, training, complete_features=specs[name].features == "complete"
    )
    layers, moments, rows = {}, {}, training.rows
    for layer in sorted(output.required_layers or rows.layers):
        settings = remove_location(spec.layers.get(layer, Layer(path=layer)), layer)
        if name != training_name and specs[name].layers.get(layer, settings).absent == "zero":
            settings = settings.model_copy(update={"absent": "zero"})
        layers[layer], moments[layer] = summarize_layer(rows.layers[layer], rows.features[layer], settings)
    unit = "batches" if specs[training_name].split == "batch" else "groups"
    repeats = manifest.count_repeats(training_name).get(method.name, frozen.repeats)
    header = ModelHeader(
        freeze_id=freeze.id,
        omicfreeze=__version__,
        title=manifest.protocol.title,
        cohort=training_name,
        holdout=name if name != training_name else None,
        method=_find_method(manifest, name, method.name),
        outcome=spec.outcome,
        id_column=spec.samples.id if spec.samples else None,
        layers=layers,
        unused_layers=tuple(sorted(frozen.summary.layers.keys() - layers.keys())),
        details=details,
        validation=f"{frozen.folds}-fold cross-validation over {unit}, with {format_count(repeats, 'repeat')}",
        performance=tuple(_list_performance(manifest, results, training_name, method.name)),
        concerns=tuple(results.concerns),
        covariate_settings=select_covariate_settings(spec),
        environment_drift=drift,
        **frozen.summary.model_dump(include={"task", "classes", "class_samples", "samples", "groups"}),
    )
    return FittedModel(header, output, moments)


def _check_environment(freeze: Freeze, protocol: Protocol, cohort: str, method_name: str, fetcher: Fetcher) -> str:
    """Return how the fitting environment differs from the frozen one. If it does, a refit must agree with the run."""
    drift = list(preconditions.find_plugin_drift(freeze.directory, protocol, freeze))
    if findings := [finding for finding in drift if finding.code == "drift.method"]:
        raise IntegrityError(*findings, preconditions.AMEND_ADVICE)
    if not list(env.find_fitting_drift(freeze.manifest.environment)):
        return ""
    return require_reproducible_method(freeze.directory, cohort, method_name, fetcher.mirror_directory)


def fit_model(study: Path, cohort: str, method_name: str, out: Path, fetcher: Fetcher) -> Fitted:
    freeze = load_current_freeze(study)
    method = _find_method(freeze.manifest, cohort, method_name)
    # A finished run is required, because a model could otherwise be tried on a holdout without a ledger entry.
    run = load_sealed_run(study, freeze)
    protocol = preconditions.load_unchanged_protocol(study, freeze)
    drift = _check_environment(freeze, protocol, cohort, method_name, fetcher)
    results = aggregate.load_stored_results(study, run) or aggregate.aggregate_study(study)
    cohorts = dict(load_frozen_cohorts(freeze, protocol, fetcher, [cohort]))
    for name, each in cohorts.items():
        frozen_layers = freeze.manifest.cohorts[name].summary.layers
        if any(layer.digest != frozen_layers[key].digest for key, layer in each.summary.layers.items()):
            message = f"the sources of cohort {name!r} now parse to values that differ from the frozen ones."
            raise make_integrity_error("source.values", message)
    training = _make_training_set(freeze, cohort, cohorts, method.layers)
    model = _build_model(freeze, cohort, restore_parameters(method, protocol.methods), training, results, drift)
    mode = get_copy_mode([study / MANIFEST_FILE, *fetcher.located_paths], out.parent)
    with open_destination(study, out, mode) as file, threadpool_limits(1):
        model_id = write_model(file, model)
    return Fitted(out, model_id, render_card(model), list_disclosures(model))
