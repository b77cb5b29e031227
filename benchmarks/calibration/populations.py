"""The populations from which cohorts, and the independent test samples that give the true scores, are drawn."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.special import ndtri

from benchmarks.cohorts import StudyFactory, read_cohort
from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.tasks import Task, get_task

type Random = np.random.Generator
WITHIN_GROUP_CORRELATION = 0.7
LAYER_NAMES = "abcde"


@dataclass(frozen=True)
class Sample:
    layers: dict[str, Matrix]
    y: Floats
    groups: Ints
    batches: Ints

    def select_rows(self, rows: Ints) -> Sample:
        layers = {name: values[rows] for name, values in self.layers.items()}
        return Sample(layers, self.y[rows], np.unique(self.groups[rows], return_inverse=True)[1], self.batches[rows])


@dataclass(frozen=True)
class Scenario:
    """Layers `a`, `b`, ... that each measure one factor, and an outcome that follows a weighted sum of the factors."""

    outcome: str
    groups: int
    signals: tuple[float, ...]
    """For each layer, the fraction of the latent outcome's variance that its factor explains."""
    features: int = 40
    informative: int = 10
    prevalence: float = 0.5
    sizes: tuple[int, ...] = (1,)
    """The sizes of the groups, which repeat in this order."""
    varies: bool = False
    """Whether the outcome varies within groups."""
    real_cohort: str = ""
    """The real cohort, if any, whose rows are resampled as the features."""
    is_redundant: bool = False
    """Whether `b` is a noisy copy of `a`."""
    missing: float = 0
    """The fraction of groups that lack `a`. As many others lack `b`."""
    covariate: float = 0
    """The fraction of the variance that a covariate explains. With 0 there is no layer `covariates`."""
    batch_count: int = 1
    """The batches shift both the features and the outcome."""
    folds: int = 5

    @property
    def task(self) -> Task:
        return get_task(self.outcome, 3)

    def draw_cohort(self, rng: Random, data_directory: Path, size_factor: int = 1) -> Sample:
        """Draw until every class has more than `folds` + 1 groups, as omicfreeze would accept."""
        sizes = np.tile(np.resize(self.sizes, self.groups), size_factor)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        while True:
            sample = self._draw_sample(groups, rng, data_directory)
            if all(len(set(groups[rows])) > self.folds + 1 for rows in self.task.get_required_rows(sample.y).values()):
                return sample

    def _draw_sample(self, groups: Ints, rng: Random, data_directory: Path) -> Sample:
        def draw_normal(columns: int, correlation: float = WITHIN_GROUP_CORRELATION) -> Matrix:
            shared = rng.standard_normal((groups[-1] + 1, columns), dtype=np.float32)[groups]
            if len(groups) == groups[-1] + 1:
                return shared
            values = rng.standard_normal(shared.shape, dtype=np.float32)
            return np.asarray(correlation**0.5 * shared + (1 - correlation) ** 0.5 * values)

        *factors, covariate, noise = draw_normal(len(self.signals) + 2, WITHIN_GROUP_CORRELATION**self.varies).T
        if self.real_cohort:
            pool = load_real_layers(data_directory, self.real_cohort, self.features)
            rows = rng.integers(len(pool[0]), size=len(groups))
            layers = [values[rows] for values in pool]
            factors = [_compute_factor(values, self.informative)[rows] for values in pool]
        else:
            loadings = (np.arange(self.features) < self.informative) * np.float32(2 / self.informative**0.5)
            layers = [draw_normal(self.features) + 0.3 * draw_normal(1) + np.outer(f, loadings) for f in factors]
        if self.is_redundant:
            layers[1] = layers[0] + draw_normal(self.features)
        latent = np.sqrt([*self.signals, self.covariate]) @ np.array([*factors, covariate])
        latent += (1 - sum(self.signals) - self.covariate) ** 0.5 * noise
        batches = groups % self.batch_count
        if self.batch_count > 1:
            latent += np.linspace(-0.8, 0.8, self.batch_count)[batches]
            shifts = np.random.default_rng(0).standard_normal((len(layers), self.batch_count, self.features))
            layers = [values + np.float32(shift[batches]) for values, shift in zip(layers, shifts, strict=True)]
        if self.missing:
            coverage = rng.random(groups[-1] + 1)[groups]
            layers[0][coverage < self.missing] = layers[1][coverage > 1 - self.missing] = np.nan
        by_name = dict(zip(LAYER_NAMES, layers, strict=False))
        if self.covariate:
            by_name["covariates"] = np.column_stack([covariate, draw_normal(2)])
        return Sample(by_name, self._draw_outcome(latent, rng), groups, batches)

    def _draw_outcome(self, latent: Floats, rng: Random) -> Floats:
        if self.outcome == "survival":
            censored = np.exp(0.5 + rng.normal(size=len(latent)))
            return np.column_stack([np.minimum(np.exp(-latent), censored), np.exp(-latent) < censored])
        thresholds = {"binary": [ndtri(1 - self.prevalence)], "multiclass": [-0.2, 0.8]}.get(self.outcome)
        return (np.digitize(latent, thresholds) if thresholds else latent).astype(np.float64)[:, None]


@cache
def load_real_layers(data_directory: Path, name: str, features: int) -> list[Matrix]:
    """Return the most variable `features` of the first and the last layer of cohort `name`."""
    with TemporaryDirectory() as directory:
        layers = list(read_cohort(StudyFactory(data_directory, Path(directory)).write_study(name))[1].layers.values())
    first_and_last = layers[0], layers[-1]
    return [
        values[:, np.argsort(-np.nan_to_num(values).var(axis=0), kind="stable")[:features]] for values in first_and_last
    ]


def _compute_factor(values: Matrix, informative: int) -> Matrix:
    """Return the standardised sum of `informative` evenly spaced features."""
    selected = np.nan_to_num(values[:, :: values.shape[1] // informative])
    total = (selected / selected.std(axis=0)).sum(axis=1)
    return np.asarray((total - total.mean()) / total.std())
