"""Find the samples and groups that cohorts share."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd

from omicfreeze.registry.ids import normalize_id


def build_links_table(labels: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> pd.DataFrame | None:
    """Replace each cohort's sample ids and group labels in `labels` by study-wide codes, which reveal neither.

    The rows are the samples of the cohorts in order of name. Return None if no two cohorts share a code.
    """
    names, columns, is_shared, normalize = sorted(labels), {}, False, cache(normalize_id)
    boundaries = np.cumsum([len(labels[name][0]) for name in names])[:-1]
    for index, column in enumerate(("sample", "group")):
        keys = np.array(list(map(normalize, chain.from_iterable(labels[name][index] for name in names))), object)
        columns[column], distinct_keys = pd.factorize(keys)
        is_shared |= sum(len(np.unique(part)) for part in np.split(columns[column], boundaries)) > len(distinct_keys)
    return pd.DataFrame(columns) if is_shared else None
