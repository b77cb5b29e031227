"""Load the inputs of a method: read-only copies of its own rows, with no access to other rows."""

from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.comparators.interface import CostTimer, Rows, TrainingSet, make_read_only
from omicfreeze.comparators.preprocessing.transform import LayerTransform, make_column_selector
from omicfreeze.comparators.scaling import get_moments, has_layer
from omicfreeze.execution.layer_files import load_layer
from omicfreeze.execution.units import FitBatch, RowSubset, read_features
from omicfreeze.partitions.masks import compute_mask_digest, hash_row_masks
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task


def make_read_only_rows(
    layers: dict[str, Matrix], features: dict[str, tuple[str, ...]], timer: CostTimer, batches: Ints
) -> Rows:
    read_only_layers = MappingProxyType({name: make_read_only(layers[name]) for name in sorted(layers)})
    return Rows(read_only_layers, features, timer, batches)


def make_read_only_training(
    rows: Rows, y: Floats, inner_folds: Ints, groups: Ints, task: Task, stream: RandomStream
) -> TrainingSet:
    return TrainingSet(rows, make_read_only(y), make_read_only(inner_folds), make_read_only(groups), task, stream)


@dataclass(frozen=True)
class FitInputs:
    trainings: list[TrainingSet]
    """One per permutation. Index 0 has the observed outcome."""
    training_rows: Rows
    test_rows: Rows
    masks: tuple[dict[str, Ints], dict[str, Ints]]
    recorded_seconds: Floats
    """The part of the timer's `shared_seconds` that the costs of units already include. It is updated in place."""

    def hash_masks(self, layers: tuple[str, ...]) -> str:
        return compute_mask_digest(*({name: subset[name] for name in layers} for subset in self.masks))


def _load_rows(subset: RowSubset, features: dict[str, tuple[str, ...]], timer: CostTimer) -> Rows:
    layers = {name: load_layer(subset.layers[name], subset.rows) for name in features}
    return make_read_only_rows(layers, features, timer, subset.batches)


def select_complete_features(rows: Rows, layer: str) -> LayerTransform:
    """Select the features of `layer` that are observed in every one of `rows` that has the layer."""
    is_complete = get_moments(rows, layer)[0] == has_layer(rows, layer).sum()
    return make_column_selector(rows, layer, np.flatnonzero(is_complete))


_latest_inputs: dict[tuple[str, frozenset[str]], FitInputs] = {}
"""The outcome-free inputs of this worker's previous batch, by its `sharing_key` and layers."""


def load_inputs(batch: FitBatch) -> FitInputs:
    """Reuse the rows of the previous batch, with all that is cached on them, if it had the same `sharing_key`."""
    # A resumed run or a refit has only some units of a batch, which may need fewer layers.
    layers = frozenset(name for unit in batch.units for name in unit.method.layers)
    key = batch.sharing_key, layers
    if batch.sharing_key and key not in _latest_inputs:
        _latest_inputs.clear()  # First, to free the previous training set.
        _latest_inputs[key] = _load_rows_and_masks(batch, layers)
    inputs = _latest_inputs.get(key) or _load_rows_and_masks(batch, layers)
    trainings = []
    for permutation, y in enumerate(batch.training.outcomes):
        stream = batch.stream.derive_child(permutation, batch.repeat, batch.fold)
        trainings.append(
            make_read_only_training(
                inputs.training_rows, y, batch.inner_folds, batch.training.groups, batch.task, stream
            )
        )
    return replace(inputs, trainings=trainings)


def _load_rows_and_masks(batch: FitBatch, layers: frozenset[str]) -> FitInputs:
    timer = CostTimer()
    start = timer.get_exclusive_time()
    features = {name: ids for name, ids in read_features(batch.features_path).items() if name in layers}
    rows, test_rows = subsets = [_load_rows(subset, features, timer) for subset in (batch.training, batch.test)]
    training_masks, test_masks = ({name: hash_row_masks(subset.layers[name]) for name in layers} for subset in subsets)
    if batch.complete_features:
        filters = [select_complete_features(rows, name) for name in layers]
        rows, test_rows = (subset.replace_layers(*(each.apply(subset) for each in filters)) for subset in subsets)
    timer.shared_seconds += timer.get_exclusive_time() - start
    return FitInputs([], rows, test_rows, (training_masks, test_masks), np.zeros(2))
