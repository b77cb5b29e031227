"""Classify a contrast by what its two methods are: learner, layers and preparation. Their names are never used."""

from dataclasses import dataclass
from typing import Literal

from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.report.formatting import format_list
from omicfreeze.schemas.labels import Labels
from omicfreeze.schemas.manifest import FrozenCohort, MethodSpec

type Topic = Literal["fusion", "covariates", "prediction", "coverage", "methods"]

SINGLE_LAYER_KINDS = {kind: method.single_layer_kind or kind for kind, method in BUILT_IN_METHODS.items()}
SINGLE_LAYER_KINDS["best_layer_alone"] = "best_layer"
"""The learner that each built-in kind equals when it has one layer."""
SELECTING_KINDS = {method.single_layer_kind for method in BUILT_IN_METHODS.values()} - {None} | {"best_layer_alone"}
"""The kinds that select one of their layers within each training set."""
FEATURELESS_KINDS = ("intercept_only", "missingness_only", "predictions")
"""The kinds that are not known to use the values of their layers."""


@dataclass(frozen=True)
class Comparison:
    """What a contrast measures, and the labels `a` and `b` of its methods, in the contrast's order."""

    topic: Topic
    a: str
    b: str
    is_reversed: bool = False
    """Whether `b` is the method with more information, so that a gain is a negative difference."""

    @property
    def subject(self) -> str:
        """The label of the method with more information."""
        return self.b if self.is_reversed else self.a


def classify_contrast(cohort: FrozenCohort, a: str, b: str, labels: Labels | None = None) -> Comparison:
    """Return what method `a` minus method `b` measures in `cohort`. The topic `methods` keeps both names."""
    labels = labels or Labels()
    first, second = (next(method for method in cohort.methods if method.name == name) for name in (a, b))
    if forward := _classify_ordered_pair(cohort, first, second, labels):
        return forward
    if backward := _classify_ordered_pair(cohort, second, first, labels):
        return Comparison(backward.topic, backward.b, backward.a, is_reversed=True)
    return Comparison("methods", labels.format_method(a), labels.format_method(b))


def is_layer_selector(method: MethodSpec) -> bool:
    return method.kind in SELECTING_KINDS and len(method.layers) > 1


def _classify_ordered_pair(
    cohort: FrozenCohort, full: MethodSpec, reduced: MethodSpec, labels: Labels
) -> Comparison | None:
    """Return the comparison if `reduced` is `full` with less information."""
    roles = {name: layer.role for name, layer in cohort.summary.layers.items()}
    if reduced.kind == "intercept_only" and full.kind != reduced.kind:
        is_one_layer = [roles[name] for name in full.layers] == ["omics"] and full.kind not in FEATURELESS_KINDS
        subject = labels.format_layer(full.layers[0]) if is_one_layer else labels.format_method(full.name)
        return Comparison("prediction", subject, "chance")
    if not _has_same_learner(full, reduced):
        return None
    if is_layer_selector(full):
        is_coverage = (full.kind, reduced.kind, full.layers) == ("best_layer", "best_layer_alone", reduced.layers)
        return Comparison("coverage", "covering more samples", "the best layer alone") if is_coverage else None
    added_layers = set(full.layers) - set(reduced.layers)
    if any(roles[name] != "omics" for name in added_layers) or not (added_layers or is_layer_selector(reduced)):
        return None
    if {roles[name] for name in reduced.layers} == {"covariates"}:
        return Comparison("covariates", "adding omics to the covariates", "using the covariates alone")
    if all(roles[name] != "omics" for name in reduced.layers):
        return None
    reduced_layers = format_list(map(labels.format_layer, reduced.layers), 3)
    if is_layer_selector(reduced):
        baseline = f"the best of {reduced_layers}" if added_layers else "the best single layer"
        return Comparison("fusion", "combining layers", baseline)
    subject = "combining layers" if len(reduced.layers) == 1 else "combining more layers"
    return Comparison("fusion", subject, f"{reduced_layers} alone")


def _has_same_learner(full: MethodSpec, reduced: MethodSpec) -> bool:
    """Return whether `reduced` has a subset of the layers of `full`, and treats them in the same way."""
    kinds = [full.kind, reduced.kind]
    if len(reduced.layers) == 1 or is_layer_selector(reduced):
        kinds = [SINGLE_LAYER_KINDS.get(kind, kind) for kind in kinds]
    restricted_steps = tuple(
        step.model_copy(update={"layers": layers})
        for step in full.prepare
        if (layers := tuple(name for name in step.layers if name in reduced.layers))
    )
    return (
        full.kind not in FEATURELESS_KINDS
        and set(reduced.layers) <= set(full.layers)
        and (kinds[0], full.parameters, full.code) == (kinds[1], reduced.parameters, reduced.code)
        and restricted_steps == reduced.prepare
    )
