import numpy as np
import pytest

from omicfreeze.registry.assembly import assemble_cohorts
from omicfreeze.registry.fetching import Fetcher
from tests.registry.builders import (
    assemble_specs,
    build_cohort,
    get_notes,
    make_layer,
    make_protocol,
    make_sample_table,
    write_cohort,
)

SAMPLES = make_sample_table()
COUNTS = (make_layer(SAMPLES.index) ** 3).round()
INDEPENDENT_COUNTS = (make_layer(SAMPLES.index, 1, seed=1).g000 * 1000).round()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Total", COUNTS.sum(axis=1)),
        ("total_reads", COUNTS.sum(axis=1)),
        ("rowMeans", COUNTS.mean(axis=1).round()),
        ("X", np.arange(1, 25, 2)),
        ("...1", np.roll(np.arange(1, 13), 3)),
        ("Unnamed: 0", np.arange(12)),
        ("SubjectID", 100 + np.arange(12) // 2),
        ("__no_feature", INDEPENDENT_COUNTS),
        ("N_unmapped", INDEPENDENT_COUNTS),
        ("REV__P12345", INDEPENDENT_COUNTS),
    ],
)
def test_non_measurement_features_are_excluded_and_reported(tmp_path, name, values):
    options = {"transform": "log_cpm"}
    clean = build_cohort(tmp_path, SAMPLES, {"rna": COUNTS}, options=options)
    extended = COUNTS.copy()
    extended.insert(2, name, values)
    for table in (extended, extended.T):
        cohort = build_cohort(tmp_path, SAMPLES, {"rna": table}, options=options)
        assert (cohort.features, cohort.summary.layers) == (clean.features, clean.summary.layers)
        assert repr(name) in get_notes(cohort)["layer.bookkeeping"].message


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Total", INDEPENDENT_COUNTS),
        ("X", INDEPENDENT_COUNTS),
        ("Regulator Abc-Id", INDEPENDENT_COUNTS),
        ("has_ID", np.arange(12) // 6),
        ("Total cholesterol", COUNTS.sum(axis=1)),
    ],
)
def test_measurement_with_a_matching_name_is_retained(tmp_path, name, values):
    assert name in build_cohort(tmp_path, SAMPLES, {"rna": COUNTS.assign(**{name: values})}).features["rna"]


def test_columns_key_and_frozen_summary_override_detection(tmp_path):
    spec = write_cohort(tmp_path, SAMPLES, {"rna": COUNTS.assign(N_unmapped=INDEPENDENT_COUNTS)})
    listed = spec | {"layers": {"rna": spec["layers"]["rna"] | {"columns": [*COUNTS, "N_unmapped"]}}}
    cohorts = assemble_specs(tmp_path, main=spec, listed=listed)
    assert [len(cohorts[name].features["rna"]) for name in ("main", "listed")] == [8, 9]
    for cohort in cohorts.values():
        [(_, reassembled)] = assemble_cohorts(
            make_protocol({"main": spec}), Fetcher(tmp_path), {"main": cohort.summary}
        )
        assert reassembled.summary.layers == cohort.summary.layers
