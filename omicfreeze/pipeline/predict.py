"""`predict`: apply a model file to new samples, and report what they lack and how they differ."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicfreeze.aggregation.tables import format_result_csv
from omicfreeze.arrays import Matrix
from omicfreeze.comparators.plugins.contract import check_prediction
from omicfreeze.env import find_version_drift, get_installed_versions
from omicfreeze.errors import annotate_input_errors, make_input_error, suggest_closest
from omicfreeze.models.covariates import COVARIATES, resolve_covariates
from omicfreeze.models.files import convert_format_errors, read_model
from omicfreeze.models.inputs import NewLayer, join_layers, read_new_layer
from omicfreeze.models.model import FittedModel
from omicfreeze.models.scales import ScaleComparison
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import has_layer
from omicfreeze.registry.fetching import Fetcher
from omicfreeze.report.notebook import render_summary
from omicfreeze.schemas.manifest import LIBRARY_PREFIX
from omicfreeze.schemas.models import ModelHeader
from omicfreeze.store.destinations import open_destination
from omicfreeze.store.filesystem import PathLike
from omicfreeze.store.sealed import is_frozen

type LayerInput = PathLike | pd.DataFrame | Mapping[str, Any]
"""A file, a DataFrame with samples in rows, or the keys of a protocol's layer with `path` among them."""


@dataclass(frozen=True)
class Predictions:
    """The result of `predict`.

    Attributes
    ----------
    table : DataFrame
        The columns `id` and `prediction`, or `prediction_CLASS` for each class of a multiclass outcome.
    layers : DataFrame
        For each `layer` of the model: the `samples` that have it, its `features`, the `absent_features` that its file
        lacks, the `missing_share` of cells among those samples, and the number of `shifted_features`.
    absent_features, shifted_features : dict of str to list of str
        Their ids, by layer.
    warnings : list of str
        What was missing, shifted or unusual.
    model_id, freeze_id : str
        The ids of the model and of its study's freeze.
    """

    table: pd.DataFrame = field(repr=False)
    layers: pd.DataFrame = field(repr=False)
    absent_features: dict[str, list[str]] = field(repr=False)
    shifted_features: dict[str, list[str]] = field(repr=False)
    warnings: list[str]
    model_id: str
    freeze_id: str

    def _repr_html_(self) -> str:
        tables = {"Layers": self.layers, "Predictions": self.table}
        return render_summary(f"{len(self.table):,} predictions", [f"Model {self.model_id}"], self.warnings, tables)


def _resolve_settings(source: LayerInput, scratch_file: Path) -> dict[str, Any]:
    """Return the keys of a layer for `source`. A DataFrame is written to `scratch_file`, with its index as the ids."""
    settings = dict(source) if isinstance(source, Mapping) else {"path": source}
    if isinstance(frame := settings.get("path"), pd.DataFrame):
        frame.rename(columns=str).to_csv(
            scratch_file, index=not isinstance(frame.index, pd.RangeIndex), index_label="@id"
        )
        dialect = {"separator": ",", "decimal": ".", "encoding": "utf-8", "header_line": 1}
        return {"id": "@id", **settings, **dialect, "path": str(scratch_file)}
    if not isinstance(frame, str | os.PathLike):
        raise make_input_error("usage.layer", f"A layer needs a file or a DataFrame, got {frame!r:.80}.")
    if not Path(frame).is_file():
        raise make_input_error("source.missing", "is not a file.", os.fspath(frame))
    return settings | {"path": os.fspath(frame)}


def _check_layer_names(names: list[str], header: ModelHeader) -> None:
    expected = f"The model reads {', '.join(header.layers)}."
    for name in names:
        if name not in (*header.layers, *header.unused_layers):
            message = f"The model has no layer {name!r}.{suggest_closest(name, header.layers)} {expected}"
            raise make_input_error("predict.unknown_layer", message)
    if header.layers.keys().isdisjoint(names):
        raise make_input_error("predict.no_layer", f"{expected} Give at least one, with --layer NAME=FILE.")


def _iter_library_warnings(header: ModelHeader) -> Iterator[str]:
    pins = header.method.code.items()
    frozen = {key.removeprefix(LIBRARY_PREFIX): pin for key, pin in pins if key.startswith(LIBRARY_PREFIX)}
    return (finding.message for finding in find_version_drift(frozen, get_installed_versions(frozen)))


def _iter_layer_warnings(name: str, layer: NewLayer, comparison: ScaleComparison, shifted: list[str]) -> Iterator[str]:
    yield from (note.message for note in (*layer.notes, *comparison.describe_outliers(layer.ids)))
    total = len(comparison.layer.features)
    if absent := layer.absent_features:
        treatment = "zero" if layer.is_absent_zero else "missing"
        yield (
            f"Layer {name}: {len(absent):,} of the model's {total:,} features are absent from the file, and count as "
            f"{treatment} ({format_examples(absent)})."
        )
    if shifted:
        yield (
            f"Layer {name}: the means of {len(shifted):,} of {total:,} features are shifted by over one training "
            f"standard deviation ({format_examples(shifted)})."
        )


