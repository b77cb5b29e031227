"""The fits of one cohort, as a workload."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicfreeze.comparators import catalogue
from omicfreeze.comparators.interface import NO_BATCH
from omicfreeze.errors import make_integrity_error
from omicfreeze.execution.estimate import estimate_unit_seconds
from omicfreeze.execution.supplied import store_supplied_predictions
from omicfreeze.execution.units import FitBatch, FitUnit, RowSubset, UnitId
from omicfreeze.execution.workload import ColumnChunk, RunContext, Workload, compute_unit_key
from omicfreeze.partitions.registered import build_outcomes, describe_mask_mismatches, get_fit_stream
from omicfreeze.partitions.rules import Partitions
from omicfreeze.protocol.plan import IMPORTANCE_METHOD
from omicfreeze.schemas.learning_curve import TRAINING_SHARES, list_subsampled_methods
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import MethodDeclaration
from omicfreeze.store.disclosure import PARAMETERS_PIN
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.layout import UNITS_DIRECTORY, get_run_file
from omicfreeze.streams import RandomStream

ID_COLUMNS = ["method", "repeat", "fold"]
LEADING_COLUMNS = ["method", "permutation", "repeat", "fold"]
INTEGER_COLUMNS = ("permutation", "repeat", "fold", "row", "group")
SORT_ORDER = {
    "predictions": ["method", "permutation", "repeat", "row"],
    "fits": LEADING_COLUMNS,
    "costs": ID_COLUMNS,
    "importance": ID_COLUMNS,
    "scrambled": ["method", "layer", "share", "repeat", "row"],
    "subsampled": ["method", "share", "repeat", "row"],
}


class FitWorkload(Workload[FitBatch]):
    """One unit per method, repeat and fold of the cohort `name`."""

    id_columns, sort_order = ID_COLUMNS, SORT_ORDER
    status_table, key_column, required_tables = "fits", "unit", ("predictions",)

    @property
    def table_files(self) -> dict[str, str]:
        return {table: get_run_file(table, self.name) for table in SORT_ORDER}

    @property
    def compared_columns(self) -> dict[str, list[str]]:
        columns = [*self.freeze.get_task(self.name).prediction_columns]
        return dict.fromkeys(("predictions", "scrambled", "subsampled"), columns)

    @property
    def cohorts(self) -> list[str]:
        return [self.name]

    def list_units(self) -> dict[UnitId, MethodSpec | None]:
        frozen = self.manifest.cohorts[self.name]
        grid, repeats = (
            product(frozen.methods, range(frozen.repeats), range(frozen.folds)),
            self.manifest.count_repeats(self.name),
        )
        return {(method.name, repeat, fold): method for method, repeat, fold in grid if repeat < repeats[method.name]}

    def iter_batches(self, context: RunContext) -> Iterator[FitBatch]:
        """Yield one batch per split and engine, with all preprocessed methods in one further batch.

        Small batches keep more workers busy. Each one copies, hashes and scales its rows again, which costs little.
        """
        protocol, frozen, cache = self.manifest.protocol, self.manifest.cohorts[self.name], context.layer_cache
        spec, stream = protocol.cohorts[self.name], get_fit_stream(self.manifest, self.name)
        training = test = self._load_rows(self.name, cache.get_layer_paths(frozen), context)
        if spec.trained_on:
            training = self._load_rows(spec.trained_on, cache.get_training_layer_paths(frozen), context)
        digests = self._hash_method_inputs(context, training, test, stream)
        rows_digest = self._hash_shared_rows(training, test) if spec.screen else ""
        repeats, outcome_counts = self.manifest.count_repeats(self.name), (1, len(training.outcomes))
        seconds = {count: estimate_unit_seconds(self.manifest, self.name, count) for count in outcome_counts}
        shares = dict.fromkeys(list_subsampled_methods(self.manifest, self.name), TRAINING_SHARES)
        for split in Partitions.from_freeze(self.freeze, self.name).iter_splits():
            if context.smoke and split.repeat > 0:
                return
            rows = (indices.tolist() for indices in (split.training, split.inner, split.held_out))
            outcome_count = outcome_counts[split.repeat < protocol.design.permutation_repeats]
            split_digest = compute_unit_key(split.repeat, split.fold, outcome_count, *rows)
            units_by_engine = defaultdict(list)
            for method in (method for method in frozen.methods if split.repeat < repeats[method.name]):
                has_importance = method.name == IMPORTANCE_METHOD and "importance" in spec.analyses
                # Only feature importance, preprocessing steps and plug-ins can depend on feature names.
                features_digest = frozen.features if has_importance or method.parameters or method.prepare else None
                method_shares = shares.get(method.name, ())
                key = compute_unit_key(
                    digests[method.name], split_digest, has_importance, features_digest, *method_shares
                )
                unit_id, local_method = (
                    (method.name, split.repeat, split.fold),
                    restore_parameters(method, context.local_methods),
                )
                units_by_engine[catalogue.get_batch_name(method)].append(
                    FitUnit(
                        key, unit_id, seconds[outcome_count][method.name], local_method, has_importance, method_shares
                    )
                )
            training_rows = training.select_rows(split.training, outcome_count)
            test_rows = test.select_rows(split.held_out, outcome_count)
            for engine in sorted(units_by_engine):
                yield FitBatch(
                    store=context.store,
                    time_limit=protocol.design.time_limit,
                    units=tuple(units_by_engine[engine]),
                    sharing_key=rows_digest and _make_sharing_key(rows_digest, split_digest, units_by_engine[engine]),
                    study=context.study,
                    cohort=self.name,
                    repeat=split.repeat,
                    fold=split.fold,
                    training=training_rows,
                    test=test_rows,
                    inner_folds=split.inner,
                    features_path=cache.get_features_path(frozen),
                    complete_features=spec.features == "complete",
                    task=self.freeze.get_task(self.name),
                    stream=stream,
                )

    def _load_rows(self, cohort: str, layers: dict[str, Path], context: RunContext) -> RowSubset:
        samples, protocol = self.freeze.read_samples(cohort), self.manifest.protocol
        rows, groups, batches = (samples[column].to_numpy() for column in ("row", "group", "batch"))
        if protocol.cohorts[cohort].trained_on:  # The batch codes of a holdout differ from its training cohort's.
            batches = np.full_like(batches, NO_BATCH)
        outcomes = build_outcomes(self.freeze, cohort, 0 if context.smoke else protocol.design.permutations)
        return RowSubset(layers, rows, groups, batches, outcomes)

    def _hash_shared_rows(self, training: RowSubset, test: RowSubset) -> str:
        """Return the digest of the outcome-free inputs of the cohort, without its splits."""
        frozen, spec = self.manifest.cohorts[self.name], self.manifest.protocol.cohorts[self.name]
        subsets = [
            [{name: str(path) for name, path in subset.layers.items()}, subset.groups.tolist(), subset.batches.tolist()]
            for subset in (training, test)
        ]
        return compute_unit_key(subsets, frozen.features, spec.features, repr(self.freeze.get_task(self.name)))

    def _hash_method_inputs(
        self, context: RunContext, training: RowSubset, test: RowSubset, stream: RandomStream
    ) -> dict[str, str]:
        """Return, by method name, the digest of all inputs of its units except the split."""
        manifest = self.manifest
        spec, frozen = manifest.protocol.cohorts[self.name], manifest.cohorts[self.name]
        shared_inputs = [
            self.hash_environment(),
            [context.smoke, stream.names, frozen.summary.task, spec.features],
            # Permutations depend on `scoring` and the batches.
            [hash_bytes(subset.outcomes.tobytes()) for subset in (training, test)],
            # The salt is derived from the ids, outcomes and groups.
            [int(self.freeze.read_samples(name)["salt"].iloc[0]) for name in (spec.trained_on or self.name, self.name)],
        ]
        return {
            method.name: compute_unit_key(
                shared_inputs,
                method.model_dump(),
                [[training.layers[name].stem, test.layers[name].stem] for name in method.layers],
                context.supplied[method.name].sha256 if method.name in context.supplied else None,
                [pin.sha256 for file, pin in manifest.files.items() if file == method.parameters.get("gene_sets")],
                training.batches.tolist() if any(step.step == "combat" for step in method.prepare) else None,
            )
            for method in frozen.methods
        }

    def store_supplied_units(self, batches: Sequence[FitBatch]) -> None:
        store_supplied_predictions(self.freeze, self.name, batches)

    def build_tables(self, chunks: Iterable[ColumnChunk]) -> dict[str, pd.DataFrame]:
        arrays: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for table, column, values in chunks:
            is_text = column == "method" or (values and isinstance(values[0], str))
            dtype = object if is_text else np.int64 if column in INTEGER_COLUMNS else None
            arrays[table][column].append(np.array(values, dtype=dtype))
        return {table: _concatenate_columns(columns, SORT_ORDER[table]) for table, columns in arrays.items()}

    def validate_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        if mismatch := describe_mask_mismatches(self.freeze, self.name, tables["fits"]):
            message = f"{mismatch} Nothing is sealed. Delete `{UNITS_DIRECTORY}`, and run again."
            raise make_integrity_error("mask.mismatch", message, self.table_files["fits"])


def _make_sharing_key(rows_digest: str, split_digest: str, units: Sequence[FitUnit]) -> str:
    """Return "" if one of `units` could cache something on its rows that is specific to its cohort."""
    if any(unit.method.kind not in catalogue.DATA_ONLY_KINDS or unit.method.scrambled for unit in units):
        return ""
    methods = [(unit.method.name, unit.method.layers) for unit in units]
    return compute_unit_key(rows_digest, split_digest, methods)


def restore_parameters(method: MethodSpec, local_methods: Mapping[str, MethodDeclaration]) -> MethodSpec:
    """Replace the redacted parameters of `method` with those of the local protocol."""
    if PARAMETERS_PIN not in method.code or method.name not in local_methods:
        return method
    parameters = method.parameters | {"parameters": local_methods[method.name].parameters}
    return method.model_copy(update={"parameters": parameters})


def _concatenate_columns(arrays: dict[str, list[Any]], sort_columns: list[str]) -> pd.DataFrame:
    columns = dict.fromkeys([*(column for column in LEADING_COLUMNS if column in arrays), *arrays])
    table = pd.DataFrame({column: np.concatenate(arrays[column]) for column in columns}).astype({"method": "string"})
    return table.sort_values(sort_columns, kind="stable", ignore_index=True)
