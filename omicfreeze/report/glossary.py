"""Describe methods, outcomes and cohorts for the reader of a report."""

from collections.abc import Sequence

from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.report.charts.canvas import BLUE, GREEN, GREY, RED, Style
from omicfreeze.report.comparisons import SELECTING_KINDS, is_layer_selector
from omicfreeze.report.formatting import format_count, format_list
from omicfreeze.report.inputs import CohortResults
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.manifest import MethodSpec
from omicfreeze.schemas.methods import PLUGIN_KINDS
from omicfreeze.schemas.preparation import Step

ADJUSTMENT_NAMES = {"holm": "Holm's", "benjamini_hochberg": "Benjamini and Hochberg's false-discovery"}
METHOD_DESCRIPTIONS = {
    **{kind: method.description for kind, method in BUILT_IN_METHODS.items()},
    "estimator": "a scikit-learn estimator",
    "file": "the authors' own code",
    "predictions": "predictions made elsewhere, not verified for leakage",
}
STEP_DESCRIPTIONS = {
    "combat": "ComBat batch adjustment",
    "drop_zeros": "dropping features that are over {percent:g}% zeros",
    "impute_bpca": "Bayesian PCA imputation (components: {components})",
    "impute_neighbours": "nearest-neighbour imputation (neighbours: {neighbours})",
    "prune_correlated": "pruning features correlated above {above:g}",
    "quantile_normalise": "quantile normalisation",
    "select_elastic_net": "elastic-net selection of features outside the inner tuning",
    "sum_to_genes": "taking the {combine} of each gene's features",
}
SELECTION_SHRINKAGE_NOTE = (
    "Elastic-net selection and the fit after it were repeated without each inner fold, and the predictions were drawn "
    "towards the training mean as far as those folds advised."
)
CONTROL_KINDS = ("missingness_only", "intercept_only")
FAMILY_STYLES = {"Combines layers": BLUE, "One layer": RED, "Own method": GREEN, "Control": GREY}
SIGNAL_DESCRIPTIONS = {
    "one_layer": "signal in one layer",
    "split": "signal split across layers",
    "interaction": "an interaction between layers",
    "missingness": "signal in the missingness alone",
}


def get_method_family(cohort: CohortResults, name: str) -> str:
    method = cohort.methods[name]
    if method.kind in PLUGIN_KINDS:
        return "Own method"
    if method.kind in CONTROL_KINDS or _get_layer_roles(cohort, method) in ({"noise"}, {"covariates"}):
        return "Control"
    return "One layer" if method.kind in SELECTING_KINDS or len(method.layers) == 1 else "Combines layers"


def get_method_style(cohort: CohortResults, name: str) -> Style:
    return FAMILY_STYLES[get_method_family(cohort, name)]


def _get_layer_roles(cohort: CohortResults, method: MethodSpec) -> set[str]:
    return {cohort.summary.layers[layer].role for layer in method.layers}


def is_ablation(cohort: CohortResults, name: str) -> bool:
    """Return whether the method `name` exists only for the `layer_gain` or `noise_layer` analysis."""
    return name.startswith("late_fusion_without:") or "noise" in _get_layer_roles(cohort, cohort.methods[name])


def format_method_label(cohort: CohortResults, name: str) -> str:
    """Return the label of `name`, flagged as not verified if its predictions were supplied."""
    return cohort.labels.format_method(name) + " (not verified)" * (cohort.methods[name].kind == "predictions")


def _describe_step(method: MethodSpec, step: Step, labels: Labels) -> str:
    text = STEP_DESCRIPTIONS[step.step].format(percent=100 * (step.above or 0), **step.settings)
    return text if step.layers == method.layers else f"{text} in {format_list(map(labels.format_layer, step.layers))}"


def describe_steps(method: MethodSpec, labels: Labels) -> str:
    return ", then ".join(_describe_step(method, step, labels) for step in method.prepare)


def has_supervised_step(method: MethodSpec) -> bool:
    return any(step.uses_outcome for step in method.prepare)


def describe_method(method: MethodSpec, labels: Labels | None = None) -> str:
    return describe_learner(method) + (
        f", after {describe_steps(method, labels or Labels())}" if method.prepare else ""
    )


def describe_learner(method: MethodSpec) -> str:
    text = METHOD_DESCRIPTIONS[method.kind]
    if method.kind == "estimator":
        return f"{text}, {method.parameters['estimator']}"
    if is_layer_selector(method):
        return f"{text}, with the layer chosen within each training set"
    if method.name == "covariates_only":
        learner = "a Bayesian ridge regression" if method.kind == "joint_linear" else "an L2-penalised linear model"
        return f"{learner} on the covariates"
    return f"{text}, with the covariates as a further layer" if method.name == "covariates_plus_omics" else text


def describe_target(cohort: CohortResults) -> str:
    outcome = cohort.data_spec.outcome
    if outcome is None:
        return "the synthetic outcome"
    if outcome.applied_transform:
        return f"{outcome.applied_transform}({outcome.column})"
    return outcome.column or f"survival ({outcome.time})"


def describe_outcome(cohort: CohortResults) -> str:
    summary, task = cohort.summary, cohort.task
    counts = [f"{name}: {count:,}" for name, count in zip(summary.classes, summary.class_samples, strict=True)]
    if task.class_count and not task.is_one_vs_rest:
        return f"{describe_target(cohort)} ({counts[1]}, against {counts[0]})"
    if task.is_censored:
        return f"{describe_target(cohort)}, with {format_count(summary.class_samples[1], 'event')}"
    return f"{describe_target(cohort)} ({'; '.join(counts) or 'continuous'})"


def describe_size(cohort: CohortResults) -> str:
    summary, samples = cohort.summary, format_count(cohort.summary.samples, "sample")
    return samples if summary.groups == summary.samples else f"{samples} in {format_count(summary.groups, 'group')}"


def describe_scoring(cohorts: Sequence[CohortResults]) -> str:
    """Describe how the frozen `design.scoring` turns the predictions of `cohorts` into a score."""
    if cohorts[0].study.manifest.protocol.design.scoring == "pooled":
        return "Each metric was computed on a repeat's pooled held-out predictions, and averaged over repeats."
    text = (
        "Ranking metrics compared only held-out samples of the same fold, and all metrics were averaged over repeats."
    )
    if batched := [cohort.label for cohort in cohorts if cohort.is_within_batches]:
        where = f" in {format_list(batched, 3)}" * (len(cohorts) > 1)
        text += f" Ranking metrics and R² were computed within batches{where}."
    return text


def list_omics_layers(cohort: CohortResults) -> list[str]:
    return [name for name, layer in cohort.summary.layers.items() if layer.role == "omics"]


def list_layer_labels(cohort: CohortResults) -> list[str]:
    return list(map(cohort.labels.format_layer, list_omics_layers(cohort)))


def describe_role(cohort: CohortResults) -> str:
    spec = cohort.spec
    if spec.trained_on:
        return f"{'Exploratory' if cohort.exploratory_reason else 'External'} holdout of {cohort.origin_label}"
    if spec.like:
        changes = ["one batch held out at a time"] * (spec.split == "batch")
        changes += ["only the features that are complete in each training set"] * (spec.features == "complete")
        return f"Variant of {cohort.origin_label}" + (f", with {format_list(changes)}" if changes else "")
    if spec.synthetic:
        signal = SIGNAL_DESCRIPTIONS[spec.synthetic.family] if spec.synthetic.planted else "no signal"
        return f"Synthetic, with {signal}"
    return "Cross-validated control" if spec.role == "control" else "Cross-validated"
