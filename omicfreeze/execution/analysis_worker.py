"""Execute the units of a mechanism analysis in a worker process."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from omicfreeze.analyses.interface import CohortData, UnitInputs, UnitKey, create_analysis
from omicfreeze.analyses.schema import AnalysisSpec
from omicfreeze.arrays import Floats, Ints
from omicfreeze.execution.fits import FitResult, convert_exception, make_failure
from omicfreeze.execution.layer_files import load_layer
from omicfreeze.execution.units import Unit, UnitBatch, read_features
from omicfreeze.execution.watchdog import Watchdog
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.summaries import CohortSummary
from omicfreeze.store.units import Tables
from omicfreeze.streams import RandomStream


@dataclass(frozen=True)
class AnalysisUnit(Unit):
    name: UnitKey
    """The key that `Analysis.list_units` gave the unit."""


@dataclass(frozen=True)
class CachedCohort:
    """A cohort whose layers and feature names are in the layer cache."""

    summary: CohortSummary
    layers: Mapping[str, Path]
    features_path: Path
    y: Floats
    groups: Ints
    batches: Ints

    def load_data(self) -> CohortData:
        layers = {name: load_layer(path) for name, path in self.layers.items()}
        return CohortData(self.summary, layers, read_features(self.features_path), self.y, self.groups, self.batches)


@dataclass(frozen=True, kw_only=True)
class AnalysisBatch(UnitBatch[AnalysisUnit]):
    analysis: str
    spec: AnalysisSpec
    cohorts: Mapping[str, CachedCohort]
    resource: bytes
    stream: RandomStream

    entry_point = "omicfreeze.execution.analysis_worker:execute_analysis_batch"

    def describe_unit(self, unit: AnalysisUnit) -> str:
        return f"unit {unit.id[0]} of the analysis {self.analysis!r}"


def execute_analysis_batch(batch: AnalysisBatch, watchdog: Watchdog) -> None:
    analysis = create_analysis(batch.spec)
    cohorts = {name: cached.load_data() for name, cached in batch.cohorts.items()}
    inputs = UnitInputs(cohorts, json.loads(batch.resource), batch.stream)
    for unit in batch.units:
        tables: Tables = {}
        if failure := batch.fatal_failures.get(unit.key):
            result = make_failure(failure.code, failure.reason)
        else:
            try:
                with watchdog.monitor_unit(unit.key, 0, batch.time_limit):
                    tables, result = _tabulate_rows(batch.spec, analysis.run_unit(unit.name, inputs)), FitResult()
            except Exception as error:
                result = convert_exception(error)
        status = {name: [getattr(result, name)] for name in ("status", "code", "reason")}
        batch.store.write_unit(unit.key, {**tables, "units": {**status, "key": [unit.key]}})


def _tabulate_rows(spec: AnalysisSpec, rows: Iterable[Record]) -> Tables:
    names = {record: name for name, record in spec.sealed_tables.items()}
    tables: Tables = {}
    for row in rows:
        columns = tables.setdefault(names[type(row)], {})
        for column, value in row:
            columns.setdefault(column, []).append(value)
    return tables
