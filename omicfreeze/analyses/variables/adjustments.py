"""Register which layers are compositions and whether batches count, and apply both to the variables of a graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from omicfreeze.analyses.batches import center_within_batches, check_confounding
from omicfreeze.analyses.interface import CohortData
from omicfreeze.analyses.variables.compositions import (
    MIN_PART_COUNT,
    Composition,
    Encoding,
    decode_logs,
    detect_encoding,
    remove_depth,
)
from omicfreeze.analyses.variables.compute import COVARIATES, Variable, make_variables_error
from omicfreeze.analyses.variables.schema import FeatureSelection, VariablesSpec
from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.summaries import Note

type Adjustments = Mapping[str, Any]
"""A resource with the optional keys `compositions` (the `Encoding` by layer) and `batches` (their number)."""


def plan_adjustments(spec: VariablesSpec, data: CohortData, variables: Sequence[Variable]) -> dict[str, Any]:
    """Return the keys of `Adjustments` that apply to `variables`."""
    layers = sorted({variable["layer"] for variable in variables} - {"", COVARIATES})
    encodings = {layer: encoding for layer in layers if (encoding := _resolve_encoding(spec, data, layer))}
    adjustments = {"compositions": encodings, "batches": data.summary.batches * (data.summary.batches > 1)}
    return {key: value for key, value in adjustments.items() if value}


def _resolve_encoding(spec: VariablesSpec, data: CohortData, layer: str) -> Encoding | None:
    selection, values = spec.variables.get(layer, FeatureSelection()), data.layers[layer]
    if selection.composition is False:
        return None
    if selection.composition and values.shape[1] < MIN_PART_COUNT:
        message = f"variables.{layer}.composition needs {MIN_PART_COUNT} features, and the layer has {values.shape[1]}."
        raise make_variables_error("composition", message)
    is_declared = selection.composition or selection.transform in ("clr", "log_cpm")
    if not is_declared or values.shape[1] < MIN_PART_COUNT:
        return detect_encoding(values)
    return detect_encoding(values) or ("clr" if (values < 0).any() else "linear")


def iter_adjustment_notes(
    spec: VariablesSpec, data: CohortData, variables: Sequence[Variable], adjustments: Adjustments
) -> Iterator[Note]:
    for layer in adjustments.get("compositions", {}):
        message = (
            f"{layer} is analysed as a composition, adjusted for its common denominator and its depth. If its values "
            f"are absolute, set variables.{layer}.composition = false"
        )
        yield Note(code="variables.composition", message=message)
    if "batches" in adjustments:
        yield Note(code="variables.batches", message=f"Variables are compared within {adjustments['batches']} batches")
        if not variables[-1]["layer"]:
            yield from check_confounding(spec.cohort, data.y, data.batches)


def iter_compositions(
    data: CohortData, variables: Sequence[Variable], adjustments: Adjustments
) -> Iterator[tuple[str, int, Composition, Ints]]:
    """Yield each compositional layer's name, first index in `variables`, `Composition` and selected columns."""
    for layer, encoding in adjustments.get("compositions", {}).items():
        indices = [index for index, variable in enumerate(variables) if variable["layer"] == layer]
        columns = np.array([variables[index]["column"] for index in indices])
        yield layer, indices[0], Composition(decode_logs(data.layers[layer], encoding)), columns


def is_binarized(spec: VariablesSpec, layer: str) -> bool:
    return spec.variables.get(layer, FeatureSelection()).above is not None


def adjust_graph_values(
    values: Floats, spec: VariablesSpec, data: CohortData, variables: Sequence[Variable], adjustments: Adjustments
) -> Floats:
    """Return `values[sample, variable]` with each part as its depth-adjusted log-ratio to all other parts.

    With `batches`, every variable is then centred within batches.
    """
    adjusted = values.copy()
    for layer, start, composition, columns in iter_compositions(data, variables, adjustments):
        stop = start
        for ratios in composition.iter_log_ratios(columns, np.ones(len(composition.weights), bool)):
            chunk = slice(stop, stop := stop + len(ratios.values))
            targets = values.T[chunk] if is_binarized(spec, layer) else ratios.values
            adjusted[:, chunk] = remove_depth(targets, ratios).T
    if "batches" not in adjustments:
        return adjusted
    centred = center_within_batches(adjusted, data.batches)
    # A variable that the batch determines must be exactly constant, to be refused as such.
    return np.where(np.abs(centred) < 1e-12 * np.abs(adjusted), 0, centred)
