"""Load the `assumed` and `reference` graph files, and match their names to an analysis's variables."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

import numpy as np

from omicfreeze.analyses.causal.schema import Pair
from omicfreeze.analyses.variables.compute import Variable, index_variables
from omicfreeze.arrays import Bools
from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers.graphs import read_edges
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.input_files import Source

if TYPE_CHECKING:
    from omicfreeze.registry.fetching import LocatedSource


def load_matching_arrows(
    file: LocatedSource, source: Source, variables: Sequence[Variable]
) -> tuple[list[Pair], list[str]]:
    """Return the arrows between `variables`, and the unmatched names. Case is ignored unless that is ambiguous."""
    indices, edges = index_variables(variables), read_edges(file.path, file.name, source)
    normalize = str.casefold if len(set(map(str.casefold, indices))) == len(indices) else str
    indices = {normalize(name): index for name, index in indices.items()}
    for cause, effect in (arrow for arrow in edges if normalize(arrow[0]) == normalize(arrow[1])):
        raise make_input_error("graph.loop", f"has an arrow from {cause!r} to {effect!r}, which is itself.", file.name)
    arrows = {
        (indices[normalize(a)], indices[normalize(b)])
        for a, b in edges
        if {normalize(a), normalize(b)} <= indices.keys()
    }
    unknown = sorted({name for arrow in edges for name in arrow if normalize(name) not in indices})
    if not arrows:
        received, valid = format_examples(unknown), format_examples([variable["name"] for variable in variables])
        message = f"has no arrow between two variables. It names {received}, and the variables are {valid}."
        raise make_input_error("graph.unknown", message, file.name)
    return sorted(arrows), unknown


def load_assumed_arrows(file: LocatedSource, source: Source, variables: Sequence[Variable]) -> list[Pair]:
    """Return the arrows of an acyclic graph. All names must match, since an omitted cause becomes a hidden one."""
    arrows, unknown = load_matching_arrows(file, source, variables)
    names = [variable["name"] for variable in variables]
    if unknown:
        suggestion = suggest_closest(unknown[0], names)
        message = f"names {format_examples(unknown)}, which `variables` does not select.{suggestion}"
        raise make_input_error("graph.unknown", message, file.name)
    if cycle := find_cycle(arrows):
        message = f"has the cycle {' -> '.join(names[node] for node in cycle)}. An assumed graph must be acyclic."
        raise make_input_error("graph.cycle", message, file.name)
    return arrows


def find_cycle(arrows: Sequence[Pair]) -> list[int]:
    """Return the nodes of one cycle in `arrows`, or an empty list."""
    sorter = TopologicalSorter[int]()
    for cause, effect in arrows:
        sorter.add(effect, cause)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def to_adjacency_matrix(arrows: Sequence[Pair], size: int) -> Bools:
    graph = np.zeros((size, size), bool)
    graph[tuple(np.transpose(arrows))] = True
    return graph
