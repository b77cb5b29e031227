"""Load one cohort's sealed tables into the arrays from which all statistics are computed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.pairs import to_dense_codes
from omicfreeze.aggregation.strata import Strata
from omicfreeze.arrays import Bools, Floats, Ints
from omicfreeze.errors import make_integrity_error
from omicfreeze.exchangeability import is_determined_by_batch
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.protocol import Design
from omicfreeze.schemas.record import Status
from omicfreeze.schemas.summaries import CohortSummary
from omicfreeze.store import layout
from omicfreeze.store.sealed import SealedRun
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task


@dataclass(frozen=True)
class CohortRun:
    name: str
    spec: CohortSpec
    summary: CohortSummary
    design: Design
    task: Task
    metrics: tuple[str, ...]
    """The metrics that the manifest froze, the primary metric first."""
    stream: RandomStream
    samples: pd.DataFrame
    fits: pd.DataFrame
    methods: list[str]
    """Sorted by name."""
    all_folds: Ints
    """`[repeat, sample]`, for the repeats of any method."""
    outcomes: Floats
    """`[permutation, sample, column]`. Permutation 0 is the unpermuted outcome."""
    predictions: Floats
    """`[permutation, method, repeat, sample, column]` in the repeats of `folds`, and zero unless `predicted`."""
    predicted: Bools
    """`[permutation, method, repeat, sample]`."""
    complete_predictions: dict[str, Floats]
    """`[repeat, sample, column]` in all of its repeats, for each method that predicted `y` in every fold."""

    @property
    def folds(self) -> Ints:
        """`[repeat, sample]`, for the repeats that all methods share."""
        return self.all_folds[: self.predictions.shape[2]]

    @property
    def y(self) -> Floats:
        return np.asarray(self.outcomes[0])

    @property
    def is_holdout(self) -> bool:
        return self.spec.trained_on is not None

    @cached_property
    def groups(self) -> Ints:
        return to_dense_codes(self.samples["group"].to_numpy())

    @cached_property
    def all_strata(self) -> Strata:
        """The sets within which the design ranks samples, for the repeats of `all_folds`."""
        is_stratified = int(self.design.scoring == "within_fold")
        return Strata.from_codes(
            is_stratified * self.all_folds, is_stratified * self.samples["batch"].to_numpy(np.int64)
        )

    @property
    def strata(self) -> Ints:
        """Codes `[repeat, sample]` for the repeats of `folds`. A ranking metric compares only equal codes."""
        return self.all_strata.codes[: len(self.folds)]

    @cached_property
    def is_confounded(self) -> bool:
        """Whether scoring is within batches, and they leave too little variation in the outcome to test anything."""
        return self.all_strata.has_batches and is_determined_by_batch(
            self.task, self.y, self.groups, self.all_strata.batches
        )

    @cached_property
    def scored_indices(self) -> dict[str, int]:
        """The index into `scored_predictions` of each method that predicted `y` in every fold."""
        return {method: index for index, method in enumerate(self.complete_predictions)}

    @cached_property
    def scored_predictions(self) -> Floats:
        """The scored methods' predictions of `y` in the shared repeats, `[method, repeat, sample, column]`."""
        return np.asarray(self.predictions[0, [method in self.complete_predictions for method in self.methods]])

    @cached_property
    def scorer(self) -> MethodScorer:
        return MethodScorer(self.task, self.y, self.complete_predictions.values(), self.all_strata)

    @cached_property
    def _first_failures(self) -> dict[tuple[str, int], tuple[Status, str]]:
        """The first incomplete fit per method and permutation. "failed" takes precedence over "non_estimable"."""
        incomplete = self.fits[self.fits["status"] != "estimated"].sort_values(["status", "repeat", "fold"])
        first_failures = incomplete.drop_duplicates(["method", "permutation"]).to_dict("records")
        return {(fit["method"], fit["permutation"]): (fit["status"], fit["reason"]) for fit in first_failures}

    def get_unscored_status(self, method: str, permutation: int = 0) -> tuple[Status, str]:
        """Return the status and reason of a `method` that lacks predictions under `permutation`."""
        explanation = "was not fitted to permuted outcomes" if permutation else "was not run"
        return self._first_failures.get((method, permutation), ("non_estimable", f"the method {explanation}"))


