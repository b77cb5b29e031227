"""The recommended method: a weighted mean of learners with complementary errors.

Ridge regression suits a dense signal, screened ridge a sparse one, and the trees thresholds and interactions. Four of
the five members use ranks, so skewed layers need no transformation. Covariates get a model of their own, which is
combined with the blend of the other layers.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from omicfreeze.arrays import Floats
from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.ensemble.boosting import fit_boosting
from omicfreeze.comparators.ensemble.forest import Forest, fit_forest
from omicfreeze.comparators.ensemble.late_fusion import solve_non_negative
from omicfreeze.comparators.ensemble.layer_stack import fit_layer_stack
from omicfreeze.comparators.ensemble.ranks import get_ranked_rows
from omicfreeze.comparators.ensemble.screening import get_feature_pools
from omicfreeze.comparators.interface import Rows, TrainingSet
from omicfreeze.comparators.linear.basis import estimate_basis_seconds
from omicfreeze.comparators.linear.calibration import CalibratedModel, Scorer, fit_calibrated_model, standardize_targets
from omicfreeze.comparators.linear.joint import fit_joint
from omicfreeze.comparators.linear.multi_ridge import estimate_ridge_seconds, fit_multi_ridge
from omicfreeze.comparators.operators.arithmetic import Affine, IfObserved, export_mean, export_weighted_sum
from omicfreeze.comparators.operators.graph import Constant, Operator, ReadLayer, replace_layers
from omicfreeze.comparators.operators.trees import export_ranks
from omicfreeze.comparators.scaling import has_any_layer
from omicfreeze.tasks import get_task

COVARIATE_LAYER = "covariates"
MAX_AXES = 1536
"""The axis limit of `fit_value_ridge`, whose time is cubic and memory quadratic in the axis count."""
SCREENED_FEATURE_COUNT = 256
SCREENED_PENALTY = 2.0
"""In units of a sample's mean squared norm."""
PRIOR_SAMPLE_SIZE = 10.0
"""The strength of the prior on the members' weights, in samples."""


def fit_value_ridge(training: TrainingSet) -> Scorer:
    return fit_multi_ridge(training, MAX_AXES)


def fit_ranked_ridge(training: TrainingSet) -> Scorer:
    rows = training.rows
    ridge = fit_layer_stack(training.replace_rows(get_ranked_rows(rows, rows), "ranks"))

    def export_operator() -> Operator:
        return replace_layers(ridge.export_operator(), {name: export_ranks(rows, name) for name in rows.layers})

    return replace(
        ridge,
        score=lambda new_rows: ridge.score(get_ranked_rows(new_rows, rows)),
        export_operator=export_operator,
    )


def fit_screened_ridge(training: TrainingSet) -> Scorer:
    """Average one ridge per feature pool. A feature that is sampled k times has 1/k of the penalty."""
    rows, targets = get_ranked_rows(training.rows, training.rows), standardize_targets(training)
    out_of_fold, fits = np.empty_like(targets), []
    for pool in get_feature_pools(training):
        codes = pool.gather_codes(rows, SCREENED_FEATURE_COUNT).astype(np.float32)
        centre = codes[~pool.held_out].sum(axis=0) / np.float32(max(int((~pool.held_out).sum()), 1))
        centred = codes[~pool.held_out] - centre
        products = (centred.T @ centred).astype(np.float64)
        products += SCREENED_PENALTY * (products.trace() + 1) / max(len(centred), 1) * np.eye(SCREENED_FEATURE_COUNT)
        slopes = np.linalg.solve(products, centred.T @ targets[~pool.held_out])
        out_of_fold[pool.held_out] = (codes[pool.held_out] - centre) @ slopes
        fits.append((pool, centre, slopes))

    def score_rows(new_rows: Rows) -> Floats:
        new_rows = get_ranked_rows(new_rows, training.rows)
        scores = [(pool.gather_codes(new_rows, SCREENED_FEATURE_COUNT) - mean) @ slope for pool, mean, slope in fits]
        return np.asarray(np.mean(scores, axis=0))

    def export_operator() -> Operator:
        return export_mean(
            [
                Affine(pool.export_codes(training.rows, SCREENED_FEATURE_COUNT), slope, -mean @ slope)
                for pool, mean, slope in fits
            ]
        )

    return Scorer(score_rows, out_of_fold, sum(slopes.size for *_, slopes in fits), {}, export_operator)


MEMBERS = {
    "value_ridge": (fit_value_ridge, 0.1),
    "ranked_ridge": (fit_ranked_ridge, 0.5),
    "screened_ridge": (fit_screened_ridge, 0.1),
    "forest": (fit_forest, 0.15),
    "boosting": (fit_boosting, 0.15),
}
"""The fitting function and prior weight of each member. The keys are stored in `details`."""


