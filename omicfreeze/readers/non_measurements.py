"""Detect features that are not measurements: row numbers, ids, totals, counters of tools, and clinical variables."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from omicfreeze.arrays import Bools, Matrix
from omicfreeze.readers.axes import ID_COLUMN_PATTERN
from omicfreeze.readers.matrices import LayerTable

_TOOL_OUTPUT_NAME = re.compile(
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"  # HTSeq
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"  # STAR
    r"|(REV|CON)__.*"  # MaxQuant's decoys and contaminants
    r"|num(Otus|ASVs)"  # mothur
)
_ROW_NUMBER_NAME = re.compile(r"X(\.\d)?|\.\.\.\d+|Unnamed: [\d.]+|level_0|N[or]\.?|#|(?i:index|row)")
_MAX_CATEGORY_CODES = 5
_SAMPLE_TERM = re.compile(r"(?i)sample|subject|patient|participant|specimen|donor|record|study")
_SUMMARY_NAME = re.compile(
    r"(?i)(grand|row|col)?.?(total|sum|mean|average)s?(.?(reads|counts?|abundance|intensity))?:?"
)
_CLINICAL_WORDS = frozenset(
    "age sex gender female male bmi weight height race ethnicity smoker smoking stage grade diagnosis outcome label "  # noqa: SIM905
    "class group status survival censorship censored event death dead days months years time timepoint visit batch "
    "plate site center centre order train test fold split education size rin pmi".split()
)
_MODIFIER_WORDS = frozenset(
    "is at of to in since patient subject sample clinical disease tumor tumour baseline overall vital follow up "  # noqa: SIM905
    "followup run injection number no code kg cm yrs os pfs".split()
)
_WORD = re.compile(r"[A-Z]?[a-z\d]+|[A-Z\d]+(?![a-z])")
_CONCENTRATION_UNIT = re.compile(r"[\[(]\w{0,2}(g|mol|U)/\w?[lL][\])]")
_MIN_OMICS_FEATURES, _MAX_CLINICAL_FRACTION = 10, 0.25
_MAX_ATYPICAL_COUNT, _SAMPLED_ROW_COUNT = 20, 100
_DIGITS = re.compile(r"\d+")


def is_clinical_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if words[-1:] in (["score"], ["status"]) or _CONCENTRATION_UNIT.search(name):
        return True
    return not _CLINICAL_WORDS.isdisjoint(words) and all(w in _CLINICAL_WORDS or w in _MODIFIER_WORDS for w in words)


def find_clinical_variables(layer: LayerTable, design_columns: Collection[str] = ()) -> tuple[str, ...]:
    """Return the features that are named like clinical variables, if they are a small minority of `layer`.

    `design_columns` are those in the layer's own file. If one starts with a symbol, as in `_class`, the symbol marks
    the other clinical columns too.
    """
    variables = {layer.categories.get(feature, feature) for feature in layer.features}
    symbols = tuple({name[0] for name in design_columns if name[0] in "_.*$~"})
    matches: set[str] = set()
    for candidates in (set(filter(is_clinical_name, variables)), {x for x in variables if x.startswith(symbols)}):
        if len(candidates) <= _MAX_CLINICAL_FRACTION * len(variables):
            matches |= candidates
    if len(variables) - len(matches) < _MIN_OMICS_FEATURES:
        return ()
    return tuple(feature for feature in layer.features if layer.categories.get(feature, feature) in matches)


def find_atypical_features(layer: LayerTable, is_measurement: Bools) -> tuple[list[str], list[str]]:
    """Return the few features that hold integers among continuous ones, and those outside the others' naming scheme.

    Either may be a clinical variable, whatever its name.
    """
    columns = np.flatnonzero(is_measurement & layer.mask_other_features(layer.categories))
    names = np.array(layer.features, object)[columns]
    values = layer.values[np.ix_(np.arange(0, len(layer.values), len(layer.values) // _SAMPLED_ROW_COUNT + 1), columns)]
    is_continuous = (np.floor(values) < values).any(axis=0)
    # A feature that is nearly always zero is a whole number by accident.
    is_frequent = (np.abs(values) > 0).sum(axis=0) >= max(5, 0.1 * len(values))
    is_integer = ~is_continuous & is_frequent & (np.fmin.reduce(values) < np.fmax.reduce(values))
    # So are large intensities, which are often rounded.
    is_integer &= np.fmax.reduce(np.abs(values)) < 10_000
    schemes = [_DIGITS.sub("0", name) for name in names]
    common = max(counts := Counter(schemes), key=counts.__getitem__, default="")
    is_common = np.array([scheme == common for scheme in schemes], bool)

    def select_minority(is_atypical: Bools, is_typical: Bools) -> list[str]:
        max_count = min(_MAX_ATYPICAL_COUNT, _MAX_CLINICAL_FRACTION * len(names))
        is_minority = is_atypical.sum() <= max_count and is_typical.sum() >= (1 - _MAX_CLINICAL_FRACTION) * len(names)
        return list(names[is_atypical]) if is_minority else []

    return select_minority(is_integer, is_continuous), select_minority(~is_common, is_common)


def find_summary_names(features: Collection[str]) -> list[str]:
    """Return the `features` that are named like a total or a mean."""
    return list(filter(_SUMMARY_NAME.fullmatch, features))


def find_non_measurements(layer: LayerTable) -> tuple[str, ...]:
    """Return the non-measurements of `layer`, detected by name and, where the name is ambiguous, by values too."""
    is_excluded = np.array(
        [_is_index_or_tool_output(name, layer.values[:, index]) for index, name in enumerate(layer.features)]
    )
    summary_indices = [index for index, name in enumerate(layer.features) if _SUMMARY_NAME.fullmatch(name)]
    is_feature = ~is_excluded
    is_feature[summary_indices] = False
    if summary_indices and is_feature.sum() > 1:
        is_observed = is_feature & ~np.isnan(layer.values)
        total = layer.values.sum(axis=1, where=is_observed, dtype=np.float64)
        mean = total / np.maximum(is_observed.sum(axis=1), 1)
        for index in summary_indices:
            column = np.nan_to_num(layer.values[:, index])
            is_excluded[index] = any(
                np.allclose(column, summary, rtol=0, atol=0.01 * np.abs(summary).max()) for summary in (total, mean)
            )
    return tuple(layer.features[index] for index in np.flatnonzero(is_excluded))


def _is_index_or_tool_output(name: str, values: Matrix) -> bool:
    if _ROW_NUMBER_NAME.fullmatch(name):
        is_sequence = (np.diff(values) > 0).all() or len(set(values)) == len(values) >= values.max()
        return bool(is_sequence and (values % 1 == 0).all())
    if ID_COLUMN_PATTERN.search(name) and (len(_WORD.findall(name)) <= 2 or _SAMPLE_TERM.search(name)):
        return not ((values % 1 > 0) | (values < 0)).any() and len(np.unique(values)) > _MAX_CATEGORY_CODES
    return bool(_TOOL_OUTPUT_NAME.fullmatch(name))
