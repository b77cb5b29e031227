"""Apply the product's intervals and tests to one trial."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.calibration.trials import Trial
from omicfreeze.aggregation import bootstrap
from omicfreeze.aggregation.adaptive_variance import ConditionalEstimate, infer_with_adaptive_variance
from omicfreeze.aggregation.contrasts import compute_conditional_p_values
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.aggregation.repeat_covariance import RepeatCovariance
from omicfreeze.aggregation.strata import Strata
from omicfreeze.streams import RandomStream
from omicfreeze.tasks import Task

DRAWS = 512
REPEAT_COUNTS = (20, 3, 1)
UNBOUNDED = (-np.inf, np.inf)

type Record = dict[str, object]
type Pairs = Sequence[tuple[str, str]]


def iter_records(task: Task, trial: Trial, pairs: Pairs, stream: RandomStream) -> Iterator[Record]:
    """Yield the interval of each pair and of each method's score, for each number of repeats."""
    cohort, population, methods = trial.cohort, trial.population, trial.methods
    batches = Strata.from_codes(np.zeros(trial.population_predictions.shape[1:3], np.int64), population.batches)
    truths = MethodScorer(task, population.y, trial.population_predictions, batches).score_primary()
    indices = [(methods.index(a), methods.index(b)) for a, b in pairs]
    for repeats in REPEAT_COUNTS:
        folds = trial.folds[:repeats]
        scorer = MethodScorer(task, cohort.y, trial.predictions[:, :repeats], Strata.from_codes(folds, cohort.batches))
        rule = RepeatCovariance(scorer, cohort.groups, folds)
        p_values = compute_conditional_p_values(scorer, cohort.groups, indices, stream, DRAWS - 1)
        scores = [((index, None), None) for index in range(len(methods))]
        for (a, b), conditional_p in [*zip(indices, p_values, strict=True), *scores]:
            model = rule.build_model(a, b)
            low, high = model.compute_interval(UNBOUNDED)
            truth = truths[a] - (0 if b is None else truths[b])
            names = {"a": methods[a], "b": "" if b is None else methods[b], "repeats": repeats}
            yield names | {"truth": truth, "estimate": model.estimate, "low": low, "high": high, "p": conditional_p}


def iter_released_records(task: Task, trial: Trial, pairs: Pairs, stream: RandomStream) -> Iterator[Record]:
    """Yield the interval that release 0.2.0 gives each pair: pooled scores, and adaptive variance."""
    cohort, methods = trial.cohort, trial.methods
    scorer = MethodScorer(task, cohort.y, trial.predictions)
    result = bootstrap.bootstrap_metrics(scorer, [task.primary_metric], cohort.groups, stream, DRAWS)
    for a, b in ((methods.index(a), methods.index(b)) for a, b in pairs):
        draws = result.draws[0]
        conditional = ConditionalEstimate(
            estimate=result.estimates[0, a] - result.estimates[0, b],
            variance=(draws[a] - draws[b]).var(ddof=1),
            between_repeat_variance=bootstrap.compute_between_repeat_variance(
                result.by_repeat[a][0] - result.by_repeat[b][0]
            ),
            score_variances=(draws[a].var(ddof=1), draws[b].var(ddof=1)),
            bounds=UNBOUNDED,
            fold_count=trial.folds.max() + 1,
            group_count=cohort.groups.max() + 1,
            minority_group_count=bootstrap.count_minority_groups(scorer.vectors.pairs, cohort.groups),
        )
        inference = infer_with_adaptive_variance(conditional)
        names = {"a": methods[a], "b": methods[b], "repeats": len(trial.folds)}
        yield names | {"estimate": conditional.estimate, "low": inference.low, "high": inference.high}
