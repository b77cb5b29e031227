"""The abstraction through which fits and analyses are listed, carried over, sealed and refitted."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from omicfreeze import env
from omicfreeze.errors import Finding, MachineError
from omicfreeze.execution.layer_cache import LayerCache
from omicfreeze.execution.units import UnitBatch, UnitId
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import MethodDeclaration
from omicfreeze.schemas.record import Pin
from omicfreeze.store.filesystem import hash_bytes
from omicfreeze.store.sealed import Freeze, SealedRun
from omicfreeze.store.units import Tables, UnitStore, has_failure

type ColumnChunk = tuple[str, str, list[Any]]
"""A table name, a column name, and the values that one unit adds to that column."""

REFIT_TOLERANCE = 1e-4
"""Relative to the largest absolute value of the unit's column. On the same machine, a refit is byte-identical."""


@dataclass(frozen=True)
class RunContext:
    """The directories and settings of one run or refit."""

    study: Path
    layer_cache: LayerCache
    store: UnitStore
    smoke: bool = False
    """A smoke run has the first repeat only, and no permutations."""
    supplied: Mapping[str, Pin] = field(default_factory=dict)
    local_methods: Mapping[str, MethodDeclaration] = field(default_factory=dict)
    """From `protocol.toml`, with the paths and credentials that the manifest redacts."""


def compute_unit_key(*inputs: object) -> str:
    return hash_bytes(json.dumps(inputs, sort_keys=True).encode())


