"""Build the method of an `estimator` or `file` declaration."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from omicfreeze.comparators.interface import Method
from omicfreeze.comparators.plugins.classes import ClassMethod, open_pinned_module
from omicfreeze.comparators.plugins.grid import GridSearch
from omicfreeze.comparators.plugins.modules import PluginModule, activate_module
from omicfreeze.schemas.manifest import MethodSpec


def is_estimator_method(spec: MethodSpec) -> bool:
    """Return whether `spec` is a scikit-learn estimator: an installed one, or one in a file, which declares `input`."""
    return spec.kind == "estimator" or "input" in spec.parameters


def create_instance(definition: Any, parameters: Mapping[str, Any]) -> Any:
    """Call the class or function `definition` with `parameters`, or copy an estimator instance and set them."""
    if callable(definition):
        return definition(**copy.deepcopy(parameters))
    return copy.deepcopy(definition).set_params(**parameters)


def _load_definition(spec: MethodSpec, study_directory: Path) -> tuple[Callable[..., Any], PluginModule | None]:
    """Return a function from parameters to an unfitted instance, and the module that defines it."""
    if spec.kind == "estimator":
        from omicfreeze.comparators.plugins.construction import create_estimator

        return partial(create_estimator, str(spec.parameters["estimator"])), None
    module = open_pinned_module(spec, study_directory)
    return partial(create_instance, module.load_namespace()[str(spec.parameters["object"])]), module


def build_plugin_method(spec: MethodSpec, study_directory: Path) -> Method:
    declaration: dict[str, Any] = spec.parameters
    create, module = _load_definition(spec, study_directory)

    def build_candidate(candidate: Mapping[str, Any]) -> Method:
        if not is_estimator_method(spec):
            return ClassMethod(partial(create, {**declaration["parameters"], **candidate}), module)
        from omicfreeze.comparators.plugins.construction import apply_candidate
        from omicfreeze.comparators.plugins.estimators import EstimatorMethod

        with activate_module(module):
            template = apply_candidate(create(declaration["parameters"]), candidate)
        return EstimatorMethod(template, declaration.get("input", "standardized"), module)

    return GridSearch(declaration["grid"], build_candidate) if "grid" in declaration else build_candidate({})
