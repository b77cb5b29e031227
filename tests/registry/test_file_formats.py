"""Cohorts whose sample table and layers are in one file, or in a format with rules of its own."""

import numpy as np
import pytest
import rdata

from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from tests.readers.builders import make_zip
from tests.registry.builders import (
    assemble_specs,
    get_notes,
    make_layer,
    make_protocol,
    make_sample_table,
    write_cohort,
)

SAMPLES = make_sample_table()
LAYER = make_layer(SAMPLES.index, 5).sort_index(axis=1)


@pytest.mark.parametrize("key", ["member", "element"])
def test_tables_of_one_file_are_matched_by_id_and_design_columns_are_not_features(tmp_path, key):
    frames = {
        "samples": SAMPLES[["status"]].assign(score=LAYER.iloc[:, 0] ** 2).reset_index(),
        "rna": LAYER[::-1].reset_index(),
    }
    if key == "member":
        (tmp_path / "all").write_bytes(
            make_zip({f"d/{name}": frame.to_csv(index=False) for name, frame in frames.items()})
        )
    else:
        rdata.write_rda(
            tmp_path / "all",
            {
                name: frame.astype(dict.fromkeys(frame.select_dtypes("str"), "string[python]"))
                for name, frame in frames.items()
            },
        )
    spec = write_cohort(tmp_path, SAMPLES, samples_keys={"path": "all", key: "samples"})
    spec["layers"] = {name: {"path": "all", key: name} for name in frames}
    cohort = assemble_specs(tmp_path, main=spec)["main"]
    np.testing.assert_array_equal(cohort.layers["rna"], LAYER.to_numpy(np.float32))
    assert cohort.features["samples"] == ("score",)


def test_samples_that_a_maf_file_lacks_are_zero_on_request(tmp_path):
    rows = "".join(f"G{index % 3}\tSplice_Site\t{sample}\n" for index, sample in enumerate(SAMPLES.index[2:]))
    (tmp_path / "calls").write_text("Hugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode\n" + rows)
    spec = write_cohort(tmp_path, SAMPLES, options={"path": "calls"})
    assert len(assemble_specs(tmp_path, main=spec)["main"].y) == len(SAMPLES) - 2
    spec["layers"]["rna"]["blanks"] = "zero"
    values = assemble_specs(tmp_path, main=spec)["main"].layers["rna"]
    assert values.sum(axis=1).tolist() == [0, 0] + [1] * (len(SAMPLES) - 2)


def test_source_pinned_without_a_reader_version_is_read_by_the_first_rules(tmp_path):
    rows = [["id", *SAMPLES.index], ["status", *SAMPLES["status"]], ["site", "-666", *["a"] * (len(SAMPLES) - 1)]]
    lines = ["\t".join(map(str, row)) for row in (["#1.3"], [5, len(SAMPLES), 0, 2], *rows, *LAYER.T.itertuples())]
    (tmp_path / "all").write_text("\n".join(lines))
    spec = write_cohort(tmp_path, SAMPLES, options={"path": "all"}, samples_keys={"path": "all"}, subgroups=["site"])
    assert "'site'" in get_notes(assemble_specs(tmp_path, main=spec)["main"])["table.null_value"].message

    spec["samples"]["where"] = {"site": ["a", "-666"]}
    first_spec = spec | {"samples": spec["samples"] | {"reader_version": 1}}
    summary = assemble_specs(tmp_path, main=first_spec)["main"].summary
    sources = {
        key: source.model_copy(update={"dialect": source.dialect.model_copy(update={"reader_version": None})})
        for key, source in summary.sources.items()
    }
    stored = {"main": summary.model_copy(update={"sources": sources})}
    refitted = dict(assemble_cohorts(make_protocol({"main": spec}), Fetcher(tmp_path), stored))["main"]
    assert len(refitted.y) == len(SAMPLES)
    assert len(assemble_specs(tmp_path, main=spec)["main"].y) == len(SAMPLES) - 1
