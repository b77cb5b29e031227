"""Partitions that use no outcome, so that the cohorts of a screen with the same samples have the same training sets."""

from dataclasses import replace

import numpy as np

from omicfreeze.errors import InputError
from omicfreeze.partitions.building import Population, build_cross_validation
from omicfreeze.partitions.rules import Partitions
from omicfreeze.schemas.protocol import Design
from omicfreeze.tasks import get_task

MIN_CLASS_SHARE = 0.5
"""The least fraction of its proportional share of each class that every fold must have."""


class SharedPartitions:
    """Builds the partitions of the cohorts of screens, and keeps the latest for the next cohort.

    A cohort's partitions depend on its own data and repeats and on the name of its screen, but on no other cohort's
    data, so that an amendment can reuse its units.
    """

    def __init__(self, design: Design, seed: int) -> None:
        self._design, self._seed = design, seed
        self._latest: tuple[object, Partitions] | None = None

    def build_partitions(self, screen: str, population: Population, extra_repeats: int) -> Partitions:
        """Return folds that balance only their sizes, or stratified ones if those would not suit `population`."""
        # Pooling ranks across folds with different class proportions biases a ranking metric downwards.
        if not (population.task.is_rank_based and self._design.scoring == "pooled"):
            partitions = self._build_unstratified(screen, population, extra_repeats)
            if partitions and _has_balanced_classes(population, partitions, self._design.folds):
                return partitions
        return build_cross_validation(population, self._design, self._seed, extra_repeats)

    def _build_unstratified(self, screen: str, population: Population, extra_repeats: int) -> Partitions | None:
        key = screen, population.ids, population.groups.tobytes(), extra_repeats
        if self._latest is None or self._latest[0] != key:
            constant = replace(population, name=screen, y=np.zeros((len(population.y), 1)), task=get_task("regression"))
            try:
                self._latest = key, build_cross_validation(constant, self._design, self._seed, extra_repeats)
            except InputError:
                return None
        return self._latest[1]


def _has_balanced_classes(population: Population, partitions: Partitions, fold_count: int) -> bool:
    """Return whether each fold has `MIN_CLASS_SHARE` of its share of each class, from at least two groups."""
    repeats = partitions.outer["fold"].to_numpy().reshape(-1, len(population.y))
    for rows in population.task.get_required_rows(population.y).values():
        first_rows = rows[np.unique(population.groups[rows], return_index=True)[1]]
        for members, minimum in ((rows, MIN_CLASS_SHARE * len(rows) / fold_count), (first_rows, 2)):
            if any(np.bincount(fold[members], minlength=fold_count).min() < minimum for fold in repeats):
                return False
    return True
