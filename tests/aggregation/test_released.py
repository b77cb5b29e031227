"""A released procedure never changes. If a test here fails, add a new version and keep the recorded tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from omicfreeze.aggregation.tables import parse_result_csv
from tests.aggregation.builders import (
    RELEASED_DESIGN,
    TASKS,
    compute_tables,
    make_contrast,
    make_noisy_cohort,
    make_predictions,
)

RECORDED = Path(__file__).parent / "recorded" / "first-procedures"
FIRST_PROCEDURES = {
    "conditional": "group-bootstrap-1",
    "method_level": "adaptive-variance-1",
    "alarm": "within-fold-concordance-1",
    "descriptive": "summaries-1",
}


@pytest.fixture(scope="module")
def tables():
    rows = np.arange(18)
    cohorts = {
        task: make_noisy_cohort(task, 18, strengths=(0.7, 0.1), permutations=1, groups=rows * 2 // 3) for task in TASKS
    }
    cohorts["regression"].spec = {"split": "batch"}
    survival = cohorts["survival"]
    survival.spec = {"anchors": [{"layer": "rna", "feature": "TP53", "direction": "higher"}]}
    survival.samples = {"subgroup:sex": rows % 2, "anchor:0": make_predictions("survival", survival.y, seed=9)[0, :, 0]}
    survival.summary = {"subgroups": {"sex": ["f", "m"]}}
    tables = compute_tables(
        cohorts,
        [make_contrast(cohort=task) for task in TASKS],
        procedures=FIRST_PROCEDURES,
        sign_flips=99,
        **RELEASED_DESIGN,
    )
    return tables | {"curves": tables["curves"][::25].reset_index(drop=True)}


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.csv")))
def test_the_first_procedures_reproduce_their_recorded_tables(tables, name):
    recorded = parse_result_csv(name, (RECORDED / f"{name}.csv").read_bytes())
    pd.testing.assert_frame_equal(tables[name], recorded, rtol=1e-9, atol=1e-9)
