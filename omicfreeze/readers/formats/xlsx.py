"""Read workbooks: xlsx, and also xls and ods."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from omicfreeze.errors import make_input_error, suggest_closest
from omicfreeze.readers import archives, limits, workbooks
from omicfreeze.readers.cells import detect_decimal_mark, format_cell
from omicfreeze.readers.sheets import CELL_DELIMITER, Sheet
from omicfreeze.readers.table import Reader, TableEntry
from omicfreeze.readers.unsupported import make_unsupported_error
from omicfreeze.schemas.file_formats import DecimalMark, Dialect


@dataclass(frozen=True)
class _Workbook:
    content: CalamineWorkbook
    xlsx_archive: zipfile.ZipFile | None
    size_limit: limits.Limit
    file_name: str

    def load_sheet(self, name: str) -> CalamineSheet:
        if self.xlsx_archive:
            workbooks.check_sheet_extent(self.xlsx_archive, name, self.size_limit, self.file_name)
        sheet = self.content.get_sheet_by_name(name, load_merged_cells=False)
        last_row, last_column = sheet.end or (0, 0)
        workbooks.check_extent(last_row + 1, last_column + 1, self.size_limit, self.file_name)
        return sheet


@contextmanager
def _open_workbook(path: Path, file_name: str, dialect: Dialect) -> Iterator[_Workbook]:
    size_limit, xlsx_archive = limits.get_expansion_limit(path, dialect), None
    with ExitStack() as stack:
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(archives.open_archive(path, file_name))
            for limit in (limits.WORKBOOK, size_limit):
                limit.check_count(sum(member.file_size for member in archive.infolist()), file_name)
            if "content.xml" in archive.namelist():
                workbooks.check_ods_extent(archive, size_limit, file_name)
            xlsx_archive = archive if "xl/workbook.xml" in archive.namelist() else None
        try:
            content = CalamineWorkbook.from_filelike(stack.enter_context(path.open("rb")))
            yield _Workbook(content, xlsx_archive, size_limit, file_name)
        except PasswordError:
            raise make_unsupported_error("a workbook with a password", "Save it without one", file_name) from None
        except (CalamineError, ParseError, OSError, KeyError, ValueError) as error:
            message = (
                f"is not a workbook that can be read ({error}). If it has a password, save it without one. "
                "If it is an archive within an archive, unpack it. If it is truncated, copy it again."
            )
            raise make_input_error("file.damaged", message, file_name) from None


def _find_data_sheets(workbook: _Workbook) -> list[str]:
    """Return the names of the visible worksheets. Of several, return those with at least two rows and columns."""
    names = [
        sheet.name
        for sheet in workbook.content.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(names) == 1:
        return names
    return [sheet.name for sheet in map(workbook.load_sheet, names) if min(sheet.height, sheet.width) > 1]


def _list_tables(path: Path, file_name: str, dialect: Dialect) -> list[TableEntry]:
    with _open_workbook(path, file_name, dialect) as workbook:
        names = _find_data_sheets(workbook)
    return [TableEntry({"sheet": name}, name) for name in names] if len(names) > 1 else [TableEntry()]


def _format_cell(cell: object, decimal: DecimalMark) -> str:
    return cell.value if isinstance(cell, CellError) else format_cell(cell, decimal).replace(CELL_DELIMITER, "")


def _open_table(path: Path, file_name: str, dialect: Dialect) -> Sheet:
    with _open_workbook(path, file_name, dialect) as workbook:
        names = workbook.content.sheet_names
        matches = _find_data_sheets(workbook) if dialect.sheet is None else [n for n in names if n == dialect.sheet]
        if len(matches) != 1:
            message = f"has the sheets {', '.join(map(repr, names))}. Set `sheet` to the one to read."
            raise make_input_error("table.sheet", message + suggest_closest(dialect.sheet or "", names), file_name)
        is_strict = dialect.reader_version != 1
        cells = workbook.load_sheet(matches[0]).to_python(skip_empty_area=False, preserve_errors=is_strict)
        if workbook.xlsx_archive and is_strict:
            workbooks.check_formulas(workbook.xlsx_archive, matches[0], file_name)
    # Only numbers that are stored as text have a decimal mark.
    text_cells = (cell for row in cells for cell in row if cell and isinstance(cell, str))
    decimal = dialect.decimal or detect_decimal_mark(text_cells, file_name, should_assume_point=lambda: True) or "."
    rows = [CELL_DELIMITER.join([_format_cell(cell, decimal) for cell in row]) for row in cells]
    resolved = Dialect(format="xlsx", decimal=decimal, header_line=dialect.header_line, sheet=matches[0])
    return Sheet(lambda: enumerate(rows, 1), file_name, resolved)


READER = Reader(
    open_table=_open_table, suffixes=(".xlsx", ".zip"), magic=rb"PK\x03\x04|\xd0\xcf\x11\xe0", list_tables=_list_tables
)
