"""Validate a plug-in before the freeze, and pin the files and libraries that it runs."""

import ast
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from omicfreeze.comparators.plugins.building import create_instance
from omicfreeze.comparators.plugins.grid import list_candidates
from omicfreeze.comparators.plugins.modules import PluginModule
from omicfreeze.errors import InputError, make_input_error, suggest_closest
from omicfreeze.schemas.manifest import FILE_PREFIX, LIBRARY_PREFIX
from omicfreeze.schemas.methods import MethodDeclaration
from omicfreeze.schemas.portable import redact_parameters
from omicfreeze.store import filesystem, layout
from omicfreeze.tasks import get_task

MAX_SOURCE_BYTES = 10_000_000


def pin_plugin(method: MethodDeclaration, study_directory: Path, tasks: Collection[str] = ()) -> dict[str, str]:
    """Validate `method` for `tasks`, and return its pins: the digest by `file:PATH`, the version by `library:NAME`.

    This imports the plug-in and creates one instance, but fits no data.
    """
    study_directory = study_directory.resolve()
    files = {_resolve_study_file(study_directory, name) for name in method.uses}
    imports: set[str] = set()
    if redact_parameters(method.grid) != method.grid:
        message = "`grid` is published, so it may hold no credential or absolute path. Move those to `parameters`."
        raise _make_error("method.parameters", message)
    if method.estimator:
        _check_estimator(
            method.estimator, _create_installed_estimator(method.estimator, method.parameters), method, tasks
        )
        imports = {"sklearn", *_find_estimator_packages(method)}
    elif method.file:
        script = _resolve_study_file(study_directory, method.file)
        sources, imports = _find_sources(study_directory, script)
        files |= sources
        _check_object(PluginModule(script, files), method, tasks)
        imports |= {"sklearn", *_find_estimator_packages(method)} if method.input else set()
    pins = {FILE_PREFIX + path.relative_to(study_directory).as_posix(): filesystem.hash_file(path) for path in files}
    return dict(sorted((pins | _get_library_versions(imports)).items()))


def _make_error(code: str, message: str) -> InputError:
    return make_input_error(code, message, layout.PROTOCOL_FILE)


