"""Store a fitted plug-in as a pickle with its source files. Evaluating it executes code, unlike any other operator."""

import os
import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omicfreeze.comparators.operators.graph import Operator, Scope, Values
from omicfreeze.comparators.plugins.modules import PluginModule, activate_module
from omicfreeze.errors import make_input_error
from omicfreeze.store.filesystem import write_atomically
from omicfreeze.store.layout import is_safe_path

EXECUTABLE_MODE = 0o700


class PickledPlugin(Operator):
    """Call `function` of the pickled object `state` on `sources`: a dict by `names`, or one array without `names`."""

    disclosure = (
        "It holds a plug-in's pickled state, and every file that the plug-in uses. These may contain any training "
        "value or outcome."
    )
    executes_code = True

    state: NDArray[np.uint8]
    function: str
    sources: tuple[Operator, ...]
    names: tuple[str, ...]
    file_names: tuple[str, ...]
    """Relative paths, of which the first is the plug-in's module. An installed estimator has none."""
    file_contents: tuple[NDArray[np.uint8], ...]

    def _load_module(self, directory: Path) -> PluginModule:
        if not all(map(is_safe_path, self.file_names)):
            raise ValueError("`file_names` has a path outside its directory")
        paths = [directory / name for name in self.file_names]
        for path, content in zip(paths, self.file_contents, strict=True):
            write_atomically(path, content.tobytes(), EXECUTABLE_MODE)
        module = PluginModule(paths[0], paths)
        module.load_namespace()
        return module

    def compute_values(self, scope: Scope) -> Values:
        inputs = [scope.evaluate(source).copy() for source in self.sources]
        argument = dict(zip(self.names, inputs, strict=True)) if self.names else inputs[0].astype(np.float64)
        with tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory:
            try:
                with activate_module(self._load_module(Path(directory).resolve()) if self.file_names else None):
                    prediction = getattr(pickle.loads(self.state.tobytes()), self.function)(argument)
            except (Exception, SystemExit) as error:
                message = f"The model's plug-in raised {type(error).__name__}: {error}"
                raise make_input_error("method.exception", message) from error
        return np.array(prediction, dtype=np.float64).reshape(scope.row_count, -1)


def export_plugin(
    instance: Any, function: str, sources: Operator | Mapping[str, Operator], module: PluginModule | None
) -> Operator:
    """Pickle `instance`, whose method `function` predicts from `sources`, with the pinned files of `module`."""
    try:
        with activate_module(module):
            state = np.frombuffer(pickle.dumps(instance), np.uint8)
    except Exception as error:
        message = f"The fitted plug-in cannot be pickled ({error}). Its attributes may hold no lambda or open file."
        raise make_input_error("model.unpicklable", message) from error
    paths = list(dict.fromkeys([module.path, *map(Path, sorted(module.pinned_files))])) if module else []
    names = tuple(path.relative_to(os.path.commonpath([each.parent for each in paths])).as_posix() for path in paths)
    contents = tuple(np.frombuffer(path.read_bytes(), np.uint8) for path in paths)
    if isinstance(sources, Operator):
        return PickledPlugin(state, function, (sources,), (), names, contents)
    return PickledPlugin(state, function, tuple(sources.values()), tuple(sources), names, contents)
