from unittest.mock import Mock

import pytest

from omicfreeze.aggregation import metrics
from omicfreeze.aggregation.preloading import load_metric
from omicfreeze.tasks import get_task


@pytest.mark.parametrize(
    ("task", "metric", "kernel"),
    [("binary", "calibration_slope", "fit_lines"), ("regression", "spearman", "correlate_ranks")],
)
def test_loading_a_metric_calls_its_kernel(task, metric, kernel, monkeypatch):
    monkeypatch.setattr(metrics, kernel, spy := Mock(wraps=getattr(metrics, kernel)))
    load_metric(get_task(task), metric)
    assert spy.called
