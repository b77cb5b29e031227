import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from omicfreeze.aggregation.contrasts import assign_verdicts
from omicfreeze.aggregation.significance import adjust_benjamini_hochberg
from omicfreeze.schemas.results import ContrastRow


@pytest.mark.parametrize("missing_count", [0, 7])
def test_q_values_against_statsmodels(missing_count):
    p_values = (np.random.default_rng(0).random(60) ** 3).round(3).tolist()  # Rounding gives ties.
    actual = adjust_benjamini_hochberg([*p_values, *[None] * missing_count], 60 + missing_count)
    expected = multipletests([*p_values, *[1.0] * missing_count], method="fdr_bh")[1]
    np.testing.assert_allclose(actual[:60], expected[:60], rtol=1e-12)
    assert actual[60:] == [None] * missing_count


@pytest.mark.parametrize(("multiplicity", "verdict"), [("holm", "indeterminate"), ("benjamini_hochberg", "favourable")])
def test_verdicts_follow_the_registered_adjustment(multiplicity, verdict):
    fields = {"a": "a", "b": "b", "metric": "r2", "purpose": "registered", "test": "sign_flip", "primary": True}
    rows = [ContrastRow(cohort=str(index), estimate=0.1, p=0.02, **fields) for index in range(10)]
    adjusted = list(assign_verdicts(rows, len(rows), multiplicity))
    assert {row.verdict for row in adjusted} == {verdict}
    assert adjusted[0].p_holm == pytest.approx(0.2)
