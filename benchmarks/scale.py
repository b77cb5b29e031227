"""Time the commands on a study, and compare the run's time and peak memory with what `check` estimates.

    python -m benchmarks.scale STUDY [--mirror DIR] [--jobs N]      a study that is not yet frozen
    python -m benchmarks.scale STUDY --shape 8000 5000 [--task survival] [--design 'repeats = 1']
        writes random CSV files first

Memory is the proportional set size of all processes together, so shared pages count once. That needs Linux.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from omicfreeze.arrays import Matrix
from omicfreeze.registry.cohort import RawCohort
from omicfreeze.registry.synthetic import draw_cohort
from omicfreeze.schemas.cohorts import CohortSpec, Synthetic

SAMPLING_SECONDS = 0.5
ROWS_PER_BLOCK = 20_000
OUTCOME_KEYS = {"binary": ("column",), "survival": ("time", "event")}


def draw_random_cohort(samples: int, features: int, task: str) -> RawCohort:
    """Skip validation, which limits the size of a protocol's synthetic cohort."""
    synthetic = Synthetic.model_construct(samples=samples, features=features // 3)
    return draw_cohort("", CohortSpec.model_construct(task=task, synthetic=synthetic), 1)


def write_layer(path: Path, values: Matrix, row_ids: Sequence[str], column_ids: Sequence[str]) -> None:
    schema = pa.schema([("id", pa.string()), *((name, pa.float32()) for name in column_ids)])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, len(values), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            columns = [pa.array(column, mask=np.isnan(column)) for column in values[block].round(3).T]
            writer.write_table(pa.table([pa.array(row_ids[block]), *columns], schema=schema))


def write_study(study_directory: Path, samples: int, features: int, task: str, design: list[str]) -> None:
    """Write three layers with missing values and a planted outcome, as CSV files with the longer side in rows."""
    cohort = draw_random_cohort(samples, features, task)
    ids = [f"S{row:05}" for row in range(samples)]
    study_directory.mkdir(parents=True)
    outcome = dict(zip(OUTCOME_KEYS[task], cohort.y.T, strict=True))
    pyarrow.csv.write_csv(pa.table({"id": ids, "patient": cohort.groups, **outcome}), study_directory / "samples.csv")
    for name, values in cohort.layers.items():
        if samples > features:
            write_layer(study_directory / f"{name}.csv", values, ids, cohort.features[name])
        else:
            write_layer(study_directory / f"{name}.csv", values.T, cohort.features[name], ids)
    lines = ['title = "Random numbers"', "seed = 1", "[design]", *design, "[cohorts.random]", f'task = "{task}"']
    lines += ['samples = { path = "samples.csv", id = "id" }', 'group = "patient"']
    lines += [f'outcome.{key} = "{key}"' for key in outcome]
    lines += [f'layers.{name}.path = "{name}.csv"' for name in cohort.layers]
    (study_directory / "protocol.toml").write_text("\n".join(lines))


def measure_command(*arguments: str) -> str:
    """Print a command's wall time and peak memory, and return its output."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", "omicfreeze", *arguments], stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                peak = max(peak, sum(member.memory_full_info().pss for member in [process, *process.children(True)]))
                process.wait(SAMPLING_SECONDS)
        print(f"{arguments[0]:<10} {time.perf_counter() - start:7.1f} s {peak / 1e9:6.2f} GB", flush=True)
        output.seek(0)
        if process.returncode:
            print(output.read())
            raise subprocess.CalledProcessError(process.returncode, arguments)
        return output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study")
    parser.add_argument("--shape", type=int, nargs=2, metavar=("SAMPLES", "FEATURES"))
    parser.add_argument("--task", choices=OUTCOME_KEYS, default="binary")
    parser.add_argument("--design", nargs="*", default=[], metavar="LINE")
    parser.add_argument("--mirror")
    parser.add_argument("--jobs")
    options = parser.parse_args()
    if options.shape:
        write_study(Path(options.study), *options.shape, options.task, options.design)
    mirror = ["--mirror", options.mirror] if options.mirror else []
    jobs = ["--jobs", options.jobs] if options.jobs else []
    print(*re.findall("Estimated cost.*", measure_command("check", options.study, *mirror, *jobs)))
    measure_command("freeze", options.study, *mirror)
    measure_command("run", options.study, *mirror, *jobs)
    measure_command("aggregate", options.study)
    measure_command("verify", options.study)


if __name__ == "__main__":
    main()
