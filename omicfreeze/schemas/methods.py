"""The schema of a protocol's `[methods]` tables."""

import math
from pathlib import PureWindowsPath
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from omicfreeze.schemas.input_files import StringList
from omicfreeze.schemas.preparation import Step
from omicfreeze.schemas.record import Record

PLUGIN_KINDS = ("estimator", "file", "predictions")
MAX_GRID_SIZE = 1000

EstimatorInput = Literal["standardized", "unscaled", "raw"]


class MethodDeclaration(Record):
    """A `[methods.NAME]` table, with exactly one of `builtin`, `estimator`, `file` and `predictions`."""

    builtin: str | None = None
    """The name of a built-in method, to run with other `layers` or with `prepare`."""
    estimator: str | None = None
    """The import path of a scikit-learn estimator, such as `"sklearn.ensemble.RandomForestClassifier"`."""
    file: str | None = None
    """A Python file in the study directory that defines the class `object`."""
    object: str | None = None
    """The name of the class in `file`, which has the methods `fit` and `predict`."""
    predictions: str | None = None
    """A CSV file of external predictions on the frozen folds. Write it between the freeze and the run."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """The keyword arguments of the constructor of `estimator` or `object`. Those of `estimator` may hold further
    estimators, such as the `steps` of a `Pipeline`, as tables with the keys `estimator` and `parameters`.
    """
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = Field(default_factory=dict)
    """For each parameter, the values to try. Every fit selects a combination on its frozen inner folds."""
    input: EstimatorInput | None = None
    """What a scikit-learn estimator receives: `"standardized"` scores (the default), `"unscaled"` values with training
    means in missing cells, or `"raw"` values with NaN. With `file`, it declares that `object` is such an estimator.
    """
    uses: StringList = ()
    """Other files in the study directory that the method reads or runs. They are frozen with it."""
    publish: StringList = ()
    """The data files in `uses` that an archive may include. Source code needs no entry."""
    layers: StringList = ()
    """The layers that the method receives. By default, all omics layers."""
    cohorts: StringList = ()
    """The cohorts in which the method runs. By default, all."""
    prepare: Annotated[tuple[Step, ...], Field(max_length=20)] = ()
    """The preprocessing steps, such as imputation or ComBat, that precede the method, in order."""

    @property
    def kind(self) -> str:
        return self.builtin or next(kind for kind in PLUGIN_KINDS if getattr(self, kind) is not None)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in ("builtin", *PLUGIN_KINDS)) != 1:
            raise ValueError("give exactly one of `builtin`, `estimator`, `file` and `predictions`.")
        if self.builtin is not None and (self.object or self.parameters or self.uses):
            raise ValueError("a built-in method's settings are fixed, so it takes no `object`, `parameters` or `uses`.")
        if (self.grid or self.input) and self.estimator is None and self.file is None:
            raise ValueError("`grid` and `input` require `estimator` or `file`. A built-in method tunes itself.")
        if repeated := sorted(self.grid.keys() & self.parameters.keys()):
            raise ValueError(f"{repeated[0]!r} is in both `parameters` and `grid`. Remove one.")
        if (size := math.prod(map(len, self.grid.values()))) > MAX_GRID_SIZE:
            raise ValueError(f"`grid` has {size:,} combinations; the limit is {MAX_GRID_SIZE:,}.")
        if self.predictions is not None and self.prepare:
            raise ValueError("`predictions` were made elsewhere, so the method takes no `prepare`.")
        for path in filter(None, (self.file, self.predictions, *self.uses)):
            if PureWindowsPath(path).anchor or ".." in PureWindowsPath(path).parts or "\0" in path:
                raise ValueError(f"{path!r} must be a relative path inside the study directory.")
        for path in self.publish:
            if PureWindowsPath(path) not in map(PureWindowsPath, self.uses):
                raise ValueError(f"`publish` lists {path!r}; expected one of the files in `uses`, {list(self.uses)}.")
        return self
