"""`aggregate`: write the result tables and the report. The statistics are imported late, as `amend` may need none."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from omicfreeze.audit.renderings import build_report_inputs
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.notebook import render_summary
from omicfreeze.report.page import format_concerns, format_headline, render_report
from omicfreeze.schemas.seals import ResultsSeal
from omicfreeze.store import staging
from omicfreeze.store.filesystem import get_copy_mode, hash_bytes, write_atomically
from omicfreeze.store.layout import (
    REPORT_FILE,
    RESULTS_SEAL_FILE,
    RUN_SEAL_FILE,
    get_report_file,
    get_result_table_file,
    get_staging_directory,
)
from omicfreeze.store.ledger import append_entry, get_latest_entry, read_ledger
from omicfreeze.store.locking import lock_study
from omicfreeze.store.sealed import SealedRun, load_current_freeze, load_sealed_run, read_recorded_results
from omicfreeze.store.serialization import compute_pin

NOTEBOOK_COLUMNS = ("cohort", "method", "a", "b", "metric", "estimate", "low", "high", "p_holm", "verdict", "status")


@dataclass(frozen=True)
class Results:
    """The result of `run`, `aggregate` and `demo`.

    Attributes
    ----------
    freeze_id : str
        The id of the freeze that the results belong to.
    report : Path
        The HTML report.
    headline : list of str
        The conclusion of each primary contrast and each mechanism analysis.
    concerns : list of str
        Warnings that qualify the conclusions, such as failed fits or suspected leakage.
    tables : dict of str to DataFrame
        Each CSV file of `results/`, by its name without `.csv`.
    fresh : bool
        False if the run had already finished, and the stored results were only read back.
    """

    freeze_id: str
    report: Path
    headline: list[str]
    concerns: list[str]
    tables: dict[str, pd.DataFrame] = field(repr=False)
    fresh: bool = True

    @property
    def metrics(self) -> pd.DataFrame:
        """The table `metrics`: the estimate and interval of each cohort, method and metric."""
        return self.tables["metrics"]

    @property
    def contrasts(self) -> pd.DataFrame:
        """The table `contrasts`: the difference, interval, p-value and verdict of each registered contrast."""
        return self.tables["contrasts"]

    @property
    def failed_fits(self) -> int:
        """The number of failed fits, unfinished analysis units, and other methods' failed scramblings or subsets."""
        fits, analyses, scramblings = map(self._list_failed_rows, ("failures", "mechanisms", "scrambling"))
        failed_methods = {(row["cohort"], row["method"]) for row in fits}
        scrambling_count = sum((row["cohort"], row["method"]) not in failed_methods for row in scramblings)
        points = self._list_failed_rows("learning_curve")
        other_count = scrambling_count + sum(not p["b"] and (p["cohort"], p["a"]) not in failed_methods for p in points)
        return int(sum(row["fits"] for row in fits) + sum(row["unfinished"] for row in analyses) + other_count)

    def _repr_html_(self) -> str:
        metrics, contrasts = self.metrics, self.contrasts
        primary = metrics[metrics["metric"] == metrics.groupby("cohort")["metric"].transform("first")]
        ranked = primary.sort_values(["cohort", "estimate"], ascending=[True, False])
        tables = {
            "Primary contrasts": contrasts[contrasts["primary"].astype(bool)].filter(NOTEBOOK_COLUMNS),
            "Performance": ranked.filter(NOTEBOOK_COLUMNS),
        }
        paragraphs = [*self.headline, f"Freeze {self.freeze_id}", f"Report {self.report}"]
        return render_summary("Results", paragraphs, self.concerns, tables)

    def _list_failed_rows(self, name: str) -> list[dict[Hashable, Any]]:
        return self.tables[name].query("status == 'failed'").to_dict("records") if name in self.tables else []


def _make_results(inputs: ReportInputs, directory: Path, *, fresh: bool = True) -> Results:
    headline, concerns = format_headline(inputs), format_concerns(inputs)
    return Results(inputs.freeze_id, directory / REPORT_FILE, headline, concerns, inputs.tables, fresh)


def _write_results(study: Path, run: SealedRun, directory: Path) -> tuple[ReportInputs, str]:
    """Write `results/` under `directory`, and return the inputs of the report and the digest of the seal."""
    from omicfreeze.aggregation.tables import compute_result_tables, format_result_csv, parse_result_csv

    contents = {name: format_result_csv(table) for name, table in compute_result_tables(run).items()}
    # The report is rendered from the tables as they parse back, which is how `verify` renders it.
    tables = {name: parse_result_csv(name, content) for name, content in contents.items()}
    inputs = build_report_inputs(run, read_ledger(study), tables)
    files = {get_result_table_file(name): content for name, content in contents.items()}
    files |= {get_report_file(name): content for name, content in render_report(inputs).items()}
    pins = {name: compute_pin(content) for name, content in files.items()}
    seal = ResultsSeal(freeze=run.freeze.id, run=run.digest, files=pins).to_canonical_json()
    mode = get_copy_mode([run.directory / RUN_SEAL_FILE], study)
    for name, content in [*files.items(), (RESULTS_SEAL_FILE, seal)]:
        write_atomically(directory / name, content, mode)
    return inputs, hash_bytes(seal)


def aggregate_study(study: Path) -> Results:
    with lock_study(study):
        return aggregate_run(study, load_sealed_run(study, load_current_freeze(study)))


def aggregate_run(study: Path, run: SealedRun) -> Results:
    inputs, seal = _write_results(study, run, get_staging_directory(study))
    staging.publish_results(study)
    entry = get_latest_entry(read_ledger(study), "aggregate", run.freeze.id)
    if entry is None or entry.seal != seal:
        append_entry(study, "aggregate", run.freeze.id, seal=seal)
    return _make_results(inputs, study)


def aggregate_smoke_run(study: Path, run: SealedRun) -> Results:
    """Aggregate the staged smoke `run`, and publish it as `smoke/N`."""
    inputs, seal = _write_results(study, run, run.directory)
    append_entry(study, "smoke_seal", run.freeze.id, seal=seal)
    staging.publish_staged(study)
    return _make_results(inputs, staging.get_latest_smoke_directory(study))


def load_stored_results(study: Path, run: SealedRun) -> Results | None:
    """Return the results of `run` that the ledger records, or None if they must still be written."""
    from omicfreeze.aggregation.tables import get_result_schemas, parse_result_csv

    if not (files := read_recorded_results(study, run)):
        return None
    names = get_result_schemas(run.freeze.manifest, smoke=False)
    tables = {name: parse_result_csv(name, files[get_result_table_file(name)]) for name in names}
    return _make_results(build_report_inputs(run, read_ledger(study), tables), study, fresh=False)
