"""The error rates of each design, and the tables of docs/calibration.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd
from scipy.special import ndtri

from benchmarks.calibration.populations import Scenario

DESIGN_COLUMNS = ["scenario", "family", "a", "b", "repeats"]
DEFAULT_BASELINES = ("best_layer", "covariates_only")
POWER_RANGE = (0.10, 0.45)


def summarize_designs(trials: pd.DataFrame) -> pd.DataFrame:
    """Return one row per design: a pair of methods in a scenario or, with an empty `b`, one method's score."""
    designs = trials.groupby(DESIGN_COLUMNS)
    truth, spread = designs["truth"].transform("mean"), designs["estimate"].transform("std")
    rates = trials.assign(
        width=trials["high"] - trials["low"],
        coverage=((trials["low"] <= truth) & (truth <= trials["high"])).astype(float).where(truth.notna()),
        gains=trials["low"] > 0,
        losses=trials["high"] < 0,
        conditional_rejects=trials["p"].astype(float) < 0.05,
        known_variance_gains=trials["estimate"] > ndtri(0.975) * spread,
    ).groupby(DESIGN_COLUMNS)
    columns = ["truth", "estimate", "width", "coverage", "gains", "losses", "conditional_rejects"]
    return rates[[*columns, "known_variance_gains"]].mean().assign(cohorts=rates.size()).reset_index()


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _format_coverage(label: str, designs: pd.DataFrame) -> list[object]:
    coverage = designs["coverage"]
    return [label, len(designs), f"{coverage.mean():.1%}", f"{coverage.min():.1%}", int((coverage < 0.93).sum())]


def _format_rates(label: str, rates: pd.Series[float]) -> list[object]:
    return [label, len(rates), f"{rates.mean():.1%}", f"{rates.max():.1%}"]


def _format_power(default: pd.DataFrame, released: pd.DataFrame) -> str:
    power = default.merge(released[["scenario", "gains"]], on="scenario", suffixes=("", "_released"))
    power = power[power["truth"] > 0.015].sort_values("gains_released")
    columns = ["gains_released", "gains", "known_variance_gains"]
    rows = [
        [row["scenario"], f"{row['truth']:+.3f}", *map("{:.0%}".format, row[columns])] for _, row in power.iterrows()
    ]
    means = power[power["gains_released"].between(*POWER_RANGE)][columns].mean()
    rows.append(["Mean where 0.2.0 has {:.0%} to {:.0%}".format(*POWER_RANGE), "", *map("{:.0%}".format, means)])
    return _format_table(["Power", "True gain", "Release 0.2.0", "Default", "Known variance"], rows)


def format_tables(results: pd.DataFrame, scenarios: Mapping[str, Scenario]) -> Iterator[str]:
    current = results[results["family"] != "released"]
    pairs, scores = current[current["b"] != ""], current[current["b"] == ""]
    repeated = pairs[pairs["repeats"] == pairs["repeats"].max()]
    default = repeated[repeated["b"].isin(DEFAULT_BASELINES)]
    subsets = {
        "The default contrast": default,
        "One layer against another": repeated[repeated["a"] == "best_layer:a"],
        "Features selected on the outcome": repeated[repeated["a"] == "selected_ridge"],
        "Forests": repeated[repeated["family"] == "forest"],
        "Networks": repeated[repeated["family"] == "networks"],
        **{f"All differences, repeats = {count}": designs for count, designs in pairs.groupby("repeats")},
        **{f"Own scores, repeats = {count}": designs for count, designs in scores.groupby("repeats")},
    }
    header = ["Coverage", "Designs", "Mean", "Lowest", "Designs under 93%"]
    yield _format_table(header, (_format_coverage(*subset) for subset in subsets.items()))

    def has_equal_layers(scenario: Scenario) -> bool:
        is_symmetric = not (scenario.real_cohort or scenario.is_redundant or scenario.batch_count > 1)
        return is_symmetric and len(scenario.signals) > 1 and len(set(scenario.signals[:2])) == 1

    equal = pairs[pairs["b"].str.endswith(":b") & pairs["scenario"].map(scenarios).map(has_equal_layers)]
    useless = default[default["scenario"].map(scenarios).map(lambda scenario: scenario.signals[-1] == 0)]
    rates = {
        **{
            f"Equal methods, repeats = {count}": each["gains"] + each["losses"]
            for count, each in equal.groupby("repeats")
        },
        "Equal methods, conditional test": equal[equal["repeats"] == 3]["conditional_rejects"],
        "A gain from a useless or redundant layer": useless["gains"],
    }
    yield _format_table(
        ["False positives", "Designs", "Mean", "Highest"], (_format_rates(*each) for each in rates.items())
    )
    yield _format_power(default, results[results["family"] == "released"])
