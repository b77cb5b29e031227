"""Classify factors as shared or unique, and test their scores against the outcome and the batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc

from omicfreeze.aggregation.significance import adjust_holm
from omicfreeze.analyses.batches import compute_within_batch_basis
from omicfreeze.analyses.factors.schema import (
    FactorAssociationRow,
    FactorLayerRow,
    FactorRow,
    FactorScoreRow,
    FactorTraceRow,
    FactorWeightRow,
)
from omicfreeze.analyses.summary import iter_annotations, to_row_dicts
from omicfreeze.arrays import Floats, Ints
from omicfreeze.schemas.record import Record
from omicfreeze.store.sealed import SealedAnalysis

MIN_QUARTILE_SAMPLES = 5
"""A level with fewer samples gets no row in `factor_scores.csv`."""


def evaluate_association(scores: Floats, values: pd.Series, batches: Ints | None = None) -> tuple[float, float | None]:
    """Return the adjusted R² and F test p-value of `scores` on floats or integer codes. It ignores groups.

    With `batches`, which the index of `values` selects from, both are partial: each batch has its own intercept.
    """
    codes = np.zeros(len(scores), int) if batches is None else batches[values.index]
    response, design = (compute_within_batch_basis(variable, codes) for variable in (scores, values.to_numpy()))
    total_df, model_df = len(scores) - len(np.unique(codes)), design.shape[1]
    residual_df = total_df - model_df
    if not model_df or residual_df < 1 or not response.size:
        return 0.0, None
    unexplained = max(1 - float(((design.T @ response) ** 2).sum()), 0)
    return 1 - unexplained * total_df / residual_df, float(betainc(residual_df / 2, model_df / 2, unexplained))


def _summarize_scores(sealed: SealedAnalysis, common: dict[str, Any]) -> Iterator[Record]:
    samples = sealed.run.freeze.read_samples(sealed.spec.cohort)
    all_scores = sealed.read_table("scores").pivot_table(index="row", columns="factor", values="score")
    shuffled = all_scores.iloc[sealed.stream.draw_permutation(len(all_scores))]
    for variable, codes, levels, numbers, batches in iter_annotations(sealed, samples):
        scores, values = shuffled[codes[shuffled.index] >= 0], pd.Series(codes if numbers is None else numbers)
        independent = scores[~samples["group"].iloc[scores.index].duplicated().to_numpy()]
        if scores.empty:
            continue
        p_values = [
            evaluate_association(column.to_numpy(), values[column.index], batches)[1]
            for _, column in independent.items()
        ]
        holm = adjust_holm(p_values, len(p_values))
        for (factor, column), p, adjusted in zip(scores.items(), p_values, holm, strict=True):
            keys = {**common, "factor": factor, "variable": variable}
            r2 = evaluate_association(column.to_numpy(), values[column.index], batches)[0]
            yield FactorAssociationRow(**keys, r2=r2, p=p, p_adjusted=adjusted)
            for code, level in enumerate(levels):
                if len(part := column.to_numpy()[codes[column.index] == code]) >= MIN_QUARTILE_SAMPLES:
                    lower, median, upper = np.quantile(part, [0.25, 0.5, 0.75])
                    yield FactorScoreRow(
                        **keys, level=level, samples=len(part), lower=lower, median=median, upper=upper
                    )


def summarize_tables(sealed: SealedAnalysis) -> Iterator[Record]:
    common = {"cohort": sealed.spec.cohort, "analysis": sealed.name}
    variance = sealed.read_table("variance").sort_values(["factor", "layer"])
    for row in to_row_dicts(variance[variance["factor"] == 0].drop(columns="factor")):
        yield FactorLayerRow(**row, likelihood=sealed.resource["likelihoods"][row["layer"]], **common)

    variance = variance[variance["factor"] > 0]
    active = variance["variance_explained"] >= sealed.spec.activity_threshold
    shared = active.groupby(variance["factor"]).transform("sum") > 1
    scope = np.select([~active, shared], ["inactive", "shared"], "unique")
    yield from (FactorRow(**row, **common) for row in to_row_dicts(variance.assign(scope=scope)))

    weights = variance.loc[active, ["factor", "layer"]].merge(sealed.read_table("weights"))
    weights["rank"] = weights.groupby(["factor", "layer"]).cumcount() + 1
    yield from (FactorWeightRow(**row, **common) for row in to_row_dicts(weights))
    yield from _summarize_scores(sealed, common)
    yield from (FactorTraceRow(**row, **common) for row in to_row_dicts(sealed.read_table("trace")))
