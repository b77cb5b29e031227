import bz2
import gzip
import lzma
import re
from compression import zstd

import pytest

from omicfreeze.readers import files, limits, sheets
from tests.readers.builders import (
    CLEAN,
    assert_is_clean,
    capture_finding,
    get_columns,
    read_annotation_content,
    read_layer,
)

HEADER, BODY = CLEAN.split("\n", 1)
TABS = CLEAN.replace(",", "\t")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
R_TABLE = '"TP53" "Größe" "EGFR"\n' + re.sub(r"(S\d)", r'"\1"', BODY).replace(",,", ",NA,").replace(",", " ")
TRANSPOSED = "gene\tS1\tS2\tS3\tS4\nTP53\t1.5\t0.125\t3\t-4.75\nGröße\t-2\tNA\t0.5\t8\nEGFR\t1200.25\t7\t15000\t1e-05\n"
GCT_12 = "#1.2\n3\t4\n" + re.sub(r"(?m)^(\w+)\t", r"\1\t12\t", TRANSPOSED).replace("gene\t12", "Name\tDescription")
GCT_13 = (
    "#1.3\n3\t4\t2\t2\nid\tsymbol\tchromosome\tS1\tS2\tS3\tS4\nstatus\tna\tna\tcase\tcase\tcontrol\tcontrol\n"
    "age\tna\tna\t61\t47\tNA\t55\n" + re.sub(r"(?m)^(\w+)\t", r"\1\tsome gene\t17\t", TRANSPOSED.split("\n", 1)[1])
)

