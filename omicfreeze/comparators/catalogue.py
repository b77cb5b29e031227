"""Build methods by kind. Each is imported on first use, so that a worker loads only what its study needs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol, cast

from omicfreeze.comparators.costs import Cost, TrainingShape
from omicfreeze.comparators.interface import Method
from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.schemas.manifest import MethodSpec

DATA_ONLY_KINDS = tuple(kind for kind, method in BUILT_IN_METHODS.items() if not method.factory_path)
"""The built-in methods that need no file of the study."""
FITTED_KINDS = (*BUILT_IN_METHODS, "estimator", "file")


class CostModel(Protocol):
    """The part of a built-in method's class that estimates its run time."""

    @staticmethod
    def estimate_costs(shape: TrainingShape) -> list[Cost]: ...


def _build_base_method(spec: MethodSpec, study_directory: Path) -> Method:
    if spec.kind not in BUILT_IN_METHODS:
        from omicfreeze.comparators.plugins.building import build_plugin_method

        return build_plugin_method(spec, study_directory)
    registration = BUILT_IN_METHODS[spec.kind]
    if registration.factory_path:
        return cast(Method, resolve_name(registration.factory_path)(spec, study_directory))
    return cast(Method, resolve_name(registration.class_path)())


def build_method(spec: MethodSpec, study_directory: Path) -> Method:
    """Build the method that `spec` describes. The caller must pass it only the layers in `spec.layers`."""
    method = _build_base_method(spec, study_directory)
    if not spec.prepare:
        return method
    from omicfreeze.comparators.preprocessing.pipeline import PipelineMethod

    return PipelineMethod(spec.prepare, method)


def estimate_costs(spec: MethodSpec, shape: TrainingShape) -> list[Cost]:
    """Estimate the costs of one fit of `spec`. A plug-in is assumed to cost as much as `early_linear`."""
    registration = BUILT_IN_METHODS.get(spec.kind, BUILT_IN_METHODS["early_linear"])
    estimate = cast(CostModel, resolve_name(registration.class_path)).estimate_costs
    if spec.prepare:
        from omicfreeze.comparators.preprocessing import pipeline

        estimate = partial(pipeline.estimate_pipeline_costs, spec.prepare, estimate)
    costs = estimate(shape)
    if spec.kind in BUILT_IN_METHODS:
        return costs
    # A plug-in caches nothing, and a scikit-learn pipeline holds about two float64 copies of its input.
    return [replace(cost, name=spec.name, memory_bytes=0, scratch_bytes=16 * shape.cell_count) for cost in costs]


def get_batch_name(spec: MethodSpec) -> str:
    """Return the name shared by the methods that one worker fits together on a training set."""
    return "prepared" if spec.prepare else get_engine(spec.kind)


def get_engine(kind: str) -> str:
    """Return the name shared by the methods that share preprocessing, fits or compiled code with `kind`."""
    return BUILT_IN_METHODS[kind].engine if kind in BUILT_IN_METHODS else "plugin"
