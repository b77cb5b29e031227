"""Inspect the XML of a workbook before it is loaded, because a sheet is allocated as a dense array."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

from omicfreeze.errors import make_input_error
from omicfreeze.readers import limits
from omicfreeze.readers.table import format_examples

_BYTES_PER_CELL = 40
_CHUNK_SIZE = 1 << 23
_CELL_END = re.compile(rb"</(?:\w+:)?c>")
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*+(?<!/)>(?!</)""")
_SHARED_STRING_CELL = re.compile(rb't="s"[^<>]*+><(?:\w+:)?v>(\d{1,9})<')
_SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si ?/>")
_FORMULA_START = re.compile(rb"[<:]f[ >/]")
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*+)>\s*<(?:\w+:)?f\b[^<>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*(?:<(?:\w+:)?v\b[^<>]*+>([^<]*+))?"
)
_CELL_ADDRESS = re.compile(rb"""\br=["'](\w+)""")
_ODS_ELEMENT = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[ />])([^<>]*+)>")
_ODS_REPEAT_COUNT = re.compile(rb'-repeated="(\d{1,12})"')


def check_extent(row_count: int, column_count: int, limit: limits.Limit, file_name: str) -> None:
    """Check the range from A1 to the last row and column with a value."""
    limits.SHEET_CELLS.check_count(row_count * column_count, file_name)
    if row_count * column_count * _BYTES_PER_CELL > limit.maximum:
        message = (
            f"has a sheet whose values extend to row {row_count:,} and column {column_count:,}, which exceeds the "
            "limit for a file of its size. Delete the stray cells, or save the sheet as CSV."
        )
        raise make_input_error("table.too_large", message, file_name)


def check_ods_extent(archive: zipfile.ZipFile, limit: limits.Limit, file_name: str) -> None:
    """Check all sheets of an OpenDocument file, in which one element may stand for many rows or cells."""
    row_count = column_count = last_column = 0
    for match in _ODS_ELEMENT.finditer(archive.read("content.xml")):
        repeat_count = int(repeat[1]) if (repeat := _ODS_REPEAT_COUNT.search(match[2])) else 1
        if match[1] == b"table":
            row_count = last_column = 0
        elif match[1] == b"table-row":
            row_count, column_count = row_count + repeat_count, 0
        else:
            column_count += repeat_count
            if b"office:value-type" in match[2]:
                last_column = max(last_column, column_count)
                check_extent(row_count, last_column, limit, file_name)


def _find_sheet_member(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = {element.get("name"): element.attrib for element in sheets}[sheet]
    (relationship_id,) = (value for key, value in attributes.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {element.get("Id"): element.attrib["Target"] for element in relationships}[relationship_id]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _iter_chunks(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """Yield the XML of `sheet` in chunks that end with a whole row."""
    remainder = b""
    with archive.open(_find_sheet_member(archive, sheet)) as file:
        while chunk := file.read(_CHUNK_SIZE):
            rows, row_end, remainder = (remainder + chunk).rpartition(b"row>")
            yield rows + row_end


def check_sheet_extent(archive: zipfile.ZipFile, sheet: str, limit: limits.Limit, file_name: str) -> None:
    """Check an xlsx sheet by its cells with values. Its declared dimension also covers cells with only a style."""
    has_strings = "xl/sharedStrings.xml" in archive.namelist()
    strings = _SHARED_STRING_END.split(archive.read("xl/sharedStrings.xml")) if has_strings else []
    string_sizes = {b"%d" % index: len(string) for index, string in enumerate(strings)}
    row_count = column_count = size = 0
    for chunk in _iter_chunks(archive, sheet):
        size += len(_CELL_END.findall(chunk)) * _BYTES_PER_CELL
        size += sum(string_sizes.get(index, 0) for index in _SHARED_STRING_CELL.findall(chunk))
        limit.check_count(size, file_name)
        addresses = _FILLED_CELL.findall(chunk)
        row_count = max([row_count, *map(int, {row for _, row in addresses})])
        for letters in {letters for letters, _ in addresses}:
            column_count = max(column_count, reduce(lambda total, code: total * 26 + code - ord("A") + 1, letters, 0))
        check_extent(row_count, column_count, limit, file_name)


def check_formulas(archive: zipfile.ZipFile, sheet: str, file_name: str) -> None:
    """Raise `InputError` if a formula of an xlsx sheet has no cached value, as when a script wrote the file."""
    chunks = filter(_FORMULA_START.search, _iter_chunks(archive, sheet))
    formulas = [cell for chunk in chunks for cell in _FORMULA_CELL.findall(chunk)]
    # An empty string is a valid result of a formula of type "str".
    uncached = [attributes for attributes, value in formulas if not value and b't="str"' not in attributes]
    # XlsxWriter caches 0 for every formula, and requests a recalculation.
    if all(value == b"0" for _, value in formulas) and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
        uncached = [attributes for attributes, _ in formulas]
    if uncached:
        addresses = [address.decode() for address in _CELL_ADDRESS.findall(b" ".join(uncached))]
        message = (
            f"the sheet {sheet!r} has {len(uncached):,} formulas with no stored value: {format_examples(addresses, 10)}"
            ". Recalculate and save the workbook in Excel or LibreOffice, or write values instead of formulas."
        )
        raise make_input_error("table.uncached_formula", message, file_name)
