"""List the installed libraries that a study needs, directly or through other libraries, at their exact versions."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

DIRECT_DEPENDENCIES = (
    *("charset-normalizer", "cryptography", "filelock", "jinja2", "joblib", "jsonschema", "numba", "numpy"),
    *("packaging", "pandas", "platformdirs", "psutil", "pyarrow", "pydantic", "python-calamine", "requests"),
    *("rdata", "rfc3161-client", "rich", "scikit-learn", "scipy", "threadpoolctl", "tomli-w", "typer", "urllib3"),
)
"""Those of `pyproject.toml`. The metadata of an editable installation can be stale, and a checkout has none."""
FORMAT_DEPENDENCIES = {"h5ad": "anndata", "h5mu": "anndata", "gctx": "h5py", "biom": "h5py"}
"""The optional library that the reader of each file format imports."""


def pin_dependencies(libraries: Iterable[str]) -> tuple[str, ...]:
    """Return a requirement with `==` for each installed library that omicfreeze or one of `libraries` needs.

    A library that is needed only under an environment marker keeps it, so that other platforms can install the rest.
    """
    queue = deque((Requirement(name), frozenset[str]()) for name in (*DIRECT_DEPENDENCIES, *libraries))
    visited: set[tuple[str, str, frozenset[str]]] = set()
    conditions: dict[tuple[str, str], set[frozenset[str]]] = {}
    while queue:
        requirement, markers = queue.popleft()
        name = canonicalize_name(requirement.name)
        if name == "omicfreeze" or not (distribution := _read_distribution(name)):
            continue
        version, requirements = distribution
        conditions.setdefault((name, version), set()).add(markers)
        for extra in {"", *requirement.extras}:
            if (name, extra, markers) not in visited:
                visited.add((name, extra, markers))
                queue.extend(_select_requirements(requirements, extra, markers))
    return tuple(f"{name}=={version}{_format_markers(each)}" for (name, version), each in sorted(conditions.items()))


@cache
def _read_distribution(name: str) -> tuple[str, list[Requirement]] | None:
    """Return the version and the requirements of the library `name`, or None if it is not installed."""
    try:
        fields = metadata.metadata(name)
    except metadata.PackageNotFoundError:
        return None
    requirements = []
    for text in fields.get_all("Requires-Dist", []):
        with suppress(InvalidRequirement):  # Old metadata must not stop a freeze.
            requirements.append(Requirement(text))
    return fields["Version"], requirements


def _select_requirements(
    requirements: Iterable[Requirement], extra: str, markers: frozenset[str]
) -> Iterator[tuple[Requirement, frozenset[str]]]:
    """Yield the `requirements` that apply here with `extra`, each with `markers` and its own."""
    for requirement in requirements:
        marker = requirement.marker
        if marker is None or marker.evaluate({"extra": extra}):
            yield requirement, markers if marker is None or "extra" in str(marker) else markers | {str(marker)}


def _format_markers(alternatives: set[frozenset[str]]) -> str:
    if not all(alternatives):
        return ""
    return " ; " + " or ".join(sorted(" and ".join(f"({m})" for m in sorted(markers)) for markers in alternatives))
