"""Cross-validate one simulated cohort, and score the same models on an independent sample of its population."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.calibration.designs import FAMILIES
from benchmarks.calibration.populations import Sample, Scenario
from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.scaling import get_scaling
from omicfreeze.partitions.building import Population, assign_balanced_folds
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.streams import RandomStream

TEST_SAMPLE_COUNT = 1000
SELECTED = 5
REPEATS, RELEASED_REPEATS = 20, 3


def list_pairs(scenario: Scenario, family: str) -> tuple[tuple[str, str], ...]:
    """Return the pairs of `family` that apply to `scenario`. The family `default` also fits those of `layers`."""
    if scenario.covariate:
        return (("covariates_plus_omics", "covariates_only"),) if family == "default" else ()
    return FAMILIES[family] + (FAMILIES["layers"] if family == "default" else ())


def predict_selected_ridge(training: TrainingSet, test_data: list[Rows]) -> list[Floats]:
    """Fit ridge on the `SELECTED` features most correlated with the outcome, as an unstable plug-in would."""

    def scale_rows(rows: Rows) -> Floats:
        return np.hstack(
            [get_scaling(training.rows, name).standardize_values(values) for name, values in rows.layers.items()],
            dtype=float,
        )

    x, targets = scale_rows(training.rows), training.task.compute_targets(training.y)
    centred = targets - targets.mean(axis=0)
    selected = np.argsort(-((x.T @ centred) ** 2).sum(axis=1))[:SELECTED]
    slopes = np.linalg.solve(
        x[:, selected].T @ x[:, selected] + 0.3 * len(x) * np.eye(SELECTED), x[:, selected].T @ centred
    )
    return [scale_rows(rows)[:, selected] @ slopes + targets.mean(axis=0) for rows in test_data]


def predict_method(method: str, training: TrainingSet, test_data: list[Rows]) -> list[Floats]:
    if method == "selected_ridge":
        return predict_selected_ridge(training, test_data)
    aliases = {"covariates_plus_omics": "joint_linear", "covariates_only": "joint_linear:covariates"}
    kind, _, layer = aliases.get(method, method).partition(":")
    layers = (layer,) if layer else tuple(training.rows.layers)
    spec = MethodSpec(name=method, kind=kind, layers=layers)
    model = catalogue.build_method(spec, Path()).fit(training.select_layers(layers))
    return [model.predict(rows.select_layers(layers)) for rows in test_data]


@dataclass(frozen=True)
class Trial:
    """The predictions of one cohort."""

    methods: list[str]
    cohort: Sample
    folds: Ints
    predictions: Floats
    """`[method, repeat, sample, column]`."""
    population: Sample
    population_predictions: Floats
    """`[method, fold, sample, column]`, by the models of the first repeat."""


def _assign_inner_folds(scenario: Scenario, sample: Sample, stream: RandomStream) -> Ints:
    """Assign groups round-robin by stratum. omicfreeze's balancing would cost more than the fit."""
    strata = np.zeros(sample.groups.max() + 1)
    strata[sample.groups] = scenario.task.assign_strata(sample.y, 5)
    return np.asarray(np.argsort(np.argsort(strata + stream.draw_uniform(len(strata))))[sample.groups] % 5)


def run_trial(scenario: Scenario, family: str, stream: RandomStream, data_directory: Path) -> Trial:
    """Fit the methods of `family`. Every family gets the same cohort and partitions from the same `stream`."""
    task, rng = scenario.task, np.random.default_rng(stream.seed)
    methods = sorted({method for pair in list_pairs(scenario, family) for method in pair})
    cohort = scenario.draw_cohort(rng, data_directory)
    population = scenario.draw_cohort(rng, data_directory, -(-TEST_SAMPLE_COUNT // len(cohort.y)))
    rows, repeats = np.arange(len(cohort.y)), range(RELEASED_REPEATS if family == "released" else REPEATS)
    partitioned = Population("", (), cohort.y, cohort.groups, cohort.batches, task, ())
    folds = np.array(
        [assign_balanced_folds(partitioned, rows, scenario.folds, stream.derive_child(r)) for r in repeats]
    )
    predictions = np.zeros((len(methods), *folds.shape, task.output_count))
    population_predictions = np.zeros((len(methods), scenario.folds, len(population.y), task.output_count))
    for repeat, fold in np.ndindex(len(folds), scenario.folds):
        is_test, fold_stream = folds[repeat] == fold, stream.derive_child(repeat, fold)
        part = cohort.select_rows(rows[~is_test])
        inner = _assign_inner_folds(scenario, part, fold_stream.derive_child("inner"))
        training = TrainingSet(Rows(part.layers), part.y, inner, part.groups, task, fold_stream)
        test_data = [Rows(cohort.select_rows(rows[is_test]).layers), *([] if repeat else [Rows(population.layers)])]
        for index, method in enumerate(methods):
            predictions[index, repeat, is_test], *others = predict_method(method, training, test_data)
            if others:
                population_predictions[index, fold] = others[0]
    return Trial(methods, cohort, folds, predictions, population, population_predictions)
