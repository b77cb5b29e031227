"""The rate of leakage alarms on simulated cohorts, for cross-validated learners with and without leakage.

    python scripts/alarm_rates.py [COHORTS [PERMUTATIONS]]

The partitions, permutations and alarm are omicfreeze's. The learners are defined here, because they fit all
permutations at once and because the built-in methods cannot leak.
"""

import sys
from dataclasses import dataclass

import numpy as np

from omicfreeze.aggregation.alarm import ExchangeableBlocks, PairCounts
from omicfreeze.partitions.building import assign_groups
from omicfreeze.partitions.registered import permute_outcome
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import get_task

FOLDS, REPEATS, FEATURES, SELECTED = 5, 1, 200, 10


@dataclass(frozen=True)
class Design:
    task: str
    sizes: list[int]
    varies: bool = False
    """Whether the outcome varies within groups."""
    shares: tuple[float, ...] = (0.5,)
    """Cumulative class proportions."""


DESIGNS = {
    "binary, 30 samples": Design("binary", [1] * 30),
    "binary, 100 samples": Design("binary", [1] * 100),
    "binary, 8 positives in 100": Design("binary", [1] * 100, shares=(0.92,)),
    "binary, 40 groups of 1 to 4": Design("binary", [1, 2, 3, 4] * 10),
    "binary, 2 groups of 20 among 40 of 1": Design("binary", [20] * 2 + [1] * 40),
    "regression, 100 samples": Design("regression", [1] * 100),
    "regression, varying in 17 groups of 3": Design("regression", [3] * 17, varies=True),
    "regression, varying in 15 groups of 1 to 15": Design("regression", list(range(1, 16)), varies=True),
    "4 classes, 100 samples": Design("multiclass", [1] * 100, shares=(0.45, 0.8, 0.92)),
    "survival, 100 samples": Design("survival", [1] * 100),
}


def simulate_cohort(design, stream):
    """Return informative features that are highly correlated within groups, the outcome and the groups."""
    groups = np.repeat(np.arange(len(design.sizes)), design.sizes)
    x = stream.derive_child("groups").draw_normal((len(design.sizes), FEATURES))[groups]
    sample_noise = 0.3 * stream.derive_child("samples").draw_normal(x.shape)
    signal = (x + design.varies * sample_noise)[:, :5].sum(axis=1) + stream.derive_child("noise").draw_normal(
        len(design.sizes)
    )[groups]
    if design.task == "survival":
        censored = np.exp(2 * stream.derive_child("censored").draw_normal(len(x)))
        y = np.column_stack([np.minimum(np.exp(-signal), censored), np.exp(-signal) < censored])
    elif design.task == "regression":
        y = signal[:, None]
    else:
        y = np.searchsorted(np.quantile(signal, design.shares), signal)[:, None] * 1.0
    return x + sample_noise, y, groups


def predict_ridge(x, targets, train, test, penalty):
    gram = x[train] @ x[train].T + penalty * np.eye(train.sum())
    return x[test] @ x[train].T @ np.linalg.solve(gram, targets[train] - targets[train].mean(axis=0))


def predict_from_selection(x, targets, train, test, selection_rows, count=SELECTED):
    """Return the signed sum of the `count` features most correlated with the outcome in `selection_rows`."""
    covariance = x[selection_rows].T @ (targets[selection_rows] - targets[selection_rows].mean(axis=0))
    return x[test] @ (np.sign(covariance) * (np.abs(covariance) >= np.sort(np.abs(covariance), axis=0)[-count]))


def predict_from_neighbours(x, targets, train, test, count):
    distances = (x[train] ** 2).sum(axis=1) - 2 * x[test] @ x[train].T
    return targets[train][np.argsort(distances, axis=1)[:, :count]].mean(axis=1)


def predict_with_leaked_fold(x, targets, train, test):
    return predict_ridge(x, targets, train | (test[0] & test), test, 100)


def predict_with_leaked_rows(x, targets, train, test):
    return predict_ridge(x, targets, train | (np.arange(len(x)) % 4 == 0), test, 100)


VALID_LEARNERS = {
    "ridge": lambda *fit: predict_ridge(*fit, 100),
    "ridge on one feature": lambda x, *fit: predict_ridge(x[:, :1], *fit, 1),
    "ridge on five features": lambda x, *fit: predict_ridge(x[:, :5], *fit, 1),
    "selection": lambda x, targets, train, test: predict_from_selection(x, targets, train, test, train),
    "best feature": lambda x, targets, train, test: predict_from_selection(x, targets, train, test, train, 1),
    "nearest neighbour": lambda *fit: predict_from_neighbours(*fit, 1),
    "nine neighbours": lambda *fit: predict_from_neighbours(*fit, 9),
}
LEAKY_LEARNERS = {
    "trains on all rows": lambda x, targets, train, test: predict_ridge(x, targets, train | test, test, 100),
    "selects on all rows": lambda x, targets, train, test: predict_from_selection(
        x, targets, train, test, train | test
    ),
    "a quarter of rows leak": predict_with_leaked_rows,
    "one fold leaks": predict_with_leaked_fold,
}


def simulate_alarms(design, stream, permutations=10):
    """Return whether any valid learner triggers the alarm, followed by whether each leaky learner does."""
    task = get_task(design.task, len(design.shares) + 1)
    x, y, groups = simulate_cohort(design, stream)
    loads = np.column_stack([np.bincount(groups, item) for item in (y[:, -1] > y[:, -1].mean(), np.ones(len(y)))])
    folds = np.array(
        [assign_groups(loads, FOLDS, stream.derive_child("folds", repeat))[groups] for repeat in range(REPEATS)]
    )
    outcomes = [permute_outcome(y, groups, stream.derive_child("permutation", k)) for k in range(permutations)]
    targets = np.hstack([task.compute_targets(item) for item in outcomes])
    learners = [*VALID_LEARNERS.values(), *LEAKY_LEARNERS.values()]
    predictions = np.zeros((len(learners), REPEATS, *targets.shape))
    for method, repeat, fold in np.ndindex(len(learners), REPEATS, FOLDS):
        test = folds[repeat] == fold
        predictions[method, repeat, test] = learners[method](x, targets, ~test, test)
    blocks, predicted = ExchangeableBlocks(task, y, groups, folds), np.ones(predictions.shape[:3], dtype=bool)
    by_outcome = zip(outcomes, np.split(predictions, permutations, axis=3), strict=True)
    totals = [
        PairCounts.sum_permutations(item)
        for item in zip(*(blocks.count_pairs(*item, predicted) for item in by_outcome), strict=True)
    ]
    false_alarm = any(
        total.comparable and total.concordance > total.compute_limit(len(VALID_LEARNERS))
        for total in totals[: len(VALID_LEARNERS)]
    )
    return [
        false_alarm,
        *(
            total.comparable and total.concordance > total.compute_limit(len(VALID_LEARNERS) + 1)
            for total in totals[len(VALID_LEARNERS) :]
        ),
    ]


def main(cohorts=200, permutations=10):
    print("| Design | Any sound learner | " + " | ".join(name.capitalize() for name in LEAKY_LEARNERS) + " |")
    print("|---" * (len(LEAKY_LEARNERS) + 2) + "|")
    for name, design in DESIGNS.items():
        rates = np.mean(
            [simulate_alarms(design, RandomStream(name, cohort), permutations) for cohort in range(cohorts)], axis=0
        )
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
