"""Apply the training sample table's `missing_values`, `levels` and `fill_blanks` to the covariates of new samples."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from omicfreeze.models.axes import find_samples
from omicfreeze.models.inputs import apply_settings
from omicfreeze.readers.annotations import make_row_ids, read_annotations
from omicfreeze.readers.axes import ROW_NUMBER_COLUMN
from omicfreeze.readers.long_tables import join_keys
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.registry.markers import get_column_setting, resolve_cells
from omicfreeze.schemas.cohorts import CohortSpec
from omicfreeze.schemas.models import ModelHeader
from omicfreeze.schemas.samples import Samples

COVARIATES = "covariates"
CELL_KEYS = ("missing_values", "levels", "fill_blanks")


def select_covariate_settings(spec: CohortSpec) -> Samples | None:
    """Return the entries of `CELL_KEYS` that apply to the covariates of `spec`, or None if there are none."""
    if spec.samples is None:
        return None
    settings: dict[str, Any] = {
        key: {
            name: value
            for name in spec.covariates
            if (value := get_column_setting(getattr(spec.samples, key), name, None)) is not None
        }
        for key in CELL_KEYS
    }
    return Samples(path=COVARIATES, id=spec.samples.id, **settings) if any(settings.values()) else None


def resolve_covariates(settings: Mapping[str, Any], header: ModelHeader, fetcher: Fetcher) -> dict[str, Any]:
    """Return the keys of a layer whose `path` is a DataFrame: the file of `settings`, read as a sample table."""
    assert header.covariate_settings
    model_layer = header.layers[COVARIATES]
    layer = apply_settings(COVARIATES, model_layer.settings, settings)
    located = fetcher.locate_source(layer)
    key = find_samples(located.path, layer, model_layer.features, header.id_column)[0].id_columns
    names = {feature.partition("=")[0] for feature in model_layer.features}
    annotations = read_annotations(located.path, located.name, layer, columns={*names, *key} - {ROW_NUMBER_COLUMN})
    spec, decimal = CohortSpec.model_construct(samples=header.covariate_settings), annotations.dialect.decimal or "."
    cells = {name: resolve_cells(name, verbatim, decimal, spec) for name, verbatim in annotations.verbatim.items()}
    cells[ROW_NUMBER_COLUMN] = make_row_ids(len(annotations.table))
    ids = join_keys([cells[name] for name in key or list(cells)[:1]])
    frame = pd.DataFrame({name: column for name, column in cells.items() if name in names}, ids)
    levels = [level for each in header.covariate_settings.levels.values() for level in each]
    return {"path": frame, "levels": levels, **layer.model_dump(include={"missing_values", "id_pattern"})}
