"""Build a cohort from one table that holds both the outcome and the measurements."""

import re
from collections import Counter
from collections.abc import Collection
from functools import partial

import numpy as np

from omicfreeze.drafting.cohorts import DraftCohort, attach_tables
from omicfreeze.drafting.columns import SUBJECT_PATTERN
from omicfreeze.drafting.layers import MIN_OMICS_FEATURES, Setting, draft_file_layer, draft_layer
from omicfreeze.drafting.sample_keys import Columns, SampleKey, complete_key
from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.errors import InputError
from omicfreeze.readers.axes import ID_COLUMN_PATTERN
from omicfreeze.readers.grid import Grid, read_grid
from omicfreeze.readers.labels import is_quantity
from omicfreeze.readers.matrices import build_matrix
from omicfreeze.readers.non_measurements import is_clinical_name
from omicfreeze.readers.table import UNNAMED_FIRST_COLUMN
from omicfreeze.registry.identity_checks import MIN_KEY_LEVELS, is_id_name
from omicfreeze.schemas.layers import Layer

_AFFIX_PATTERNS = {
    "prefix": re.compile(r"^[A-Za-z][A-Za-z0-9]*(__|[_:.|-])"),
    "suffix": re.compile(r"[_:.|][A-Za-z][A-Za-z0-9]*$"),
}
_ROLE_NAME = re.compile(r"(?i)y|target|respon(se|der)|disease|condition|case|(sub|pheno)?type|treatment|os(.time)?")
_MAX_AFFIXES, _MIN_AFFIXED_FRACTION = 12, 0.8


def find_affixes(names: list[str]) -> list[tuple[str, str]]:
    """Return the layer key (`prefix` or `suffix`) and the value of each of a few affixes that cover most `names`."""
    for key, pattern in _AFFIX_PATTERNS.items():
        counts = Counter(match[0] for match in map(pattern.search, names) if match)
        affixes = [affix for affix, count in counts.items() if count > 1]
        if len(affixes) == 1 and affixes[0].endswith("-"):  # As in `miR-21`, whose layer also has `let-7a`.
            continue
        if 0 < len(affixes) <= _MAX_AFFIXES and sum(map(counts.__getitem__, affixes)) >= _MIN_AFFIXED_FRACTION * len(
            names
        ):
            return [(key, affix) for affix in affixes]
    return []


def _has_affix(name: str, key: str, affix: str) -> bool:
    return name.startswith(affix) if key == "prefix" else name.endswith(affix)


def _is_annotation_name(name: str) -> bool:
    is_id = name == UNNAMED_FIRST_COLUMN or ID_COLUMN_PATTERN.search(name)
    return bool(is_id or is_clinical_name(name) or _ROLE_NAME.fullmatch(name))


def _find_annotations(grid: Grid) -> set[str]:
    """Return the columns of text or with a clinical name. If there is none, return a minority of 0/1 columns."""
    names = grid.table.columns
    # A column that also has a number or a quantity is left for `check` to reject.
    annotations = set(filter(_is_annotation_name, names)) | {
        names[column]
        for column in grid.find_text_columns()[:1000].tolist()
        if np.isnan(grid.numbers[:, column]).all() and not any(map(is_quantity, set(grid.get_labels(column))))
    }
    if annotations:
        return annotations
    indicators = np.flatnonzero(((grid.numbers == 0) | (grid.numbers == 1)).all(axis=0))
    return {names[column] for column in indicators if len(indicators) * 2 < len(names)}


def _find_key(columns: Columns, text_columns: Collection[str], row_hashes: list[int]) -> SampleKey:
    """Return the id column with the fewest values, among those whose repeated rows have equal measurements."""
    counts = {}
    for name, cells in columns.items():
        count, is_id = len(set(cells)), bool(ID_COLUMN_PATTERN.search(name) or SUBJECT_PATTERN.search(name))
        is_unique = count == len(cells) and (is_id or name in text_columns or name == UNNAMED_FIRST_COLUMN)
        if is_unique or (is_id and MIN_KEY_LEVELS <= count == len(set(zip(cells, row_hashes, strict=True)))):
            counts[name] = (count, name == UNNAMED_FIRST_COLUMN)
    return SampleKey((min(counts, key=counts.__getitem__),)) if counts else SampleKey()


def _draft_from_class_rows(table: SurveyedTable, requested: Collection[str]) -> DraftCohort:
    """Return the cohort of a `table` with one column per sample, and rows of text above the measurements."""
    row_names = next(iter(table.preview.values()))
    names = [x for x in row_names if x in table.text_rows or _is_annotation_name(x) or x.casefold() in requested]
    samples = table.transpose(names)
    cohort = DraftCohort(samples, SampleKey((samples.header[0],)), samples.preview, used_tables={table})
    cohort.layers.append(draft_file_layer(table, cohort.ids, None, (), names))
    return cohort


def draft_from_wide_table(
    table: SurveyedTable, tables: list[SurveyedTable], requested: Collection[str]
) -> DraftCohort | None:
    """Return the cohort of `table`, with the other `tables` that match it. `requested` columns are annotations."""
    if table.text_rows:
        return attach_tables(_draft_from_class_rows(table, requested), tables)
    try:
        grid = read_grid(table.open_as(Layer))
    except InputError:
        return None
    header = [name for name in dict.fromkeys(table.header) if name]
    annotations = _find_annotations(grid) | {name for name in header if name.casefold() in requested}
    if affixes := find_affixes([name for name in header if name not in annotations]):
        annotations |= {name for name in header if not any(_has_affix(name, *affix) for affix in affixes)}
    if not 0 < len(annotations & set(header)) < len(header):
        return None
    columns = {name: cells for name, cells in table.read_columns([*annotations]).items() if name in annotations}
    is_feature = np.array([name not in annotations for name in table.header])
    key = _find_key(columns, table.text_columns, [hash(row[is_feature].tobytes()) for row in grid.numbers])
    other_tables = [other for other in tables if other is not table and other.preview]
    if key == SampleKey():
        keys = (complete_key(SampleKey((x,)), columns, other_tables) for x in columns if is_id_name(x))
        key = next((composite for composite in keys if composite.names[1:]), key)
    else:
        key = complete_key(key, columns, other_tables)
    if not columns.keys() - {*key.names, UNNAMED_FIRST_COLUMN}:
        return None
    cohort = attach_tables(DraftCohort(table, key, columns), tables)
    if cohort.layers and not affixes and is_feature.sum() < MIN_OMICS_FEATURES:  # It is only the sample table.
        cohort.columns |= table.read_columns()
        return cohort
    for index, affix in enumerate(affixes or [("prefix", "")]):
        settings: dict[str, Setting] = {"id": (key.value, ""), **({affix[0]: (affix[1], "")} if affix[1] else {})}
        if ignored := [
            x for x in header if x in annotations - {*key.names, UNNAMED_FIRST_COLUMN} and _has_affix(x, *affix)
        ]:
            settings["ignore"] = (ignored, "these describe the samples")
        name = affix[1].strip("_:.|-") or table.stem
        cohort.layers.insert(
            index, draft_layer(name, table, partial(build_matrix, grid), cohort.ids, settings, keep_matrix=True)
        )
        if key.condition:  # Without `id`, the sample table's own rows match by position, and are not a long table.
            del cohort.layers[index].read_settings["id"]
    return cohort
