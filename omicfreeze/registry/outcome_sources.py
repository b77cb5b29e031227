"""The design check for a feature that was cut at thresholds to define the classes of the outcome."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from omicfreeze.arrays import Bools, Floats, Ints, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import RawCohort
from omicfreeze.registry.layers import MatchedLayer
from omicfreeze.schemas.summaries import Note
from omicfreeze.transforms import BLOCK_CELL_COUNT

MAX_SOURCE_COUNT = 3
"""If more features separate the classes, the classes differ broadly, as tumours do from normal tissue."""
MAX_QUARTILE_GAP = 0.7
"""Cutting a normal variable at its mean gives 0.38, and two normal classes four standard deviations apart give 0.98."""
MAX_CHANCE_PROBABILITY = 1e-4
SCREENING_ROW_COUNT = 8


def check_layer_sources(cohort: RawCohort, name: str, layer: MatchedLayer, rows: list[int]) -> list[Note]:
    """Check the layer `name` as it was read. `rows` has each sample's row in the sample table."""
    indices, columns = layer.sample_indices[rows], np.flatnonzero(layer.is_measurement)
    return _check_sources(cohort, name, layer.table.values, layer.table.features, indices, columns)


def check_covariate_sources(cohort: RawCohort) -> list[Note]:
    if (values := cohort.layers.get("covariates")) is None:
        return []
    rows, columns = (np.arange(size) for size in values.shape)
    return _check_sources(cohort, "covariates", values, cohort.features["covariates"], rows, columns)


def _check_sources(
    cohort: RawCohort, layer: str, values: Matrix, features: Sequence[str], rows: Ints, columns: Ints
) -> list[Note]:
    """Reject a feature among `columns` in which the classes occupy adjacent intervals, unless it is a declared marker.

    `rows` has each sample's row in `values`, or -1.
    """
    if not cohort.spec.get_task().from_class_count(len(cohort.classes)).class_count:
        return []
    class_rows = [rows[(rows >= 0) & (cohort.y[:, 0] == code)] for code in range(len(cohort.classes))]
    sources = find_outcome_sources(values, features, class_rows, columns)
    if undeclared := [name for name in sources if name not in cohort.spec.outcome_markers]:
        raise make_input_error(
            "design.outcome_source",
            f"In the layer {layer!r}, a threshold on {format_examples(undeclared)} gives the class of every sample, so "
            "the outcome seems to be derived from it. List its column in the layer's `ignore`, or remove it from "
            "`covariates`. If it is an independent measurement, list it in `outcome_markers`.",
        )
    message = f"Layer {layer}: a threshold on {format_examples(sources)} gives the class of every sample."
    return [Note(code="design.outcome_marker", message=message, warning=True)] if sources else []


def find_outcome_sources(values: Matrix, features: Sequence[str], class_rows: list[Ints], columns: Ints) -> list[str]:
    """Return the features among `columns` in which the rows of each class occupy adjacent intervals."""
    class_rows = [members for members in class_rows if len(members)]
    if len(class_rows) < 2:
        return []
    screening_rows = [members[:SCREENING_ROW_COUNT] for members in class_rows]
    candidates = columns[_find_separating_columns(values, screening_rows, columns)]
    class_values = {
        features[column]: [part[~np.isnan(part)] for members in class_rows for part in [values[members, column]]]
        for column in candidates[_find_separating_columns(values, class_rows, candidates)]
    }
    separating = [name for name, parts in class_values.items() if _is_beyond_chance(parts, len(columns))]
    if len(separating) > MAX_SOURCE_COUNT:
        return []
    return [name for name in separating if _is_cut_at_thresholds(class_values[name])]


def _find_separating_columns(values: Matrix, class_rows: list[Ints], columns: Ints) -> Bools:
    """Return whether the ranges of the classes are disjoint in each of `columns`. Missing values are ignored."""
    step, mask = max(1, BLOCK_CELL_COUNT // sum(map(len, class_rows))), np.zeros(len(columns), dtype=bool)
    for start in range(0, len(columns), step):
        blocks = [values[np.ix_(members, columns[start : start + step])] for members in class_rows]
        low, high = (np.sort([extreme.reduce(block) for block in blocks], axis=0) for extreme in (np.fmin, np.fmax))
        mask[start : start + step] = ~(high[:-1] >= low[1:]).any(axis=0)
    return mask


def _is_beyond_chance(parts: list[Matrix], feature_count: int) -> bool:
    """Return whether disjoint ranges of this many values are improbable among `feature_count` unrelated features."""
    sizes = list(map(len, parts))
    log_arrangements = math.lgamma(sum(sizes) + 1) - sum(math.lgamma(size + 1) for size in (*sizes, len(sizes)))
    return min(sizes) > 0 and log_arrangements > math.log(feature_count / MAX_CHANCE_PROBABILITY)


def _is_cut_at_thresholds(parts: list[Matrix]) -> bool:
    """Return whether adjacent classes meet where values are dense. A strong marker is bimodal instead."""
    quartiles: list[Floats] = sorted((np.quantile(part, [0.25, 0.75]) for part in parts), key=min)
    return all(
        upper[0] - lower[1] < MAX_QUARTILE_GAP * (np.ptp(lower) + np.ptp(upper)) for lower, upper in pairwise(quartiles)
    )
