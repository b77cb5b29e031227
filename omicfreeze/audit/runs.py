"""Check that a sealed run has each registered fit, prediction and analysis unit exactly once."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

import numpy as np
import pandas as pd

from omicfreeze.analyses.schema import UnitRow
from omicfreeze.arrays import Bools, Ints
from omicfreeze.audit import files
from omicfreeze.audit.freezes import CheckedFreeze
from omicfreeze.audit.validation import INTEGER, NUMBER, NUMBER_OR_NAN, read_validated_table
from omicfreeze.audit.verification import Inspection, Violations
from omicfreeze.partitions.registered import build_outcomes, count_subsampled_rows, describe_mask_mismatches
from omicfreeze.schemas.learning_curve import TRAINING_SHARES, SubsampledRow, list_subsampled_methods
from omicfreeze.schemas.rows import CostRow, FitRow, ImportanceRow, PredictionRow, ScrambledRow
from omicfreeze.store import layout
from omicfreeze.store.layout import RUN_SEAL_FILE, get_run_file
from omicfreeze.store.sealed import Freeze, SealedRun

MAX_ANALYSIS_ROWS = 5_000_000
"""The approximate row limit of one table of an analysis."""
REQUIRED_TABLES = ("fits", "predictions", "costs")
MAX_IMPORTANCE_ROWS_PER_FOLD = 1000


@dataclass(frozen=True)
class RunGrid:
    """The expected content of one cohort's run, as arrays indexed by `[method, permutation, repeat, fold or row]`."""

    freeze: Freeze
    cohort: str
    smoke: bool

    @cached_property
    def methods(self) -> list[str]:
        return [method.name for method in self.freeze.manifest.cohorts[self.cohort].methods]

    @cached_property
    def fits(self) -> Bools:
        frozen, design = self.freeze.manifest.cohorts[self.cohort], self.freeze.manifest.protocol.design
        outcomes, repeats = (1, 1) if self.smoke else (design.permutations + 1, frozen.repeats)
        registered = np.ones((len(self.methods), outcomes, repeats, frozen.folds), dtype=np.bool_)
        registered[[method.kind == "predictions" for method in frozen.methods], 1:] = False
        registered[:, 1:, design.permutation_repeats :] = False
        for by_method, count in zip(registered, self.freeze.manifest.count_repeats(self.cohort).values(), strict=True):
            by_method[:, count:] = False
        return registered

    @cached_property
    def scramblings(self) -> list[list[tuple[str, float]]]:
        """The (layer, share) pairs of each method."""
        methods = self.freeze.manifest.cohorts[self.cohort].methods
        return [list(product(method.layers, method.scrambled)) * (method.kind != "predictions") for method in methods]

    @cached_property
    def is_subsampled(self) -> Bools:
        """Whether each method has a learning curve."""
        return np.isin(self.methods, list_subsampled_methods(self.freeze.manifest, self.cohort))

    @cached_property
    def folds(self) -> Ints:
        """The outer fold of each `[repeat, row]`."""
        folds = self.freeze.read_partition(self.cohort, "outer")["fold"].to_numpy(np.int64)
        return folds.reshape(self.freeze.manifest.cohorts[self.cohort].repeats, -1)[: self.fits.shape[2]]

    def get_test_rows(self, fits: Bools) -> Bools:
        """Return a mask of the rows that the `fits` hold out."""
        return fits[:, :, np.arange(len(self.folds))[:, None], self.folds]

    def get_cell_indices(self, table: pd.DataFrame, column: str, shape: tuple[int, ...]) -> Ints:
        """Return the flat index of each row of `table` in an array of `shape`, or -1. `column` gives the last axis."""
        names = table["method"].astype("category").cat
        method = pd.Index(self.methods).get_indexer(names.categories)[names.codes.to_numpy()]
        keys = [method, *(table[name].to_numpy(np.int64) for name in ("permutation", "repeat", column))]
        is_in_range = np.logical_and.reduce([(key >= 0) & (key < size) for key, size in zip(keys, shape, strict=True)])
        return np.where(is_in_range, np.ravel_multi_index(keys, shape, mode="clip"), -1)

    def check_coverage(
        self, name: str, table: pd.DataFrame, column: str, expected: Bools, cases: Sequence[str] = ()
    ) -> Violations:
        """Require one row of `table` per `expected` cell, and no other. `cases` labels the permutation axis."""
        cells = self.get_cell_indices(table, column, expected.shape)
        counts = np.bincount(cells + 1, minlength=expected.size + 1)[1:].reshape(expected.shape)
        if extra_count := len(table) - int(counts[expected].sum()):
            yield f"{name}.unregistered", f"has {extra_count} row(s) that belong to no registered and estimated fit."
        for code, verb, mask in ("missing", "lacks", expected & (counts == 0)), ("duplicated", "repeats", counts > 1):
            if mask.any():
                method, permutation, repeat, index = np.unravel_index(mask.argmax(), mask.shape)
                case = cases[permutation] if cases else f"permutation {permutation}"
                location = f"{self.methods[method]}, {case}, repeat {repeat}, {column} {index}"
                yield f"{name}.{code}", f"{verb} {mask.sum()} row(s), the first for {location}."


