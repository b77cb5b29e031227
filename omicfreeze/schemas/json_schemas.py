"""Load and generate the JSON Schemas in `json/`. After changing a record, run this module with `python -m`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from omicfreeze.analyses.catalogue import ANALYSIS_KINDS, collect_result_tables
from omicfreeze.analyses.schema import UnitRow
from omicfreeze.schemas import rows
from omicfreeze.schemas.across_cohorts import ACROSS_COHORT_TABLES
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from omicfreeze.schemas.learning_curve import LEARNING_CURVE_TABLES, SubsampledRow
from omicfreeze.schemas.manifest import Manifest, Opening
from omicfreeze.schemas.protocol import Protocol
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.results import RESULT_TABLES, SCRAMBLING_TABLES
from omicfreeze.schemas.seals import ArchiveIndex, LedgerEntry, ResultsSeal, RunSeal

SCHEMA_DIRECTORY = Path(__file__).with_name("json")
SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_RESULT_TABLES = RESULT_TABLES | CLINICAL_TABLES | SCRAMBLING_TABLES | collect_result_tables(ANALYSIS_KINDS.values())
_RESULT_TABLES |= LEARNING_CURVE_TABLES
SCHEMA_NAMES: dict[type[Record], str] = {
    Protocol: "protocol",
    LedgerEntry: "ledger",
    ArchiveIndex: "archive",
    Manifest: "freeze.manifest",
    Opening: "freeze.opening",
    rows.OuterRow: "freeze.outer",
    rows.InnerRow: "freeze.inner",
    rows.SampleRow: "freeze.samples",
    rows.TrainingRow: "freeze.training",
    rows.LinkRow: "freeze.links",
    RunSeal: "run.seal",
    rows.PredictionRow: "run.predictions",
    rows.FitRow: "run.fits",
    rows.CostRow: "run.costs",
    rows.ImportanceRow: "run.importance",
    rows.ScrambledRow: "run.scrambled",
    SubsampledRow: "run.subsampled",
    ResultsSeal: "results.seal",
    **{record: f"results.{name}" for name, record in (_RESULT_TABLES | ACROSS_COHORT_TABLES).items()},
    UnitRow: "run.mechanisms.units",
    **{
        row: f"run.mechanisms.{kind}.{table}"
        for kind, spec in ANALYSIS_KINDS.items()
        for table, row in spec.sealed_tables.items()
    },
}


def get_schema_path(record: type[Record]) -> Path:
    return SCHEMA_DIRECTORY / f"{SCHEMA_NAMES[record]}.json"


@cache
def load_schema(record: type[Record]) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(get_schema_path(record).read_bytes())
    return schema


def generate_schema(record: type[Record]) -> str:
    return json.dumps({"$schema": SCHEMA_DIALECT, **record.model_json_schema()}, indent=1) + "\n"


if __name__ == "__main__":
    for stale_path in set(SCHEMA_DIRECTORY.iterdir()) - set(map(get_schema_path, SCHEMA_NAMES)):
        stale_path.unlink()
    for record_type in SCHEMA_NAMES:
        get_schema_path(record_type).write_bytes(generate_schema(record_type).encode())
