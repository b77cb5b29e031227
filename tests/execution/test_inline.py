import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
from threadpoolctl import threadpool_limits

import omicfreeze
from omicfreeze.comparators.catalogue import get_engine
from omicfreeze.execution import fit_worker, inline, pool
from omicfreeze.execution.scheduling import order_batches
from tests.studies import list_fit_batches, write_study

pytestmark = pytest.mark.usefixtures("shared_worker")


@pytest.fixture
def single_thread(monkeypatch):
    for name in pool.SINGLE_THREAD_VARIABLES:
        monkeypatch.setenv(name, "1")
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def frozen_study(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("inline"))
    omicfreeze.freeze(study)
    return study


def replace_unit(batch, *, kind="early_linear", seconds=0.1):
    unit = batch.units[0]
    method = unit.method.model_copy(update={"kind": kind})
    return replace(batch, units=(replace(unit, method=method, estimated_seconds=seconds),))


@pytest.mark.usefixtures("single_thread")
def test_only_short_built_in_fits_with_one_blas_thread_run_inline(frozen_study, monkeypatch):
    batch = replace_unit(list_fit_batches(frozen_study)[0])
    assert inline.can_execute_inline([batch])
    assert not inline.can_execute_inline([batch] * 21)
    assert not inline.can_execute_inline([batch, replace_unit(batch, kind="file")])
    assert not inline.can_execute_inline([replace(batch, time_limit=10)])
    with threadpool_limits(2):
        assert not inline.can_execute_inline([batch])
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS")
    assert not inline.can_execute_inline([batch])


@pytest.mark.usefixtures("single_thread")
def test_inline_run_gives_the_bytes_of_the_worker_that_repeats_a_failed_attempt(frozen_study, tmp_path, monkeypatch):
    inline_study, resumed_study = (shutil.copytree(frozen_study, tmp_path / name) for name in ("inline", "resumed"))
    with monkeypatch.context() as patch:
        patch.setattr(pool, "start_local_backend", Mock(side_effect=AssertionError("a worker was started")))
        omicfreeze.run(inline_study)
    monkeypatch.setattr(fit_worker, "execute_fit_batch", Mock(side_effect=RuntimeError("in the main process")))
    with pytest.raises(RuntimeError, match="in the main process"):
        omicfreeze.run(resumed_study)
    omicfreeze.run(resumed_study)
    for name in ("run/predictions/main.parquet", "run/fits/main.parquet", "results/metrics.csv"):
        assert (inline_study / name).read_bytes() == (resumed_study / name).read_bytes()


def test_the_longest_batch_of_each_engine_precedes_the_others(frozen_study):
    batch = list_fit_batches(frozen_study)[0]
    kinds = {1: "masked_fusion", 2: "masked_fusion", 3: "early_linear", 4: "early_linear"}
    ordered = order_batches(replace_unit(batch, kind=kind, seconds=seconds) for seconds, kind in kinds.items())
    actual = [(get_engine(each.units[0].method.kind), each.units[0].estimated_seconds) for each in ordered]
    assert actual == [("linear", 4), ("networks", 2), ("linear", 3), ("networks", 1)]
