"""Assembled layers on disk, which are parsed once and memory-mapped by every worker."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from omicfreeze.errors import make_integrity_error
from omicfreeze.execution.layer_files import VIEW_SUFFIX, load_layer, serialize_view
from omicfreeze.registry.cohort import Cohort, hash_matrix
from omicfreeze.schemas.manifest import FrozenCohort
from omicfreeze.store.filesystem import hash_file, open_atomically, write_atomically
from omicfreeze.store.layout import LAYER_CACHE_DIRECTORY


def serialize_features(cohort: Cohort) -> bytes:
    return json.dumps(cohort.features, sort_keys=True).encode()


@dataclass(frozen=True)
class LayerCache:
    """Files are named by their frozen digests, and are checked against them before a run."""

    directory: Path
    _intact_paths: set[Path] = field(default_factory=set, compare=False, repr=False)
    """The files that are already checked, which the cohorts of a screen share."""

    def get_layer_paths(self, frozen: FrozenCohort) -> dict[str, Path]:
        return {name: self._get_array_path(layer.digest) for name, layer in frozen.summary.layers.items()}

    def get_training_layer_paths(self, frozen: FrozenCohort) -> dict[str, Path]:
        """Return the layers of a holdout's training cohort with the matched features, or else the cohort's own."""
        digests = {name: transport.training_digest for name, transport in frozen.summary.transport.items()}
        matched_paths = {name: self._get_array_path(digest) for name, digest in digests.items() if digest}
        return self.get_layer_paths(frozen) | matched_paths

    def get_features_path(self, frozen: FrozenCohort) -> Path:
        return self.directory / f"{frozen.features}.json"

    def _get_array_path(self, digest: str | None) -> Path:
        return self.directory / f"{digest}.npy"

    def store_cohort(self, cohort: Cohort, frozen: FrozenCohort, mode: int) -> None:
        paths, training_paths = self.get_layer_paths(frozen), self.get_training_layer_paths(frozen)
        arrays = {paths[name]: values for name, values in cohort.layers.items()}
        arrays |= {training_paths[name]: values for name, values in cohort.training_layers.items()}
        if cohort.link and (pool := cohort.link.pool) and not cohort.training_layers:
            for name, digest in pool.digests.items():
                if paths[name].stem != digest:
                    view = serialize_view(digest, cohort.link.pool_rows)
                    write_atomically(paths[name].with_suffix(VIEW_SUFFIX), view, mode)
                    paths[name].unlink(missing_ok=True)
                    arrays.pop(paths[name], None)
                arrays[self._get_array_path(digest)] = pool.layers[name]
        for path, values in arrays.items():
            if path.exists() and self._check_file(path):
                path.chmod(path.stat().st_mode & mode)
            else:
                with open_atomically(path, mode) as file:
                    # Equivalent to np.save, whose error for a full disk has no errno.
                    ordered = np.ascontiguousarray(values)
                    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(ordered))
                    file.write(ordered.data)
        write_atomically(self.get_features_path(frozen), serialize_features(cohort), mode)

    def has_cohort(self, frozen: FrozenCohort) -> bool:
        paths = {*self.get_layer_paths(frozen).values(), *self.get_training_layer_paths(frozen).values()}
        return all(map(self._check_file, [*paths, self.get_features_path(frozen)]))

    def _check_file(self, path: Path) -> bool:
        if path not in self._intact_paths and _is_intact(path):
            self._intact_paths.add(path)
        return path in self._intact_paths

    def restore_cohort(self, name: str, cohort: Cohort, frozen: FrozenCohort, mode: int) -> None:
        """Store the reassembled `cohort`. Raise `IntegrityError` if its digests differ from those of `frozen`."""
        if set(cohort.layers) == set(frozen.summary.layers):
            self.store_cohort(cohort, frozen, mode)
        if not self.has_cohort(frozen):
            message = f"the sources of cohort {name!r} now parse to values that differ from the frozen ones."
            raise make_integrity_error("source.values", message)


def _is_intact(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            return hash_file(path) == path.stem
        values = load_layer(path)
    except FileNotFoundError, EOFError, IndexError, TypeError, ValueError:
        return False
    return bool(values.dtype == np.float32 and hash_matrix(values) == path.stem)


def get_layer_cache(study: Path) -> LayerCache:
    return LayerCache(study / LAYER_CACHE_DIRECTORY)
