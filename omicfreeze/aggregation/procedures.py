"""Versions of the statistical procedures. A manifest names those it froze, and a released one never changes."""

from collections.abc import Mapping

from omicfreeze.errors import make_input_error
from omicfreeze.schemas.protocol import Design
from omicfreeze.store import layout

RELEASED_PROCEDURES = {
    "conditional": ("group-bootstrap-1",),
    "method_level": ("adaptive-variance-1", "repeat-covariance-1"),
    "alarm": ("within-fold-concordance-1",),
    "descriptive": ("summaries-1",),
    "learning_curve": ("nested-groups-1",),
    "clinical": ("training-rates-1",),
    "mechanisms": ("summaries-1",),
    "confounding": ("batches-and-compositions-1",),
    "across_cohorts": ("equal-weights-1",),
}
"""The versions for each kind of result, oldest first."""

CURRENT_PROCEDURES = {kind: versions[-1] for kind, versions in RELEASED_PROCEDURES.items()}
INTERVAL_PROCEDURES = {"adaptive_variance": "adaptive-variance-1", "repeat_covariance": "repeat-covariance-1"}


def select_procedures(design: Design) -> dict[str, str]:
    """Return the procedures of a new freeze: the latest of each kind, and the interval that `design` names."""
    return CURRENT_PROCEDURES | {"method_level": INTERVAL_PROCEDURES[design.interval]}


def require_released_procedures(procedures: Mapping[str, str]) -> None:
    """Reject unknown versions in `procedures`, which may omit a kind of result that was added later."""
    for kind in sorted({*procedures, "method_level"}):
        if procedures.get(kind) not in RELEASED_PROCEDURES.get(kind, ()):
            versions = ", ".join(RELEASED_PROCEDURES.get(kind, ())) or "none"
            message = (
                f"has procedures.{kind}={procedures.get(kind)!r}; expected a statistical procedure of this release "
                f"({versions}). Install the release that froze the study, or a later one."
            )
            raise make_input_error("procedure.unknown", message, layout.MANIFEST_FILE)
