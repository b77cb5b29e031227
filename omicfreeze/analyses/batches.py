"""Remove batch means from variables, so that an association is measured within batches."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from omicfreeze.arrays import Floats, Ints, Matrix
from omicfreeze.schemas.summaries import Note

RANK_TOLERANCE = 1e-9
CONFOUNDED_REASON = "the outcome is constant within each batch, so it cannot be told apart from the batch"


def center_within_batches(values: Floats | Matrix, batches: Ints) -> Floats:
    """Subtract each batch's mean from the columns of `values[sample, variable]`. NaN is skipped and preserved."""
    table = pd.DataFrame(values, dtype=np.float64)
    return np.asarray(table - table.groupby(batches).transform("mean"))


def standardize_within_batches(values: Floats, batches: Ints) -> Floats:
    """Return the standard scores of `values[sample, variable]` in each batch, or NaN where a batch is constant."""
    centred = center_within_batches(values, batches)
    variances = pd.DataFrame(centred**2).groupby(batches).transform("mean").to_numpy()
    max_variance = np.fmax.reduce(variances, axis=0)
    return np.asarray(centred / np.sqrt(np.where(variances > RANK_TOLERANCE * max_variance, variances, np.nan)))


def compute_within_batch_basis(values: Ints | Floats, batches: Ints) -> Floats:
    """Return an orthonormal basis `[sample, column]` of the variation of `values` within `batches`.

    Integers are category codes. The basis has no column if `values` is constant in each batch.
    """
    columns = values[:, None] == np.unique(values) if values.dtype.kind == "i" else values[:, None]
    design: Floats = columns.astype(np.float64)
    vectors, norms, _ = np.linalg.svd(center_within_batches(design, batches), full_matrices=False)
    return np.asarray(vectors[:, norms > RANK_TOLERANCE * np.linalg.norm(design)])


def is_confounded(y: Floats, batches: Ints) -> bool:
    """Return whether there are several `batches`, and `y[sample, column]` is constant within each."""
    return bool(y.size and np.ptp(batches) and (pd.DataFrame(y).groupby(batches).nunique() == 1).all(axis=None))


def check_confounding(cohort: str, y: Floats, batches: Ints) -> Iterator[Note]:
    if is_confounded(y, batches):
        message = f"In {cohort}, {CONFOUNDED_REASON}. Nothing is tested against the outcome"
        yield Note(code="analysis.confounded", message=message, warning=True)
