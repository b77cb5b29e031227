"""A frozen, pre-registered benchmark harness for multi-omics prediction."""

from importlib import import_module

# Under `python -m`, this file runs while the working directory is still on `sys.path`. It therefore imports neither
# `typing` nor `omicfreeze.api` until a public name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from omicfreeze.api import *  # noqa: F403

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and name in __dir__():
        return getattr(import_module("omicfreeze.api"), name)
    if name == "estimators":
        return import_module("omicfreeze.estimators")
    raise AttributeError(f"module 'omicfreeze' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(import_module("omicfreeze.api").__all__)
