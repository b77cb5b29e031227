"""Benchmark inputs: real cohorts with their frozen folds, and simulated cohorts of a given size."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import tomli_w

from omicfreeze import api
from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.partitions.rules import Partitions, Split
from omicfreeze.protocol.loading import load_protocol
from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.cohort import Cohort
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.schemas.protocol import REFERENCE_METHODS
from omicfreeze.store import layout
from omicfreeze.store.sealed import Freeze
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task, get_task

COHORTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
SEED = 2027
SAMPLES = 783
WIDE = {"cna": 23_300, "protein": 200, "rna": 20_500}
"""The size of the suite's largest cohort, TCGA BRCA: 44,000 features."""


@dataclass(frozen=True)
class Problem:
    """One training set and its held-out rows."""

    task: Task
    layers: dict[str, Matrix]
    y: Floats
    groups: Ints
    split: Split

    def split_layers(self) -> tuple[dict[str, Matrix], dict[str, Matrix]]:
        training = {name: values[self.split.training] for name, values in self.layers.items()}
        return training, {name: values[self.split.held_out] for name, values in self.layers.items()}

    def make_method_inputs(self) -> tuple[TrainingSet, Rows]:
        """Return inputs with an empty cache, so that timings include all preprocessing."""
        split, (training, test_data) = self.split, map(Rows, self.split_layers())
        y, groups = self.y[split.training], self.groups[split.training]
        stream = RandomStream(SEED, split.repeat, split.fold)
        return TrainingSet(training, y, split.inner, groups, self.task, stream), test_data


def simulate_problem(widths: dict[str, int]) -> Problem:
    """Simulate layers of `widths` that share twenty factors, one of which determines a binary outcome."""
    rng = np.random.default_rng(SEED)
    factors = rng.standard_normal((SAMPLES, 20), dtype=np.float32)
    layers = {
        name: factors @ rng.normal(0, 0.15, (20, width)).astype(np.float32)
        + rng.standard_normal((SAMPLES, width), dtype=np.float32)
        for name, width in widths.items()
    }
    y = (2 * factors[:, :1] + rng.logistic(size=(SAMPLES, 1)) > 1).astype(np.float64)
    training, test_data = np.split(np.arange(SAMPLES), [SAMPLES * 4 // 5])
    return Problem(get_task("binary"), layers, y, np.arange(SAMPLES), Split(0, 0, training, training % 5, test_data))


@dataclass(frozen=True)
class StudyFactory:
    data_directory: Path
    temporary_directory: Path
    specs: dict[str, Any] = field(default_factory=COHORTS.copy)
    """The protocol's table of each cohort."""

    def _resolve_source(self, source: dict[str, str]) -> dict[str, str]:
        return source | {"path": str(self.data_directory / source["path"])}

    def write_study(self, name: str) -> Path:
        """Write a study of cohort `name`, with the nine reference methods and the default design."""
        study_directory, spec = Path(mkdtemp(dir=self.temporary_directory)), self.specs[name]
        samples = self._resolve_source(spec["samples"])
        layers = {layer: self._resolve_source(source) for layer, source in spec["layers"].items()}
        cohorts = {name: {**spec, "samples": samples, "layers": layers}}
        protocol = {"title": name, "seed": SEED, "design": {"methods": list(REFERENCE_METHODS)}, "cohorts": cohorts}
        (study_directory / layout.PROTOCOL_FILE).write_text(tomli_w.dumps(protocol))
        return study_directory

    def freeze_study(self, name: str) -> Path:
        api.freeze(study_directory := self.write_study(name))
        return study_directory


def read_cohort(study_directory: Path) -> tuple[str, Cohort]:
    return next(assemble_cohorts(load_protocol(study_directory), Fetcher(study_directory)))


def load_problems(study_directory: Path) -> list[Problem]:
    """Return each training set of a frozen study, with the unpermuted outcome."""
    freeze, (name, cohort) = Freeze.from_directory(study_directory), read_cohort(study_directory)
    splits = Partitions.from_freeze(freeze, name).iter_splits()
    return [Problem(freeze.get_task(name), cohort.layers, cohort.y, cohort.groups, split) for split in splits]