def load_cohort_run(run: SealedRun, name: str) -> CohortRun:
    """Load cohort `name`, whose predictions must be exactly those of its estimated fits on the frozen folds."""
    freeze, task = run.freeze, run.freeze.get_task(name)
    protocol, frozen = freeze.manifest.protocol, freeze.manifest.cohorts[name]
    samples, fits, table = freeze.read_samples(name), run.read_table("fits", name), run.read_table("predictions", name)
    methods = sorted(method.name for method in frozen.methods)
    repeats, permutations = (1, 0) if run.seal.smoke else (frozen.repeats, protocol.design.permutations)
    shape = (permutations + 1, len(methods), repeats, len(samples))

    outer = freeze.read_partition(name, "outer").sort_values(["repeat", "row"])
    try:
        folds = outer["fold"].to_numpy(np.int64).reshape(frozen.repeats, len(samples))[:repeats]
        estimated = np.zeros((*shape[:3], frozen.folds), dtype=np.bool_)
        estimated_fits = fits[fits["status"] == "estimated"]
        estimated.flat[_compute_flat_indices(estimated_fits, methods, "fold", estimated.shape)] = True
        predicted = estimated[:, :, np.arange(repeats)[:, None], folds]
        indices = _compute_flat_indices(table, methods, "row", shape)
        values = table[[*task.outcome_columns, *task.prediction_columns]].to_numpy(np.float64)
        complete = np.array_equal(np.sort(indices), np.flatnonzero(predicted)) and np.isfinite(values).all()
    except IndexError, KeyError, TypeError, ValueError:
        complete = False
    if not complete:
        message = "does not hold one finite prediction for each row of each estimated fit. Restore it from a copy."
        raise make_integrity_error("run.incomplete", message, layout.get_run_file("predictions", name))

    predictions = np.zeros((*shape, task.output_count))  # The pages of repeats without fits are never touched.
    predictions.reshape(-1, task.output_count)[indices] = values[:, -task.output_count :]
    shared_count, counts = freeze.manifest.count_shared_repeats(name), freeze.manifest.count_repeats(name)
    complete_predictions = {
        method: predictions[0, index, : counts[method]]
        for index, method in enumerate(methods)
        if predicted[0, index, : counts[method]].all()
    }
    outcomes = np.zeros((shape[0], len(samples), len(task.outcome_columns)))
    outcomes[table["permutation"], table["row"]] = values[:, : -task.output_count]
    outcomes[0] = samples[list(task.outcome_columns)].to_numpy(np.float64)
    return CohortRun(
        name=name,
        spec=protocol.cohorts[name],
        summary=frozen.summary,
        design=protocol.design,
        task=task,
        metrics=freeze.manifest.metrics[task.name],
        stream=RandomStream(protocol.seed, "aggregation", frozen.stream),
        samples=samples,
        fits=fits,
        methods=methods,
        all_folds=folds,
        outcomes=outcomes,
        predictions=predictions[:, :, :shared_count],
        predicted=predicted[:, :, :shared_count],
        complete_predictions=complete_predictions,
    )


def _compute_flat_indices(table: pd.DataFrame, methods: list[str], last_column: str, shape: tuple[int, ...]) -> Ints:
    """Return each row's flat index in `[permutation, method, repeat, last_column]`, or raise ValueError."""
    permutation, repeat, last_index = (
        table[column].to_numpy(np.int64) for column in ("permutation", "repeat", last_column)
    )
    codes, names = pd.factorize(table["method"], use_na_sentinel=False)
    method = np.array([methods.index(name) for name in names], dtype=np.int64)[codes]
    return np.asarray(np.ravel_multi_index((permutation, method, repeat, last_index), shape))
