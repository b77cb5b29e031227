import numpy as np
import pytest

import omicfreeze
from omicfreeze.aggregation.clinical.tables import CENTRED_KINDS, compute_clinical_rows
from omicfreeze.aggregation.cohort import load_cohort_run
from omicfreeze.aggregation.procedures import CURRENT_PROCEDURES
from omicfreeze.errors import InputError
from omicfreeze.schemas.clinical import CLINICAL_TABLES
from tests.aggregation.builders import compute_tables, make_noisy_cohort, make_sealed_run
from tests.comparators.builders import fit_method, make_rows, make_training_set, simulate_cohort
from tests.studies import write_study


def test_the_tables_exist_only_if_their_procedure_is_frozen():
    procedures = {kind: version for kind, version in CURRENT_PROCEDURES.items() if kind != "clinical"}
    assert not CLINICAL_TABLES.keys() & compute_tables(make_noisy_cohort("binary"), procedures=procedures).keys()


@pytest.mark.parametrize(
    ("task", "metrics"), [("multiclass", {"auroc"}), ("survival", {"uno_c", "time_dependent_auc"})]
)
def test_ranking_metrics_ignore_an_offset_between_strata(task, metrics):
    def compute_estimates(offset, stratum_count):
        fixture, strata = make_noisy_cohort(task, 90), np.arange(90) % 9
        fixture.predictions = {"a": (fixture.predictions["a"] + offset * strata[:, None]) / 16}
        fixture.samples = {"batch": strata % stratum_count}
        with make_sealed_run(fixture) as run:
            rows = compute_clinical_rows(run.freeze, load_cohort_run(run, "c"))["clinical_metrics"]
        return [row.estimate for row in rows if row.metric in metrics]

    assert compute_estimates(1, 9) == pytest.approx(compute_estimates(0, 9))
    assert compute_estimates(1, 1) != pytest.approx(compute_estimates(0, 1), abs=0.01)


@pytest.mark.parametrize("kind", CENTRED_KINDS)
def test_centred_methods_have_a_mean_training_score_of_zero(kind):
    layers, y = simulate_cohort("survival")
    layers = {name: values + 8 for name, values in layers.items()}
    scores = fit_method(kind, make_training_set("survival", layers, y)).predict(make_rows(layers))
    assert abs(scores.mean()) < 0.05


@pytest.mark.parametrize(
    ("task", "horizon", "message"),
    [
        ("binary", 5, 'needs task = "survival"'),
        ("survival", 0, "greater than 0"),
        ("survival", 5, r"horizon=5; expected a time from its first event"),
        ("survival", 5000, r"horizon=5000; expected .* end of its follow-up"),
    ],
)
def test_an_invalid_horizon_is_rejected_before_the_freeze(tmp_path, task, horizon, message):
    with pytest.raises(InputError, match=message):
        omicfreeze.freeze(write_study(tmp_path, task=task, keys=f"horizon = {horizon}"))
