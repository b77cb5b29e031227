"""Aggregate features, such as probes, peptides or sites, into the genes named in their ids."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from omicfreeze.arrays import Ints
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.operators.graph import (
    Operator,
    ReadLayer,
    Scope,
    Values,
)
from omicfreeze.comparators.preprocessing.transform import LayerTransform
from omicfreeze.errors import make_input_error
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.store import layout


def _extract_gene_ids(features: Sequence[str], pattern: str) -> list[str]:
    """Return the first group of `pattern` in each id, or its whole match, or the id itself if there is none."""
    compiled = re.compile(pattern)
    return [((match := compiled.search(feature)) and match[min(compiled.groups, 1)]) or feature for feature in features]


def check_gene_patterns(methods: Iterable[MethodSpec], features: Mapping[str, Sequence[str]]) -> None:
    """Raise `InputError` if a step's `pattern` extracts no gene id from one of its layers."""
    for name, step in ((method.name, step) for method in methods for step in method.prepare):
        for layer in step.layers:
            if step.pattern is not None and _extract_gene_ids(features[layer], step.pattern) == list(features[layer]):
                message = (
                    f"methods.{name}: the pattern {step.pattern!r} finds no gene within the ids of layer {layer!r}, "
                    f"such as {features[layer][0]!r}. Correct it, or list the step's `layers`."
                )
                raise make_input_error("prepare.no_genes", message, layout.PROTOCOL_FILE)


class AggregateColumns(Operator):
    """The `"sum"` or `"mean"` of the observed values in each run of `columns` that begins at one of `starts`."""

    source: Operator
    columns: Ints
    starts: Ints
    combine: str

    def compute_values(self, scope: Scope) -> Values:
        values = scope.evaluate(self.source)[:, self.columns]
        observed = ~np.isnan(values)
        totals = np.add.reduceat(np.where(observed, values, 0), self.starts, axis=1, dtype=np.float64)
        counts = np.add.reduceat(observed, self.starts, axis=1, dtype=np.int32)
        return np.asarray(totals / np.where(counts, counts if self.combine == "mean" else 1, np.nan), dtype=np.float32)


def fit_gene_aggregator(rows: Rows, layer: str, *, pattern: str, combine: str) -> LayerTransform:
    """Compute the sum or mean of each gene's observed features, or NaN if all are missing."""
    gene_ids = np.array(_extract_gene_ids(rows.features[layer], pattern), dtype=object)
    genes, gene_indices = np.unique(gene_ids, return_inverse=True)
    order = np.argsort(gene_indices, kind="stable")
    starts = np.searchsorted(gene_indices[order], np.arange(len(genes)))
    return LayerTransform(layer, tuple(genes), AggregateColumns(ReadLayer(layer), order, starts, combine))