class Workload[Batch: UnitBatch[Any]](ABC):
    """The units that are sealed into one set of tables: those of one cohort, or of one analysis.

    A subclass lists its units and describes its tables. The concrete methods serve every subclass.

    Parameters
    ----------
    freeze : Freeze
        The freeze that registers the units.
    name : str
        The name of the cohort or the analysis.
    """

    id_columns: ClassVar[list[str]]
    """The columns that identify the rows of a unit in every table."""
    status_table: ClassVar[str]
    """The table that has the `status` of every unit."""
    key_column: ClassVar[str]
    """The column of `status_table` that has the unit key."""
    required_tables: ClassVar[tuple[str, ...]] = ()
    """The tables that are sealed even if they have no rows."""
    sort_order: ClassVar[Mapping[str, list[str]]] = {}
    """The sort columns of each table whose rows are not in execution order."""

    def __init__(self, freeze: Freeze, name: str) -> None:
        self.freeze, self.manifest, self.name = freeze, freeze.manifest, name

    @property
    @abstractmethod
    def table_files(self) -> dict[str, str]:
        """The file of each table that the units can write, by table name."""

    @property
    @abstractmethod
    def compared_columns(self) -> dict[str, list[str]]:
        """The columns that a refit must reproduce besides the status, by table name."""

    @property
    @abstractmethod
    def cohorts(self) -> Collection[str]:
        """The cohorts that must be in the layer cache."""

    @property
    def libraries(self) -> Mapping[str, str]:
        """The frozen versions of the optional libraries that every unit needs."""
        return {}

    @abstractmethod
    def list_units(self) -> dict[UnitId, MethodSpec | None]:
        """Return each unit of a definitive run with the method that it fits, if any. Read only the manifest."""

    @abstractmethod
    def iter_batches(self, context: RunContext) -> Iterator[Batch]:
        """Yield batches that contain each unit of the run once."""

    @abstractmethod
    def build_tables(self, chunks: Iterable[ColumnChunk]) -> dict[str, pd.DataFrame]:
        """Concatenate `chunks` into tables with their sealed column types and row order."""

    def store_supplied_units(self, batches: Sequence[Batch]) -> None:  # noqa: B027
        """Store the units of `batches` whose results the user supplies."""

    def validate_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:  # noqa: B027
        """Raise `IntegrityError` if `tables` must not be sealed."""

    def hash_environment(self) -> str:
        """Return the digest of the frozen fitting code and libraries, which every unit key must include."""
        return compute_unit_key(env.select_fitting_environment(self.manifest.environment).model_dump())

    def gather_tables(self, batches: Iterable[Batch]) -> dict[str, pd.DataFrame]:
        """Return the tables of the stored results of `batches`. Raise `MachineError` if a result is missing."""
        return self.build_tables(chunk for batch in batches for chunk in self._iter_chunks(batch))

    def _iter_chunks(self, batch: Batch) -> Iterator[ColumnChunk]:
        for unit in batch.units:
            if (tables := batch.store.read_unit(unit.key)) is None:
                message = f"the result of {batch.describe_unit(unit)} is missing. `omicfreeze run` computes it again."
                raise MachineError(Finding("unit.missing", message))
            for name, columns in tables.items():
                row_count = len(next(iter(columns.values())))
                for column, value in zip(self.id_columns, unit.id, strict=True):
                    yield name, column, [value] * row_count
                yield from ((name, column, values) for column, values in columns.items())

    def extract_units(self, run: SealedRun, keys: Collection[str]) -> Iterator[tuple[str, Tables]]:
        """Yield the key and result of each unit in `keys` that `run` finished without a failure."""
        statuses = run.read_file_table(self.table_files[self.status_table])
        is_requested = np.array([key in keys for key in statuses[self.key_column]], dtype=bool)
        matches = statuses[is_requested][[self.key_column, *self.id_columns]]
        if matches.empty:
            return
        tables = self._read_sealed_tables(run, self.table_files)
        rows = {name: self._index_rows(table) for name, table in tables.items()}
        for key, *id_values in matches.drop_duplicates().itertuples(index=False):
            result: Tables = {}
            for name, table in tables.items():
                if len(indices := rows[name].get(tuple(id_values), [])) or name in self.required_tables:
                    result[name] = {str(c): table[c].iloc[indices].tolist() for c in table if c not in self.id_columns}
            if not has_failure(result):
                yield key, result

    def find_refit_differences(self, run: SealedRun, batches: Sequence[Batch]) -> Iterator[Finding]:
        """Compare the stored results of `batches` with `run`. If a status differs, skip the unit's other tables."""
        compared = {self.status_table: ["status"], **self.compared_columns}
        sealed, refitted = self._read_sealed_tables(run, compared), self.gather_tables(batches)
        for batch, unit in ((each, unit) for each in batches for unit in each.units):
            for name, columns in compared.items():
                expected, actual = (self._select_unit(tables, name, unit.id) for tables in (sealed, refitted))
                if difference := _describe_difference(expected, actual, columns):
                    code = "refit.status" if name == self.status_table else "refit.mismatch"
                    yield Finding(code, f"for {batch.describe_unit(unit)}, {difference}.", self.table_files[name])
                    if name == self.status_table:
                        break

    def _read_sealed_tables(self, run: SealedRun, names: Iterable[str]) -> dict[str, pd.DataFrame]:
        files = self.table_files
        return {name: run.read_file_table(files[name]) for name in names if files[name] in run.seal.files}

    def _index_rows(self, table: pd.DataFrame) -> dict[Any, Any]:
        indices = table.groupby(self.id_columns).indices
        return {key if isinstance(key, tuple) else (key,): rows for key, rows in indices.items()}

    def _select_unit(self, tables: Mapping[str, pd.DataFrame], name: str, unit_id: UnitId) -> pd.DataFrame:
        if (table := tables.get(name)) is None:
            return pd.DataFrame()
        masks = [table[column] == value for column, value in zip(self.id_columns, unit_id, strict=True)]
        return table[np.all(masks, axis=0)].sort_values(self.sort_order.get(name, []))


def _describe_difference(sealed: pd.DataFrame, refitted: pd.DataFrame, columns: Iterable[str]) -> str | None:
    if len(sealed) != len(refitted):
        return f"{len(sealed)} row(s) are sealed, and a refit gives {len(refitted)}"
    for column in columns if len(sealed) else ():
        expected, actual = sealed[column].to_numpy(), refitted[column].to_numpy()
        is_equal = (expected == actual) | (pd.isna(expected) & pd.isna(actual))
        if actual.dtype == np.float64:
            is_equal |= np.abs(expected - actual) <= REFIT_TOLERANCE * np.abs(np.nan_to_num(actual)).max()
        if not is_equal.all():
            return f"a sealed {column} is {expected[is_equal.argmin()]}, and a refit gives {actual[is_equal.argmin()]}"
    return None
