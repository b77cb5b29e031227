"""Decision curves (Vickers and Elkin): the net benefit of acting on a predicted risk."""

from collections.abc import Iterator

from omicfreeze.aggregation.clinical.influence import Estimate, Statistic, count_groups
from omicfreeze.aggregation.clinical.training import exceeds_threshold
from omicfreeze.arrays import Floats, Ints

THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.04, *(step / 20 for step in range(1, 20)))


def iter_decision_curve(risks: Floats, cases: Floats, controls: Floats, groups: Ints) -> Iterator[dict[str, float]]:
    """Yield the columns of each point for `risks[repeat, sample]`, given each sample's weight as a case or control.

    Net benefit is true positives minus false positives times the odds of the threshold, per sample.
    """
    group_count = count_groups(groups, cases > 0, controls > 0)
    for threshold in THRESHOLDS:
        benefits = cases - controls * threshold / (1 - threshold)
        estimate = Estimate.from_mean(exceeds_threshold(risks, threshold).mean(axis=0) * benefits)
        columns = Statistic(estimate, group_count, "linear").to_columns(groups)
        yield {"threshold": threshold, "treat_all": float(benefits.mean()), **columns}
