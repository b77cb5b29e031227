"""Operators for rank codes, and for the trees that split on them."""

import numpy as np

from omicfreeze.arrays import Ints, Matrix
from omicfreeze.comparators.ensemble.ranks import RankCodes, compute_codes, get_rank_encoder
from omicfreeze.comparators.ensemble.trees import Nodes, add_leaf_means
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.operators.graph import Operator, ReadLayer, Scope, SelectColumns, Values


class EncodeRanks(Operator):
    """The count of `knots` below a value, minus the count above, minus `centre`. A missing value gives 0."""

    disclosure = (
        "It holds up to 31 quantiles of each ranked feature. Each is the value of one training sample, and is not "
        "linked to that sample's other values."
    )

    source: Operator
    knots: Matrix
    """Shape (quantiles, columns of `source`)."""
    centre: RankCodes

    def compute_values(self, scope: Scope) -> Values:
        values = scope.evaluate(self.source)
        if not values.shape[1:] == self.knots.shape[1:] == self.centre.shape or values.ndim != 2:
            raise ValueError("`knots` and `centre` must have one column per column of `source`")
        return compute_codes(values, self.knots.astype(np.float32, order="C"), self.centre.astype(np.int8))


def export_ranks(training: Rows, layer: str, columns: Ints | None = None) -> Operator:
    """Return the rank codes of `columns` (default: all) of `layer`, among the values of `training`."""
    _, knots, centres = zip(*get_rank_encoder(training, layer).blocks, strict=True)
    if columns is None:
        return EncodeRanks(ReadLayer(layer), np.hstack(knots), np.hstack(centres))
    source = SelectColumns(ReadLayer(layer), columns)
    return EncodeRanks(source, np.hstack(knots)[:, columns], np.hstack(centres)[columns])


class AverageTrees(Operator):
    """The mean, over trees, of the `leaf_values` that a sample's codes reach. The roots are the first nodes."""

    disclosure = (
        "It holds decision trees. A leaf may stand for one training sample, and then gives that sample's outcome and "
        "bounds on some of its features."
    )

    source: Operator
    tree_count: int
    columns: Values
    cuts: Values
    """A sample goes to the right child if twice its code exceeds this value."""
    children: Values
    """The index of the left child, or 0 for a leaf. The right child is at the next index."""
    leaf_values: Matrix
    """Shape (nodes, outputs)."""

    def compute_values(self, scope: Scope) -> Values:
        codes = scope.evaluate(self.source).astype(np.int8, order="C")
        columns, cuts, children = (array.astype(np.int32) for array in (self.columns, self.cuts, self.children))
        splits, node_count = np.flatnonzero(children), len(children)
        if not (
            columns.shape == cuts.shape == children.shape == self.leaf_values.shape[:-1] == (node_count,)
            and 0 < self.tree_count <= node_count
            and ((splits < children[splits]) & (children[splits] < node_count - 1)).all()
            and ((columns[splits] >= 0) & (columns[splits] < codes.shape[1])).all()
        ):
            raise ValueError("`children` or `columns` has an index out of range")
        sums = np.zeros((len(codes), self.leaf_values.shape[1]))
        add_leaf_means(codes, self.tree_count, Nodes(columns, cuts, children, self.leaf_values.astype("f4", "C")), sums)
        return sums / self.tree_count


def export_trees(codes: Operator, tree_count: int, nodes: Nodes) -> Operator:
    """Zero the entries that prediction does not read: the means of splits, and the uninitialised cuts of leaves."""
    is_split = nodes.child > 0
    columns, cuts, leaf_values = (
        nodes.column * is_split,
        nodes.cut * is_split,
        np.where(is_split[:, None], 0, nodes.mean),
    )
    return AverageTrees(codes, tree_count, columns, cuts, nodes.child, leaf_values)
