"""One-byte normal scores of ranks, which are invariant under a monotone transform such as the logarithm."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import cast

import numpy as np
from numpy.typing import NDArray

from omicfreeze.arrays import Matrix
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.scaling import get_moments, iter_feature_blocks
from omicfreeze.compiled import compile_kernel

type RankCodes = NDArray[np.int8]
QUANTILE_LEVELS = np.array([NormalDist().cdf(z) for z in np.linspace(-2.25, 2.25, 31)])


@compile_kernel()
def _fill_codes(values: Matrix, knots: Matrix, centre: RankCodes, codes: RankCodes) -> None:
    """Set `codes` to the count of `knots` below a value, minus the count above, minus `centre`. NaN gives 0."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            codes[row, column] = -centre[column] if values[row, column] == values[row, column] else 0
        for knot in range(len(knots)):
            for column in range(values.shape[1]):
                value, level = values[row, column], knots[knot, column]
                codes[row, column] += np.int8(value > level) - np.int8(value < level)


def compute_codes(values: Matrix, knots: Matrix, centre: RankCodes) -> RankCodes:
    codes = np.empty(values.shape, dtype=np.int8)
    _fill_codes(np.array(values, dtype=np.float32, order="C"), knots, centre, codes)
    return codes


@dataclass(frozen=True, eq=False)
class RankEncoder:
    """For each block of a layer's features: its slice, training quantiles and mean codes."""

    blocks: list[tuple[slice, Matrix, RankCodes]]

    @classmethod
    def from_rows(cls, rows: Rows, layer: str) -> RankEncoder:
        values, counts, blocks = rows.layers[layer], get_moments(rows, layer)[0], []
        for block in iter_feature_blocks(values.shape[1]):
            indices = (QUANTILE_LEVELS[:, None] * counts[block]).astype(np.int64)
            by_feature = values[:, block].copy().T.copy()  # Two copies, so that the transpose fits in the CPU cache.
            by_feature.sort()
            knots = by_feature[np.arange(len(by_feature)), indices]
            totals = compute_codes(values[:, block], knots, np.zeros(knots.shape[1], dtype=np.int8)).sum(axis=0)
            blocks.append((block, knots, np.rint(totals / np.maximum(counts[block], 1)).astype(np.int8)))
        return cls(blocks)

    def encode_values(self, values: Matrix) -> Matrix:
        # `Scaling` and `Basis` accept int8 as they do floats.
        codes = [compute_codes(values[:, block], knots, centre) for block, knots, centre in self.blocks]
        return cast(Matrix, np.hstack(codes))


def get_rank_encoder(training: Rows, layer: str) -> RankEncoder:
    source = training.get_layer_source(layer)
    return source.get_or_compute(("encoder", layer), lambda: RankEncoder.from_rows(training, layer))


def get_ranked_rows(rows: Rows, training: Rows) -> Rows:
    """Return `rows` with each value replaced by its rank code among the values of `training`."""

    def encode_layer(name: str) -> Rows:
        encoder = get_rank_encoder(training, name)
        return rows.get_layer_source(name).get_or_compute(
            encoder, lambda: Rows({name: encoder.encode_values(rows.layers[name])}, timer=rows.timer)
        )

    key = ("ranked", training.get_or_compute("identity", object), *training.layers)
    return rows.get_or_compute(
        key, lambda: rows.select_layers(training.layers).replace_layers(*map(encode_layer, training.layers))
    )
