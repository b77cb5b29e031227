"""Find the columns that identify a sample: one id, subject and visit, or cell line and compound."""

import re
from dataclasses import dataclass

from omicfreeze.drafting.columns import Column
from omicfreeze.drafting.overlap import SampleIds
from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.readers.annotations import make_row_ids
from omicfreeze.readers.axes import ID_COLUMN_PATTERN, ROW_NUMBER_COLUMN
from omicfreeze.readers.long_tables import join_keys
from omicfreeze.readers.table import UNNAMED_FIRST_COLUMN
from omicfreeze.registry.identity_checks import MIN_KEY_LEVELS

COMPOUND_PATTERN = re.compile(r"(?i)drug|compound|cpd|inhibitor|agent|pert(urb|_)|treatment")
RESPONSE_PATTERN = re.compile(r"(?i)(?<![a-z])a[ua]c(?![a-z])|[iegl][ci]_?50|viabil|respon|sensitiv|lfc|fold.?change")

type Columns = dict[str, list[str]]


@dataclass(frozen=True)
class SampleKey:
    names: tuple[str, ...] = (ROW_NUMBER_COLUMN,)
    match_count: int = 0
    """The number of labels that it matches in the other tables."""
    condition: str = ""
    """The column, such as a compound, that tells apart the rows of an id with different measured values."""

    @property
    def value(self) -> str | list[str]:
        """The value of the protocol key `id`."""
        return list(self.names) if self.names[1:] else self.names[0]

    def make_ids(self, columns: Columns) -> list[str]:
        if self.names == (ROW_NUMBER_COLUMN,):
            return make_row_ids(len(next(iter(columns.values()))))
        return join_keys([columns[name] for name in self.names])

    def is_in_header(self, table: SurveyedTable) -> bool:
        return all(name.casefold() in map(str.casefold, table.header) for name in self.names)


def _count_matches(ids: list[str], tables: list[SurveyedTable]) -> int:
    sample_ids = SampleIds(ids)
    return sum(sample_ids.measure_overlap(table).count for table in tables)


def _count_pairs(first: list[str], second: list[str]) -> int:
    return len(set(zip(first, second, strict=True)))


def complete_key(key: SampleKey, columns: Columns, other_tables: list[SurveyedTable]) -> SampleKey:
    """If the ids of `key` repeat, add the column that tells their rows apart: to the key if `other_tables` have it."""
    ids = key.make_ids(columns)
    id_count = len(set(ids))
    pair_counts = {name: _count_pairs(ids, cells) for name, cells in columns.items() if name != UNNAMED_FIRST_COLUMN}
    varying = [Column(name, columns[name]) for name, count in pair_counts.items() if count > id_count]
    factors = [column for column in varying if len(column.counts) * 2 <= len(ids)]
    factors.sort(key=lambda column: (-pair_counts[column.name], column.is_numeric))
    for factor in factors:
        composite = SampleKey((*key.names, factor.name), key.match_count)
        if pair_counts[factor.name] >= 0.95 * len(ids) and (
            any(map(composite.is_in_header, other_tables)) or _count_matches(composite.make_ids(columns), other_tables)
        ):
            return composite
    compounds = [column for column in factors if COMPOUND_PATTERN.search(column.name)]
    for factor in (compounds or factors)[:1]:
        outcomes = (x for x in varying if x.is_numeric or RESPONSE_PATTERN.search(x.name))
        if any(_count_pairs(factor.cells, x.cells) > len(factor.counts) for x in outcomes):
            return SampleKey(key.names, key.match_count, factor.name)
    return key


def find_sample_key(columns: Columns, table: SurveyedTable, other_tables: list[SurveyedTable]) -> SampleKey:
    """Return the key among the `columns` of `table` that matches the most labels of `other_tables`."""
    scores = {}
    for index, (name, cells) in enumerate(columns.items()):
        distinct_count = len(set(cells) - {""})
        is_candidate = (index == 0 and len(columns) > 1) or name in table.text_columns or ID_COLUMN_PATTERN.search(name)
        is_mostly_unique = distinct_count * 2 > len(cells)
        if is_candidate and (is_mostly_unique or distinct_count >= MIN_KEY_LEVELS):
            match_count = _count_matches(cells, other_tables)
            if match_count or is_mostly_unique:
                scores[name] = (match_count, distinct_count, name != UNNAMED_FIRST_COLUMN, "sample" in name.lower())
    if not scores:
        return SampleKey()
    name = max(scores, key=scores.__getitem__)
    return complete_key(SampleKey((name,), scores[name][0]), columns, other_tables)
