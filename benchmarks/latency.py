"""Time the commands whose cost is mostly fixed: a small study, many small cohorts, and the first `demo`.

    python -m benchmarks.latency [small] [cohorts] [demo] [--baseline CHECKOUT]

`--baseline` also times the checkout of another release, on the same files and protocols. CPU time includes the workers.
It needs a POSIX system.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tomli_w

CHECKOUT = Path(__file__).resolve().parents[1]
COMMANDS = ("check", "freeze", "run", "verify")
FEATURE_COUNT = 40
STUDIES = {
    "small": {"sample_count": 120, "cohort_count": 1, "repeats": 3},
    "cohorts": {"sample_count": 300, "cohort_count": 4, "repeats": 20},
}


def write_study(directory: Path, *, sample_count: int, cohort_count: int, repeats: int) -> None:
    """Write two layers and `cohort_count` outcomes, alternately binary and continuous, with two linear methods."""
    directory.mkdir()
    rng, ids = np.random.default_rng(0), pd.Index([f"S{row}" for row in range(sample_count)], name="id")
    factor, layers = rng.normal(size=(sample_count, 1)), {name: {"path": f"{name}.csv"} for name in "ab"}
    for name in layers:
        values = 0.3 * factor + rng.normal(size=(sample_count, FEATURE_COUNT))
        pd.DataFrame(values, ids).add_prefix(name).to_csv(directory / f"{name}.csv")
    outcomes = factor + rng.normal(size=(sample_count, cohort_count))
    outcomes[:, ::2] = outcomes[:, ::2] > 0
    pd.DataFrame(outcomes, ids).add_prefix("y").to_csv(directory / "samples.csv")
    shared = {"samples": {"path": "samples.csv", "id": "id"}, "group": "id", "layers": layers}
    cohorts = {
        f"y{index}": {"task": "regression" if index % 2 else "binary", "outcome": {"column": f"y{index}"}, **shared}
        for index in range(cohort_count)
    }
    design = {"methods": ["early_linear", "late_fusion"], "repeats": repeats, "permutations": 0}
    contrasts = [{"a": "late_fusion", "b": "early_linear"}]
    protocol = {"title": "Latency", "seed": 1, "design": design, "contrasts": contrasts, "cohorts": cohorts}
    (directory / "protocol.toml").write_text(tomli_w.dumps(protocol))


def measure_command(checkout: Path, command: str, study: Path, **variables: str) -> tuple[float, float]:
    """Return the wall and CPU seconds of `command` with the package in `checkout`."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "", **variables}
    start = os.times()
    arguments = [sys.executable, "-P", "-m", "omicfreeze", command, study]
    subprocess.run(arguments, env=environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return end.elapsed - start.elapsed, cpu_seconds


def measure_workload(name: str, checkout: Path, directory: Path) -> dict[str, tuple[float, float]]:
    """Return the seconds of each command of the workload `name`. Only `demo` starts without compiled kernels."""
    if name == "demo":
        return {name: measure_command(checkout, name, directory / name, OMICFREEZE_CACHE=str(directory / "cache"))}
    write_study(directory / "warm-up", **STUDIES[name] | {"cohort_count": 2, "repeats": 1})
    for command in ("freeze", "run"):
        measure_command(checkout, command, directory / "warm-up")
    write_study(directory / name, **STUDIES[name])
    return {command: measure_command(checkout, command, directory / name) for command in COMMANDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", choices=[*STUDIES, "demo"])
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    print("| Workload | Checkout | Wall (s) | CPU (s) | CPU by command |\n|---|---|--:|--:|---|")
    for name in options.names or [*STUDIES, "demo"]:
        for checkout in filter(None, (CHECKOUT, options.baseline)):
            with TemporaryDirectory() as directory:
                seconds = measure_workload(name, checkout.resolve(), Path(directory))
            wall, cpu = np.sum(list(seconds.values()), axis=0)
            details = ", ".join(f"{command} {each[1]:.1f}" for command, each in seconds.items())
            print(f"| {name} | {checkout.name} | {wall:.1f} | {cpu:.1f} | {details} |", flush=True)


if __name__ == "__main__":
    main()
