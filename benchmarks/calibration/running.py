"""Run trials in chunks that are written atomically, so that the study can be stopped and resumed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from time import process_time

import pandas as pd
from filelock import FileLock, Timeout

from benchmarks.calibration.designs import SLOW_FAMILY_SCENARIOS
from benchmarks.calibration.populations import Scenario
from benchmarks.calibration.rules import iter_records, iter_released_records
from benchmarks.calibration.trials import list_pairs, run_trial
from omicfreeze.store import filesystem, layout
from omicfreeze.streams import RandomStream

CHUNK_SIZE = 10
COHORT_FRACTIONS = {"default": 1, "released": 1, "networks": 0.5, "forest": 0.3}
"""The fraction of a scenario's cohorts in which each family is fitted."""


def iter_chunks(scenarios: Mapping[str, Scenario], cohort_count: int) -> Iterator[tuple[float, int, str, str]]:
    """Yield `(progress, first cohort, family, scenario)` per chunk."""
    for family, fraction in COHORT_FRACTIONS.items():
        for name, scenario in scenarios.items():
            if list_pairs(scenario, family) and name in SLOW_FAMILY_SCENARIOS.get(family, scenarios):
                starts = range(0, round(fraction * cohort_count), CHUNK_SIZE)
                yield from ((start / fraction, start, family, name) for start in starts)


def run_trials(store: Path, data_directory: Path, scenarios: Mapping[str, Scenario], cohort_count: int) -> None:
    """Run missing chunks, interleaving scenarios so that a stopped study is balanced. Processes may share `store`."""
    for _, start, family, name in sorted(iter_chunks(scenarios, cohort_count)):
        path = store / f"{family}.{layout.encode_file_stem(name)}.{start}.parquet"
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), blocking=False):
            if not path.exists():
                start_time, cohorts = process_time(), range(start, start + CHUNK_SIZE)
                table = run_chunk(name, scenarios[name], family, cohorts, data_directory)
                filesystem.write_atomically(path, table.to_parquet())
                print(f"{family}, {name}, cohorts from {start}: {process_time() - start_time:.1f} s", flush=True)


def run_chunk(name: str, scenario: Scenario, family: str, cohorts: range, data_directory: Path) -> pd.DataFrame:
    records, apply_rule = [], iter_released_records if family == "released" else iter_records
    for cohort in cohorts:
        stream = RandomStream("calibration", name, cohort)
        trial = run_trial(scenario, family, stream, data_directory)
        trial_records = apply_rule(scenario.task, trial, list_pairs(scenario, family), stream.derive_child("draws"))
        records += [{"scenario": name, "family": family, "cohort": cohort, **record} for record in trial_records]
    return pd.DataFrame(records)


def load_trials(store: Path) -> pd.DataFrame:
    """Return one row per cohort, number of repeats, and method or pair."""
    return pd.concat(map(pd.read_parquet, sorted(store.glob("*.parquet"))), ignore_index=True)
