"""Transforms of a regression outcome, and the influence of its most extreme values on R²."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.errors import make_input_error
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.samples import Outcome, OutcomeTransform
from omicfreeze.schemas.summaries import Note

EXTREME_FRACTION = 0.05
WARNING_SHARE, MAX_SHARE = 0.6, 0.75
"""Shares of the total sum of squares. The extreme 5% of a normal outcome have 0.28, and of an exponential one 0.50."""
MIN_SAMPLE_COUNT = 20
"""With fewer samples, the share of a single one is often large by chance."""


class _Transform(NamedTuple):
    function: Callable[[Floats], Floats]
    domain: str


_TRANSFORMS: dict[OutcomeTransform, _Transform] = {
    "log": _Transform(np.log, "above 0"),
    "log2": _Transform(np.log2, "above 0"),
    "log10": _Transform(np.log10, "above 0"),
    "log1p": _Transform(np.log1p, "above -1"),
    "sqrt": _Transform(np.sqrt, "of at least 0"),
    "asinh": _Transform(np.arcsinh, "that are finite"),
    "logit": _Transform(lambda values: np.log(values / (1 - values)), "strictly between 0 and 1"),
}
"""Each is a function of one value with no fitted parameter, so nothing passes between samples."""


def _apply_transform(values: Floats, transform: OutcomeTransform) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return _TRANSFORMS[transform].function(values)


def transform_outcome(values: Floats, outcome: Outcome, file: str) -> Floats:
    """Return `values` after `outcome.transform`. A value outside its domain raises `InputError`."""
    if (transform := outcome.applied_transform) is None:
        return values
    transformed = _apply_transform(values, transform)
    if invalid_count := int((~np.isfinite(transformed)).sum()):
        raise make_input_error(
            "outcome.transform_domain",
            f'transform = "{transform}" needs values {_TRANSFORMS[transform].domain}, but {invalid_count} values of '
            f"{outcome.column!r} are not (it runs from {values.min():g} to {values.max():g}). "
            '"log1p" and "sqrt" accept zero, and "asinh" any value. List codes for missing values in `exclude`.',
            file,
        )
    return transformed


def compute_extreme_share(values: Floats) -> tuple[int, float]:
    """Return the number of `values` in the 5% farthest from their mean, and their share of the total sum of squares."""
    squares = np.sort((values - values.mean()) ** 2)
    count = math.ceil(EXTREME_FRACTION * len(values))
    return count, float(squares[-count:].sum() / squares.sum()) if squares.any() else 0.0


def suggest_outcome_transform(values: Floats) -> OutcomeTransform | None:
    """Return the `transform` that a protocol should state for the finite outcome `values`.

    Returns
    -------
    str or None
        None if no few samples dominate the variance. Otherwise the first of ``"log"``, ``"log1p"``, ``"sqrt"`` and
        ``"asinh"`` after which they do not, or ``"none"`` if no transform helps, as with a miscoded value.
    """
    if len(values) < MIN_SAMPLE_COUNT or compute_extreme_share(values)[1] < WARNING_SHARE:
        return None
    candidates: tuple[OutcomeTransform, ...] = ("log", "log1p", "sqrt", "asinh") if values.min() >= 0 else ("asinh",)
    for transform in candidates:
        transformed = _apply_transform(values, transform)
        if np.isfinite(transformed).all() and compute_extreme_share(transformed)[1] < WARNING_SHARE:
            return transform
    return "none"


def check_influence(y: Floats, spec: CohortSpec) -> list[Note]:
    """Report the share of a regression outcome's extreme values. Without `transform`, reject one over `MAX_SHARE`."""
    outcome = spec.outcome
    if outcome is None or not spec.get_task().is_continuous or len(y) < MIN_SAMPLE_COUNT:
        return []
    count, share = compute_extreme_share(y[:, 0])
    target = f"{outcome.transform}({outcome.column})" if outcome.applied_transform else outcome.column
    message = f"The {count} most extreme of the {len(y)} values of {target} hold {share:.0%} of its variance"
    if share < WARNING_SHARE or outcome.transform == "none":
        return [Note(code="outcome.influence", message=f"{message} (about 28% in a normal outcome).")]
    message += ", so a few samples decide R²."
    if outcome.transform is None:
        suggestion = suggest_outcome_transform(y[:, 0])
        remedy = "Check them for errors" if suggestion == "none" else f'In `outcome`, set transform = "{suggestion}"'
        message += (
            f' {remedy}, list codes for missing values in `exclude`, or set transform = "none" to keep this scale.'
        )
        if share >= MAX_SHARE:
            raise make_input_error("outcome.skewed", message)
    return [Note(code="outcome.skewed", message=message, warning=True)]


def require_same_transform(training: CohortSpec, holdout: CohortSpec) -> None:
    """Reject a holdout whose outcome would be on another scale than the predictions."""
    expected, actual = ((spec.outcome and spec.outcome.applied_transform) or "none" for spec in (training, holdout))
    if expected != actual:
        message = f'Its outcome has transform = "{actual}", and that of its training cohort "{expected}". Set the same.'
        raise make_input_error("transport.outcome_transform", message)
