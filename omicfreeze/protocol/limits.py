"""Size limits of a frozen cohort, and of a manifest."""

from collections.abc import Iterator

from omicfreeze.schemas.learning_curve import TRAINING_SHARES, list_subsampled_methods
from omicfreeze.schemas.manifest import Manifest
from omicfreeze.schemas.summaries import CohortSummary

MAX_SAMPLES = 200_000
MAX_GRAM_SIZE = 15_000
"""Limits the smaller of the sample and feature counts. Linear models decompose a square matrix of that size."""
MAX_PREDICTIONS = 10**8
MAX_MANIFEST_BYTES = 2**27
"""Allows over 25 kB for each of `MAX_COHORTS` cohorts. `verify` reads no larger manifest."""


def find_size_violations(summary: CohortSummary) -> Iterator[str]:
    """Yield a clause for each limit on samples or features that `summary` exceeds."""
    samples, features = summary.samples, sum(layer.features for layer in summary.layers.values())
    if samples > MAX_SAMPLES:
        yield f"has {samples:,} samples, and the limit is {MAX_SAMPLES:,}."
    if min(samples, features) > MAX_GRAM_SIZE:
        yield f"has {samples:,} samples and {features:,} features. Only one may exceed {MAX_GRAM_SIZE:,}."


def find_limit_violations(manifest: Manifest, name: str) -> Iterator[str]:
    """Yield a message for each limit on samples, features or stored predictions that cohort `name` exceeds."""
    cohort = manifest.cohorts[name]
    yield from (f"cohort {name!r} {clause}" for clause in find_size_violations(cohort.summary))
    count = cohort.summary.samples * sum(manifest.count_fits(name).values()) // max(cohort.folds, 1)
    count += (
        cohort.summary.samples * cohort.repeats * len(TRAINING_SHARES) * len(list_subsampled_methods(manifest, name))
    )
    if count > MAX_PREDICTIONS:
        limit = f"the limit is {MAX_PREDICTIONS:,}. Use fewer repeats, permutations or methods."
        yield f"cohort {name!r} would store {count:,} predictions, and {limit}"


def find_study_violations(manifest: Manifest) -> Iterator[str]:
    """Yield a message for each limit that a cohort of `manifest` exceeds, or the manifest itself."""
    for name in manifest.cohorts:
        yield from find_limit_violations(manifest, name)
    # A stored manifest is indented by one space, and its opening by one more level.
    with manifest.require_storable():
        size = len(manifest.model_dump_json(indent=2).encode())
    if size > MAX_MANIFEST_BYTES:
        yield f"its manifest would exceed {MAX_MANIFEST_BYTES:,} bytes. Declare fewer cohorts or methods."