def check_run(inspection: Inspection, checked: CheckedFreeze, run: SealedRun, cohorts: Collection[str]) -> bool:
    """Check that `run` covers `cohorts`. Return whether statistics can be computed from it."""
    grids = {cohort: RunGrid(run.freeze, cohort, run.seal.smoke) for cohort in cohorts}
    finding_count, pins = len(inspection.findings), run.seal.files
    intact = files.check_pins(inspection, pins, RUN_SEAL_FILE)
    if sorted(run.seal.cohorts) != sorted(cohorts):
        difference = ", ".join(sorted(set(run.seal.cohorts) ^ set(cohorts))) or "one is repeated"
        inspection.add_finding("run.cohorts", f"does not cover the registered cohorts ({difference}).", RUN_SEAL_FILE)
    allowed = {get_run_file(table, cohort) for table in (*REQUIRED_TABLES, "importance") for cohort in cohorts}
    allowed |= {get_run_file("scrambled", name) for name, grid in grids.items() if any(grid.scramblings)}
    allowed |= {get_run_file("subsampled", name) for name, grid in grids.items() if grid.is_subsampled.any()}
    for name in sorted(intact - allowed - set(_iter_analysis_files(run))):
        inspection.add_finding("file.unregistered", "belongs to no registered cohort or analysis.", name)
    for cohort in cohorts:
        required = [get_run_file(table, cohort) for table in REQUIRED_TABLES]
        files.check_sealed(inspection, required, pins)
        if cohort in checked.valid_cohorts and intact.issuperset(required):
            _check_cohort(inspection, run, grids[cohort], intact)
        else:
            inspection.record_skip(f"the predictions of cohort {cohort!r}, because a file that they need is invalid")
    for analysis in _list_analyses(run):
        _check_analysis(inspection, run, analysis, intact)
    suffix = ", and its fits, masks and predictions against the registered ones" if cohorts else ""
    inspection.record_check(f"the run's {len(pins)} digests{suffix}")
    return len(inspection.findings) == finding_count and checked.is_complete


