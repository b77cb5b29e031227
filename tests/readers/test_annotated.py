"""Formats that hold a matrix and its annotations: GEO, ADAT, Olink, MAF, BIOM, GCT and GCTX."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from omicfreeze.readers.formats import list_tables
from tests.prerequisites import import_with_h5py
from tests.readers.builders import (
    FRAME,
    FRAMES,
    SAMPLES,
    assert_equals_frame,
    assert_is_clean,
    capture_finding,
    get_columns,
    get_note,
    make_workbook,
    make_zip,
    read_annotation_content,
    read_layer,
    write_table,
)


def join_rows(rows, separator="\t"):
    return "".join(separator.join("" if pd.isna(cell) else str(cell) for cell in row) + "\n" for row in rows)


def read_columns(directory, content, **keys):
    return read_annotation_content(directory, content, **keys).table.to_dict("list")


def make_geo(frame, *sample_lines):
    ids = [f'"{sample}"' for sample in frame.index]
    return join_rows(
        [
            ["!Series_title", '"A 5" disc"'],
            [],
            ["!Sample_geo_accession", *ids],
            *sample_lines,
            ["!series_matrix_table_begin"],
            ['"ID_REF"', *ids],
            *frame.T.itertuples(),
            ["!series_matrix_table_end"],
        ]
    )


def make_adat(frame, sample_types=None, analyte_types=None):
    width = frame.shape[1]
    preamble = [
        ["^HEADER"],
        ["!Title", "x"],
        ["^COL_DATA"],
        ["!Name", "SeqId", "Type"],
        ["^ROW_DATA"],
        ["^TABLE_BEGIN"],
    ]
    fields = {"SeqId": frame.columns, "Type": analyte_types or ["Protein"] * width, "Target": ["a"] * width}
    rows = zip(sample_types or ["Sample"] * len(frame), frame.itertuples(), strict=True)
    return join_rows(
        [
            *preamble,
            *(["", "", "", name, *values] for name, values in fields.items()),
            ["Scale", "SampleId", "SampleType", *[""] * (width + 1)],
            *([0.9, sample, kind, "", *values] for kind, (sample, *values) in rows),
        ]
    )


def make_olink_rows(frame):
    blanks = [None] * (frame.shape[1] + 3)
    return [
        ["study", "NPX Signature 1.0", *blanks[1:]],
        ["NPX data", *blanks],
        ["Panel", *["Panel A"] * len(blanks)],
        ["Assay", *frame.columns, "Inc Ctrl 1", "Plate ID", "QC Warning"],
        ["Uniprot ID", *(f"Q{index}" for index in range(frame.shape[1])), "-", None, None],
        ["OlinkID", *(f"OID{index}" for index in range(frame.shape[1] + 1)), None, None],
        [None, *blanks],
        *([*row, 7.5, "plate 1", "Warning" if row[0] == "S2" else "Pass"] for row in frame.itertuples()),
        [None, *blanks],
        ["LOD", *[0.5] * (frame.shape[1] + 1), None, None],
        ["Missing Data freq.", *["1%"] * (frame.shape[1] + 1), None, None],
    ]


def make_olink_long(frame):
    rows = [
        (sample, "SAMPLE", f"OID{index}", assay, "assay", value, 0.5)
        for index, assay in enumerate(frame)
        for sample, value in frame[assay].items()
    ]
    rows += [("PC", "PLATE_CONTROL", "OID0", frame.columns[0], "assay", 1, 0.5)] * 2
    rows += [("S1", "SAMPLE", "OID99", "Control 1", "ext_ctrl", 1, 0.5)]
    return pd.DataFrame(rows, columns=["SampleID", "Sample_Type", "OlinkID", "Assay", "AssayType", "NPX", "LOD"])


def make_biom_json(frame, matrix_type="sparse"):
    values = frame.T.to_numpy()
    entries = [[row, column, value] for (row, column), value in np.ndenumerate(values) if value]
    return json.dumps(
        {
            "id": None,
            "matrix_type": matrix_type,
            "rows": [{"id": name, "metadata": {"taxonomy": ["k__A", "p__B"]}} for name in frame],
            "columns": [{"id": name, "metadata": {"site": "gut"}} for name in frame.index],
            "data": entries if matrix_type == "sparse" else values.tolist(),
        }
    )


def make_hdf5(datasets):
    with import_with_h5py("h5py").File(content := io.BytesIO(), "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return content.getvalue()


def make_biom_hdf5(frame):
    datasets = {
        "observation/metadata/taxonomy": [["k__A", "p__B", ""]] * frame.shape[1],
        "sample/metadata/site": ["gut"] * len(frame),
    }
    for axis, table in {"sample": frame, "observation": frame.T}.items():
        matrix = sparse.csr_array(table.to_numpy())
        datasets |= {f"{axis}/matrix/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
        datasets[f"{axis}/ids"] = list(table.index)
    return make_hdf5(datasets)


def make_gctx(frame, **metadata):
    ids = {"0/META/COL/id": np.array(frame.index, "S"), "0/META/ROW/id": list(frame.columns)}
    metadata = {f"0/META/COL/{name}": values for name, values in metadata.items()}
    return make_hdf5({"0/DATA/0/matrix": frame.to_numpy(), **ids, **metadata})


WRITERS = {
    "geo": make_geo,
    "adat": make_adat,
    "olink wide": lambda frame: join_rows(make_olink_rows(frame), ";"),
    "olink long": lambda frame: make_olink_long(frame).to_csv(index=False),
    "olink long parquet": lambda frame: make_olink_long(frame).to_parquet(),
    "biom sparse": make_biom_json,
    "biom dense": lambda frame: make_biom_json(frame, "dense"),
    "biom hdf5": make_biom_hdf5,
    "biom qza": lambda frame: make_zip(
        {
            "u/metadata.yaml": "",
            "u/VERSION": "",
            "u/provenance/metadata.yaml": "",
            "u/data/t.biom": make_biom_hdf5(frame),
        }
    ),
    "gctx": make_gctx,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=10)
@given(frame=FRAMES)
def test_values_round_trip(tmp_path, name, frame):
    assert_equals_frame(read_layer(tmp_path, WRITERS[name](frame), decimal="."), frame)


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_detected_listed_and_read_again_by_its_recorded_dialect(tmp_path, name):
    assert_is_clean(layer := read_layer(tmp_path, content := WRITERS[name](FRAME)))
    assert layer.dialect.format == name.split()[0]
    assert_is_clean(read_layer(tmp_path, content, **layer.dialect.model_dump()))
    assert [entry.is_annotation for entry in list_tables(write_table(tmp_path, content), "table")].count(False) == 1
    assert tuple(next(iter(read_columns(tmp_path, content).values()))) == SAMPLES


@pytest.mark.parametrize("name", ["geo", "adat", "biom sparse", "biom hdf5", "gctx"])
def test_truncated_file_is_rejected(tmp_path, name):
    content = WRITERS[name](FRAME)
    assert "truncated" in capture_finding(read_layer, tmp_path, content[: -25 if name == "geo" else -9]).message


def test_geo_characteristics_are_aligned_by_tag(tmp_path):
    content = make_geo(
        FRAME[:2],
        ["!Sample_status", '"Public"', '"Public"'],
        ["!Sample_characteristics_ch1", '"status: case"', '"age: 40"'],
        ["!Sample_characteristics_ch1", '"age: 31"', '""'],
        ["!Sample_characteristics_ch2", '"age: 1:2"', '"pool"'],
        ["!Sample_description", '"a"', '"b"'],
        ["!Sample_description", '"c"', '"d"'],
    )
    assert read_columns(tmp_path, content) == {
        "geo_accession": ["S1", "S2"],
        "Sample_status": ["Public", "Public"],
        "status": ["case", ""],
        "age": ["31", "40"],
        "age:ch2": ["1:2", ""],
        "characteristics_ch2": ["", "pool"],
        "description": ["a", "b"],
        "description.1": ["c", "d"],
    }


def test_geo_series_without_measurements_is_only_a_sample_table(tmp_path):
    content = make_geo(FRAME[[]])
    assert "supplementary" in capture_finding(read_layer, tmp_path, content).message
    assert [entry.is_annotation for entry in list_tables(write_table(tmp_path, content), "table")] == [True]


def test_adat_controls_are_left_out_and_counted(tmp_path):
    content = make_adat(FRAME, ["Sample", "QC", "Buffer", "Sample"], ["Protein", "Spuriomer", "Protein"])
    layer = read_layer(tmp_path, content, feature_id="Target", duplicates="sum")
    assert (layer.samples, get_columns(layer)) == (("S1", "S4"), {"a": pytest.approx([1201.75, -4.74999])})
    assert [note.message for note in layer.notes[:2]] == [
        "Control samples are left out: 2 ('Buffer', 'QC').",
        "Control analytes are left out: 1 ('Spuriomer').",
    ]


def test_key_of_several_annotation_columns(tmp_path):
    layer = read_layer(tmp_path, make_adat(FRAME), id=["SampleId", "SampleType"])
    assert (layer.samples[0], get_columns(layer)["TP53"]) == ("S1 | Sample", FRAME["TP53"].tolist())
    layer = read_layer(tmp_path, make_gctx(FRAME, visit=[1, 2, 1, 2]), id=["visit", "id"])
    assert (layer.samples[1], get_columns(layer)["TP53"]) == ("2 | S2", FRAME["TP53"].tolist())


def test_olink_wide_workbook_has_qc_columns_and_other_feature_ids(tmp_path):
    content = make_workbook(data=make_olink_rows(FRAME))
    assert_is_clean(layer := read_layer(tmp_path, content))
    assert get_note(layer, "table.qc_warning").endswith(": 1.")
    assert read_layer(tmp_path, content, feature_id="UniProt").features == ("Q0", "Q1", "Q2")
    assert read_columns(tmp_path, content)["QC Warning"] == ["Pass", "Warning", "Pass", "Pass"]


def test_olink_long_keeps_repeated_assays_and_samples_apart(tmp_path):
    frame = make_olink_long(FRAME).replace({"EGFR": "TP53"})
    content = pd.concat([frame, frame[:1].assign(NPX=9)]).to_csv(index=False, sep=";", decimal=",")
    layer = read_layer(tmp_path, content)
    assert (layer.samples, layer.features) == ((*SAMPLES, "S1"), ("Größe", "TP53_OID0", "TP53_OID2"))
    assert get_columns(layer)["TP53_OID0"] == [1.5, 0.125, 3, -4.75, 9]
    assert read_layer(tmp_path, content, feature_id="OlinkID").features == ("OID0", "OID1", "OID2")


def make_maf(variants, comment="#version 2.4\n"):
    return comment + join_rows([["Hugo_Symbol", "Variant_Classification", "Tumor_Sample_Barcode"], *variants])


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from(["Silent", "Splice_Site"]), st.sampled_from(SAMPLES)))
)
def test_maf_equals_cross_tabulation(tmp_path, variants):
    variants = [("A", "Missense_Mutation", "S1"), *variants]
    frame = pd.DataFrame(variants, columns=["gene", "kind", "sample"])
    counted = frame[frame["kind"] != "Silent"]
    expected = pd.crosstab(counted["sample"], counted["gene"]).reindex(frame["sample"].unique(), fill_value=0)
    assert_equals_frame(read_layer(tmp_path, make_maf(variants)), expected.clip(upper=1))


def test_maf_classes_and_sequenced_samples(tmp_path):
    variants = [("A", "Silent", "S1"), ("B", "Nonsense_Mutation", "S2"), ("Unknown", "Splice_Site", "S2")]
    layer = read_layer(tmp_path, make_maf(variants, "#sequenced_samples: S1 S4\n"))
    assert (layer.samples, get_columns(layer)) == (("S1", "S2", "S4"), {"B": [0, 1, 0]})
    assert "'Silent' (1)" in get_note(layer, "layer.variants")
    content = make_maf([*variants, ("C", "stop_gained", "S3")])
    assert "'stop_gained'" in capture_finding(read_layer, tmp_path, content).message
    layer = read_layer(tmp_path, content, variant_classes=["silent", "stop_gained"])
    assert get_columns(layer) == {"A": [1, 0, 0], "C": [0, 0, 1]}


@pytest.mark.parametrize("make_biom", [make_biom_json, make_biom_hdf5])
def test_biom_metadata_names_features_and_describes_samples(tmp_path, make_biom):
    content = make_biom(FRAME.fillna(0).round())
    layer = read_layer(tmp_path, content, feature_id="taxonomy", duplicates="sum")
    assert get_columns(layer) == {"k__A;p__B": [1200, 7, 15003, 3]}
    assert read_columns(tmp_path, content)["site"] == ["gut"] * 4


def test_null_value_of_gct_metadata_is_missing(tmp_path):
    doses = [5.1, -666, 2, -666]
    text = join_rows([["#1.3"], [1, 4, 0, 1], ["id", *SAMPLES], ["dose", *doses], ["g", *doses]])
    for content in (text, make_gctx(FRAME, dose=np.float32(doses)), make_gctx(FRAME, dose=np.array(doses, "S"))):
        assert read_columns(tmp_path, content)["dose"] == ["5.1", "", "2", ""]
    assert get_columns(read_layer(tmp_path, text))["g"][1] == -666
    assert read_columns(tmp_path, text, reader_version=1)["dose"][1] == "-666"


def test_other_hdf5_formats_are_named(tmp_path):
    for datasets, name in (({"row_attrs/Gene": [1]}, "Loom"), ({"a": [1]}, "not AnnData")):
        finding = capture_finding(read_layer, tmp_path, make_hdf5(datasets))
        assert (finding.code, name in finding.message) == ("file.unsupported", True)


@pytest.mark.parametrize(
    "header", [["Tumor_Sample_Barcode", "Hugo_Symbol", "Variant_Classification"], ["sample", "gene", "effect"]]
)
def test_variants_without_a_sample_are_counted_and_add_no_gene(tmp_path, header):
    variants = [(sample, gene, "Splice_Site", 7) for sample, gene in (("S1", "A"), ("", "B"), ("NA", "B"), ("S2", "C"))]
    layer = read_layer(tmp_path, join_rows([[*header, "start"], *variants]))
    assert (layer.samples, get_columns(layer)) == (("S1", "S2"), {"A": [1, 0], "C": [0, 1]})
    assert get_note(layer, "layer.blank_samples").endswith(": 2.")


def test_olink_sample_type_of_the_study_does_not_mark_controls(tmp_path):
    frame = make_olink_long(FRAME).query("SampleID != 'PC'")
    frame["Sample_Type"] = np.where(frame["SampleID"] < "S3", "Control", "Case")
    assert_is_clean(read_layer(tmp_path, frame.to_csv(index=False)))
