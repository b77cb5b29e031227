"""Encode labels as numbers, class codes and one-hot features."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from omicfreeze.arrays import Floats, Ints, Matrix

MAX_INFERRED_LEVELS = 20
MAX_DECLARED_LEVELS = 1000

_QUANTITY_PATTERN = re.compile(
    r"[<>\u2264\u2265].*|#.*[!?]|(?i:b?lo[dq]|[lu]loq|bdl|bql|n\.?d\.?|oor.*)"
    r"|[-+~($\u20ac\u00a3'\u2013]*\s?\d[\d.,' ]*(e[-+]?\d+)?\s?[-%)*$\u20ac\u00a3]?|[-+]?\d+[.,]\d+\s?[^\d\s]{1,8}"
)


def parse_number(cell: str) -> float:
    """Return `cell` as a finite number, or else NaN."""
    try:
        value = float(cell)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def parse_numbers(cells: Iterable[str]) -> Floats:
    return np.array([parse_number(cell) for cell in cells], dtype=np.float64)


def make_label_key(cell: str) -> str | float:
    """Return a key that is equal for cells that differ only in case, whitespace or numeric notation (1 and 1.0)."""
    value = parse_number(cell)
    # Beyond 2**53 consecutive integers, such as barcodes, round to the same float.
    return value if abs(value) < 2**53 else " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def encode_labels(cells: Sequence[str], label_codes: Mapping[str, int], default_code: int) -> Ints:
    """Return the code of each cell: by exact match in `label_codes`, by a unique label key, or `default_code`."""
    codes: dict[str | float, set[int]] = {}
    for value, code in label_codes.items():
        codes.setdefault(make_label_key(value), set()).add(code)
    key_codes = {key: min(matches) for key, matches in codes.items() if len(matches) == 1}
    cell_codes = {cell: label_codes.get(cell, key_codes.get(make_label_key(cell), default_code)) for cell in set(cells)}
    return np.array([cell_codes[cell] for cell in cells], dtype=np.int64)


def encode_levels(cells: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """Return the sorted levels, numbers first, and the level index of each cell, or -1 if it is blank."""
    labels = {make_label_key(cell): cell for cell in sorted(set(cells) - {""}, reverse=True)}
    keys = sorted(labels, key=lambda key: (isinstance(key, str), key))
    names = tuple(labels[key].removesuffix(".0") if isinstance(key, float) else labels[key] for key in keys)
    return names, encode_labels(cells, {labels[key]: code for code, key in enumerate(keys)}, -1)


def format_value_counts(cells: Iterable[str], max_count: int = 12) -> str:
    """Format the `max_count` most frequent of `cells` with their counts, for a message."""
    counts = sorted(Counter(cells).items(), key=lambda item: (-item[1], item[0]))
    suffix = f", and {len(counts) - max_count} more" if len(counts) > max_count else ""
    return ", ".join(f"{cell[:60]!r} ({count})" for cell, count in counts[:max_count]) + suffix


def is_quantity(text: str) -> bool:
    """Return whether `text` denotes a quantity, such as "<LOD", "12%" or "1.5 mg", which must not become a level."""
    return bool(_QUANTITY_PATTERN.fullmatch(text))


def is_categorical(labels: Sequence[str]) -> bool:
    """Return whether `labels` has few levels that recur, unlike ids, dates and free text."""
    present_labels = [label for label in labels if label]
    return len(set(present_labels)) <= min(MAX_INFERRED_LEVELS, max(2, len(present_labels) * 2 // 3))


def find_level_variants(labels: Sequence[str]) -> list[str]:
    """Return the first levels that differ only in case, width, whitespace or a final period, such as "Aa" and "aa"."""
    variants = defaultdict(list)
    for level in sorted(set(labels) - {""}):
        variants[make_label_key(level.removesuffix("."))].append(level)
    return next((levels for levels in variants.values() if len(levels) > 1), [])


def encode_one_hot(column: str, labels: Sequence[str]) -> dict[str, Matrix]:
    """Return a 0/1 feature named `column=level` for each level, with NaN where the label is ""."""
    levels, codes = np.unique(np.array(labels, object), return_inverse=True)
    missing = levels[codes] == ""
    return {
        f"{column}={level}": np.where(missing, np.nan, codes == code).astype(np.float32)
        for code, level in enumerate(levels)
        if level
    }
