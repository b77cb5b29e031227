"""The question that a cohort asks by default, and the secondary contrasts that explain its answer.

A stored protocol lists neither, and `verify` plans them again, so these rules are part of each format.
"""

from collections.abc import Collection

from omicfreeze.schemas.manifest import Purpose
from omicfreeze.schemas.summaries import CohortSummary

type Pair = tuple[str, str]

COVARIATE_PAIR = "covariates_plus_omics", "covariates_only"
COVERAGE_PAIR = "best_layer", "best_layer_alone"
FUSION_PAIRS = ("joint_linear", "best_layer"), ("late_fusion", "single_linear")
"""A model on all layers, and the same learner on its best layer, in order of preference."""
INTERCEPT_METHOD = "intercept_only"


def list_layers(summary: CohortSummary, role: str) -> tuple[str, ...]:
    return tuple(sorted(name for name, layer in summary.layers.items() if layer.role == role))


def _find_fusion_pair(summary: CohortSummary, methods: Collection[str]) -> Pair | None:
    pairs = (pair for pair in FUSION_PAIRS if set(pair) <= set(methods))
    return next(pairs, None) if len(list_layers(summary, "omics")) > 1 else None


def find_default_pair(summary: CohortSummary, methods: Collection[str], manifest_format: int) -> Pair | None:
    """Return the methods of the default contrast of a cohort that runs `methods`, if it has a question to ask."""
    if manifest_format < 3:
        return FUSION_PAIRS[1] if set(FUSION_PAIRS[1]) <= set(methods) else None
    if not (omics := list_layers(summary, "omics")):
        return None
    if list_layers(summary, "covariates"):
        return COVARIATE_PAIR
    if len(omics) > 1:
        return _find_fusion_pair(summary, methods)
    return next(((single, INTERCEPT_METHOD) for _, single in FUSION_PAIRS if single in methods), None)


def list_explanatory_pairs(
    summary: CohortSummary, methods: Collection[str], manifest_format: int
) -> list[tuple[str, str, Purpose]]:
    """Return the contrasts that separate the gain from combining layers and the gain from covering more samples."""
    if manifest_format < 3 or not (pair := _find_fusion_pair(summary, methods)):
        return []
    has_gaps = any(summary.layers[name].samples < summary.samples for name in list_layers(summary, "omics"))
    coverage: list[tuple[str, str, Purpose]] = [(*COVERAGE_PAIR, "coverage")]
    return [(*pair, "fusion"), *coverage * (has_gaps and COVERAGE_PAIR[0] in pair)]
