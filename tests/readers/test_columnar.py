"""Parquet, Feather and R files."""

import gzip
import io
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rdata
from hypothesis import given, settings
from scipy import sparse

from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.formats import list_tables
from omicfreeze.schemas.file_formats import Dialect
from tests.readers.builders import (
    FRAME,
    FRAMES,
    assert_equals_frame,
    assert_is_clean,
    capture_finding,
    get_note,
    read_annotation_content,
    read_layer,
    read_layer_file,
)

R_FILES = rdata.TESTDATA_PATH / "generated"
"""Files that R itself wrote."""


def make_feather(table):
    table = pa.table(table)
    with pa.ipc.new_file(
        content := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table, 3)
    return content.getvalue()


def with_object_index(frame):
    """The writer of the R library rejects an index of pandas' string type."""
    return frame.set_axis(frame.index.astype(object))


def make_parquet(columns, **options):
    pq.write_table(pa.table(columns), content := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return content.getvalue()


@settings(max_examples=15)
@given(FRAMES)
def test_feather_values_round_trip(tmp_path, frame):
    for table in (frame, frame.T, frame.rename_axis("id").reset_index()):
        assert_equals_frame(read_layer(tmp_path, make_feather(table)), frame)


def test_truncated_feather_is_rejected(tmp_path):
    assert capture_finding(read_layer, tmp_path, make_feather(FRAME)[:-20]).code == "file.damaged"


def test_unnamed_range_index_holds_ids_unless_it_is_the_default(tmp_path):
    frame = pd.DataFrame({"a": [0.5, 1.5]}, pd.RangeIndex(101, 103))
    assert read_layer(tmp_path, frame.to_parquet(), ids=["101", "102"]).samples == ("101", "102")
    assert read_annotation_content(tmp_path, frame.to_parquet()).table["@first"].tolist() == ["101", "102"]
    assert read_annotation_content(tmp_path, frame.to_parquet(), reader_version=1).columns == ("a",)
    content = frame.reset_index(drop=True).to_parquet()
    assert capture_finding(read_layer, tmp_path, content, ids="12").code == "layer.no_match"
    assert read_layer(tmp_path, content, ids="01", id="@first").samples == ("0", "1")


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_encodings_of_parquet_are_read(tmp_path, encoding):
    assert_is_clean(
        read_layer(tmp_path, make_parquet(FRAME.reset_index(), use_dictionary=False, column_encoding={"id": encoding}))
    )


def test_small_parquet_with_a_huge_extent_is_rejected(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["x" * 1_000_000])
    zeros = np.zeros(1_000_000, np.int8)
    for columns in ({"id": text}, {"id": zeros}, {f"g{index}": zeros[:200_000] for index in range(100)}):
        assert capture_finding(read_layer, tmp_path, make_parquet(columns)).code == "table.too_large"


def test_nested_columns_are_reported(tmp_path):
    layer = read_layer(tmp_path, FRAME.assign(tags=[[1], [2], [], [3]]).to_parquet())
    assert_is_clean(layer)
    assert "'tags'" in get_note(layer, "table.nested_columns")


@settings(max_examples=15)
@given(FRAMES)
def test_r_data_frame_round_trips(tmp_path, frame):
    for table in (frame, frame.T):
        rdata.write_rds(tmp_path / "a.rds", with_object_index(table))
        assert_equals_frame(read_layer_file(tmp_path / "a.rds"), frame)


@pytest.mark.parametrize("variant", ["xdr__version_2.rda", "xdr__version_3.rds", "ascii__version_3.rds"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_r_types_and_missing_values_equal_the_library_converter(variant):
    path = R_FILES / f"test_dataframe_dtypes_with_na__{variant}"
    expected = rdata.read_rds(path) if variant.endswith("rds") else next(iter(rdata.read_rda(path).values()))
    actual = read_annotations(path, "table", Dialect()).table
    for name in ("int", "float", "string", "bool"):
        assert actual[name].tolist() == ["" if pd.isna(cell) else str(cell) for cell in expected[name]]


def test_r_matrix_is_read_by_its_dimnames():
    path = R_FILES / "test_full_named_matrix__xdr__version_3.rds"
    expected = rdata.read_rds(path).to_pandas()
    assert_equals_frame(read_layer_file(path, ids=expected.index), expected)
    assert_equals_frame(read_layer_file(path, ids=expected.columns), expected.T)


def serialize_r(values, **attributes):
    """Serialize a vector, a list of serialized items, or with None an S4 object, as "R Internals" specifies."""

    def pack_string(text):
        return struct.pack(">2i", 9 | 8 << 12, len(text.encode())) + text.encode()

    kinds = {
        str: (16, pack_string),
        bytes: (19, bytes),
        int: (13, struct.Struct(">i").pack),
        float: (14, struct.Struct(">d").pack),
    }
    type_code, body = 25, b""
    if values is not None:
        type_code, pack = kinds[type(values[0])]
        body = struct.pack(">i", len(values)) + b"".join(map(pack, values))
    for name, value in attributes.items():
        body += struct.pack(">2i", 2 | 1 << 10, 1) + pack_string(name.replace("_", ".").rstrip(".")) + value
    return struct.pack(">i", type_code | bool(attributes) << 9) + body + struct.pack(">i", 254) * bool(attributes)


def make_rds(values, **attributes):
    return b"X\n" + struct.pack(">3i", 2, 0x40400, 0x20300) + serialize_r(values, **attributes)


def test_r_sparse_matrix_is_read(tmp_path):
    matrix = sparse.csc_array(FRAME.to_numpy())
    slots = {"x": matrix.data, "i": matrix.indices, "p": matrix.indptr, "Dim": np.array(matrix.shape)}
    slots = {name: serialize_r(values.tolist()) for name, values in slots.items()}
    names = serialize_r([serialize_r(list(axis)) for axis in FRAME.axes])
    assert_is_clean(read_layer(tmp_path, make_rds(None, **slots, Dimnames=names, class_=serialize_r(["dgCMatrix"]))))


def test_r_dates_and_matrix_columns_of_a_tibble(tmp_path):
    names = serialize_r([serialize_r(["a", "b"]), serialize_r(["time", "status"])])
    columns = [
        serialize_r([19753.0, np.nan], class_=serialize_r(["Date"])),
        serialize_r([5.0, 7.0, 1.0, 0.0], dim=serialize_r([2, 2]), dimnames=names),
    ]
    attributes = {"names": ["day", "os"], "row_names": [-(2**31), -2], "class_": ["tbl_df", "data.frame"]}
    content = make_rds(columns, **{name: serialize_r(values) for name, values in attributes.items()})
    expected = {"day": ["2024-01-31", ""], "os.time": ["5", "7"], "os.status": ["1", "0"]}
    assert read_annotation_content(tmp_path, content).table.to_dict("list") == expected


def test_workspace_with_nested_lists_requires_element(tmp_path):
    samples = pd.DataFrame({"arm": pd.Categorical(["b", None, "a"]), "age": pd.array([7, None, 9], "Int32")})
    rdata.write_rda(
        path := tmp_path / "a.RData", {"train": {"rna": with_object_index(FRAME), "seed": 1}, "samples": samples}
    )
    assert "'train/rna', 'samples'" in capture_finding(read_layer_file, path).message
    assert [entry.keys["element"] for entry in list_tables(path, "table")] == ["train/rna", "samples"]
    assert_is_clean(read_layer_file(path, element="train/rna"))
    table = read_annotations(path, "table", Dialect(element="samples")).table
    assert table[["arm", "age"]].to_dict("list") == {"arm": ["b", "", "a"], "age": ["7", "", "9"]}


def test_r_file_without_a_table_is_named_and_a_truncated_one_is_damaged(tmp_path):
    finding = capture_finding(read_layer_file, R_FILES / "test_s4__xdr__version_3.rds")
    assert (finding.code, "'Person'" in finding.message) == ("file.unsupported", True)
    rdata.write_rds(tmp_path / "a.rds", with_object_index(FRAME))
    content = gzip.decompress((tmp_path / "a.rds").read_bytes())
    for size in range(8, len(content), 7):
        assert capture_finding(read_layer, tmp_path, content[:size]).code == "file.damaged"
