"""List the tables in a directory, with a preview of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from omicfreeze.errors import Finding, InputError, make_input_error
from omicfreeze.readers import archives, cells, files, formats
from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.axes import ID_COLUMN_PATTERN
from omicfreeze.readers.table import Table
from omicfreeze.schemas.input_files import Source
from omicfreeze.schemas.layers import Layer
from omicfreeze.store import layout

MAX_FILES = 2000
MAX_DEPTH = 3

_OUTPUT_DIRECTORIES = {*layout.STAGE_DIRECTORIES, layout.HISTORY_DIRECTORY, layout.SMOKE_DIRECTORY}
_NON_DATA_PREFIX = re.compile(r"(?i)licen[cs]e|readme|~\$")
_NON_DATA_SUFFIX = re.compile(
    r"(?i)\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|svg|py|r|rmd|ipynb|sh|toml|ya?ml|jsonl?|log|gmt)$"
)
_CBIOPORTAL_AUXILIARY = re.compile(r"(?i)^(meta_|cases_|data_(timeline|sv|gene_panel|resource))|^data_.*zscores")
_SUFFIXES = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{1,6})?(\.(gz|bz2|xz|zst|zip))?$")
_PREVIEW_ROWS, _PREVIEW_FIRST_COLUMNS, _PREVIEW_LAST_COLUMNS = 200, 200, 20
_MIN_TRANSPOSED_SAMPLES, _MAX_TYPED_COLUMNS = 5, 40


@dataclass(eq=False)
class SurveyedTable:
    """A file, or one of the tables in it: a sheet, a modality, or its sample annotations."""

    path: Path
    keys: dict[str, object]
    """The protocol keys that select it."""
    stem: str
    is_annotation: bool | None = None
    """As in `TableEntry`."""
    header: list[str] = field(default_factory=list)
    preview: dict[str, list[str]] = field(default_factory=dict)
    """The first rows of its first and last columns, by column name."""
    finding: Finding | None = None
    """Why it cannot be read."""

    @property
    def title(self) -> str:
        return ", ".join(str(value) for key, value in self.keys.items() if key not in ("header_line", "orientation"))

    @cached_property
    def text_rows(self) -> list[str]:
        """The names of the previewed rows of text, if the others are numeric: then the columns are samples."""
        names, *columns = list(self.preview.values())[:_MAX_TYPED_COLUMNS] or [[]]
        if len(columns) < _MIN_TRANSPOSED_SAMPLES:
            return []
        rows = [[cell for cell in row if not cells.is_missing_number(cell)] for row in zip(*columns, strict=True)]
        fractions = {
            name: sum(map(cells.is_number, row)) / len(row)
            for name, row in zip(names, rows, strict=True)
            if len(row) * 2 > len(columns)
        }
        text_rows = [name for name, fraction in fractions.items() if fraction < 0.1]
        numeric_count = sum(fraction > 0.9 for fraction in fractions.values())
        return text_rows if numeric_count and numeric_count + len(text_rows) >= 0.8 * len(fractions) else []

    def transpose(self, names: list[str] | None = None) -> SurveyedTable:
        """Return the sample table that the header and the rows `names` (default: all) form."""
        table = SurveyedTable(self.path, self.keys | {"orientation": "features_in_rows"}, self.stem, True)
        table.preview = table.read_columns(names)
        table.header = list(table.preview)
        return table

    @cached_property
    def text_columns(self) -> list[str]:
        def is_text(column: list[str]) -> bool:
            present_cells = [cell for cell in column[:30] if not cells.is_missing_number(cell)]
            return sum(map(cells.is_number, present_cells)) * 2 < len(present_cells)

        return [name for name, column in self.preview.items() if is_text(column)]

    @cached_property
    def row_labels(self) -> list[list[str]]:
        """The previewed columns that could hold ids."""
        return [
            column
            for index, (name, column) in enumerate(self.preview.items())
            if index == 0 or name in self.text_columns or ID_COLUMN_PATTERN.search(name)
        ]

    def open_as(self, schema: type[Source]) -> Table:
        return formats.open_table(self.path, self.title, schema.model_validate(self.keys))

    def read_columns(self, names: list[str] | None = None) -> dict[str, list[str]]:
        annotations = read_annotations(self.path, self.title, Source.model_validate(self.keys), columns=names)
        return {str(name): column.tolist() for name, column in annotations.table.items()}

    def load_preview(self) -> None:
        table = self.open_as(Source if self.is_annotation else Layer)
        self.header = table.columns
        indices = np.arange(1 if table.orientation == "samples_in_rows" else len(table.columns))
        indices = np.union1d(indices[:_PREVIEW_FIRST_COLUMNS], indices[-_PREVIEW_LAST_COLUMNS:])
        for block in islice(table.iter_blocks(indices), 1):
            labels = [cells.normalize_label(cell) for cell in block.cells[: _PREVIEW_ROWS * len(indices)].to_pylist()]
            self.preview = {self.header[index]: labels[i :: len(indices)] for i, index in enumerate(indices)}


def _survey_file(path: Path, relative_path: str, stem: str) -> list[SurveyedTable]:
    try:
        entries = formats.list_tables(path, relative_path)
    except InputError as error:
        if error.findings[0].code != "table.header":
            raise
        table = SurveyedTable(path, {"path": relative_path, "header_line": 0}, stem)
        table.load_preview()
        first_row = [column[0] for column in table.preview.values()]
        if len(set(first_row)) == len(first_row) > 1 and all(map(str.isdecimal, first_row)):
            raise  # Distinct whole numbers could be ids in a header.
        return [table]
    tables = []
    for entry in entries:
        table = SurveyedTable(path, {"path": relative_path, **entry.keys}, entry.name or stem, entry.is_annotation)
        table.load_preview()
        row_count = len(next(iter(table.preview.values()), ()))
        is_transposed = table.is_annotation is None and len(table.text_rows) * 4 >= row_count > 0
        tables.append(table.transpose() if is_transposed else table)
    return tables


def _list_unread_members(path: Path, relative_path: str, tables: list[SurveyedTable]) -> list[str]:
    head, is_compressed = files.read_head_bytes(path, relative_path)
    members = None if is_compressed else archives.list_members(path, relative_path, head)
    read_members = {table.keys.get("member") for table in tables}
    return [] if None in read_members else [member for member in members or () if member not in read_members]


def _iter_paths(directory: Path, depth: int = 0) -> Iterator[Path]:
    """Yield the entries under `directory`, except hidden ones and a study's outputs. Descend `MAX_DEPTH` levels."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "__")) or (depth == 0 and path.name in _OUTPUT_DIRECTORIES):
            continue
        if path.is_dir() and depth < MAX_DEPTH:
            yield from _iter_paths(path, depth + 1)
        else:
            yield path


