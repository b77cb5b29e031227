"""Create a scikit-learn estimator from its declaration, whose parameters may declare further estimators."""

import inspect
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, TypeGuard

from sklearn.pipeline import make_pipeline


def _is_estimator_table(value: object) -> TypeGuard[dict[str, Any]]:
    return (
        isinstance(value, dict)
        and isinstance(value.get("estimator"), str)
        and value.keys() <= {"estimator", "parameters"}
    )


def _is_function_table(value: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(value, dict) and value.keys() == {"function"}


def iter_import_paths(value: Any) -> Iterator[str]:
    """Yield the import path of every estimator and function that the parameter `value` declares."""
    if _is_estimator_table(value) or _is_function_table(value):
        yield value.get("estimator") or value["function"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iter_import_paths(item)


def _create_value(value: Any) -> Any:
    if _is_estimator_table(value):
        return create_estimator(value["estimator"], value.get("parameters", {}))
    if _is_function_table(value):
        return resolve_name(value["function"])
    if isinstance(value, list):  # scikit-learn's named steps are tuples, which TOML lacks.
        return [tuple(_create_value(item)) if isinstance(item, list) else _create_value(item) for item in value]
    return value


def _create_parameters(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Create the objects in `parameters`. A list becomes a tuple where the value in `defaults` is one."""
    values = {name: _create_value(value) for name, value in parameters.items()}
    return {
        name: tuple(value) if isinstance(value, list) and isinstance(defaults.get(name), tuple) else value
        for name, value in values.items()
    }


def create_estimator(path: str, parameters: Mapping[str, Any]) -> Any:
    """Instantiate the class at `path`. Unnamed `steps` get the names that `make_pipeline` gives them."""
    estimator_class = resolve_name(path)
    defaults = {name: each.default for name, each in inspect.signature(estimator_class).parameters.items()}
    arguments = _create_parameters(parameters, defaults)
    if isinstance(steps := parameters.get("steps"), list) and all(map(_is_estimator_table, steps)):
        arguments["steps"] = make_pipeline(*arguments["steps"]).steps
    return estimator_class(**arguments)


def apply_candidate(estimator: Any, candidate: Mapping[str, Any]) -> Any:
    """Set the grid values in `candidate`, whose keys may name nested parameters as `STEP__PARAMETER`."""
    return estimator.set_params(**_create_parameters(candidate, estimator.get_params()))
