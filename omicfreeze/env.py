"""Pin the code and libraries that can change a result, and compare them with those of a freeze."""

import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from glob import glob
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Literal

from omicfreeze import __version__
from omicfreeze.errors import Finding, IntegrityError
from omicfreeze.schemas.manifest import LIBRARY_PREFIX, Environment, Manifest
from omicfreeze.schemas.sources import get_source_pins
from omicfreeze.schemas.summaries import PinnedSource
from omicfreeze.store.filesystem import hash_bytes

type CodeRole = Literal["fitting", "statistics", "unpinned"]

PACKAGE_DIRECTORY = Path(__file__).parent
PACKAGE_SUFFIXES = (".py", ".json", ".toml", ".html", ".css", ".js", ".md", ".typed")
LIBRARIES = ("llvmlite", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")

CODE_ROLES: dict[str, CodeRole] = {
    **dict.fromkeys(("analyses", "comparators", "execution", "partitions"), "fitting"),
    **dict.fromkeys(("compiled.py", "methods.py", "streams.py", "tasks.py", "transforms.py"), "fitting"),
    "exchangeability.py": "fitting",
    "aggregation": "statistics",
    # The manifest pins the output of this code by digest or by value.
    **dict.fromkeys(("drafting", "protocol", "readers", "registry", "schemas"), "unpinned"),
    # This code computes no prediction and no statistic.
    **dict.fromkeys(("audit", "cli", "fault_injection", "pipeline", "report", "store"), "unpinned"),
    **dict.fromkeys(("__init__.py", "__main__.py", "api.py", "arrays.py", "env.py"), "unpinned"),
    **dict.fromkeys(("dependencies.py", "errors.py", "redaction.py"), "unpinned"),
    # This code applies methods outside a study's run.
    **dict.fromkeys(("estimators.py", "models"), "unpinned"),
}
"""The role of every top-level module and package. Fitting code can change a prediction, and statistics a result."""
ANALYSIS_CODE_ROLES: dict[str, CodeRole] = {"summary.py": "statistics", "report.py": "unpinned"}
"""The files under `analyses/` that are not fitting code."""


def get_code_role(name: str) -> CodeRole:
    """Return the role of the file `name`, relative to the package. An unknown path of another release is fitting."""
    parts = name.split("/")
    return (ANALYSIS_CODE_ROLES.get(parts[-1]) if parts[0] == "analyses" else CODE_ROLES.get(parts[0])) or "fitting"


def list_pinned_files(package: Path) -> list[str]:
    """Return the fitting and statistical code of `package`. Raise if its top level differs from `CODE_ROLES`."""
    # glob skips hidden files, and is several times as fast as `Path.rglob` with `relative_to`.
    names = sorted(name.replace(os.sep, "/") for name in glob("**/*.py", root_dir=package, recursive=True))  # noqa: PTH207
    if gaps := sorted({name.partition("/")[0] for name in names} ^ CODE_ROLES.keys()):
        advice = "so the code cannot be pinned. Reinstall omicfreeze, or update `CODE_ROLES` in omicfreeze/env.py."
        problems = {f"omicfreeze/{name}": "is missing" if name in CODE_ROLES else "has no role" for name in gaps}
        raise IntegrityError(*(Finding("env.gap", f"{problem}, {advice}", file) for file, problem in problems.items()))
    return [name for name in names if get_code_role(name) != "unpinned"]


def capture_environment() -> Environment:
    """Return the versions and code digests of this installation."""
    names = list_pinned_files(PACKAGE_DIRECTORY)
    return Environment(
        omicfreeze=__version__,
        python=".".join(platform.python_version_tuple()[:2]),
        libraries={name: version(name) for name in LIBRARIES},
        code={name: hash_bytes((PACKAGE_DIRECTORY / name).read_text(encoding="utf-8").encode()) for name in names},
        package=get_package_digest(PACKAGE_DIRECTORY),
    )


def list_frozen_libraries(manifest: Manifest) -> dict[str, str]:
    """Return the version of each numerical library, and of each library of a plug-in or an analysis."""
    libraries = dict(manifest.environment.libraries)
    for method in (method for cohort in manifest.cohorts.values() for method in cohort.methods):
        pins = method.code.items()
        libraries |= {key.removeprefix(LIBRARY_PREFIX): pin for key, pin in pins if key.startswith(LIBRARY_PREFIX)}
    for analysis in manifest.mechanisms.values():
        libraries |= analysis.libraries
    return dict(sorted(libraries.items()))


def add_dependencies(manifest: Manifest) -> Manifest:
    """Return `manifest` with the installed versions of all that omicfreeze and the study need."""
    from omicfreeze.dependencies import FORMAT_DEPENDENCIES, pin_dependencies

    formats = {pin.dialect.format for pin in get_source_pins(manifest).values() if isinstance(pin, PinnedSource)}
    reader_libraries = (library for name, library in FORMAT_DEPENDENCIES.items() if name in formats)
    dependencies = pin_dependencies([*list_frozen_libraries(manifest), *reader_libraries])
    environment = manifest.environment.model_copy(update={"dependencies": dependencies})
    return manifest.model_copy(update={"environment": environment})


def read_package_files(package: Path) -> dict[str, bytes]:
    """Return each file under the directory `package` by its relative path, with LF line ends."""
    return {
        path.relative_to(package).as_posix(): path.read_text(encoding="utf-8").encode()
        for path in package.rglob("*")
        if path.suffix in PACKAGE_SUFFIXES and not path.name.startswith(".")
    }


def compute_package_digest(files: Mapping[str, bytes]) -> str:
    digests = {name: hash_bytes(content) for name, content in files.items()}
    return hash_bytes(json.dumps(digests, sort_keys=True).encode())


@cache
def get_package_digest(package: Path) -> str:
    return compute_package_digest(read_package_files(package))


def is_installed_release(environment: Environment) -> bool:
    """Return whether `environment` was captured with exactly the omicfreeze that is running."""
    return environment.package == get_package_digest(PACKAGE_DIRECTORY)


def select_fitting_environment(environment: Environment) -> Environment:
    """Return the part of `environment` that can change a prediction."""
    code = {name: digest for name, digest in environment.code.items() if get_code_role(name) != "statistics"}
    return environment.model_copy(update={"code": code, "omicfreeze": "", "package": None, "dependencies": ()})


def diff_keys(frozen: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    """Return the sorted keys whose values differ, or that only one mapping has."""
    return sorted(name for name in {*frozen, *current} if frozen.get(name) != current.get(name))


def get_installed_versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return the version of each of `libraries` that is installed."""
    return {name: each.version for name in libraries for each in list(distributions(name=name))[:1]}


def find_version_drift(frozen: Mapping[str, str], installed: Mapping[str, str]) -> Iterator[Finding]:
    for name in diff_keys(frozen, installed):
        message = f"{name} was {frozen.get(name)} at the freeze, and is {installed.get(name)} here."
        yield Finding("drift.library", message)


def find_drift(frozen: Environment, current: Environment) -> Iterator[Finding]:
    """Yield a finding for each library version and each pinned file that differs."""
    yield from find_version_drift(*({"Python": each.python, **each.libraries} for each in (frozen, current)))
    for name in diff_keys(frozen.code, current.code):
        is_statistics = get_code_role(name) == "statistics"
        code, label = ("drift.statistics", "statistical") if is_statistics else ("drift.code", "method")
        yield Finding(code, f"this {label} code differs from the frozen code.", f"omicfreeze/{name}")


def find_fitting_drift(frozen: Environment) -> Iterator[Finding]:
    """Yield the differences between `frozen` and this installation that can change a prediction."""
    return find_drift(select_fitting_environment(frozen), select_fitting_environment(capture_environment()))
