"""ZIP archives, compressed binary files, and formats that have no reader."""

import gzip
import pickle
import tarfile
import tempfile
from compression import zstd

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from omicfreeze.readers import limits
from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.formats import list_tables, open_table
from omicfreeze.schemas.file_formats import Dialect
from tests.readers.builders import (
    CLEAN,
    FRAME,
    FRAMES,
    assert_equals_frame,
    assert_is_clean,
    capture_finding,
    make_workbook,
    make_zip,
    read_layer,
    read_layer_file,
    to_rows,
    write_table,
)

CONTENTS = {
    "csv": lambda: make_zip({"rna.csv": CLEAN}),
    "csv named as an archive": lambda: make_zip({"./rna.csv.zip": CLEAN}),
    "among auxiliary files": lambda: make_zip(
        {"d/": "", "d/a.csv": CLEAN, "__MACOSX/d/._a.csv": "x", "README.txt": "x"}
    ),
    "gzip member": lambda: make_zip({"rna.csv.gz": gzip.compress(CLEAN.encode())}),
    "workbook member": lambda: make_zip({"rna.xlsx": make_workbook(data=to_rows(FRAME))}),
    "parquet member": lambda: make_zip({"rna.parquet": FRAME.to_parquet()}),
    "zstandard parquet": lambda: zstd.compress(FRAME.to_parquet()),
    "zstandard with a skippable frame": lambda: b"\x50\x2a\x4d\x18\x04\0\0\0abcd" + zstd.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("make_content", CONTENTS.values(), ids=CONTENTS)
def test_wrapped_table_is_read(tmp_path, make_content):
    content = make_content()
    assert_is_clean(layer := read_layer(tmp_path, content))
    assert_is_clean(read_layer(tmp_path, content, **layer.dialect.model_dump()))


def test_extracted_member_is_deleted_with_its_table_and_after_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = open_table(write_table(tmp_path, make_zip({"a.csv": CLEAN})), "table", Dialect())
    assert list(tmp_path.glob("omicfreeze-*"))
    del table
    assert capture_finding(read_layer, tmp_path, make_zip({"a.csv": ""})).code == "file.empty"
    assert not list(tmp_path.glob("omicfreeze-*"))


@given(FRAMES)
def test_zipped_values_round_trip(tmp_path, frame):
    assert_equals_frame(read_layer(tmp_path, make_zip({"a": frame.to_csv(na_rep="NA")})), frame)


def test_several_members_require_member_key_and_are_listed(tmp_path):
    path = write_table(tmp_path, make_zip({"a/rna.csv": CLEAN, "a/mirna.csv": "id,x\nS1,2\n", "b.pdf": "%PDF-1.7"}))
    assert "'a/rna.csv', 'a/mirna.csv'" in capture_finding(read_layer_file, path).message
    assert_is_clean(layer := read_layer_file(path, member="rna.csv"))
    assert layer.dialect.member == "a/rna.csv"
    entries = {entry.name: entry.keys for entry in list_tables(path, "table")}
    assert entries == {"rna": {"member": "a/rna.csv"}, "mirna": {"member": "a/mirna.csv"}}


def test_invalid_archives_are_rejected(tmp_path, monkeypatch):
    content = make_zip({"a.csv": CLEAN})
    assert capture_finding(read_layer, tmp_path, content[:-30]).code == "file.damaged"
    assert capture_finding(read_layer, tmp_path, make_zip({})).code == "file.empty"
    encrypted = bytearray(content)
    encrypted[content.index(b"PK\x01\x02") + 8] |= 1
    assert "password" in capture_finding(read_layer, tmp_path, encrypted).message
    monkeypatch.setattr(limits, "TEXT", limits.Limit(10, "bytes"))
    assert capture_finding(read_layer, tmp_path, content).code == "table.too_large"


UNSUPPORTED = {
    "pickle": pickle.dumps(np.ones(3)),
    "tar": gzip.compress(tarfile.TarInfo("a.csv").tobuf()),
    "JSON": FRAME.to_json(orient="records"),
    "not BIOM": FRAME.to_json(orient="split"),
    "VCF": "##fileformat=VCFv4.2\n#CHROM\tPOS\n1\t2\n",
    "SPSS": b"$FL2@(#) IBM SPSS\0",
    "mass spectra": '<?xml version="1.0"?>\n<indexedmzML>',
    "Office": make_zip({"[Content_Types].xml": "", "word/document.xml": ""}),
    "Zarr": make_zip({".zgroup": "{}", "X/0.0": ""}),
    "FASTA": make_zip({"u/metadata.yaml": "", "u/data/dna-sequences.fasta": ">a\n" + "ACGT" * 9 + "\n"}),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported_format_is_named(tmp_path, name):
    finding = capture_finding(read_layer, tmp_path, UNSUPPORTED[name])
    assert finding.code == "file.unsupported"
    assert name in finding.message


def test_public_archive_equals_pandas(shared_data):
    path = shared_data / "open/tcga/tcga_kirp_all_clean.csv.zip"
    actual = read_annotations(path, path.name, Dialect(), columns=["case_id"]).table["case_id"]
    assert actual.tolist() == pd.read_csv(path, usecols=["case_id"])["case_id"].tolist()