def fit_member_weights(scores: Floats, targets: Floats, prior: Floats) -> Floats:
    """Regress `targets` on the members' out-of-fold `scores` by non-negative least squares, shrunk towards `prior`."""
    design, response = scores.reshape(len(scores), -1), targets.ravel()
    mean = prior @ design
    penalty = PRIOR_SAMPLE_SIZE * np.mean((response - mean) ** 2) + 1e-9
    scale = np.maximum((mean @ response + penalty) / (mean @ mean + penalty), 0.2)
    gram = design @ design.T + penalty * np.eye(len(prior))
    return solve_non_negative(gram, design @ response + penalty * scale * prior)


def _average_scorers(scorers: Mapping[str, Scorer], targets: Floats, prior: Floats) -> Scorer:
    """Return the weighted mean of `scorers`. Its `details` hold each one's weight as `share:NAME`."""
    members = list(scorers.values())
    scores = np.array([member.out_of_fold for member in members])
    weights = fit_member_weights(scores, targets, prior)
    return Scorer(
        lambda rows: np.tensordot(weights, np.array([member.score(rows) for member in members]), 1),
        np.tensordot(weights, scores, 1),
        sum(member.parameter_count + 1 for member in members),
        {f"share:{name}": weight for name, weight in zip(scorers, weights.tolist(), strict=True)},
        lambda: export_weighted_sum([member.export_operator() for member in members], weights),
    )


def _list_member_layers(layers: Iterable[str]) -> list[str]:
    """Return the `layers` that `MEMBERS` receive: all but the covariates, unless there is no other."""
    return [name for name in layers if name != COVARIATE_LAYER] or [COVARIATE_LAYER]


def _fit_members(training: TrainingSet) -> Scorer:
    """Average `MEMBERS`. A sample that has none of the layers scores 0."""
    layers, prior = tuple(training.rows.layers), np.array([weight for _, weight in MEMBERS.values()])
    members = {name: fit_member(training) for name, (fit_member, _) in MEMBERS.items()}
    mean = _average_scorers(members, standardize_targets(training), prior)
    return replace(
        mean,
        score=lambda rows: mean.score(rows) * has_any_layer(rows, layers)[:, None],
        out_of_fold=mean.out_of_fold * has_any_layer(training.rows, layers)[:, None],
        export_operator=lambda: IfObserved(
            mean.export_operator(), tuple(map(ReadLayer, layers)), Constant(np.zeros(1))
        ),
    )


def fit_blend(training: TrainingSet) -> Scorer:
    """Fit by least squares to the task's metric targets. The omics fit is shared with a blend without covariates."""
    targets = training.task.compute_metric_targets(training.y)
    training = replace(training.replace_rows(training.rows, "metric targets"), y=targets, task=get_task("regression"))
    layers = _list_member_layers(training.rows.layers)
    omics = training.get_or_fit(("members", *layers), partial(_fit_members, training.select_layers(layers)))
    if len(layers) == len(training.rows.layers):
        return omics
    # As one more layer, a few covariates would compete with thousands of features in the screening.
    scorers = {COVARIATE_LAYER: fit_joint(training.select_layers([COVARIATE_LAYER])), "omics": omics}
    combined = _average_scorers(scorers, standardize_targets(training), np.full(2, 0.5))
    shares = dict(combined.details)
    omics_share = shares.pop("share:omics")
    return replace(combined, details=shares | {key: omics_share * share for key, share in omics.details.items()})


class Blend:
    def fit(self, training: TrainingSet) -> CalibratedModel:
        return fit_calibrated_model(training, fit_blend)

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]:
        shape = replace(shape, widths={name: shape.widths[name] for name in _list_member_layers(shape.widths)})
        (forest_cost,), axes = Forest.estimate_costs(shape), shape.replace_feature_count(min(shape.rank, MAX_AXES))
        layers = shape.split_by_layer()
        basis_seconds = 2 * sum(map(estimate_basis_seconds, layers)) + estimate_basis_seconds(axes)
        # Memory for the rank codes, their bases and one set of kernels.
        memory = 1.2 * shape.cell_count + (50 + 8 * len(shape.widths)) * shape.row_count * axes.rank
        stack_seconds = sum(1.5e-8 * layer.row_count * layer.rank for layer in layers)
        fit_seconds = 0.012 + 1.5 * forest_cost.seconds_per_outcome + stack_seconds + estimate_ridge_seconds(axes)
        return [shape.make_cost("blend", forest_cost.fixed_seconds + basis_seconds, fit_seconds, memory)]
