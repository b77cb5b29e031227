"""Row conversion and sample annotations for the `summary` modules."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omicfreeze.arrays import Floats, Ints
from omicfreeze.store.sealed import SealedAnalysis

QUARTILE_LABELS = ("lowest quarter", "second quarter", "third quarter", "highest quarter")


def to_row_dicts(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` without the column `unit`, and with None for NaN."""
    columns = {str(name): table[name].tolist() for name in table.columns if name != "unit"}
    rows = zip(*columns.values(), strict=True)
    return [{name: cell if cell == cell else None for name, cell in zip(columns, row, strict=True)} for row in rows]


class Annotation(NamedTuple):
    """A sample variable that the analysis did not use, and that its output is tested against."""

    variable: str
    codes: Ints
    """The index in `levels` of each sample, or -1 if it is missing."""
    levels: tuple[str, ...]
    numbers: Floats | None = None
    """The values to test instead of `codes`: a continuous outcome, or martingale residuals."""
    batches: Ints | None = None
    """The batch codes within which the variable is tested, if any."""


def iter_annotations(sealed: SealedAnalysis, samples: pd.DataFrame) -> Iterator[Annotation]:
    """Yield the outcome of `samples` if there is one, and the batch if there are several."""
    freeze, cohort = sealed.run.freeze, sealed.spec.cohort
    task, summary = freeze.get_task(cohort), freeze.manifest.cohorts[cohort].summary
    y = samples[list(task.outcome_columns)].to_numpy(float)
    is_stratified = summary.batches > 1 and "confounding" in freeze.manifest.procedures
    batches = samples["batch"].to_numpy(np.int64) if is_stratified else None
    if task.class_count:
        yield Annotation("outcome", y[:, 0].astype(np.int64), summary.classes, None, batches)
    elif task.is_censored:
        yield Annotation("outcome", y[:, 1].astype(np.int64), summary.classes, task.compute_targets(y)[:, 0], batches)
    elif task.outcome_columns:
        quartiles = np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y[:, 0])
        yield Annotation("outcome", quartiles, QUARTILE_LABELS, y[:, 0], batches)
    if summary.batches > 1:
        levels = tuple(f"batch {code + 1}" for code in range(summary.batches))
        yield Annotation("batch", samples["batch"].to_numpy(np.int64), levels)