@contextmanager
def _convert_exceptions(code: str, action: str, advice: str) -> Iterator[None]:
    """Convert any exception from a plug-in's code to an `InputError` with the finding `code`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise _make_error(
            code, f"{action} raised {type(error).__name__}: {str(error).rstrip('.')}. {advice}"
        ) from error


def _resolve_study_file(directory: Path, name: str) -> Path:
    with _convert_exceptions("method.file_missing", f"Looking for the method's file {name!r}", "Check the path."):
        path = directory / name
        is_file, target = path.is_file(), path.resolve()
    if not target.is_relative_to(directory):
        raise _make_error("method.outside_study", f"the method's file {name!r} is a link out of the study. Copy it in.")
    if not is_file:
        advice = suggest_closest(name, [entry.name for entry in directory.iterdir()]) or " Use a study-relative path."
        raise _make_error("method.file_missing", f"the method's file {name!r} is not a file of the study.{advice}")
    return path


def _iter_imports(path: Path) -> Iterator[str]:
    """Yield the top-level name of every absolute import in `path`, including those inside functions."""
    if (size := path.stat().st_size) > MAX_SOURCE_BYTES:
        raise _make_error(
            "method.too_large",
            f"{path.name} has {size:,} bytes; the limit is 10 MB. Move its data to a file listed in `uses`.",
        )
    with _convert_exceptions("method.syntax", f"Reading {path.name}", "It must be a Python file."):
        tree = ast.parse(path.read_bytes(), path.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _find_sources(directory: Path, script: Path) -> tuple[set[Path], set[str]]:
    """Return `script` with the sibling modules and packages that it imports, and the names of all their imports."""
    names: set[str] = set()
    files, pending = set(), [script]
    while pending:
        files.add(path := pending.pop())
        for name in set(_iter_imports(path)) - names:
            names.add(name)
            siblings = [*script.parent.glob(f"{name}.py"), *(script.parent / name).rglob("*.py")]
            pending += [_resolve_study_file(directory, str(file.relative_to(directory))) for file in siblings]
    return files, names


def _get_library_versions(imports: Iterable[str]) -> dict[str, str]:
    names = set(imports) - sys.stdlib_module_names - {"omicfreeze"}
    providers = metadata.packages_distributions() if names else {}
    return {
        LIBRARY_PREFIX + library: metadata.version(library) for name in names for library in providers.get(name, ())
    }


def _check_object(module: PluginModule, method: MethodDeclaration, tasks: Collection[str]) -> None:
    with _convert_exceptions("method.import", f"Importing {method.file}", "Fix the file, or install what it imports."):
        namespace = module.load_namespace()
    definition = namespace.get(method.object or "")
    if not (callable(definition) or hasattr(definition, "set_params")):
        class_names = [name for name, value in namespace.items() if inspect.isclass(value) and hasattr(value, "fit")]
        advice = (
            suggest_closest(method.object or "", class_names)
            or f" Its classes with `fit`: {', '.join(class_names) or 'none'}."
        )
        raise _make_error("method.no_object", f"{method.file} has no class named by object={method.object!r}.{advice}")
    candidate = {} if method.input else list_candidates(method.grid)[0]
    with module.activate_imports():
        with _convert_exceptions(
            "method.parameters", f"Creating {method.object}", "Check its `parameters` and `grid`."
        ):
            instance = create_instance(definition, method.parameters | candidate)
        if method.input:
            _check_estimator(str(method.object), instance, method, tasks)
            return
    for name, arguments in (("fit", ("layers", "y", "context")), ("predict", ("layers",))):
        try:
            inspect.signature(getattr(instance, name)).bind(*arguments)
        except AttributeError, TypeError:
            signature = f"{name}(self, {', '.join(arguments)})"
            advice = ' For a scikit-learn estimator, set input = "standardized", "unscaled" or "raw".'
            message = (
                f"{method.object} in {method.file} must define {signature}.{advice * hasattr(instance, 'set_params')}"
            )
            raise _make_error("method.signature", message) from None


def _find_estimator_packages(method: MethodDeclaration) -> Iterator[str]:
    """Yield the top-level package of each estimator and function that `method` names by import path."""
    from omicfreeze.comparators.plugins.construction import iter_import_paths

    for path in filter(None, [method.estimator, *iter_import_paths([method.parameters, method.grid])]):
        package = (getattr(resolve_name(path), "__module__", None) or path).partition(".")[0]
        if package not in sys.stdlib_module_names and not _get_library_versions([package]):
            raise _make_error(
                "method.unversioned",
                f"{path!r} is in no installed package, so it has no version to freeze. Use `file` and `object`.",
            )
        yield package


def _create_installed_estimator(path: str, parameters: dict[str, Any]) -> Any:
    from sklearn.base import BaseEstimator

    from omicfreeze.comparators.plugins.construction import create_estimator

    advice = "Give the full path of an installed class, such as 'sklearn.ensemble.RandomForestClassifier'."
    with _convert_exceptions("method.import", f"Importing the estimator {path!r}", advice):
        create = resolve_name(path)
    if not (inspect.isclass(create) and issubclass(create, BaseEstimator)):
        raise _make_error("method.not_estimator", f"{path!r} is not a scikit-learn estimator class. {advice}")
    valid_names = list(inspect.signature(create).parameters)
    advice = "".join(suggest_closest(name, valid_names) for name in parameters if name not in valid_names).strip()
    with _convert_exceptions("method.parameters", f"Creating {path}", advice or "Check its `parameters`."):
        return create_estimator(path, parameters)


def _check_estimator(name: str, template: Any, method: MethodDeclaration, tasks: Collection[str]) -> None:
    """Validate the parameter values and the task support of `template` at each point of `method.grid`."""
    from sklearn.base import clone

    from omicfreeze.comparators.plugins.construction import apply_candidate
    from omicfreeze.comparators.plugins.estimators import supports_task, validate_parameters

    advice = "Check its `parameters` and `grid`." if method.grid else "Check its `parameters`."
    unsupported: list[str] = []
    with _convert_exceptions("method.parameters", f"Creating {name}", advice):
        for candidate in list_candidates(method.grid):
            estimator = apply_candidate(clone(template), candidate)
            unsupported += sorted(task for task in tasks if not supports_task(estimator, task))
            validate_parameters(estimator)  # Otherwise an invalid value would fail only after the freeze.
    if unsupported:
        required = (
            get_task(unsupported[0]).estimator_type
            or "survival estimator, which takes records of event and time and predicts risk"
        )
        raise _make_error(
            "method.wrong_task",
            f"{name} cannot fit a {unsupported[0]} outcome, which needs a {required}. Use one, or set its `cohorts`.",
        )