def _check_cohort(inspection: Inspection, run: SealedRun, grid: RunGrid, intact: set[str]) -> None:
    task, units = run.freeze.get_task(grid.cohort), grid.fits[:, :1]
    with inspection.capture_errors(name := get_run_file("costs", grid.cohort)):
        costs = read_validated_table(CostRow, run.directory, name, units.size)
        inspection.add_violations(grid.check_coverage("costs", costs.assign(permutation=0), "fold", units), name)
    with inspection.capture_errors(name := get_run_file("importance", grid.cohort)):
        if name in intact:
            read_validated_table(ImportanceRow, run.directory, name, units[0].size * MAX_IMPORTANCE_ROWS_PER_FOLD)
    estimated = grid.fits
    with inspection.capture_errors(name := get_run_file("fits", grid.cohort)):
        fits = read_validated_table(FitRow, run.directory, name, grid.fits.size)
        inspection.add_violations(_find_fit_violations(grid, fits), name)
        cells = grid.get_cell_indices(fits[fits["status"] == "estimated"], "fold", grid.fits.shape)
        estimated = grid.fits & np.isin(np.arange(grid.fits.size), cells).reshape(grid.fits.shape)
    with inspection.capture_errors(name := get_run_file("predictions", grid.cohort)):
        columns = dict.fromkeys((*task.outcome_columns, *task.prediction_columns), NUMBER)
        row_count = grid.fits[:, :, 0, 0].size * grid.folds.size
        table = read_validated_table(PredictionRow, run.directory, name, row_count, columns)
        inspection.add_violations(_find_prediction_violations(grid, table, grid.get_test_rows(estimated)), name)
    with inspection.capture_errors(name := get_run_file("scrambled", grid.cohort)):
        if estimated[[bool(method_cases) for method_cases in grid.scramblings], 0].any():
            files.check_sealed(inspection, [name], run.seal.files)
        if name in intact and (cases := sum(map(len, grid.scramblings))):
            nullable = dict.fromkeys(task.prediction_columns, NUMBER_OR_NAN)
            table = read_validated_table(ScrambledRow, run.directory, name, cases * grid.folds.size, nullable)
            inspection.add_violations(_find_scrambling_violations(grid, table, grid.get_test_rows(estimated)), name)
    with inspection.capture_errors(name := get_run_file("subsampled", grid.cohort)):
        if estimated[grid.is_subsampled, 0].any():
            files.check_sealed(inspection, [name], run.seal.files)
        if name in intact and (cases := int(grid.is_subsampled.sum()) * len(TRAINING_SHARES)):
            nullable = dict.fromkeys(task.prediction_columns, NUMBER_OR_NAN)
            table = read_validated_table(SubsampledRow, run.directory, name, cases * grid.folds.size, nullable)
            inspection.add_violations(_find_subsampling_violations(grid, table, grid.get_test_rows(estimated)), name)


def _find_fit_violations(grid: RunGrid, fits: pd.DataFrame) -> Violations:
    yield from grid.check_coverage("fits", fits, "fold", grid.fits)
    if len(fits) == grid.fits[:, 0, 0].size < grid.fits.sum() and not fits[["permutation", "repeat"]].to_numpy().any():
        yield "run.smoke", "holds the first repeat only and no permutation, as a smoke run does."
    if ((fits["status"] == "estimated") != (fits["code"] == "")).any():
        yield "fits.status", "`code` must be empty if and only if `status` is 'estimated'."
    if message := describe_mask_mismatches(grid.freeze, grid.cohort, fits):
        yield "mask.mismatch", message


def _find_prediction_violations(grid: RunGrid, table: pd.DataFrame, expected: Bools) -> Violations:
    yield from grid.check_coverage("predictions", table, "row", expected)
    task, is_in_range = grid.freeze.get_task(grid.cohort), grid.get_cell_indices(table, "row", expected.shape) >= 0
    if not is_in_range.any():
        return
    table = table if is_in_range.all() else table[is_in_range]
    permutation, repeat, row = (table[column].to_numpy() for column in ("permutation", "repeat", "row"))
    y = build_outcomes(grid.freeze, grid.cohort, expected.shape[1] - 1)
    differences = {
        "fold": table["fold"].to_numpy() != grid.folds[repeat, row],
        "group": table["group"].to_numpy() != grid.freeze.read_samples(grid.cohort)["group"].to_numpy()[row],
        "outcome": (table[list(task.outcome_columns)].to_numpy() != y[permutation, row]).any(axis=1),
    }
    for field, mask in differences.items():
        if mask.any():
            yield f"predictions.{field}", f"{mask.sum()} row(s) do not have the {field} that the freeze registers."
    if error := task.find_prediction_error(table[list(task.prediction_columns)].to_numpy(np.float64)):
        yield "predictions.range", f"{error}."


def _find_scrambling_violations(grid: RunGrid, table: pd.DataFrame, expected: Bools) -> Violations:
    """Require each (layer, share) pair to cover the rows that were predicted for the unpermuted outcome."""
    cases = sorted(set(chain(*grid.scramblings)))
    has_case = np.array([[case in method_cases for case in cases] for method_cases in grid.scramblings])
    expected = expected[:, :1] & has_case[:, :, None, None]
    case = pd.MultiIndex.from_tuples(cases).get_indexer(pd.MultiIndex.from_frame(table[["layer", "share"]]))
    labels = [f"{share:g} of {layer}" for layer, share in cases]
    yield from _find_case_violations(grid, "scrambled", table.assign(permutation=case), expected, labels)


