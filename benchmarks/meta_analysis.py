"""Error rates and power of `across_cohorts`, on cohorts that are independent or share their samples.

Every cohort is a real repeated cross-validation, and the true difference is the mean of a pool of them. A false
positive is a rejection of that value. For power, the estimates are shifted to a given true gain. Normal heterogeneity
with the standard deviation `tau` is added to the estimates.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.calibration.designs import DEVELOPMENT_SCENARIOS
from benchmarks.calibration.trials import list_pairs, run_trial
from omicfreeze.aggregation.evidence import CONCORDANCE_RANGE, rescale_estimate
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.overlap import CohortEstimate, Membership, combine_estimates
from omicfreeze.aggregation.random_effects import Estimates, fit_random_effects, tabulate_models
from omicfreeze.aggregation.repeat_covariance import RepeatCovariance
from omicfreeze.aggregation.strata import Strata
from omicfreeze.arrays import Floats, Ints
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task, get_task

COHORT_COUNTS, TAUS, GAINS = (3, 10, 50), (0, 0.02), (0.01, 0.03)
INDEPENDENT_SCENARIOS = (
    *("regression, useless layer", "regression, small gain", "binary, useless layer", "binary, weak"),
    "survival, covariate",
)
SCREENS = {
    "same samples, r = 0.5": (0.5, 1),
    "same samples, r = 0.9": (0.9, 1),
    "70% of the samples, r = 0.9": (0.9, 0.7),
}
"""The correlation between outcomes, and the fraction of the samples that each outcome has."""
SAMPLE_COUNT, FEATURE_COUNT, REPEATS, FOLDS, PENALTY = 100, 30, 10, 5, 60.0
STUDY_COUNT = 1000


def estimate_difference(task: Task, y: Floats, predictions: Floats, folds: Ints, ids: Ints) -> CohortEstimate:
    """Return the first of `predictions[method, repeat, sample, column]` minus the second, as a concordance."""
    groups = np.arange(len(y))
    scorer = MethodScorer(task, y, predictions, Strata.from_codes(folds, 0 * groups))
    covariance, membership = (
        RepeatCovariance(scorer, groups, folds),
        Membership.from_arrays(groups, np.tile(ids, (2, 1)), y),
    )
    terms = covariance.jackknife_terms[0] - covariance.jackknife_terms[1]
    estimate = CohortEstimate(covariance.build_model(0, 1), terms, membership)
    return rescale_estimate(estimate, CONCORDANCE_RANGE / (1 - task.chance_score))


def compute_pool_mean(pool: Sequence[CohortEstimate]) -> float:
    return float(np.mean([each.model.estimate for each in pool]))


def build_independent_pool(name: str, size: int) -> list[CohortEstimate]:
    """Cross-validate the default contrast on `size` cohorts of scenario `name`."""
    scenario, pool = DEVELOPMENT_SCENARIOS[name], []
    for index in range(size):
        trial = run_trial(scenario, "default", RandomStream(name, index), Path())
        predictions = trial.predictions[[trial.methods.index(each) for each in list_pairs(scenario, "default")[0]]]
        pool.append(estimate_difference(scenario.task, trial.cohort.y, predictions, trial.folds, trial.cohort.groups))
    return pool


def draw_independent_studies(
    pool: Sequence[CohortEstimate], count: int, rng: np.random.Generator
) -> Iterator[Estimates]:
    table = tabulate_models([each.model for each in pool])
    for rows in rng.integers(len(pool), size=(STUDY_COUNT, count)):
        yield Estimates(table[rows], np.zeros(count))


def cross_validate_ridge(layers: Floats, y: Floats, folds: Ints) -> Floats:
    """Return `[method, repeat, sample, outcome]` of ridge on both `layers`, and on the one that predicts better."""
    predictions = np.zeros((2, len(folds), *y.shape))
    kernels = layers @ layers.transpose(0, 2, 1)
    kernels = np.array([kernels.sum(axis=0), *kernels]) + PENALTY  # The constant is the intercept.
    for repeat, fold in np.ndindex(len(folds), FOLDS):
        test, training = folds[repeat] == fold, folds[repeat] != fold
        inverses = np.linalg.inv(kernels[:, training][:, :, training] + PENALTY * np.eye(training.sum()))
        coefficients = inverses @ y[training]
        errors = ((coefficients / np.diagonal(inverses, axis1=1, axis2=2)[:, :, None]) ** 2).sum(axis=1)
        both, first, second = kernels[:, test][:, :, training] @ coefficients
        predictions[:, repeat, test] = both, np.where(errors[1] <= errors[2], first, second)
    return predictions


def simulate_screen(correlation: float, coverage: float, rng: np.random.Generator) -> list[CohortEstimate]:
    """Return the cohorts of one screen. With a `coverage` under 1, they alternate between five sets of samples."""
    outcome_count, set_count = max(COHORT_COUNTS), 1 if coverage == 1 else 5
    layers = rng.standard_normal((2, SAMPLE_COUNT, FEATURE_COUNT))
    slopes = rng.standard_normal((2, FEATURE_COUNT, outcome_count)) * (1 - correlation) ** 0.5 + correlation**0.5
    noise = rng.standard_normal((SAMPLE_COUNT, outcome_count)) * (1 - correlation) ** 0.5
    noise += rng.standard_normal((SAMPLE_COUNT, 1)) * correlation**0.5
    y = np.tensordot(np.sqrt([0.35, 0.1]), layers @ slopes, 1) / FEATURE_COUNT**0.5 + 0.55**0.5 * noise
    cohorts = {}
    for first in range(set_count):
        ids = np.sort(rng.permutation(SAMPLE_COUNT)[: round(coverage * SAMPLE_COUNT)])
        folds, outcomes = (
            np.array([rng.permutation(len(ids)) % FOLDS for _ in range(REPEATS)]),
            y[ids, first::set_count],
        )
        predictions = cross_validate_ridge(layers[:, ids], outcomes, folds)
        for index in range(outcomes.shape[1]):
            arrays = outcomes[:, [index]], predictions[..., [index]], folds, ids
            cohorts[first + index * set_count] = estimate_difference(get_task("regression"), *arrays)
    return [cohorts[index] for index in range(outcome_count)]


def split_screens(pool: Sequence[CohortEstimate], count: int) -> Iterator[Estimates]:
    """Yield up to five disjoint studies of `count` cohorts from each screen of `pool`."""
    size = max(COHORT_COUNTS)
    for screen, start in product(range(0, len(pool), size), range(0, min(5 * count, size), count)):
        yield combine_estimates(pool[screen + start : screen + start + count])


def measure_rates(studies: Sequence[Estimates], truth: float, tau: float, rng: np.random.Generator) -> dict[str, float]:
    results = []
    for index in range(STUDY_COUNT):
        study = studies[index % len(studies)]
        study = replace(study, parameters=study.parameters.copy())
        study.parameters[:, 0] += tau * rng.standard_normal(len(study.parameters))
        fit, naive = fit_random_effects(study), fit_random_effects(replace(study, covariances=0 * study.covariances))
        low, high = fit.compute_prediction_interval()
        shifted = {
            gain: replace(fit, sampling=replace(fit.sampling, estimate=fit.mean - truth + gain)) for gain in GAINS
        }
        results.append(
            {
                "false positives": fit.compute_p(truth) < 0.05,
                "ignoring overlap": naive.compute_p(truth) < 0.05,
                **{f"power at {gain}": each.mean > 0 and each.compute_p(0) < 0.05 for gain, each in shifted.items()},
                "prediction coverage": low <= truth + tau * rng.standard_normal() <= high,
            }
        )
    return {str(name): 100 * rate for name, rate in pd.DataFrame(results).mean().items()}


def iter_designs(pool_size: int, screen_count: int) -> Iterator[tuple[str, float, int, list[Estimates]]]:
    """Yield each design's name, true difference, number of cohorts and studies."""
    rng = np.random.default_rng(0)
    for name in INDEPENDENT_SCENARIOS:
        pool = build_independent_pool(name, pool_size)
        for count in COHORT_COUNTS:
            yield name, compute_pool_mean(pool), count, list(draw_independent_studies(pool, count, rng))
    for name, settings in SCREENS.items():
        rng = np.random.default_rng(RandomStream(name).seed)
        pool = [each for _ in range(screen_count) for each in simulate_screen(*settings, rng)]
        yield from ((name, compute_pool_mean(pool), count, list(split_screens(pool, count))) for count in COHORT_COUNTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pool", type=int, default=60, help="the cohorts of each independent scenario")
    parser.add_argument("--screens", type=int, default=200, help="the screens of each design with shared samples")
    arguments, rng = parser.parse_args(), np.random.default_rng(1)
    designs = iter_designs(arguments.pool, arguments.screens)
    for index, (name, truth, count, studies) in enumerate(designs):
        labels = {"design": name, "truth": truth, "cohorts": count}
        rows = pd.DataFrame({**labels, "tau": tau, **measure_rates(studies, truth, tau, rng)} for tau in TAUS)
        print(rows.round(3).to_csv(index=False, header=not index), end="", flush=True)


if __name__ == "__main__":
    main()
