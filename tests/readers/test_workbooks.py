"""Workbooks whose extent or formulas would make them slow or wrong to read."""

import io
import zipfile

import openpyxl
import pytest

from omicfreeze.readers import workbooks
from tests.readers.builders import (
    FRAME,
    assert_is_clean,
    capture_finding,
    get_columns,
    make_workbook,
    make_zip,
    read_layer,
    to_rows,
)

SHEET = "xl/worksheets/sheet1.xml"


def edit_workbook(**cells):
    """Return the reference table's workbook with `cells` set by address. None makes an empty cell bold."""
    workbook = openpyxl.load_workbook(io.BytesIO(make_workbook(data=to_rows(FRAME))))
    for address, value in cells.items():
        workbook.active[address].value, workbook.active[address].font = value, openpyxl.styles.Font(bold=True)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def replace_xml(content, old, new, member=SHEET):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members[member]
    return make_zip(members | {member: members[member].replace(old, new)})


def test_formatted_empty_cell_does_not_extend_the_table(tmp_path):
    assert_is_clean(read_layer(tmp_path, edit_workbook(BZ1048576=None)))


@pytest.mark.parametrize("chunk_size", [50, 1 << 23])
def test_stray_value_is_rejected_whatever_the_declared_dimension(tmp_path, monkeypatch, chunk_size):
    monkeypatch.setattr(workbooks, "_CHUNK_SIZE", chunk_size)
    monkeypatch.setattr("omicfreeze.readers.formats.xlsx.CalamineWorkbook.get_sheet_by_name", None)
    content = replace_xml(edit_workbook(AU1048576="x"), b"A1:AU1048576", b"A1:D5")
    assert "row 1,048,576 and column 47" in capture_finding(read_layer, tmp_path, content).message


def test_stray_value_in_another_sheet_is_ignored(tmp_path):
    content = make_workbook(notes=[["x"]], data=to_rows(FRAME))
    assert_is_clean(read_layer(tmp_path, replace_xml(content, b'r="A1"', b'r="XFD1048576"'), sheet="data"))


def test_repeated_shared_string_is_rejected(tmp_path):
    with zipfile.ZipFile(io.BytesIO(edit_workbook())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[SHEET] = b"<worksheet><sheetData><row>%s</row></sheetData></worksheet>" % (b'<c t="s"><v>0</v></c>' * 5000)
    members["xl/sharedStrings.xml"] = b"<sst><si><t>%s</t></si></sst>" % (b"x" * 30_000)
    assert capture_finding(read_layer, tmp_path, make_zip(members)).code == "table.too_large"


def test_repeated_cells_of_opendocument_are_rejected(tmp_path):
    cell = '<table:table-cell table:number-columns-repeated="40" office:value-type="float" office:value="1"/>'
    xml = f'<table:table><table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row></table:table>'
    assert capture_finding(read_layer, tmp_path, make_zip({"content.xml": xml})).code == "table.too_large"


def test_formulas_need_cached_values(tmp_path):
    content = edit_workbook(B2="=B4/2", C3="=1/0")
    finding = capture_finding(read_layer, tmp_path, content)
    assert finding.code == "table.uncached_formula"
    assert "'B2', 'C3'" in finding.message
    assert get_columns(read_layer(tmp_path, content, reader_version=1))["TP53"][0] is None
    content = edit_workbook(B2="=B4/2")
    assert_is_clean(read_layer(tmp_path, replace_xml(content, b"<v />", b"<v>1.5</v>")))
    placeholder = replace_xml(content, b"<v />", b"<v>0</v>")
    assert capture_finding(read_layer, tmp_path, placeholder).code == "table.uncached_formula"
    calculated = replace_xml(placeholder, b'fullCalcOnLoad="1"', b"", "xl/workbook.xml")
    assert get_columns(read_layer(tmp_path, calculated))["TP53"][0] == 0


def test_formula_error_is_read_as_in_text(tmp_path):
    assert "#DIV/0!" in capture_finding(read_layer, tmp_path, edit_workbook(C3="#DIV/0!")).message
    assert_is_clean(read_layer(tmp_path, edit_workbook(C3="#N/A")))
    assert_is_clean(read_layer(tmp_path, edit_workbook(C3="#DIV/0!"), reader_version=1))
