"""Select one taxonomic rank from features that are named by lineage, such as `k__Bacteria|p__Firmicutes`."""

import re
from collections import defaultdict
from typing import get_args

import numpy as np

from omicfreeze.errors import make_input_error
from omicfreeze.readers.matrices import LayerTable
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.layers import Rank

_PARENT = re.compile(r"(.*[^|;\s])\s*[|;]")
_LAST_RANK = re.compile(r"(?:^|[|;])\s*([dkpcofgst])__?[^|;]*$")
_MIN_PARENT_FRACTION = 0.02


def _get_rank_code(feature: str) -> str | None:
    match = _LAST_RANK.search(feature)
    return match[1] if match else None


def find_other_ranks(layer: LayerTable, rank: Rank, file_name: str) -> tuple[str, ...]:
    """Return the features whose lineage ends at a rank other than `rank`. One without a rank is kept."""
    code = "t" if rank == "strain" else rank[0]
    codes = list(map(_get_rank_code, layer.features))
    if code not in codes:
        message = (
            f"rank = {rank!r} needs lineages that end in {code}__NAME. It has {format_examples(layer.features, 3)}."
        )
        raise make_input_error("layer.rank", message, file_name)
    return tuple(feature for feature, other in zip(layer.features, codes, strict=True) if other not in (code, None))


def _find_repeated_totals(layer: LayerTable) -> tuple[str, ...]:
    """If the two lowest ranks have equal totals, return the features of all ranks but the lowest."""
    codes = np.array([_get_rank_code(feature) or "" for feature in layer.features])
    ranks = [rank for rank in get_args(Rank) if rank != "strain" and rank[0] in codes]
    if len(ranks) < 2:
        return ()
    upper, lower = (np.nansum(layer.values[:, codes == rank[0]], axis=1) for rank in ranks[-2:])
    return find_other_ranks(layer, ranks[-1], "") if np.allclose(upper, lower, rtol=0.05) and lower.any() else ()


def find_nested_ranks(layer: LayerTable) -> tuple[str, ...]:
    """If most parents in `layer` include their children's abundance, return the features that count it again."""
    indices = {feature: index for index, feature in enumerate(layer.features)}
    children = defaultdict(list)
    for feature, index in indices.items():
        if (match := _PARENT.match(feature)) and match[1] in indices:
            children[match[1]].append(index)
    nested_count = sum(
        bool(
            (np.nan_to_num(layer.values[:, indices[parent]]) >= 0.99 * np.nansum(layer.values[:, group], axis=1)).all()
        )
        for parent, group in children.items()
    )
    if nested_count * 2 <= len(children) or len(children) < _MIN_PARENT_FRACTION * len(indices):
        return _find_repeated_totals(layer)
    if "s" in map(_get_rank_code, layer.features):
        return find_other_ranks(layer, "species", "")
    return tuple(sorted(children))
