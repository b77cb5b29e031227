"""Propose roles for the columns of a sample table: group, batch or filter."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from omicfreeze.arrays import Floats
from omicfreeze.readers.axes import ID_COLUMN_PATTERN
from omicfreeze.readers.cells import is_missing_number, is_number
from omicfreeze.readers.labels import make_label_key, parse_numbers
from omicfreeze.readers.table import UNNAMED_FIRST_COLUMN
from omicfreeze.registry.identity_checks import MIN_KEY_LEVELS, is_id_name
from omicfreeze.registry.markers import GDC_MARKER

MAX_CLASSES = 10

SUBJECT_PATTERN = re.compile(
    r"(?i)subject|patient|participant|donor|individual|person|family|mouse|animal|litter|host|twin|cell.?line"
)
BATCH_PATTERN = re.compile(
    r"(?i)batch|plate(?!let)|plex|flowcell|cent(er|re)|source.site|(^|[\W_])(site|run|lane|chip|lab)$"
)
_SUBJECT_ATTRIBUTE = re.compile(r"(?i)(^|[\W_])(age|sex|gender|status|type|history|group|weight|race)($|[\W_])")
_GROUP_NAME = re.compile(r"(?i)(group|cluster|pair|household|cage)s?")
_FILTER_NAME = re.compile(r"(?i)tumou?r.normal|sample.type|tissue|exclu|(^|[\W_])qc($|[\W_])")
NUMBERED_LEVEL = re.compile(r"\D*\d{2,}.*|[A-Za-z]\d+")


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]

    @cached_property
    def counts(self) -> Counter[str]:
        """The count of each level. `Ill` and `ill` are one level, as in an outcome column."""
        counts = Counter(sorted(filter(None, self.cells)))
        canonical_levels = {make_label_key(level): level for level in sorted(counts, key=counts.__getitem__)}
        return Counter(sorted(canonical_levels[make_label_key(level)] for level in counts.elements()))

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(is_number, self.counts))

    @cached_property
    def numbers(self) -> Floats | None:
        """The values, with NaN for missing cells, or None if the column holds text."""
        is_numeric = all(is_number(x) or is_missing_number(x) or x == GDC_MARKER for x in self.counts)
        return parse_numbers(self.cells) if is_numeric else None

    @property
    def level_summary(self) -> str:
        blank_count = len(self.cells) - self.counts.total()
        counts = [*self.counts.items(), *[("blank", blank_count)] * (blank_count > 0)]
        return ", ".join(f"{level} ({count})" for level, count in counts)


class ColumnRoles:
    def __init__(self, cells: Mapping[str, list[str]], id_column: str, ids: list[str]) -> None:
        self._ids = ids
        self.columns = {name: Column(name, values) for name, values in cells.items()}
        columns = [
            column
            for name, column in self.columns.items()
            if name not in (id_column, UNNAMED_FIRST_COLUMN) and len(column.counts) > 1
        ]
        self.groups = list(filter(self._is_group, columns))
        self.groups.sort(key=lambda column: not SUBJECT_PATTERN.search(column.name))
        self.identifiers = {
            *ids,
            *(level for column in self.groups if not column.is_numeric for level in column.counts),
        }
        # A protocol is published, so it must not contain the values of a column that may identify participants.
        self.publishable = [
            column
            for column in columns
            if column not in self.groups
            and not ID_COLUMN_PATTERN.search(column.name)
            and (column.is_numeric or self.identifiers.isdisjoint(column.counts))
        ]

    def _is_group(self, column: Column) -> bool:
        level_count, filled_count = len(column.counts), column.counts.total()
        if filled_count < 0.9 * len(self._ids) or level_count < 3 or BATCH_PATTERN.search(column.name):
            return False
        if SUBJECT_PATTERN.search(column.name) and not _SUBJECT_ATTRIBUTE.search(column.name):
            return True
        if _GROUP_NAME.fullmatch(column.name) and level_count > MAX_CLASSES:
            return True
        is_id = bool(ID_COLUMN_PATTERN.search(column.name))
        is_id |= is_id_name(column.name) and level_count >= MIN_KEY_LEVELS and not any("." in x for x in column.counts)
        if level_count == filled_count or (column.is_numeric and not is_id):
            return False
        is_numbered = all(NUMBERED_LEVEL.fullmatch(level) for level in column.counts)
        is_id_substring = all(cell in sample_id for cell, sample_id in zip(column.cells, self._ids, strict=True))
        return is_id or (is_numbered and (is_id_substring or level_count > MAX_CLASSES))

    def find_batches(self) -> list[Column]:
        return [
            column
            for column in self.publishable
            if BATCH_PATTERN.search(column.name) and len(column.counts) * 2 <= len(self._ids)
        ]

    def find_filters(self) -> list[Column]:
        return [
            column
            for column in self.publishable
            if _FILTER_NAME.search(column.name) and len(column.counts) <= 4 and not column.is_numeric
        ]
