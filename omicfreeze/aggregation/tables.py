"""Compute the result tables of a sealed run, and convert them to and from CSV."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

import pandas as pd

from omicfreeze.aggregation import alarm, fit_summaries
from omicfreeze.aggregation.analyses import summarize_analysis
from omicfreeze.aggregation.anchors import iter_anchor_rows
from omicfreeze.aggregation.clinical.tables import compute_clinical_rows
from omicfreeze.aggregation.cohort import load_cohort_run
from omicfreeze.aggregation.contrasts import assign_verdicts, iter_contrast_rows
from omicfreeze.aggregation.curves import iter_curve_rows
from omicfreeze.aggregation.evidence import CohortEvidence, collect_evidence
from omicfreeze.aggregation.leaderboard import compute_leaderboard
from omicfreeze.aggregation.learning_curve import iter_learning_curve_rows
from omicfreeze.aggregation.meta_analysis import compute_meta_analyses, copy_verdict, to_contrast_row
from omicfreeze.aggregation.metrics import validate_frozen_metrics
from omicfreeze.aggregation.overlap import read_links
from omicfreeze.aggregation.procedures import require_released_procedures
from omicfreeze.aggregation.redundancy import iter_redundancy_rows
from omicfreeze.aggregation.scores import CohortScores, build_resampling_row, iter_metric_rows
from omicfreeze.aggregation.scrambling import iter_scrambling_rows
from omicfreeze.aggregation.subsets import iter_batch_rows, iter_subgroup_rows
from omicfreeze.analyses.catalogue import ANALYSIS_KINDS, collect_result_tables
from omicfreeze.arrays import Ints
from omicfreeze.errors import make_integrity_error
from omicfreeze.schemas.across_cohorts import ACROSS_COHORT_TABLES, LEADERBOARD_TABLES, META_ANALYSIS_TABLES
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from omicfreeze.schemas.learning_curve import LEARNING_CURVE_TABLES
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.record import Record
from omicfreeze.schemas.results import FORMAT_3_COLUMNS, RESULT_TABLES, SCRAMBLING_TABLES, ContrastRow, CostSummaryRow
from omicfreeze.store.layout import get_result_table_file
from omicfreeze.store.sealed import SealedAnalysis, SealedRun

RECORDS = RESULT_TABLES | CLINICAL_TABLES | SCRAMBLING_TABLES | collect_result_tables(ANALYSIS_KINDS.values())
RECORDS |= ACROSS_COHORT_TABLES | LEARNING_CURVE_TABLES
MAX_THREADS = 4
"""Bounds memory: each thread holds one cohort's predictions."""

