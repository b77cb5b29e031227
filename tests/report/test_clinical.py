import numpy as np
import pytest

from omicfreeze.aggregation.tables import compute_result_tables
from omicfreeze.report.charts import risks
from omicfreeze.report.charts.canvas import BLUE
from omicfreeze.report.document import Figure
from omicfreeze.report.formatting import format_number
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.sections.clinical import build_decision_blocks
from tests.aggregation.builders import DIGEST, make_contrast, make_noisy_cohort, make_sealed_run


def build_blocks(cohort):
    with make_sealed_run(cohort, [make_contrast("c", "b")]) as run:
        inputs = ReportInputs(DIGEST, run.freeze.manifest, (), compute_result_tables(run), smoke=False)
    return list(build_decision_blocks(inputs.cohorts["c"])), inputs.tables["clinical_metrics"]


@pytest.mark.parametrize(
    ("task", "metric", "subjects"),
    [
        ("binary", "sensitivity", ["decision_curves", "confusion_1", "confusion_2"]),
        ("multiclass", "mcc", ["confusion_1", "confusion_2"]),
        ("survival", "uno_c", ["horizon_calibration", "decision_curves", "risk_groups_1", "risk_groups_2"]),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_the_primary_contrasts_methods_are_shown_and_the_others_collapsed(task, metric, subjects, is_constant):
    cohort = make_noisy_cohort(task, 40, strengths=(2, 0.5, 1))
    if is_constant:
        cohort.predictions["b"] = np.full_like(cohort.predictions["b"], 1 / 3)
    (table, *figures, others), rows = build_blocks(cohort)
    assert list(dict.fromkeys(row[0][0] for row in table.rows)) == ["c", "b"]
    assert ([row[0][0] for row in others.rows], others.collapsed, table.collapsed) == (["a"], True, False)
    row = rows[(rows["method"] == "c") & (rows["metric"] == metric)].iloc[0]
    estimate, low, high = map(format_number, row[["estimate", "conditional_low", "conditional_high"]])
    assert f"{estimate}\n{low} to {high}" in table.rows[0]
    assert all(isinstance(figure, Figure) for figure in figures)
    assert [panel.subject for figure in figures for panel in figure.panels] == subjects


def test_an_inestimable_horizon_is_explained():
    (text,), _ = build_blocks(make_noisy_cohort("survival", strengths=(1, 1, 1), spec={"horizon": 1e6}))
    assert "not before the end of follow-up" in text


def test_a_control_cohort_has_only_a_collapsed_table():
    (table,), _ = build_blocks(make_noisy_cohort("binary", strengths=(1, 1, 1), spec={"role": "control"}))
    assert table.collapsed


def test_a_regression_has_no_section():
    assert build_blocks(make_noisy_cohort("regression", strengths=(1, 1, 1)))[0] == []


def test_a_decision_curve_is_interrupted_below_the_axis():
    series = risks.IntervalSeries("a", BLUE, [(0.1, 0.2), (0.2, -3), (0.3, 0.1)], [])
    svg = risks.plot_decision_curves("Title", [series], [(0.1, 0.2), (0.2, 0.1), (0.3, 0)])
    assert svg.count(f'stroke="{BLUE.colour}" stroke-width="1.5"') == 2
