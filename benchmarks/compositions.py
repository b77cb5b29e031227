"""Simulated compositions whose absolute abundances are independent, except in planted pairs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

PLANTED_CORRELATION = 0.7


@dataclass(frozen=True)
class Community:
    common_count: int = 20
    """The number of taxa that every sample has."""
    rare_count: int = 60
    """The number of taxa that 10% to 30% of the samples have."""
    sample_count: int = 150
    depth: float | None = None
    """The median read count, with a log standard deviation of 1. None gives exact proportions."""
    mean_spread: float = 0
    """The standard deviation of the taxa's mean log abundance."""
    has_dominant_taxon: bool = False
    group_size: int = 1
    batch_count: int = 1

    @property
    def groups(self) -> np.ndarray:
        return np.arange(self.sample_count) // self.group_size

    @property
    def batches(self) -> np.ndarray:
        return self.groups % self.batch_count

    def simulate_layer(self, rng: np.random.Generator, pair_count: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return `[sample, taxon]` abundances, and `[pair, 2]` indices of the planted pairs of neighbouring taxa."""
        taxon_count = self.common_count + self.rare_count
        shape = (2, self.sample_count, taxon_count)
        latent = (rng.normal(size=shape)[:, self.groups] + rng.normal(size=shape)) / 2**0.5
        first = 2 * np.sort(rng.choice(taxon_count // 2, pair_count, replace=False))
        latent[..., first + 1] *= (1 - PLANTED_CORRELATION**2) ** 0.5
        latent[..., first + 1] += PLANTED_CORRELATION * latent[..., first]
        if self.batch_count > 1:
            latent += rng.normal(0, 0.5, (2, self.batch_count, taxon_count))[:, self.batches]
        prevalence = np.r_[np.ones(self.common_count), rng.uniform(0.1, 0.3, self.rare_count)]
        logs = 2 * latent[0] + rng.normal(0, self.mean_spread, taxon_count)
        logs[:, 0] += self.has_dominant_taxon * (7 + self.mean_spread)
        abundances = np.exp(logs) * (latent[1] < ndtri(prevalence))
        values = abundances / np.maximum(abundances.sum(axis=1, keepdims=True), 1e-300)
        if self.depth:
            values = rng.poisson(values * rng.lognormal(np.log(self.depth), 1, (self.sample_count, 1)))
        return values.astype(np.float32), np.column_stack([first, first + 1])


COMMUNITIES = {
    "20 common and 60 rare taxa": Community(),
    "The same, 30 samples": Community(sample_count=30),
    "The same, 1,000 samples": Community(sample_count=1000),
    "80 rare taxa": Community(0, 80),
    "8 common taxa": Community(8, 0),
    "4 common and 8 rare taxa": Community(4, 8),
    "A dominant taxon": Community(has_dominant_taxon=True),
    "Counts": Community(depth=5000, mean_spread=2),
    "Counts, zeros from depth alone": Community(80, 0, depth=1000, mean_spread=2),
    "The same, 600 samples": Community(80, 0, 600, depth=1000, mean_spread=2),
    "Counts, a dominant taxon": Community(80, 0, depth=5000, mean_spread=1, has_dominant_taxon=True),
    "Counts of 12 taxa": Community(12, 0, depth=300, mean_spread=2),
    "Counts of 300 taxa": Community(100, 200, depth=5000, mean_spread=2),
    "Counts, groups of 3": Community(depth=5000, mean_spread=2, group_size=3),
    "Counts, 5 batches": Community(depth=5000, mean_spread=2, batch_count=5),
}
