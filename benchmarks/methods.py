"""`blend` against built-in methods and plug-in peers, on the frozen folds of real cohorts."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.cohorts import COHORTS, SEED, Problem, StudyFactory, load_problems
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import Method
from omicfreeze.comparators.plugins.classes import ClassMethod
from omicfreeze.schemas.manifest import MethodSpec

NOISE_FEATURE_COUNT = 20_000
PEERS = {
    "lightgbm": "benchmarks.peers.tabular:LightGbm",
    "random_forest": "benchmarks.peers.tabular:RandomForest",
    "ridge": "benchmarks.peers.tabular:TunedRidge",
    "clinical": "benchmarks.peers.tabular:ClinicalModel",
}
DEFAULT_METHODS = (
    *("blend", "joint_linear", "late_fusion", "elastic_net", "lightgbm", "random_forest", "ridge"),
    *("blend+covariates", "joint_linear+covariates", "clinical+covariates"),
)


def read_task_specs(data_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and cohort table of each `tasks/NAME/task.json` in `data_directory`."""
    for path in sorted(data_directory.glob("tasks/*/task.json")):
        description, directory = json.loads(path.read_text()), path.parent
        task, layers = description["task"], {}
        outcome: dict[str, Any] = {"time": "time", "event": "event"} if task == "survival" else {"column": "y"}
        if task == "binary":
            negative, positive = sorted(pd.read_csv(directory / "samples.csv")["y"].unique())
            outcome |= {"positive": [positive], "negative": [negative]}
        for name, layer in description["layers"].items():
            transform = {} if layer["transform"] == "none" else {"transform": layer["transform"]}
            layers[name] = {"path": str(directory / f"{name}.csv.gz"), **transform}
        samples = {"path": str(directory / "samples.csv"), "id": "id"}
        spec = {"task": task, "samples": samples, "outcome": outcome, "group": "group", "layers": layers}
        yield directory.name, spec | {"covariates": description["covariates"]}


def _select_inputs(problem: Problem, name: str) -> Problem | None:
    """Return `problem` with the layers that method `name` receives, or None if it needs undeclared covariates."""
    kind, _, extra = name.partition("+")
    layers = {layer: values for layer, values in problem.layers.items() if layer != "covariates" and kind != "clinical"}
    if extra == "noise":
        shape = len(problem.y), NOISE_FEATURE_COUNT
        layers[extra] = np.random.default_rng(SEED).standard_normal(shape, dtype=np.float32)
    elif extra in problem.layers:
        layers[extra] = problem.layers[extra]
    elif extra:
        return None
    return replace(problem, layers=dict(sorted(layers.items())))


def _build_method(name: str, layers: Sequence[str]) -> Method:
    kind = name.partition("+")[0]
    if kind in PEERS:
        return ClassMethod(resolve_name(PEERS[kind]))
    return catalogue.build_method(MethodSpec(name=kind, kind=kind, layers=tuple(layers)), Path())


def measure_method(folds: Sequence[Problem], name: str) -> tuple[float, float]:
    """Return the mean primary metric of `folds`, and the median CPU seconds of a fit with all its preprocessing."""
    scores, times = [], []
    for fold in folds:
        if (problem := _select_inputs(fold, name)) is None:
            return np.nan, np.nan
        method, (training, test_data) = _build_method(name, list(problem.layers)), problem.make_method_inputs()
        start = time.process_time()
        predictions = method.fit(training).predict(test_data)
        times.append(time.process_time() - start)
        scorer = MethodScorer(problem.task, problem.y[problem.split.held_out], [predictions[None]])
        scores.append(scorer.score_primary()[0])
    return float(np.mean(scores)), float(np.median(times))


def summarize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Compare the omics-only columns of `scores`, which has one row per cohort, with the best of the others."""
    omics = scores[[name for name in scores if "+" not in name]]
    margins = pd.DataFrame({name: omics[name] - omics.drop(columns=name).max(axis=1) for name in omics})
    ranks = omics.rank(axis=1, ascending=False)
    columns = {"mean": omics.mean(), "mean rank": ranks.mean(), "mean margin": margins.mean(), "worst": margins.min()}
    return pd.DataFrame(columns)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.methods", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the directory of real cohorts")
    parser.add_argument("--cohorts", nargs="+", help="default: those of cohorts.toml and of DATA/tasks")
    parser.add_argument("--repeats", type=int, default=1, choices=(1, 2, 3), help="of five-fold cross-validation")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=DEFAULT_METHODS,
        help=f"built-in methods or {', '.join(PEERS)}; the suffix +covariates or +noise adds that layer",
    )
    arguments, results = parser.parse_args(), {}
    specs = dict(read_task_specs(arguments.data.resolve())) | COHORTS
    with TemporaryDirectory() as directory, threadpool_limits(1):
        studies = StudyFactory(arguments.data.resolve(), Path(directory), specs)
        for cohort in arguments.cohorts or specs:
            folds = [
                fold for fold in load_problems(studies.freeze_study(cohort)) if fold.split.repeat < arguments.repeats
            ]
            results[cohort] = [measure_method(folds, name) for name in arguments.methods]
    scores, times = (
        pd.DataFrame(values, index=list(results), columns=arguments.methods)
        for values in np.moveaxis(list(results.values()), -1, 0)
    )
    tables = {"Primary metric": scores, "CPU seconds per fit": times, "On omics alone": summarize_scores(scores)}
    for title, table in tables.items():
        print(title, table.round(3).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
