import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omicfreeze.readers import files, limits
from tests.readers.builders import SAMPLES, capture_finding, get_columns, get_note, read_layer

KEYS = {"id": "sample", "feature_id": "assay", "value": "npx"}
LONG = "sample,assay,npx,version\n" + "".join(
    f"{sample},{assay},{row}.{column + 1},1.2.3\n"
    for row, sample in enumerate(SAMPLES)
    for column, assay in enumerate("ab")
)
ROWS = st.lists(st.tuples(st.sampled_from(SAMPLES), st.sampled_from("abcde"), st.integers(-99, 99)), min_size=1)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(rows=ROWS, rule=st.sampled_from(["mean", "sum", "first"]))
def test_pivot_agrees_with_pandas(tmp_path_factory, rows, rule):
    frame = pd.DataFrame(rows, columns=["sample", "assay", "npx"])
    layer = read_layer(tmp_path_factory.mktemp("long"), frame.to_csv(index=False), duplicates=rule, **KEYS)
    expected = frame.pivot_table("npx", "sample", "assay", aggfunc=rule).loc[list(layer.samples)]
    assert (layer.features, set(layer.samples)) == (tuple(expected), set(frame["sample"]))
    np.testing.assert_allclose(layer.values, expected, rtol=1e-6)


def test_unambiguous_long_table_is_pivoted_without_keys(tmp_path):
    detected, declared = read_layer(tmp_path, LONG), read_layer(tmp_path, LONG, **KEYS)
    assert get_columns(detected) == get_columns(declared)
    assert detected.values[:, 1].tolist() == pytest.approx([0.2, 1.2, 2.2, 3.2])
    assert ([note.code for note in detected.notes], detected.other_columns) == (["layer.long_table"], ("version",))


def test_long_table_with_two_numeric_columns_names_the_keys(tmp_path):
    finding = capture_finding(read_layer, tmp_path, LONG.replace("version", "lod").replace("1.2.3", "0.5"))
    assert finding.code == "layer.long_table"
    assert all(phrase in finding.message for phrase in ("`value`", "'npx', 'lod'", "'assay'"))


def test_repeated_measurement_needs_a_rule_unless_it_is_a_control(tmp_path):
    assert read_layer(tmp_path, LONG + "blank,a,1,x\nblank,a,2,x\n", **KEYS).features == ("a", "b")
    assert capture_finding(read_layer, tmp_path, LONG + "S1,a,9,x\n", **KEYS).code == "layer.repeated_features"


def test_absent_pair_is_a_blank_and_a_marker_is_not(tmp_path):
    content = "sample,assay,npx\nS1,a,3\nS2,b,NA\nS1,b,4\n"
    assert get_columns(read_layer(tmp_path, content, **KEYS)) == {"a": [3, None], "b": [4, None]}
    assert get_columns(read_layer(tmp_path, content, blanks="zero", **KEYS)) == {"a": [3, 0], "b": [4, None]}


def test_long_table_with_a_composite_key(tmp_path):
    content = "subject,visit,assay,npx\nA,1,a,3\nA,2,a,4\nA,2,b,5\n"
    layer = read_layer(tmp_path, content, ("A | 1", "A | 2"), **KEYS | {"id": ("subject", "visit")})
    assert (layer.samples, get_columns(layer)) == (("A | 1", "A | 2"), {"a": [3, 4], "b": [None, 5]})


@pytest.mark.parametrize("chunk_size", [30, 10_000])
@pytest.mark.parametrize(
    "content",
    [
        "# title\n\n" + LONG.replace("\n", "\r\n") + "\n\n",
        LONG.replace("S1,a", '"S1", "a"').replace("S2,b", ' S2 ,"b"'),
        LONG.replace("S3,a", "sample,assay,npx,version\n# S1,c,1,x\n,,,\n\nS3,a"),
        LONG + "Total,a,5,x\n",
        LONG + "Source: plate reader,,,\n",
        LONG.replace("1.2.3\nS2,a", '"two\nlines"\nS2,a'),
        LONG.encode("utf-16"),
    ],
)
def test_irregular_lines_do_not_change_a_long_table(tmp_path, monkeypatch, content, chunk_size):
    expected = get_columns(read_layer(tmp_path, LONG, **KEYS))
    monkeypatch.setattr(files, "_CHUNK_SIZE", chunk_size)
    layer = read_layer(tmp_path, content, **KEYS)
    assert (layer.samples, get_columns(layer)) == (SAMPLES, expected)


def test_unclosed_quote_does_not_swallow_rows(tmp_path):
    assert capture_finding(read_layer, tmp_path, LONG.replace("1.2.3", '"1', 1), **KEYS).code == "table.quote"


def test_long_table_has_its_own_row_limit(tmp_path, monkeypatch):
    frame = pd.DataFrame(
        [(sample, f"g{i}", i / 4) for sample in SAMPLES for i in range(50)], columns=list(KEYS.values())
    )
    monkeypatch.setattr(limits, "ROWS", limits.Limit(150, "rows"))
    for content in (frame.to_csv(index=False), frame.to_parquet()):
        assert get_columns(read_layer(tmp_path, content, **KEYS))["g49"] == [12.25] * 4
        with monkeypatch.context() as patch:
            patch.setattr(limits, "LONG_ROWS", limits.Limit(199, "long rows"))
            assert "199 long rows" in capture_finding(read_layer, tmp_path, content, **KEYS).message


def test_rows_without_a_sample_id_are_counted(tmp_path):
    layer = read_layer(tmp_path, LONG + ",a,1,x\nNA,b,2,x\n,b,3,x\n", **KEYS)
    assert (layer.samples, get_note(layer, "layer.blank_samples")[-4:]) == (SAMPLES, ": 3.")