VARIANTS = {
    "clean": CLEAN,
    "tabs": TABS,
    "quoted row labels": re.sub(r"(S\d)", r'"\1"', CLEAN),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",,", ",NA,").replace(",", "    "),
    "decimal commas": EUROPEAN,
    "decimal commas with tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"').replace("15000", '"15,000"'),
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("15000", "15.000"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u202f200").replace("15000", "15 000"),
    "thousands apostrophes": TABS.replace("1200", "1'200"),
    "typographic minus": CLEAN.replace(",-", ",\u2212"),
    "plus signs": CLEAN.replace(",3,", ",+3,"),
    "windows-1252": CLEAN.encode("cp1252"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": TABS.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TABS).encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN.encode()[:30]) + gzip.compress(CLEAN.encode()[30:]),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    **{
        f"missing as {marker}": CLEAN.replace(",,", f",{marker},")
        for marker in ("NA", "NaN", "#N/A", "na", ".", "-", "None")
    },
    "title": "Plasma panel 2\n\n" + CLEAN,
    "padded titles": "Plasma panel,,,\nExported:,2024-01-31,,\n,,,\n" + CLEAN,
    "title one cell short": "Plasma panel, run 2, final\n" + CLEAN,
    "two header rows": ",Proteins,,Genes\n" + CLEAN,
    "comments": '# made by "counts\n#version 2\n' + CLEAN,
    "commented header": "# Constructed from biom file\n#" + TABS,
    "numpy header": "# " + CLEAN,
    "geo series matrix": '!Series_title\t"A study"\n\n!table_begin\n' + TRANSPOSED + "!table_end\n",
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\nS1", "\n\nS1").replace("\nS3", "\n,,,\n  \nS3") + ",,,\n\n",
    "empty columns": re.sub(r"(?m)^(\w+),(.*)$", r",\1,,\2,,", CLEAN),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator on the header": HEADER + ",\n" + BODY,
    "footer": CLEAN + "\nExported by the core facility\n",
    "padded footer": CLEAN + "Values in ng per ml,,,\n",
    "totals": CLEAN + "Total,-0.125,6.5,16207\n",
    "repeated header": CLEAN.replace("S3", HEADER + "\nS3"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "blank first header": CLEAN.removeprefix("id"),
    "r write.table": R_TABLE,
    "r write.table with tabs": R_TABLE.replace(" ", "\t"),
    "r write.csv2 short header": R_TABLE.replace(" ", ";").replace(".", ","),
    "r row numbers": '"",' + re.sub(r"(?m)^S(\d)", r'"\1",S\1', CLEAN),
    "ids last": re.sub(r"(?m)^(\w+),(.*)$", r"\2,\1", CLEAN),
    "id column twice": re.sub(r"(?m)^(\w+),(.*)$", r"\1,\2,\1", CLEAN),
    "features in rows": TRANSPOSED,
    "features in rows, short header": TRANSPOSED.removeprefix("gene\t"),
    "features in rows, named last": re.sub(r"(?m)^(\w+)\t(.*)$", r"\2\t\1", TRANSPOSED),
    "gct 1.2": GCT_12,
    "gct 1.2 from a spreadsheet": GCT_12.replace("#1.2\n3\t4", "#1.2\t\t\t\t\t\n3\t4\t\t\t\t"),
    "gct 1.3": GCT_13,
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_text_variants_read_identically_with_detected_and_frozen_dialect(tmp_path, content):
    layer = read_layer(tmp_path, content)
    assert_is_clean(layer)
    reread = read_layer(tmp_path, content, orientation=layer.orientation, **layer.dialect.model_dump())
    assert_is_clean(reread)
    assert reread.dialect == layer.dialect
    assert list(reread.notes) == [note for note in layer.notes if note.code != "file.assumed_encoding"]


def test_detected_dialect_is_returned(tmp_path):
    layer = read_layer(tmp_path, ("Panel\n\n" + EUROPEAN).encode("cp1252"))
    assert layer.dialect.model_dump(exclude_none=True) == {
        "format": "text",
        "encoding": "cp1252",
        "reader_version": 2,
        "separator": ";",
        "decimal": ",",
        "header_line": 3,
    }


def test_result_is_independent_of_block_size(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_BLOCK_SIZE", 1)
    assert_is_clean(read_layer(tmp_path, EUROPEAN))
    late_comma = read_layer(tmp_path, "id;a\nS1;1\nS2;2\nS3;2,5\n")
    assert get_columns(late_comma) == {"a": [1, 2, 2.5]}
    assert "line 4 ('S3'), column 'TP53'" in capture_finding(read_layer, tmp_path, CLEAN.replace(",3,", ",x,")).message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("size", range(24, 60, 4))
def test_the_encoding_sample_may_end_inside_a_character(tmp_path, monkeypatch, encoding, size):
    monkeypatch.setattr(files, "_ENCODING_SAMPLE_SIZE", size)
    name = "µ0" + "äöü0" * 12
    assert read_layer(tmp_path, f"id,{name}\nS1,1\n".encode(encoding)).features == (name,)


def test_utf8_symbols_are_not_misdetected(tmp_path):
    assert read_layer(tmp_path, "id\tβ²°±\nS1\t\u22121\n").features == ("β²°±",)


def test_another_encoding_can_be_declared(tmp_path):
    assert read_layer(tmp_path, "id,年齢\nS1,1\n".encode("shift_jis"), encoding="shift_jis").features == ("年齢",)


def test_separator_detection_ignores_separators_inside_names(tmp_path):
    layer = read_layer(tmp_path, "taxon,S1,S2\nk__B;p__F;g__L,1,2\nk__B;p__A;g__M,3,4\n")
    assert get_columns(layer) == {"k__B;p__A;g__M": [3, 4], "k__B;p__F;g__L": [1, 2]}


def test_empty_row_with_multiword_name_is_data_if_data_follows(tmp_path):
    layer = read_layer(tmp_path, "name,S1,S2\nvitamin D 25 OH,,\nzinc,1,2\n")
    assert get_columns(layer) == {"vitamin D 25 OH": [None, None], "zinc": [1, 2]}


def test_double_spaced_file_retains_last_row_with_missing_values(tmp_path):
    layer = read_layer(tmp_path, "id,a,b\r\r\nS1,1,2\r\r\nS2,3,\r\r\n")
    assert get_columns(layer) == {"a": [1, 3], "b": [2, None]}


def test_a_footer_is_reported(tmp_path):
    (note,) = read_layer(tmp_path, VARIANTS["totals"]).notes
    assert (note.code, "line 6" in note.message) == ("table.footer", True)


@pytest.mark.parametrize(
    ("content", "as_point", "as_comma"),
    [
        ("id;a\nS1;1,234\nS2;20\n", 1234, 1.234),
        ("id;a\nS1;1.234\nS2;20\n", 1.234, 1234),
        ("id\ta\nS1\t1.234\nS2\t20\n", 1.234, 1234),
        ('id,a\nS1,"1,234"\nS2,20\n', 1234, 1.234),
    ],
)
def test_ambiguous_decimal_mark_is_rejected_unless_declared(tmp_path, content, as_point, as_comma):
    finding = capture_finding(read_layer, tmp_path, content)
    assert (finding.code, "234" in finding.message, "decimal =" in finding.message) == ("number.ambiguous", True, True)
    assert read_layer(tmp_path, content, decimal=".").values[0, 0] == pytest.approx(as_point)
    assert read_layer(tmp_path, content, decimal=",").values[0, 0] == pytest.approx(as_comma)


@pytest.mark.parametrize("content", ["id,a\nS1,1.234\nS2,20\n", "id\ta\nS1\t1.234\nS2\t2.500\n"])
def test_three_decimal_digits_default_to_decimal_point(tmp_path, content):
    assert read_layer(tmp_path, content).values[0, 0] == pytest.approx(1.234)


def test_gct_1_3_also_serves_as_a_sample_table(tmp_path):
    assert read_annotation_content(tmp_path, GCT_13).table.to_dict("list") == {
        "id": ["S1", "S2", "S3", "S4"],
        "status": ["case", "case", "control", "control"],
        "age": ["61", "47", "", "55"],
    }


COMPRESSED = gzip.compress(CLEAN.encode() + b"S9,1,2,3\n" * 50)
INVALID_FILES = {
    "lfs": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "file.lfs_pointer", "git lfs pull"),
    "html": ("\n<!DOCTYPE html>\n<html><title>404</title></html>", "file.html", "error"),
    "xml": ('<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "file.html", "XML"),
    "truncated gzip": (COMPRESSED[:-20], "file.truncated", "truncated"),
    "damaged gzip": (COMPRESSED[:-8] + bytes(8), "file.damaged", "CRC"),
    "rds": (gzip.compress(b"X\n\x00\x00\x00\x03\x00\x04"), "file.damaged", "R file"),
    "empty": ("", "file.empty", "empty"),
    "binary": (b"BM\x00\x00\x01\x02", "file.binary", "NUL"),
    "undecodable": (b"id,a\x81\x8d\nS1,1\n", "file.encoding", "encoding"),
    "header only": (HEADER, "table.empty", "no rows"),
    "comments only": ("# nothing\n", "table.empty", "comments"),
    "no header": (BODY, "table.header", "feature names"),
    "long row": (CLEAN.replace("0.125", "0,125"), "table.ragged", "line 3 has 5 cells"),
    "long first row": (CLEAN.replace("1.5", "1,5"), "table.ragged", "line 2 has 5 cells"),
    "short row": (CLEAN.replace(",0.5", ""), "table.ragged", "line 4 has 3 cells"),
    "cut in the last row": (CLEAN[:-9], "table.ragged", "line 5"),
    "cut in the last id": (CLEAN[: CLEAN.index("S4") + 1], "table.ragged", "line 5"),
    "open quote": (CLEAN.replace("S2", '"S2'), "table.quote", "line 3"),
    "truncated gct": (GCT_12[: GCT_12.index("EGFR")], "gct.shape", "declares 3 features, but the file has 2"),
    "gct with a missing sample": (GCT_12.replace("3\t4", "3\t5", 1), "gct.shape", "declares 5 samples"),
    "gct with no shape": ("#1.2\n" + TRANSPOSED, "gct.shape", "line 2"),
    "mixed decimal marks": (EUROPEAN.replace("0,5", "0.5"), "layer.not_a_number", "'0.5'"),
}


@pytest.mark.parametrize(("content", "code", "expected_text"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_raises_its_finding_code(tmp_path, content, code, expected_text):
    finding = capture_finding(read_layer, tmp_path, content)
    assert finding.code == code
    assert expected_text in finding.message


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"encoding": "ascii"}, "file.encoding"),
        ({"encoding": "klingon"}, "file.encoding"),
        ({"encoding": "hex"}, "file.encoding"),
        ({"header_line": 40}, "table.header"),
        ({"format": "parquet"}, "file.format"),
    ],
)
def test_dialect_that_contradicts_the_file_is_rejected(tmp_path, keys, code):
    assert capture_finding(read_layer, tmp_path, CLEAN, **keys).code == code


@pytest.mark.parametrize("limit", ["ROWS", "COLUMNS", "CELLS", "TEXT_CELLS", "LINE", "TEXT"])
def test_each_limit_is_enforced_and_named(tmp_path, monkeypatch, limit):
    unit = getattr(limits, limit).unit
    monkeypatch.setattr(limits, limit, limits.Limit(3, unit))
    finding = capture_finding(read_layer, tmp_path, gzip.compress(CLEAN.encode()))
    assert (finding.code, f"3 {unit}" in finding.message) == ("table.too_large", True)


def test_oversized_line_in_compressed_file_is_rejected(tmp_path):
    assert capture_finding(read_layer, tmp_path, gzip.compress(b"1" * 10_000_000, 1) * 100).code == "table.too_large"


def test_row_limit_is_checked_before_parsing_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_BLOCK_SIZE", 1000)
    content = "id,a\n" + "S1,1\n" * 1000 + "ragged,1,2\n" + "S1,1\n" * limits.ROWS.maximum
    assert capture_finding(read_layer, tmp_path, content).code == "table.too_large"
