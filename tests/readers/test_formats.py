import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from omicfreeze.errors import InputError
from omicfreeze.readers import limits
from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.formats import list_tables
from omicfreeze.schemas.file_formats import Dialect
from tests.prerequisites import import_with_h5py
from tests.readers.builders import (
    FRAME,
    SAMPLES,
    assert_is_clean,
    capture_finding,
    get_columns,
    make_workbook,
    read_annotation_content,
    read_layer,
    read_layer_file,
    to_rows,
    write_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def make_anndata(frame, matrix_type=np.asarray, **obs):
    def make_metadata(index, **columns):
        return pd.DataFrame(columns, index=pd.Index(list(index), dtype=object))

    return import_with_h5py("anndata").AnnData(
        matrix_type(frame.to_numpy()), obs=make_metadata(frame.index, **obs), var=make_metadata(frame.columns)
    )


def write_hdf5(directory, make_data):
    with pd.option_context("future.infer_string", False):
        make_data().write(directory / "data.h5")
    return directory / "data.h5"


VARIANTS = {
    "xlsx": lambda: make_workbook(data=to_rows(FRAME)),
    "xlsx transposed": lambda: make_workbook(data=to_rows(FRAME.T)),
    "xlsx with notes, a title and a margin": lambda: make_workbook(
        notes=[["Read me"]], data=[["Panel 2"], [], *([None, *row] for row in to_rows(FRAME))]
    ),
    "xlsx with a number typed as text": lambda: make_workbook(
        data=[["1,5" if cell == 1.5 else cell for cell in row] for row in to_rows(FRAME)]
    ),
    "parquet": lambda: FRAME.reset_index().to_parquet(),
    "parquet with an index": FRAME.to_parquet,
    "parquet with an unnamed index": FRAME.rename_axis(None).to_parquet,
    "parquet with the index of a filtered frame": FRAME.reset_index().set_axis([7, 3, 9, 4]).to_parquet,
    "parquet transposed": FRAME.T.to_parquet,
    "parquet in single precision": FRAME.astype("float32").to_parquet,
    "parquet of text": FRAME.astype(str).to_parquet,
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_binary_formats_read_identically(tmp_path, content):
    layer = read_layer(tmp_path, content())
    assert_is_clean(layer)
    assert_is_clean(read_layer(tmp_path, content(), orientation=layer.orientation, **layer.dialect.model_dump()))


@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_dense_and_sparse_anndata_read_identically(tmp_path, matrix_type):
    assert_is_clean(read_layer_file(write_hdf5(tmp_path, lambda: make_anndata(FRAME, matrix_type))))


@given(arrays(np.float64, (4, 3), elements=st.floats(-3e38, 3e38) | st.just(np.nan)))
def test_values_equal_float32_cast_in_any_format_and_orientation(tmp_path, values):
    frame = pd.DataFrame(values, SAMPLES, ["a", "b", "c"])
    expected = (values.astype(np.float32) + np.float32(0)).tobytes()
    for table in (frame, frame.T):
        assert read_layer(tmp_path, table.to_csv()).values.tobytes() == expected
        assert read_layer(tmp_path, table.to_csv(sep=";", decimal=","), decimal=",").values.tobytes() == expected
        assert read_layer(tmp_path, table.to_parquet()).values.tobytes() == expected


@given(st.lists(st.sampled_from([*',;\t "\n\r#.-', "S1", "S2", "a", "1", "1,5", "NA", "\xe9", "#1.2\n"]), max_size=30))
def test_arbitrary_text_is_read_or_raises_input_error(tmp_path, tokens):
    content = "".join(tokens)
    try:
        assert len(read_annotation_content(tmp_path, content).table) > 0
        layer = read_layer(tmp_path, content)
    except InputError:
        return
    assert layer.values.shape == (len(layer.samples), len(layer.features))


def test_typed_ids_and_dates_are_formatted_as_in_text(tmp_path):
    frame = pd.DataFrame({"id": [1.0, 20.0], "code": ["007", None], "day": pd.to_datetime(["2024-01-31", None])})
    expected = {"id": ["1", "20"], "code": ["007", ""], "day": ["2024-01-31", ""]}
    for content in (frame.to_parquet(), make_workbook(data=[list(frame), *frame.to_numpy().tolist()])):
        assert read_annotation_content(tmp_path, content).table.to_dict("list") == expected


def test_a_named_range_index_holds_ids(tmp_path):
    content = pd.DataFrame({"a": [5, 6]}, pd.RangeIndex(1, 3, name="id")).to_parquet()
    assert read_layer(tmp_path, content, ids="12").samples == ("1", "2")


def test_typed_categories_and_flags_match_their_text(tmp_path):
    frame = pd.DataFrame({"sex": pd.Categorical(["F", "M", None, "F"]), "flag": [True, False, True, True]}, SAMPLES)
    assert get_columns(read_layer(tmp_path, frame.to_parquet())) == get_columns(read_layer(tmp_path, frame.to_csv()))


def test_infinity_in_typed_column_is_rejected(tmp_path):
    assert capture_finding(read_layer, tmp_path, (FRAME * 1e40).to_parquet()).code == "layer.infinite"


def test_workbook_with_several_sheets_requires_sheet_key(tmp_path):
    content = make_workbook(rna=to_rows(FRAME * 2), protein=to_rows(FRAME))
    assert "'rna', 'protein'" in capture_finding(read_layer, tmp_path, content).message
    assert "Did you mean 'protein'?" in capture_finding(read_layer, tmp_path, content, sheet="proteins").message
    assert_is_clean(read_layer(tmp_path, content, sheet="protein"))


def test_oversized_used_range_is_rejected_before_loading(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "id", "x"
    workbook.save(tmp_path / "far.xlsx")
    assert capture_finding(read_layer_file, tmp_path / "far.xlsx").code == "table.too_large"


def test_binary_file_is_read_if_compressed_and_rejected_if_truncated(tmp_path):
    hdf5_content = write_hdf5(tmp_path, lambda: make_anndata(FRAME)).read_bytes()
    for content in (VARIANTS["xlsx"](), FRAME.to_parquet(), hdf5_content):
        assert capture_finding(read_layer, tmp_path, content[: len(content) // 2]).code == "file.damaged"
        assert_is_clean(read_layer(tmp_path, gzip.compress(content)))


def test_mudata_with_one_modality_reversed_and_one_a_subset(tmp_path):
    def make_data():
        rna = make_anndata(FRAME[::-1], response=pd.Categorical(["no", "yes", None, "yes"]))
        return import_with_h5py("mudata").MuData(
            {"rna": rna, "protein": make_anndata(FRAME[:2].add_prefix("p_"), dose=[1.0, 2.5])}
        )

    path = write_hdf5(tmp_path, make_data)
    rna, protein = read_layer_file(path, modality="rna"), read_layer_file(path, modality="protein")
    assert dict(zip(rna.samples, get_columns(rna)["TP53"], strict=True)) == FRAME["TP53"].to_dict()
    assert (protein.samples, protein.dialect.format) == (("S1", "S2"), "h5mu")
    obs = read_annotations(path, "table", Dialect()).table.set_index("@first")
    assert obs["rna:response"].to_dict() == {"S1": "yes", "S2": "", "S3": "yes", "S4": "no"}
    assert obs["protein:dose"].to_dict() == {"S1": "1", "S2": "2.5", "S3": "", "S4": ""}
    assert "'rna'" in capture_finding(read_layer_file, path).message


def test_anndata_ids_may_be_columns_of_obs_and_var(tmp_path):
    def make_data():
        adata = make_anndata(FRAME, tube=[11, 12, 13, 14])
        adata.var["entrez"] = [7157, 5, 1956]
        return adata

    layer = read_layer_file(write_hdf5(tmp_path, make_data), ids=["11"], id="tube", feature_id="entrez")
    assert (layer.samples, layer.features) == (("11", "12", "13", "14"), ("1956", "5", "7157"))


def test_anndata_without_x_reads_its_only_other_matrix_or_the_declared_element(tmp_path):
    def write_layers(**frames):
        def make_data():
            adata = make_anndata(FRAME, dose=[1, 2, 3, 4])
            adata.layers.update({name: frame.to_numpy() for name, frame in frames.items()})
            adata.X = None
            return adata

        return write_hdf5(tmp_path, make_data)

    path = write_layers()
    assert capture_finding(read_layer_file, path).code == "layer.no_features"
    assert [entry.is_annotation for entry in list_tables(path, "table")] == [True]
    assert read_annotations(path, "table", Dialect()).table["dose"].tolist() == ["1", "2", "3", "4"]
    assert_is_clean(read_layer_file(write_layers(counts=FRAME)))
    path = write_layers(counts=FRAME, scaled=FRAME * 2)
    assert "'layers/counts', 'layers/scaled'" in capture_finding(read_layer_file, path).message
    assert_is_clean(read_layer_file(path, **list_tables(path, "table")[1].keys))


def test_raw_matrix_of_anndata_has_its_own_features(tmp_path):
    def make_data():
        adata = make_anndata(FRAME[["TP53"]])
        adata.raw = make_anndata(FRAME, sparse.csr_matrix)
        return adata

    path = write_hdf5(tmp_path, make_data)
    assert read_layer_file(path).features == ("TP53",)
    assert_is_clean(read_layer_file(path, element="raw/X"))


def test_missing_extra_is_named_in_the_error(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "omicfreeze[mudata]" in capture_finding(read_layer_file, write_table(tmp_path, b"\x89HDF\r\n")).message


def test_parquet_limits_use_row_groups_not_the_declared_total(tmp_path, monkeypatch):
    content = FRAME.to_parquet().replace(b"\x16\x08\x19\x1c", b"\x16\x02\x19\x1c")  # The total, before the row groups.
    assert pq.read_metadata(io.BytesIO(content)).num_rows == 1
    assert_is_clean(read_layer(tmp_path, content))
    for name in ("ROWS", "TEXT"):
        with monkeypatch.context() as patch:
            patch.setattr(limits, name, limits.Limit(3, name))
            assert name in capture_finding(read_layer, tmp_path, content).message
