"""Translate the operations and weights of a trained network to operators."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from omicfreeze.arrays import Matrix
from omicfreeze.comparators.neural.builder import Network
from omicfreeze.comparators.neural.features import FeatureSelection
from omicfreeze.comparators.neural.layers import FRACTIONS_SLOT, NORM_EPSILON, OperationKind
from omicfreeze.comparators.neural.simd import LANES
from omicfreeze.comparators.operators import networks
from omicfreeze.comparators.operators.arithmetic import Add, Affine, Multiply, export_scaling, export_weighted_sum
from omicfreeze.comparators.operators.graph import Concatenate, Constant, Operator, SelectColumns

type NetworkInput = tuple[Operator, int]
"""The input of one projection, and its number of columns."""


class _Translator:
    """Maps each slot of the tape to the operator, and the column of its output, that computes it."""

    def __init__(self, network: Network, weights: Matrix, inputs: Sequence[NetworkInput]) -> None:
        self.network, self.weights, self.inputs = network, weights, iter(inputs)
        self.slots: list[tuple[Operator, int]] = [(Constant(np.zeros(1)), 0)] * network.layout.slot_count

    def write_slots(self, start: int, count: int, operator: Operator) -> None:
        self.slots[start : start + count] = [(operator, column) for column in range(count)]

    def read_slots(self, start: int, count: int) -> Operator:
        runs = groupby(self.slots[start : start + count], key=lambda slot: slot[0])
        parts = tuple(SelectColumns(source, np.array([column for _, column in run])) for source, run in runs)
        return Concatenate(parts) if len(parts) > 1 else parts[0]

    def translate_input(self, op: Any) -> Operator:
        source, width = next(self.inputs)
        if op["kind"] == OperationKind.INPUT:
            return source
        weights, count, outputs = self.weights[op["w"] :], op["inputs"] * op["outputs"] * LANES, op["outputs"]
        slopes = weights[:count].reshape(-1, outputs, LANES).swapaxes(1, 2).reshape(-1, outputs)
        return Affine(source, slopes[:width], weights[count:][:outputs])

    def translate_layer(self, op: Any) -> Operator:
        inputs, outputs, weights = int(op["inputs"]), int(op["outputs"]), self.weights[op["w"] :]
        source = self.read_slots(op["x"], inputs)
        match OperationKind(op["kind"]):
            case OperationKind.DENSE:
                slopes = weights[: inputs * outputs].reshape(outputs, inputs).T
                return Affine(source, slopes, weights[slopes.size :][:outputs])
            case OperationKind.SPARSE:
                pointers, links = np.split(self.network.links[op["aux"] :], [outputs + 1])
                count = pointers[-1]
                return networks.SparseAffine(
                    source, weights[:count], links[:count], pointers, weights[count:][:outputs]
                )
            case OperationKind.GELU:
                return networks.Gelu(source)
            case OperationKind.NORM:
                return networks.LayerNorm(source, weights[:outputs], weights[outputs:][:outputs], NORM_EPSILON)
            case OperationKind.SUM:
                return Add(tuple(self.read_slots(op["x"] + offset, outputs) for offset in range(0, inputs, outputs)))
            case OperationKind.SCALE:
                return Multiply((source, self.read_slots(op["aux"], 1)))
            case OperationKind.SOFTMAX:
                return networks.MaskedSoftmax(source, self.read_slots(op["aux"], outputs))
            case OperationKind.LAYER_DROPOUT:  # Its output is only a mask of the softmax, which tests for positivity.
                return source
        raise NotImplementedError(OperationKind(op["kind"]))


def export_slots(
    network: Network, weights: Matrix, slots: range, inputs: Sequence[NetworkInput], fractions: Sequence[Operator] = ()
) -> Operator:
    """Return the values of `slots`, given each projection's `inputs` and each layer's observed `fractions`."""
    translator = _Translator(network, weights, inputs)
    for layer, fraction in enumerate(fractions):
        translator.write_slots(FRACTIONS_SLOT + layer, 1, fraction)
    for op in network.operations:
        is_input = op["kind"] in (OperationKind.PROJECT, OperationKind.INPUT)
        operator = translator.translate_input(op) if is_input else translator.translate_layer(op)
        translator.write_slots(op["y"], op["outputs"], operator)
    return translator.read_slots(slots.start, len(slots))


def export_inputs(
    selections: Sequence[FeatureSelection], *, imputed: bool, pooled: bool
) -> tuple[list[NetworkInput], list[Operator]]:
    """Return the inputs and the observed fractions that `prepare_inputs` computes."""
    inputs: list[NetworkInput] = []
    fractions: list[Operator] = []
    for selection in selections:
        scores, width = export_scaling(selection.layer, selection.scaling), len(selection.scaling)
        filled: Operator = networks.FillMissing(scores, scores.source, selection.medians) if imputed else scores
        counted = filled if imputed else scores.source
        inputs.append((Multiply((filled, networks.CountObserved(counted, 1, -1))) if pooled else filled, width))
        fractions.append(export_weighted_sum([networks.CountObserved(counted, 0, 1)], [1 / max(width, 1)]))
    if pooled:
        return inputs, fractions
    return [(Concatenate(tuple(source for source, _ in inputs)), sum(width for _, width in inputs))], []
