"""The base class of operators, their evaluation, and the operators that read or replace layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from omicfreeze.arrays import Floats, Ints

if TYPE_CHECKING:
    from omicfreeze.comparators.interface import Rows

MAX_BLOCK_CELLS = 2**22

type Values = NDArray[Any]
"""Shape (samples, columns)."""


@dataclass_transform(frozen_default=True, eq_default=False)
class Operator(ABC):
    """A node of a directed acyclic graph. It computes one row of values per sample, from that sample alone.

    A subclass is a frozen dataclass whose fields are operators, numeric arrays, numbers, strings, or tuples of those.
    Fields may come from an untrusted file, so an operator must check every index that it passes to a compiled kernel.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    disclosure: ClassVar[str] = ""
    """What the fields reveal about single training samples, as a sentence for the model card."""
    executes_code: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __call__(self, rows: Rows) -> Values:
        return Scope(rows.layers, len(rows)).evaluate(self)

    @abstractmethod
    def compute_values(self, scope: Scope) -> Values:
        """Return the output. The results of `scope.evaluate` are shared, and must not be modified."""

    def count_workspace_columns(self) -> int:
        """Return the temporary values per sample, if they can outnumber the columns of the inputs and the fields."""
        return 0

    def iter_inputs(self) -> Iterator[Operator]:
        for value in (getattr(self, field.name) for field in fields(self)):
            yield from (item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, Operator))

    @cached_property
    def required_layers(self) -> frozenset[str]:
        """The layers that the output depends on."""
        return frozenset().union(*(operator.required_layers for operator in self.iter_inputs()))


class Scope:
    """The `layers` of `row_count` samples, and a cache of the operators evaluated on them."""

    def __init__(self, layers: Mapping[str, Values], row_count: int) -> None:
        self.layers, self.row_count = layers, row_count
        self._cache: dict[Operator, Values] = {}

    def evaluate(self, operator: Operator) -> Values:
        if operator not in self._cache:
            self._cache[operator] = self.compute_operator(operator)
        return self._cache[operator]

    def compute_operator(self, operator: Operator) -> Values:
        return operator.compute_values(self)

    def replace_layers(self, replacements: Mapping[str, Values]) -> Scope:
        return Scope({**self.layers, **replacements}, self.row_count)


def list_operators(output: Operator) -> list[Operator]:
    """Return the distinct operators of the graph that ends in `output`, each after its inputs."""
    ordered: dict[Operator, None] = {}

    def visit_operator(operator: Operator) -> None:
        if operator not in ordered:
            for source in operator.iter_inputs():
                visit_operator(source)
            ordered[operator] = None

    visit_operator(output)
    return list(ordered)


class ReadLayer(Operator):
    layer: str

    def compute_values(self, scope: Scope) -> Values:
        return scope.layers[self.layer]

    @cached_property
    def required_layers(self) -> frozenset[str]:
        return frozenset([self.layer])


class ReplaceLayers(Operator):
    """Evaluate `output` with each of `layers` replaced by the matching item of `replacements`."""

    output: Operator
    layers: tuple[str, ...]
    replacements: tuple[Operator, ...]

    def compute_values(self, scope: Scope) -> Values:
        replaced = dict(zip(self.layers, map(scope.evaluate, self.replacements), strict=True))
        return scope.replace_layers(replaced).evaluate(self.output)

    @cached_property
    def required_layers(self) -> frozenset[str]:
        unchanged = self.output.required_layers.difference(self.layers)
        return unchanged.union(*(operator.required_layers for operator in self.replacements))


def replace_layers(output: Operator, replacements: Mapping[str, Operator]) -> Operator:
    """Return `output` on the `replacements` of its layers. Those that it does not read are omitted from the graph."""
    layers = tuple(name for name in replacements if name in output.required_layers)
    return ReplaceLayers(output, layers, tuple(replacements[name] for name in layers)) if layers else output


class SelectColumns(Operator):
    source: Operator
    columns: Ints

    def compute_values(self, scope: Scope) -> Values:
        return scope.evaluate(self.source).take(self.columns, axis=1)


class Concatenate(Operator):
    sources: tuple[Operator, ...]

    def compute_values(self, scope: Scope) -> Values:
        return np.hstack([scope.evaluate(source) for source in self.sources])


class Constant(Operator):
    """The same row for every sample."""

    row: Values

    def compute_values(self, scope: Scope) -> Values:
        return np.tile(self.row, (scope.row_count, 1))


def predict_in_blocks(output: Operator, layers: Mapping[str, Values]) -> Floats:
    """Evaluate `output` on blocks of the rows of `layers`, which bounds the memory of intermediate values."""
    row_count = len(next(iter(layers.values())))
    step = max(MAX_BLOCK_CELLS // sum(values.shape[1] for values in layers.values()), 1)
    scopes = (
        Scope({name: values[start : start + step] for name, values in layers.items()}, min(step, row_count - start))
        for start in range(0, row_count, step)
    )
    return np.vstack([scope.evaluate(output) for scope in scopes], dtype=np.float64)
