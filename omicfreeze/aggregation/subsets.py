"""The primary metric within subgroups and held-out batches, with conditional intervals."""

from collections.abc import Iterator

import numpy as np

from omicfreeze.aggregation.bootstrap import bootstrap_metrics
from omicfreeze.aggregation.cohort import CohortRun
from omicfreeze.aggregation.metrics import MethodScorer
from omicfreeze.arrays import Bools
from omicfreeze.schemas.results import BatchRow, SubgroupRow
from omicfreeze.streams import RandomStream


def iter_subgroup_rows(cohort: CohortRun) -> Iterator[SubgroupRow]:
    for column, levels in sorted(cohort.summary.subgroups.items()):
        codes = cohort.samples[f"subgroup:{column}"].to_numpy()
        for code, level in enumerate(levels):
            for fields in _score_subset(cohort, codes == code, cohort.stream.derive_child("subgroup", column, level)):
                yield SubgroupRow.model_validate({"column": column, "level": level, **fields})


def iter_batch_rows(cohort: CohortRun) -> Iterator[BatchRow]:
    if cohort.spec.split == "batch":
        for batch in np.unique(cohort.folds[0]).tolist():
            for fields in _score_subset(cohort, cohort.folds[0] == batch, cohort.stream.derive_child("batch", batch)):
                yield BatchRow.model_validate({"batch": batch, **fields})


def _score_subset(cohort: CohortRun, mask: Bools, stream: RandomStream) -> Iterator[dict[str, object]]:
    groups, metric = cohort.groups[mask], cohort.task.primary_metric
    subset = {"cohort": cohort.name, "samples": len(groups), "groups": len(np.unique(groups)), "metric": metric}
    predictions = (values[:, mask] for values in cohort.complete_predictions.values())
    scorer = MethodScorer(cohort.task, cohort.y[mask], predictions, cohort.all_strata.select_rows(mask))
    result = bootstrap_metrics(scorer, [metric], groups, stream, cohort.design.bootstraps)
    for method in cohort.methods:
        columns: dict[str, object]
        if method not in cohort.scored_indices:
            status, reason = cohort.get_unscored_status(method)
            columns = {"status": status, "reason": reason}
        elif np.isnan(estimate := result.estimates[0, cohort.scored_indices[method]]):
            columns = {"status": "non_estimable", "reason": scorer.get_undefined_reason(metric)}
        else:
            interval = result.compute_interval(result.draws[0, cohort.scored_indices[method]])
            columns = {"estimate": estimate, "conditional_low": interval.low, "conditional_high": interval.high}
            columns["reason"] = interval.reason
        yield {**subset, "method": method, **columns}