def survey_directory(directory: Path) -> tuple[list[SurveyedTable], dict[str, str]]:
    """Return the tables, including unreadable data files, and the reason for skipping each other file by its path."""
    paths = list(islice(_iter_paths(directory), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        message = f"contains more than {MAX_FILES:,} files. Pass `init` a directory with only the study's tables."
        raise make_input_error("draft.too_many_files", message, str(directory))
    cbioportal_directories = {path.parent for path in paths if path.name.startswith("data_clinical")}
    data_suffixes = (".gz", ".zip", *(x for reader in formats.load_readers().values() for x in reader.suffixes))
    tables: list[SurveyedTable] = []
    skip_reasons: dict[str, str] = {}
    for path in paths:
        relative_path, stem = path.relative_to(directory).as_posix(), _SUFFIXES.sub("", path.name, 1)
        has_data_suffix = path.name.lower().endswith(data_suffixes)
        if relative_path != (printable_path := relative_path.encode(errors="replace").decode()):
            skip_reasons[printable_path] = "rename it, since its name is not Unicode"
        elif not path.is_file():
            reason = f"a directory more than {MAX_DEPTH} levels deep" if path.is_dir() else "not a regular file"
            skip_reasons[relative_path] = reason
        elif _NON_DATA_PREFIX.match(path.name) or (_NON_DATA_SUFFIX.search(path.name) and not has_data_suffix):
            skip_reasons[relative_path] = "not a table"
        elif cbioportal_directories & {*path.parents} and _CBIOPORTAL_AUXILIARY.search(path.name):
            skip_reasons[relative_path] = "a cBioPortal file that is no matrix of its own"
        else:
            try:
                file_tables = _survey_file(path, relative_path, stem)
            except InputError as error:
                finding = error.findings[0]
                if finding.code == "file.unsupported":
                    skip_reasons[relative_path] = f"it {finding.message.rstrip('.')}"
                elif has_data_suffix or finding.code in ("file.lfs_pointer", "file.html"):
                    tables.append(SurveyedTable(path, {"path": relative_path}, stem, finding=finding))
                else:
                    skip_reasons[relative_path] = f"not readable as a table ({finding.code})"
                continue
            tables += file_tables
            for member in _list_unread_members(path, relative_path, file_tables):
                skip_reasons[f"{relative_path}, {member}"] = "not readable as a table"
    return tables, skip_reasons
