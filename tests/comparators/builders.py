"""Synthetic cohorts and fitting helpers for the tests of methods."""

from pathlib import Path

import numpy as np

from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.preparation import Step
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import get_task

TASKS = ("binary", "regression", "multiclass", "survival")
LINEAR_KINDS = ("early_linear", "single_linear", "late_fusion", "missingness_only", "latent_pls", "block_pls")
JOINT_KINDS = ("joint_linear", "best_layer", "best_layer_alone")
OTHER_KINDS = ("multi_ridge", "elastic_net", "priority_lasso", "forest", "blend")
STEP_SETTINGS = {
    "sum_to_genes": {"pattern": r"^(.\d)"},
    "prune_correlated": {"above": 0.3},
    "drop_zeros": {"above": 0.1},
}


def simulate_outcome(task, signal, rng):
    noisy = signal + 0.7 * rng.normal(size=len(signal))
    if task == "survival":  # Integer times, so that there are ties.
        return np.column_stack([np.ceil(10 * np.exp(-noisy / 2)), rng.random(len(signal)) < 0.7])
    cuts = {"binary": [0.3], "multiclass": [-0.6, 0.6]}.get(task)
    return (np.digitize(noisy, cuts) if cuts else 20 + 3 * noisy).astype(float)[:, None]


def simulate_cohort(task, samples=80, widths=(6, 120), *, missing=False, seed=0):
    """Return layers `a`, `b`, ... that share one latent signal, and an outcome that depends on it."""
    rng = np.random.default_rng(seed)
    signal, layers = rng.normal(size=samples), {}
    for layer_index, (name, width) in enumerate(zip("abcd", widths, strict=False)):
        values = rng.normal(size=(samples, width)) + np.outer(signal, rng.normal(size=width) * 2 / width**0.4)
        values = values * rng.uniform(0.1, 30, width) + rng.normal(size=width)
        if missing:
            values[rng.random(values.shape) < 0.1] = np.nan
            values[layer_index::7] = np.nan
        layers[name] = values.astype(np.float32)
    return layers, simulate_outcome(task, signal, rng)


def make_rows(layers, index=slice(None)):
    selected = {name: np.array(values[index], dtype=np.float32) for name, values in layers.items()}
    for values in selected.values():
        values.flags.writeable = False
    features = {name: tuple(f"{name}{i}" for i in range(x.shape[1])) for name, x in selected.items()}
    return Rows(selected, features, batches=(np.arange(len(next(iter(layers.values())))) % 3)[index])


def make_training_set(task, layers, y, index=slice(None)):
    groups = np.arange(len(y[index]))
    return TrainingSet(make_rows(layers, index), y[index], groups % 5, groups, get_task(task, 3), RandomStream("test"))


def fit_method(kind, training):
    """Fit the method `kind`, which may be prefixed with preprocessing steps, as in `combat+late_fusion`."""
    (*steps, kind), layers = kind.split("+"), tuple(training.rows.layers)
    prepare = tuple(Step(step=step, layers=layers, **STEP_SETTINGS.get(step, {})) for step in steps)
    spec = MethodSpec(name=kind, kind=kind, layers=layers, prepare=prepare)
    return catalogue.build_method(spec, Path()).fit(training)


def standardize_with_sklearn(layers, index):
    """Return the concatenated layers of all samples, scaled by scikit-learn on the rows at `index`."""
    from sklearn.preprocessing import StandardScaler

    features = np.hstack(list(layers.values()), dtype=float)
    return np.nan_to_num(StandardScaler().fit(features[index]).transform(features)).clip(-5, 5)
