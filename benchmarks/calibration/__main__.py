"""Run the calibration study, or resume it, and summarise what is finished."""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.calibration import running
from benchmarks.calibration.designs import DEVELOPMENT_SCENARIOS, REPORTING_SCENARIOS
from benchmarks.calibration.summary import format_tables, summarize_designs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("store", type=Path, help="a directory for the trials, which several processes may share")
    parser.add_argument("--cohorts", type=int, default=200, help="the number of cohorts in each scenario")
    parser.add_argument("--development", action="store_true", help="use the scenarios on which the rule was developed")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the directory of real cohorts")
    parser.add_argument("--out", type=Path, help="a CSV file for the rates of every design")
    arguments = parser.parse_args()
    scenarios = DEVELOPMENT_SCENARIOS if arguments.development else REPORTING_SCENARIOS
    with threadpool_limits(1):
        running.run_trials(arguments.store, arguments.data.resolve(), scenarios, arguments.cohorts)
    trials = running.load_trials(arguments.store)
    results = summarize_designs(trials[trials["scenario"].isin(scenarios)])
    if arguments.out:
        results.to_csv(arguments.out, index=False, float_format="%.4g")
    print(*format_tables(results, scenarios), sep="\n\n")


if __name__ == "__main__":
    main()