DTYPES: dict[object, str] = {float: "float64", int: "int64", bool: "bool"}
FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|['\t\r]")
"""Text that is escaped with a leading apostrophe: spreadsheet formulas, and text that starts with one."""
QUOTING_PATTERN = re.compile(r'[",;\t\r\n]')


def compute_result_tables(run: SealedRun) -> dict[str, pd.DataFrame]:
    """Compute every result table of `run`, with the procedures and metrics that its manifest froze."""
    manifest = run.freeze.manifest
    require_released_procedures(manifest.procedures)
    validate_frozen_metrics(manifest)
    links = read_links(run.freeze) if _has_leaderboard(manifest) or manifest.conclusions else {}
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as threads:
        results = list(threads.map(partial(_compute_cohort_rows, run, links), sorted(run.seal.cohorts)))
    cohorts, evidence = [tables for tables, _ in results], {k: v for _, each in results for k, v in each.items()}
    names = RESULT_TABLES | CLINICAL_TABLES | SCRAMBLING_TABLES | LEARNING_CURVE_TABLES
    rows = {name: [row for tables in cohorts for row in tables.get(name, ())] for name in names}
    contrasts = [row for row in rows["contrasts"] if isinstance(row, ContrastRow)]
    conclusions, checks = compute_meta_analyses(manifest, evidence, contrasts)
    tested = list(
        assign_verdicts(
            [*contrasts, *map(to_contrast_row, conclusions)],
            manifest.family_size,
            manifest.protocol.design.multiplicity,
        )
    )
    rows["contrasts"], rows["leave_one_out"] = [*tested[: len(contrasts)]], [*checks]
    rows["meta_analysis"] = list(map(copy_verdict, conclusions, tested[len(contrasts) :], strict=True))
    costs = [row for row in rows["costs"] if isinstance(row, CostSummaryRow)]
    rows["leaderboard"] = [*compute_leaderboard(manifest, evidence, costs)]
    for analysis in () if run.seal.smoke else sorted(manifest.mechanisms):
        for name, row in summarize_analysis(SealedAnalysis(run, analysis)):
            rows.setdefault(name, []).append(row)
    return {name: build_table(name, rows.get(name, ())) for name in get_result_schemas(manifest, smoke=run.seal.smoke)}


def get_result_schemas(manifest: Manifest, *, smoke: bool) -> dict[str, type[Record]]:
    """Return the row type of each result table of a run of `manifest`, by table name."""
    scrambling = SCRAMBLING_TABLES if manifest.protocol.scrambling else {}
    has_curve = any("learning_curve" in spec.analyses for spec in manifest.protocol.cohorts.values())
    clinical = CLINICAL_TABLES if "clinical" in manifest.procedures else {}
    analyses = collect_result_tables(() if smoke else manifest.protocol.mechanisms.values())
    conclusions = META_ANALYSIS_TABLES if manifest.conclusions else {}
    leaderboard = LEADERBOARD_TABLES if _has_leaderboard(manifest) else {}
    curves = LEARNING_CURVE_TABLES if has_curve else {}
    return RESULT_TABLES | clinical | scrambling | curves | conclusions | leaderboard | analyses


def _has_leaderboard(manifest: Manifest) -> bool:
    return "across_cohorts" in manifest.procedures and len(manifest.supervised_cohorts) > 1


def _compute_cohort_rows(
    run: SealedRun, links: dict[str, Ints], name: str
) -> tuple[dict[str, list[Record]], dict[str, CohortEvidence]]:
    """Return the rows of cohort `name` by table and, if it has `links`, its evidence by name."""
    manifest, cohort = run.freeze.manifest, load_cohort_run(run, name)
    scores = CohortScores(cohort, manifest.procedures["method_level"])
    pair_counts = alarm.count_cohort_pairs(cohort)
    contrasts = manifest.list_contrasts(name)
    rows: dict[str, Iterable[Record]] = {
        "metrics": iter_metric_rows(scores),
        "contrasts": iter_contrast_rows(scores, contrasts, manifest.family_size),
        "resampling": [build_resampling_row(scores)],
        "permutations": alarm.iter_permutation_rows(cohort, pair_counts),
        "alarms": alarm.iter_alarm_rows(cohort, pair_counts, manifest.protocol.get_screen_size(name)),
        "failures": fit_summaries.iter_failure_rows(cohort),
        "curves": iter_curve_rows(cohort),
        "layer_use": fit_summaries.iter_layer_use_rows(cohort),
        "parameters": fit_summaries.iter_parameter_rows(cohort),
        "anchors": iter_anchor_rows(cohort, within_batches="confounding" in manifest.procedures),
        "subgroups": iter_subgroup_rows(cohort),
        "batches": iter_batch_rows(cohort),
        "redundancy": iter_redundancy_rows(cohort),
        "scrambling": iter_scrambling_rows(scores, run),
        "learning_curve": iter_learning_curve_rows(scores, run),
    }
    if "clinical" in manifest.procedures:
        rows |= compute_clinical_rows(run.freeze, cohort)
    if run.has_table("importance", name):
        rows["importance"] = fit_summaries.iter_importance_rows(cohort, run.read_table("importance", name))
    if run.has_table("costs", name):
        rows["costs"] = fit_summaries.iter_cost_rows(name, run.read_table("costs", name))
    evidence = {name: collect_evidence(scores, contrasts, links[name])} if links else {}
    return {table: list(records) for table, records in rows.items()}, evidence


def _contains_float(annotation: object) -> bool:
    return annotation is float or any(map(_contains_float, get_args(annotation)))


def _infer_dtype(annotation: object) -> str:
    """Map a field `annotation` to a dtype. Only floats may be optional, since only they have NaN."""
    return DTYPES.get(float if _contains_float(annotation) else annotation, "object")


def _get_dtypes(name: str) -> dict[str, str]:
    return {column: _infer_dtype(field.annotation) for column, field in RECORDS[name].model_fields.items()}


def build_table(name: str, rows: Iterable[Record]) -> pd.DataFrame:
    """Return `rows` of the result table `name` as a DataFrame, with NaN for missing numbers."""
    rows = list(rows)
    columns = _get_dtypes(name).items()
    return pd.DataFrame({key: pd.Series([getattr(row, key) for row in rows], dtype=dtype) for key, dtype in columns})


def format_result_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as UTF-8 CSV, with the shortest representation of each float that round-trips."""
    rows = zip(*(map(_format_cell, table[column].tolist()) for column in table.columns), strict=True)
    return "".join(",".join(row) + "\n" for row in [map(_format_cell, table.columns), *rows]).encode()


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value + 0.0)  # Adding zero drops the sign of -0.0.
    text = f"'{value}" if isinstance(value, str) and FORMULA_PATTERN.match(value) else str(value)
    # Whether `csv.writer` quotes a carriage return depends on Python's version.
    return '"' + text.replace('"', '""') + '"' if QUOTING_PATTERN.search(text) else text


def parse_result_csv(name: str, content: bytes) -> pd.DataFrame:
    """Invert `format_result_csv` for the result table `name`, validating every row."""
    dtypes = _get_dtypes(name)
    try:
        header, *lines = csv.reader(io.StringIO(content.decode(), newline=""), strict=True)
        if [*header, *FORMAT_3_COLUMNS.get(name, ())] == list(dtypes):
            lines = [line + [""] * (len(dtypes) - len(header)) for line in lines]
        elif header != list(dtypes):
            raise ValueError(f"its columns should be {', '.join(dtypes)}")
        return build_table(name, [RECORDS[name].model_validate(_parse_cells(dtypes, line)) for line in lines])
    except (csv.Error, OverflowError, ValueError) as error:
        problem = " ".join(str(error).splitlines()[:3])
        message = f"is not a valid result table ({problem})."
        raise make_integrity_error("file.invalid", message, get_result_table_file(name)) from None


def _parse_cells(dtypes: dict[str, str], cells: list[str]) -> dict[str, str | None]:
    return {
        column: cell.removeprefix("'") if dtype == "object" else cell or None
        for (column, dtype), cell in zip(dtypes.items(), cells, strict=True)
    }
