"""A small reference table, and functions that write and read test tables."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from omicfreeze.errors import InputError
from omicfreeze.readers.annotations import read_annotations
from omicfreeze.readers.matrices import read_matrix
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.layers import Layer

NAN = float("nan")
SAMPLES = ("S1", "S2", "S3", "S4")
CLEAN = "id,TP53,Größe,EGFR\nS1,1.5,-2,1200.25\nS2,0.125,,7\nS3,3,0.5,15000\nS4,-4.75,8,1e-05\n"
FEATURES = ("EGFR", "Größe", "TP53")
VALUES = np.array([[1200.25, -2, 1.5], [7, NAN, 0.125], [15000, 0.5, 3], [1e-5, 8, -4.75]], np.float32)
FRAME = pd.read_csv(io.StringIO(CLEAN), index_col=0)


def make_frame(values):
    """Label `values` with sample ids, and with feature ids in sorted order."""
    row_count, column_count = values.shape
    return pd.DataFrame(values, [f"S{i + 1}" for i in range(row_count)], [f"g{i}" for i in range(column_count)])


FRAMES = arrays(
    np.float64, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.floats(-1e30, 1e30) | st.just(NAN)
).map(make_frame)


def assert_equals_frame(layer_table, frame):
    assert (layer_table.samples, layer_table.features) == (tuple(frame.index), tuple(frame.columns))
    np.testing.assert_array_equal(layer_table.values, frame.to_numpy(np.float32))


def get_note(result, code):
    (message,) = (note.message for note in result.notes if note.code == code)
    return message


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def make_zip(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member_content in members.items():
            archive.writestr(name, member_content)
    return content.getvalue()


def to_rows(frame):
    return [["id", *frame.columns], *map(list, frame.itertuples())]


def write_table(directory, content):
    """Write `content` to a file without a suffix, as in the download cache."""
    path = directory / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_layer_file(path, ids=SAMPLES, **keys):
    id_set = set(ids)
    layer = Layer(path="table", **keys)
    return read_matrix(
        path, "table", layer, is_sample_id=lambda labels: np.array([label in id_set for label in labels])
    )


def read_layer(directory, content, ids=SAMPLES, **keys):
    return read_layer_file(write_table(directory, content), ids, **keys)


def read_annotation_content(directory, content, columns=None, **keys):
    return read_annotations(write_table(directory, content), "table", Dialect(**keys), columns=columns)


def get_columns(layer_table):
    """Return the values by feature, with None for NaN."""
    values = np.where(np.isnan(layer_table.values), None, layer_table.values)
    return dict(zip(layer_table.features, values.T.tolist(), strict=True))


def assert_is_clean(layer_table):
    assert (layer_table.samples, layer_table.features) == (SAMPLES, FEATURES)
    assert layer_table.values.flags.c_contiguous
    assert layer_table.values.tobytes() == VALUES.tobytes()


def capture_finding(function, *arguments, **keys):
    with pytest.raises(InputError) as raised:
        function(*arguments, **keys)
    (finding,) = raised.value.findings
    assert finding.file == "table"
    return finding
