import math
import sys

import psutil
import pytest

import omicfreeze
from omicfreeze.errors import MachineError
from omicfreeze.execution import estimate, memory, pool
from omicfreeze.execution.memory import MemoryLimits, read_memory_limits
from omicfreeze.store.ledger import read_ledger
from omicfreeze.store.sealed import load_current_freeze
from tests.studies import get_finding_codes, write_study

V1_FILES = {"memory.limit_in_bytes": 9000, "memory.usage_in_bytes": 5000, "memory.stat": "total_inactive_file 700"}
V2_FILES = {"memory.max": 9000, "memory.current": 5000, "memory.stat": "anon 4300\nactive_file 300\ninactive_file 400"}


@pytest.mark.parametrize(
    ("membership", "directories"),
    [
        pytest.param("0::/", {"": V2_FILES}, id="v2 container"),
        pytest.param("0::/job/step", {"job": V2_FILES, "job/step": V2_FILES | {"memory.max": "max"}}, id="v2 parent"),
        pytest.param("0::/job/step", {"job": V2_FILES | {"memory.max": 10**6}, "job/step": V2_FILES}, id="v2 child"),
        pytest.param("5:cpu:/other\n4:memory:/docker/a:b\n0::/", {"memory": V1_FILES}, id="v1 mounted as the root"),
    ],
)
def test_available_memory_is_the_cgroup_limit_minus_unreclaimable_usage(tmp_path, monkeypatch, membership, directories):
    for name, files in directories.items():
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (tmp_path / name / file).write_text(f"{content}\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert read_memory_limits().available_bytes == 4700


def test_without_cgroups_the_system_sets_the_limit(tmp_path, monkeypatch):
    system_memory = psutil.virtual_memory()._replace(available=1234)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "absent")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: system_memory)
    assert read_memory_limits().available_bytes == 1234


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_the_address_space_limit_is_the_soft_resource_limit():
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_AS)
    expected = 2**45 if soft == psutil.RLIM_INFINITY else soft
    process.rlimit(psutil.RLIMIT_AS, (expected, hard))
    try:
        assert read_memory_limits().address_space_bytes == expected
    finally:
        process.rlimit(psutil.RLIMIT_AS, (soft, hard))


@pytest.fixture
def frozen_study(tmp_path):
    write_study(tmp_path)
    omicfreeze.freeze(tmp_path)
    return tmp_path


def set_limits(monkeypatch, available_bytes, address_space_bytes=math.inf):
    monkeypatch.setattr(estimate, "read_memory_limits", lambda: MemoryLimits(available_bytes, address_space_bytes))


def test_the_job_count_is_the_largest_that_fits(frozen_study, monkeypatch):
    manifest = load_current_freeze(frozen_study).manifest
    boundary = estimate.estimate_peak_bytes(manifest, 5) / estimate.USABLE_MEMORY_FRACTION - estimate.MAIN_BYTES
    for available, max_jobs, expected in [(boundary + 99, 64, 5), (boundary - 99, 64, 4), (boundary, 2, 2), (0, 8, 1)]:
        set_limits(monkeypatch, available)
        assert estimate.choose_job_count(manifest, max_jobs) == expected


def test_run_starts_fewer_workers_than_requested_if_memory_is_short(frozen_study, monkeypatch):
    def report_job_count(jobs):
        raise RuntimeError(f"jobs={jobs}.")

    set_limits(monkeypatch, 1.5 * estimate.WORKER_BYTES)
    monkeypatch.setattr(pool, "start_local_backend", report_job_count)
    with pytest.raises(RuntimeError, match=r"jobs=1\."):
        omicfreeze.run(frozen_study, jobs=16)


@pytest.mark.parametrize("smoke", [False, True])
@pytest.mark.parametrize(
    ("limits", "expected"),
    [((1e7,), r"0\.5 GB of memory with one worker, and 0\.3 GB"), ((1e11, 4e8), r"0\.4 GB is available.*ulimit -v")],
)
def test_run_refuses_a_study_that_cannot_fit_and_records_nothing(frozen_study, monkeypatch, limits, expected, smoke):
    set_limits(monkeypatch, *limits)
    entries = read_ledger(frozen_study)
    with pytest.raises(MachineError, match=expected) as raised:
        omicfreeze.run(frozen_study, smoke=smoke)
    assert get_finding_codes(raised) == {"machine.memory"}
    assert read_ledger(frozen_study) == entries