def _iter_sample_warnings(ids: list[str], values: Mapping[str, Matrix], given: Mapping[str, NewLayer]) -> Iterator[str]:
    masks = {name: has_layer(matrix) for name, matrix in values.items()}
    for name, mask in masks.items():
        if name not in given:
            yield f"Layer {name} was not given, so it is absent in every sample."
        elif lacking := [ids[row] for row in np.flatnonzero(~mask)]:
            yield f"Layer {name} is absent in {len(lacking):,} of {len(ids):,} samples ({format_examples(lacking)})."
    if empty := [ids[row] for row in np.flatnonzero(~np.any(list(masks.values()), axis=0))]:
        yield f"{len(empty):,} sample(s) have no value, and are predicted without features ({format_examples(empty)})."


def _summarize_layers(
    values: Mapping[str, Matrix], absent: Mapping[str, list[str]], shifted: Mapping[str, list[str]]
) -> pd.DataFrame:
    rows = []
    for name, matrix in values.items():
        sample_count, feature_count = int(has_layer(matrix).sum()), matrix.shape[1]
        missing_share = 1 - np.count_nonzero(~np.isnan(matrix)) / max(sample_count * feature_count, 1)
        rows.append((name, sample_count, feature_count, len(absent[name]), missing_share, len(shifted.get(name, ()))))
    columns = ["layer", "samples", "features", "absent_features", "missing_share", "shifted_features"]
    return pd.DataFrame(rows, columns=columns)


def _predict_table(model: FittedModel, path: Path, ids: list[str], values: Mapping[str, Matrix]) -> pd.DataFrame:
    with convert_format_errors(path):
        prediction = model.predict_values(values)
    if finding := check_prediction(prediction, len(ids), model.task):
        raise make_input_error(finding.code, f"The model cannot predict these samples: {finding.message}.")
    names = [f"prediction_{label}" for label in model.header.classes] if model.task.is_one_vs_rest else ["prediction"]
    return pd.DataFrame({"id": ids, **dict(zip(names, prediction.T, strict=True))})


def predict_samples(
    path: Path, sources: Mapping[str, LayerInput], out: Path | None, *, allow_code: bool
) -> Predictions:
    stored, fetcher = read_model(path), Fetcher(Path())
    model, header = stored.model, stored.model.header
    if model.executes_code and not allow_code:
        message = "holds a plug-in, whose code `predict` would execute. If you trust the file, add --allow-code."
        raise make_input_error("model.needs_code", message, str(path))
    _check_layer_names(list(sources), header)
    warnings = [f"The model does not read the layer {name}." for name in sources if name not in header.layers]
    warnings += _iter_library_warnings(header)
    if (outcome := header.outcome) and outcome.applied_transform:
        warnings.append(f"The predictions are on the scale of {outcome.applied_transform}({outcome.column}).")
    layers, shifted = {}, {}
    with tempfile.TemporaryDirectory(prefix="omicfreeze-") as directory:
        for name in filter(header.layers.__contains__, sources):
            with annotate_input_errors(f"layer {name}"):
                settings = _resolve_settings(sources[name], Path(directory) / "DataFrame")
                if name == COVARIATES and header.covariate_settings:
                    settings = _resolve_settings(resolve_covariates(settings, header, fetcher), Path(directory) / name)
                layers[name] = read_new_layer(name, settings, header, fetcher)
            comparison = ScaleComparison(name, header.layers[name], model.moments[name], layers[name].values)
            if name != COVARIATES:  # Each covariate has its own unit, so only `shifted` applies.
                comparison.require_same_scale(Path(settings["path"]).name)
            shifted[name] = comparison.list_shifted_features()
            warnings += _iter_layer_warnings(name, layers[name], comparison, shifted[name])
        mode = fetcher.get_copy_mode(out.parent if out else Path())
    ids, values = join_layers(layers, header)
    if not any(has_layer(matrix).any() for matrix in values.values()):
        raise make_input_error("predict.no_values", "No sample has a value for any of the model's features.")
    table = _predict_table(model, path, ids, values)
    if out:
        enclosing_study = next(filter(is_frozen, out.resolve().parents), path)
        with open_destination(enclosing_study, out, mode) as file:
            file.write(format_result_csv(table))
    absent = {
        name: layers[name].absent_features if name in layers else list(layer.features)
        for name, layer in header.layers.items()
    }
    warnings += _iter_sample_warnings(ids, values, layers)
    summary = _summarize_layers(values, absent, shifted)
    return Predictions(table, summary, absent, shifted, warnings, stored.id, header.freeze_id)