def _find_subsampling_violations(grid: RunGrid, table: pd.DataFrame, expected: Bools) -> Violations:
    """Require each share to cover the rows that were predicted for the unpermuted outcome, with its frozen size."""
    expected = np.repeat(expected[:, :1] & grid.is_subsampled[:, None, None, None], len(TRAINING_SHARES), axis=1)
    table = table.assign(permutation=pd.Index(TRAINING_SHARES).get_indexer(pd.Index(table["share"])))
    labels = [f"{share:g} of the training groups" for share in TRAINING_SHARES]
    yield from _find_case_violations(grid, "subsampled", table, expected, labels)
    sizes = count_subsampled_rows(grid.freeze, grid.cohort)
    subsets = table[["repeat", "fold", "share", "training_samples"]].drop_duplicates().itertuples(index=False)
    if mismatch_count := sum(sizes.get((repeat, fold, share), size) != size for repeat, fold, share, size in subsets):
        yield "subsampled.size", f"{mismatch_count} training subset(s) do not have the size that the freeze registers."


def _find_case_violations(
    grid: RunGrid, name: str, table: pd.DataFrame, expected: Bools, labels: Sequence[str]
) -> Violations:
    """Check the table `name`, whose column `permutation` indexes the cases that `labels` describe."""
    yield from grid.check_coverage(name, table, "row", expected, labels)
    task, table = grid.freeze.get_task(grid.cohort), table[grid.get_cell_indices(table, "row", expected.shape) >= 0]
    if mismatch_count := (table["fold"].to_numpy() != grid.folds[table["repeat"], table["row"]]).sum():
        yield f"{name}.fold", f"{mismatch_count} row(s) do not have the fold that the freeze registers."
    predictions, estimated = table[list(task.prediction_columns)].to_numpy(np.float64), table["status"] == "estimated"
    if (np.isnan(predictions) == estimated.to_numpy()[:, None]).any():
        yield f"{name}.status", "a row must have a prediction if and only if `status` is 'estimated'."
    elif estimated.any() and (error := task.find_prediction_error(predictions[estimated])):
        yield f"{name}.range", f"{error}."


def _list_analyses(run: SealedRun) -> list[str]:
    return [] if run.seal.smoke else list(run.freeze.manifest.protocol.mechanisms)


def _iter_analysis_files(run: SealedRun) -> Iterator[str]:
    for name in _list_analyses(run):
        spec = run.freeze.manifest.protocol.mechanisms[name]
        yield from (layout.get_analysis_file(name, table) for table in ("units", *spec.sealed_tables))


def _check_analysis(inspection: Inspection, run: SealedRun, name: str, intact: Collection[str]) -> None:
    """Check that each registered unit is listed once, and that only finished units have rows."""
    manifest, file = run.freeze.manifest, layout.get_analysis_file(name, "units")
    files.check_sealed(inspection, [file], run.seal.files)
    if file not in intact:
        return
    with inspection.capture_errors(file):
        unit_count = manifest.mechanisms[name].units
        units = read_validated_table(UnitRow, run.directory, file, min(unit_count, MAX_ANALYSIS_ROWS))
        if len(units) != unit_count or not np.array_equal(units["unit"], np.arange(unit_count)):
            inspection.add_finding("units.mismatch", f"must list each of {unit_count} units once.", file)
        finished_units, spec = units["unit"][units["status"] == "estimated"], manifest.protocol.mechanisms[name]
        row_counts = spec.count_registered_rows() if len(finished_units) == len(units) else {}
        for table, record in spec.sealed_tables.items():
            with inspection.capture_errors(file := layout.get_analysis_file(name, table)):
                if table in row_counts:
                    files.check_sealed(inspection, [file], run.seal.files)
                if file not in intact:
                    continue
                rows = read_validated_table(record, run.directory, file, MAX_ANALYSIS_ROWS, {"unit": INTEGER})
                if not rows["unit"].isin(finished_units).all():
                    inspection.add_finding("units.unregistered", "has rows that belong to no finished unit.", file)
                if len(rows) != row_counts.get(table, len(rows)):
                    inspection.add_finding("units.rows", f"has {len(rows)} rows; expected {row_counts[table]}.", file)
        inspection.record_check(f"the tables of the analysis {name!r} against its {unit_count} registered unit(s)")
