"""Write small studies, and run commands on them."""

import io
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from omicfreeze.cli import main
from omicfreeze.execution import pool
from omicfreeze.execution.fit_workload import FitWorkload
from omicfreeze.execution.layer_cache import get_layer_cache
from omicfreeze.execution.workload import RunContext
from omicfreeze.store.sealed import Freeze

QUICK_DESIGN = "folds = 3\nrepeats = 2\ninner_folds = 2\nbootstraps = 100\nsign_flips = 99\npermutations = 2\n"
LINEAR_METHODS = '["late_fusion", "single_linear"]'
OUTCOMES = {
    "binary": '{ column = "status", positive = ["ill"], negative = ["well"] }',
    "regression": '{ column = "level" }',
    "multiclass": '{ column = "grade", classes = ["low", "middle", "high"] }',
    "survival": '{ time = "days", event = "died" }',
}


def write_cohort(directory, name, *, task="binary", patients=24, seed=0, keys=""):
    """Write NAME_samples.csv, NAME_rna.csv and NAME_protein.csv, and return the cohort's part of a protocol."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 2)
    level = rng.permutation(np.linspace(-2, 2, patients))[patient]
    ids = pd.Index([f"{name}-sample-{row:03}" for row in range(len(patient))], name="id")
    samples = {
        "patient": [f"{name}-patient-{code:03}" for code in patient],
        "status": np.where(level > 0, "ill", "well"),
        "level": level.round(3),
        "grade": np.array(["low", "middle", "high"])[np.searchsorted([-0.7, 0.7], level)],
        "days": np.exp(5 - level).round(1),
        "died": (patient % 4 > 0).astype(int),
        "site": np.array(["north", "south", "east"])[patient % 3],
        "sex": np.array(["f", "m"])[patient // 3 % 2],
        "age": rng.integers(30, 80, patients)[patient],
    }
    directory.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(samples, ids).to_csv(directory / f"{name}_samples.csv")
    for layer, features in (("rna", 12), ("protein", 8)):
        values = rng.normal(size=(len(ids), features))
        values[:, :3] += 0.7 * level[:, None]
        values[rng.random(values.shape) < 0.05] = np.nan
        table = pd.DataFrame(values.round(3), ids).add_prefix(layer)
        table.iloc[3 * (layer == "protein") :].to_csv(directory / f"{name}_{layer}.csv")
    return f"""
[cohorts.{name}]
task = "{task}"
samples = {{ path = "{name}_samples.csv", id = "id" }}
outcome = {OUTCOMES[task]}
group = "patient"
layers.rna.path = "{name}_rna.csv"
layers.protein.path = "{name}_protein.csv"
{keys}
"""


def write_study(directory, *, methods=LINEAR_METHODS, design=QUICK_DESIGN, extra_toml="", **cohort):
    """Write a study with one cohort, `main`. With `methods=None`, it has the default methods."""
    design += f"methods = {methods}\n" if methods else ""
    cohort_toml = write_cohort(directory, "main", **cohort)
    text = f'title = "A tiny study"\nseed = 7\n[design]\n{design}{cohort_toml}{extra_toml}'
    (directory / "protocol.toml").write_text(text)
    return directory


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def append_text(path, text):
    path.write_text(path.read_text() + text)


def get_finding_codes(raised):
    """Return the finding codes of the error that `pytest.raises` caught."""
    return {finding.code for finding in raised.value.findings}


@contextmanager
def reuse_worker():
    """Share one worker process among all runs and refits, since starting it takes longer than fitting a small study."""
    with (
        pool.start_local_backend(1) as backend,
        patch.object(pool, "start_local_backend", lambda jobs: nullcontext(backend)),
    ):
        yield


def invoke_cli(*arguments):
    """Run the command line in this process, and return a `CompletedProcess` as `run_cli_process` does."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.object(sys, "argv", ["omicfreeze", *map(str, arguments)]),
        patch.dict(os.environ),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as raised,
    ):
        main()
    return subprocess.CompletedProcess(
        arguments, raised.value.code, *(s.buffer.getvalue().decode() for s in (out, err))
    )


def run_cli_process(*arguments, **options):
    """Run the command line in a subprocess."""
    call = [sys.executable, "-m", "omicfreeze", *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, check=False, timeout=600, **options)


def read_file_tree(directory):
    """Return the content of each file under `directory` by its relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def list_fit_batches(study, cohort="main", *, smoke=False):
    """Return the batches of `cohort` in the frozen `study`. They have no unit store."""
    context = RunContext(study, get_layer_cache(study), None, smoke)
    return list(FitWorkload(Freeze.from_directory(study), cohort).iter_batches(context))
