"""The rows of the sealed tables that hold further predictions of a unit: scrambled layers and training subsets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omicfreeze.execution.fits import FitResult
from omicfreeze.execution.units import FitBatch
from omicfreeze.store.units import Columns


def build_case_table(batch: FitBatch, cases: Mapping[str, Sequence[Any]], fits: Sequence[FitResult]) -> Columns:
    """Return one row per fit and held-out row. `cases` has the columns that describe each of `fits`."""
    rows = batch.test.rows
    missing = np.full((len(rows), batch.task.output_count), np.nan)
    predictions = np.vstack([fit.prediction if fit.status == "estimated" else missing for fit in fits])
    fit_columns = {**cases, "status": [fit.status for fit in fits], "reason": [fit.reason for fit in fits]}
    return {
        **{name: [value for value in values for _ in rows] for name, values in fit_columns.items()},
        "row": rows.tolist() * len(fits),
        **dict(zip(batch.task.prediction_columns, predictions.T.tolist(), strict=True)),
    }
