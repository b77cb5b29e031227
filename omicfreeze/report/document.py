"""The document model of the report. All text is escaped by the template; only `Panel.svg` is markup."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from omicfreeze.store.layout import encode_file_stem

_NUMBER = re.compile(
    r"[<>+\N{MINUS SIGN}]? ?\d[\d.,]*(%|e[-+\N{MINUS SIGN}]|\s|$)|(\N{EN DASH}|failed|not estimable)?$"
)


@dataclass(frozen=True)
class Link:
    """A link to the section whose id is `section`."""

    text: str
    section: str


@dataclass(frozen=True)
class Table:
    """A table. If `collapsed`, it is closed on screen until clicked, and open in print."""

    kind: ClassVar[str] = "table"
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    note: str = ""
    collapsed: bool = False

    @property
    def text_rows(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else cell.text for cell in row] for row in self.rows]

    @property
    def numeric_columns(self) -> list[bool]:
        """Whether each column contains only short numbers, which are right-aligned and not wrapped."""
        return [
            index > 0 and all(isinstance(cell, str) and len(cell) < 40 and _NUMBER.match(cell) for cell in column)
            for index, column in enumerate(zip(*self.rows, strict=True))
        ]


@dataclass(frozen=True, kw_only=True)
class FilterableTable(Table):
    """A table with filter controls. `listed` has, for each row, the (approach, study) indices that list it."""

    kind: ClassVar[str] = "comparison"
    approaches: Sequence[str]
    studies: Sequence[str]
    listed: Sequence[Sequence[tuple[int, int]]]


@dataclass(frozen=True)
class SortableTable(Table):
    """A table that can be searched, and sorted by the first line of any column."""

    kind: ClassVar[str] = "overview"


@dataclass(frozen=True)
class Panel:
    """One SVG document. `subject` is a fixed identifier, and `cohort` a user-supplied name that needs encoding."""

    subject: str
    svg: str
    cohort: str = ""

    @property
    def file(self) -> str:
        return f"{encode_file_stem(self.cohort)}.{self.subject}.svg" if self.cohort else f"{self.subject}.svg"

    @property
    def base64(self) -> str:
        return b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Figure:
    """A figure. `square` panels are small and placed side by side; other panels span the page."""

    kind: ClassVar[str] = "figure"
    title: str
    caption: str
    panels: Sequence[Panel]
    square: bool = False


@dataclass(frozen=True)
class Passage:
    """Text to copy, which a single click selects."""

    kind: ClassVar[str] = "passage"
    text: str


type Block = str | Table | Figure | Passage


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block] = ()
    parts: Sequence[Section] = ()
    group: str = ""
    """The heading under which the table of contents lists it."""
    is_on_demand: bool = False
    """Whether it is hidden on screen until a link selects it or one of its parts."""

    def iter_panels(self) -> Iterator[Panel]:
        for block in self.blocks:
            if isinstance(block, Figure):
                yield from block.panels
        for part in self.parts:
            yield from part.iter_panels()


def drop_empty_blocks(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if (block.rows if isinstance(block, Table) else block)]
