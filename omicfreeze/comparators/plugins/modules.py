"""Import a plug-in's Python file, with only its pinned modules on the search path."""

import inspect
import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

PLUGIN_MODULE_NAME = "omicfreeze_own_method"


def force_sequential_backend() -> AbstractContextManager[object]:
    """Override `n_jobs`. A run already uses every core, and threads would make the summation order vary."""
    from joblib import parallel_config

    config: AbstractContextManager[object] = parallel_config(backend="sequential")
    return config


class PluginModule:
    """A plug-in's Python file and the pinned modules that it imports, isolated from `sys.modules`."""

    def __init__(self, path: Path, pinned_files: Collection[Path]) -> None:
        self.path, self.pinned_files = path, {str(file) for file in pinned_files}
        self.modules = {PLUGIN_MODULE_NAME: ModuleType(PLUGIN_MODULE_NAME)}
        self.modules[PLUGIN_MODULE_NAME].__file__ = str(path)
        self._importable_names = {
            inspect.getmodulename(top_level) or top_level
            for file in pinned_files
            if file.is_relative_to(path.parent) and inspect.getmodulename(file)
            for top_level in file.relative_to(path.parent).parts[:1]
        }

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Find only pinned modules. With the directory on `sys.path`, any file in it could shadow a library."""
        if name not in self._importable_names or path is not None:
            return None
        return PathFinder.find_spec(name, [str(self.path.parent), *sys.path])

    @contextmanager
    def activate_imports(self) -> Iterator[None]:
        """Make the pinned modules importable within the context, without writing `__pycache__` to the study."""
        loaded_names, dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.dont_write_bytecode = True
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        sys.modules.update(self.modules)
        try:
            with force_sequential_backend():
                yield
        finally:
            sys.dont_write_bytecode = dont_write_bytecode
            sys.meta_path.remove(self)
            for name in set(sys.modules) - loaded_names:
                if getattr(sys.modules[name], "__file__", None) in self.pinned_files:
                    self.modules[name] = sys.modules.pop(name)

    def load_namespace(self) -> dict[str, Any]:
        """Execute the file, and return its global namespace."""
        namespace = vars(self.modules[PLUGIN_MODULE_NAME])
        with self.activate_imports():
            exec(compile(self.path.read_bytes(), self.path, "exec", dont_inherit=True), namespace)
        return namespace


def activate_module(module: PluginModule | None) -> AbstractContextManager[object]:
    """Return the context in which a plug-in runs. An installed estimator has no `module`."""
    return module.activate_imports() if module else force_sequential_backend()
