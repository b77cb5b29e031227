"""Builders of sealed runs from arrays, without fitting a model."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from omicfreeze.aggregation.cohort import load_cohort_run
from omicfreeze.aggregation.metrics import list_metrics
from omicfreeze.aggregation.procedures import select_procedures
from omicfreeze.aggregation.scores import CohortScores
from omicfreeze.aggregation.tables import compute_result_tables
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.protocol import Design
from omicfreeze.schemas.seals import RunSeal
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze, SealedRun
from omicfreeze.store.serialization import compute_pin, serialize_table
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import get_task

TASKS = {name: get_task(name, 3) for name in ("binary", "multiclass", "regression", "survival")}
DIGEST = "0" * 64
RELEASED_DESIGN = {"scoring": "pooled", "interval": "adaptive_variance"}


def make_outcome(task, samples, seed=0):
    """Return an outcome that has every class or, if it is numeric, has ties."""
    stream = RandomStream("outcome", seed)
    if TASKS[task].class_count:
        return (stream.draw_permutation(samples) % TASKS[task].class_count)[:, None] * 1.0
    values = stream.draw_integers(samples, (samples, 1)) * 0.5
    if task == "regression":
        return values
    return np.column_stack([values + 1, stream.derive_child("event").draw_uniform(samples) < 0.7])


def make_predictions(task, y, strength=1.0, repeats=2, seed=0):
    """Return noisy predictions `[repeat, sample, column]` with ties, identical on every machine."""
    signal = y == np.arange(3) if task == "multiclass" else y[:, :1] * (-1 if task == "survival" else 1)
    signal = (signal - signal.min(axis=0) * 1.0) / np.maximum(np.ptp(signal * 1.0, axis=0), 1)
    scores = (
        np.floor(12 * strength * signal) + RandomStream("noise", seed).draw_integers(24, (repeats, *signal.shape)) + 1
    )
    if task == "multiclass":
        return scores / scores.sum(axis=2, keepdims=True)
    return scores / (12 * strength + 25) * (y.max() if task == "regression" else 1)


@dataclass
class CohortFixture:
    task: str
    y: np.ndarray
    predictions: dict
    """By method: `[repeat, sample, column]`."""
    groups: np.ndarray = None
    folds: np.ndarray = None
    permuted: list = ()
    """Pairs of an outcome and its predictions by method."""
    fits: dict = field(default_factory=dict)
    """Overrides of the columns of a fit, keyed by `(method, permutation, repeat, fold)`."""
    samples: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    stream: str = "stream"

    def __post_init__(self):
        if self.groups is None:
            self.groups = np.arange(len(self.y))
        if self.folds is None:
            repeats = max(map(len, self.predictions.values()))
            self.folds = np.array([self.groups // (repeat + 1) % 2 for repeat in range(repeats)])


def make_noisy_cohort(task, samples=12, *, strengths=(1.0, 0.2), repeats=2, permutations=0, **fields):
    """Return a cohort with methods `a`, `b`, ..., whose predictions are independent of permuted outcomes."""
    y = make_outcome(task, samples)

    def predict_outcome(seed):
        return {
            chr(97 + n): make_predictions(task, y, strength, repeats, 100 * seed + n)
            for n, strength in enumerate(strengths)
        }

    permuted = [(y[RandomStream(k).draw_permutation(samples)], predict_outcome(k + 1)) for k in range(permutations)]
    return CohortFixture(task, y, predict_outcome(0), permuted=permuted, **fields)


def make_failure(reason="fit raised", status="failed", code="method.exception"):
    return {"status": status, "code": code, "reason": reason}


def build_run_tables(cohort):
    task, fits, predictions = TASKS[cohort.task], [], []
    rows = np.arange(len(cohort.y))
    for permutation, (y, methods) in enumerate([(cohort.y, cohort.predictions), *cohort.permuted]):
        for method, repeats in methods.items():
            for repeat, (values, folds) in enumerate(zip(repeats, cohort.folds, strict=False)):
                for fold in range(folds.max() + 1):
                    key = {"method": method, "permutation": permutation, "repeat": repeat, "fold": fold}
                    fit = {"status": "estimated", "code": "", "reason": "", "parameters": 1, "details": {}}
                    fit |= cohort.fits.get(tuple(key.values()), {})
                    fits.append({**key, **fit, "details": json.dumps(fit["details"]), "mask": DIGEST, "unit": DIGEST})
                    test_rows = rows[(folds == fold) & (fit["status"] == "estimated")]
                    columns = {name: np.full(len(test_rows), value) for name, value in key.items()}
                    columns |= {"row": test_rows, "group": cohort.groups[test_rows]}
                    columns |= zip(task.outcome_columns, y[test_rows].T, strict=True)
                    predictions.append(columns | dict(zip(task.prediction_columns, values[test_rows].T, strict=True)))
    joined = {name: np.concatenate([fit[name] for fit in predictions]) for name in predictions[0]}
    return {"fits": pd.DataFrame(fits), "predictions": pd.DataFrame(joined), **cohort.tables}


def build_freeze_tables(name, cohort):
    rows = np.arange(len(cohort.y))
    outcomes = dict(zip(TASKS[cohort.task].outcome_columns, cohort.y.T, strict=True))
    repeat, row = np.divmod(np.arange(cohort.folds.size), len(rows))
    outer = {"repeat": repeat, "row": row, "group": cohort.groups[row], "fold": cohort.folds.ravel()}
    return {
        layout.get_samples_file(name): pd.DataFrame(
            {"row": rows, "group": cohort.groups, "batch": 0 * rows, **outcomes, **cohort.samples}
        ),
        layout.get_partition_file(name, "outer"): pd.DataFrame(outer),
    }


def build_cohort_spec(cohort):
    outcomes = {"binary": {"positive": "1", "negative": "0"}, "multiclass": {"classes": ["low", "middle", "high"]}}
    survival = {"time": "y", "event": "event", "positive": "1", "negative": "0"}
    return {
        "task": cohort.task,
        "samples": {"path": "samples.csv", "id": "id"},
        "outcome": survival if cohort.task == "survival" else {"column": "y", **outcomes.get(cohort.task, {})},
        "group": "id",
        "batch": "batch",
        "layers": {"cna": {"path": "cna.csv"}, "rna": {"path": "rna.csv"}},
        **cohort.spec,
    }


def build_frozen_cohort(cohort):
    classes = ["low", "middle", "high"][: TASKS[cohort.task].class_count]
    counts = {"samples": len(cohort.y), "groups": len(set(cohort.groups)), "with_every_layer": 0}
    return {
        "summary": {"task": cohort.task, "classes": classes, "layers": {}, **counts, **cohort.summary},
        "repeats": len(cohort.folds),
        "folds": int(cohort.folds.max()) + 1,
        "methods": [{"name": name, "kind": "file", "layers": []} for name in cohort.predictions],
        "stream": cohort.stream,
        "identity": DIGEST,
        "features": DIGEST,
    }


def make_contrast(a="a", b="b", *, cohort="c", primary=True, margin=None):
    purpose = "registered" if primary else "context"
    return {"cohort": cohort, "a": a, "b": b, "primary": primary, "purpose": purpose, "margin": margin}


@contextmanager
def make_sealed_run(cohorts, contrasts=(), *, seed=1, smoke=False, procedures=None, **design):
    """Yield a run of one cohort, named `c`, or of a dict of `cohorts`."""
    cohorts = cohorts if isinstance(cohorts, dict) else {"c": cohorts}
    design = {
        "repeats": max(min(map(len, c.predictions.values())) for c in cohorts.values()),
        "contrast_repeats": max(len(c.folds) for c in cohorts.values()),
        "bootstraps": 10,
        "sign_flips": 9,
        "permutations": max(len(c.permuted) for c in cohorts.values()),
    } | design
    with TemporaryDirectory() as directory:

        def write_tables(tables):
            contents = {name: serialize_table(table, name) for name, table in tables.items()}
            for name, content in contents.items():
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_bytes(content)
            return {name: compute_pin(content) for name, content in contents.items()}

        specs = {name: build_cohort_spec(cohort) for name, cohort in cohorts.items()}
        manifest = Manifest(
            protocol={"title": "Synthetic", "seed": seed, "design": design, "cohorts": specs},
            cohorts={name: build_frozen_cohort(cohort) for name, cohort in cohorts.items()},
            contrasts=tuple(sorted(contrasts, key=lambda contrast: contrast["cohort"])),
            metrics={name: list_metrics(task) for name, task in TASKS.items()},
            procedures=select_procedures(Design(**design)) if procedures is None else procedures,
            environment={"omicfreeze": "0", "python": "3", "libraries": {}, "code": {}},
            files=write_tables(
                {file: table for item in cohorts.items() for file, table in build_freeze_tables(*item).items()}
            ),
        )
        tables = {
            layout.get_run_file(kind, name): table
            for name, cohort in cohorts.items()
            for kind, table in build_run_tables(cohort).items()
        }
        seal = RunSeal(freeze=DIGEST, smoke=smoke, cohorts=tuple(cohorts), files=write_tables(tables))
        yield SealedRun(Freeze(Path(directory), DIGEST, manifest), Path(directory), DIGEST, seal)


def load_cohort(cohort, **settings):
    with make_sealed_run(cohort, **settings) as run:
        return load_cohort_run(run, "c")


def score_cohort(cohort, **settings):
    loaded = load_cohort(cohort, **settings)
    return CohortScores(loaded, select_procedures(loaded.design)["method_level"])


def compute_tables(cohorts, contrasts=(), **settings):
    with make_sealed_run(cohorts, contrasts, **settings) as run:
        return compute_result_tables(run)
