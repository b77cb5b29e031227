"""A fake `Freeze` with only the members that partition validation reads."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd

from omicfreeze.tasks import get_task

ROWS = np.arange(16)
GROUPS = ROWS // 2
SAMPLES = pd.DataFrame({"row": ROWS, "group": GROUPS, "y": ROWS % 2 * 1.0, "batch": ROWS // 7})
FOLDS = np.array([GROUPS % 2, GROUPS // 4])


def make_outer_table(folds, groups=GROUPS):
    repeat, row = np.divmod(np.arange(folds.size), len(groups))
    return pd.DataFrame({"repeat": repeat, "row": row, "group": groups[row], "fold": folds.ravel()})


def make_inner_table(folds):
    """Assign the groups of each training set round-robin to two inner folds."""
    tables = []
    for repeat, assignment in enumerate(folds):
        for fold in np.unique(assignment):
            rows = ROWS[~np.isin(GROUPS, GROUPS[assignment == fold])]
            inner = np.unique(GROUPS[rows], return_inverse=True)[1] % 2
            tables.append(pd.DataFrame({"repeat": repeat, "fold": fold, "row": rows, "inner": inner}))
    return pd.concat(tables, ignore_index=True)


@dataclass
class FakeFreeze:
    """One cohort, named `c`. It is a holdout if `training_samples` is set."""

    outer: pd.DataFrame = field(default_factory=lambda: make_outer_table(FOLDS))
    inner: pd.DataFrame = field(default_factory=lambda: make_inner_table(FOLDS))
    samples: pd.DataFrame = field(default_factory=SAMPLES.copy)
    training_samples: pd.DataFrame = None
    repeats: int = 2
    folds: int = 2
    split: str = "group"
    scoring: str = "within_fold"
    methods: dict = field(default_factory=dict)

    @property
    def manifest(self):
        spec = SimpleNamespace(trained_on=None if self.training_samples is None else "other", split=self.split)
        frozen = SimpleNamespace(
            repeats=self.repeats,
            folds=self.folds,
            stream="original",
            summary=SimpleNamespace(layers=["cna", "rna"]),
            methods=[SimpleNamespace(name=name, layers=layers) for name, layers in self.methods.items()],
        )
        protocol = SimpleNamespace(
            seed=5, cohorts={"c": spec}, design=SimpleNamespace(inner_folds=2, scoring=self.scoring)
        )
        return SimpleNamespace(protocol=protocol, cohorts={"c": frozen})

    def get_task(self, cohort):
        return get_task("binary")

    def read_samples(self, cohort):
        return {"c": self.samples, "other": self.training_samples}[cohort]

    def read_training_samples(self, cohort):
        return self.samples if self.training_samples is None else self.training_samples

    def read_partition(self, cohort, name):
        return {"outer": self.outer, "inner": self.inner}[name]


def make_holdout(samples, training_samples=SAMPLES, **fields):
    inner = pd.DataFrame({"repeat": 0, "fold": 0, "row": ROWS, "inner": GROUPS % 2})
    outer = make_outer_table(np.zeros((1, len(samples)), dtype=int), samples["group"].to_numpy())
    return FakeFreeze(
        **{
            "outer": outer,
            "inner": inner,
            "samples": samples,
            "training_samples": training_samples,
            "repeats": 1,
            "folds": 1,
            **fields,
        }
    )
