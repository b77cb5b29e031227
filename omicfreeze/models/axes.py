"""Find the samples of a new file. There is no sample table, so the model's feature ids identify the axes."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from omicfreeze.errors import make_input_error
from omicfreeze.readers.annotations import make_row_ids
from omicfreeze.readers.axes import ENTREZ_COLUMN, ID_COLUMN_PATTERN, ROW_NUMBER_COLUMN
from omicfreeze.readers.cells import normalize_label
from omicfreeze.readers.formats import open_table
from omicfreeze.readers.grid import Grid, read_grid
from omicfreeze.readers.long_tables import join_keys
from omicfreeze.readers.matrices import list_markers
from omicfreeze.readers.table import UNNAMED_FIRST_COLUMN, format_examples
from omicfreeze.schemas.file_formats import Orientation
from omicfreeze.schemas.input_files import ID_SEPARATOR
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.samples import Key, list_key_columns

MAX_LABEL_COLUMNS = 20


def _extract_group(label: str, pattern: str | None) -> str | None:
    match = re.search(pattern, label) if pattern else None
    return match and match[min(match.re.groups, 1)]


class _AxisFinder:
    def __init__(self, grid: Grid, layer: Layer, features: Collection[str], training_key: tuple[str, ...]) -> None:
        self.grid, self.layer, self.training_key = grid, layer, training_key
        self.header = [normalize_label(name, grid.markers) for name in grid.table.columns]
        self.categories = {feature.partition("=")[0] for feature in features if "=" in feature} - set(features)
        self.features = {*features, *self.categories}
        self.text_columns: list[int] = grid.find_text_columns().tolist()

    def count_features(self, labels: Sequence[str]) -> int:
        return len(self.features & {_extract_group(label, self.layer.feature_pattern) or label for label in labels})

    def find_columns(self, names: Iterable[str | None]) -> list[int]:
        columns = (self.grid.table.find_column(name) for name in names if name)
        return [column for column in columns if column is not None]

    def list_label_columns(self, *names: str | None) -> list[int]:
        """Return the columns that may hold labels, starting with those in `names`."""
        return list(dict.fromkeys([*self.find_columns(names), 0, *self.text_columns[:MAX_LABEL_COLUMNS]]))

    def find_declared_key(self) -> list[int]:
        """Return the columns of the layer's `id`, or else of the training sample table's, if the file has them all."""
        keys = (key for key in (self.layer.id_columns, self.training_key) if key)
        return next((columns for key in keys if len(columns := self.find_columns(key)) == len(key)), [])

    def detect_id_column(self) -> int:
        """Return the first column with the most distinct labels that is no feature. Row numbers come last."""
        id_names = (name for name in self.grid.table.columns if ID_COLUMN_PATTERN.search(name))
        columns = [*({0} & set(self.text_columns)), *self.list_label_columns(*id_names)]
        if not (candidates := [column for column in columns if not self.count_features([self.header[column]])]):
            message = "has no column of sample ids. Add one, or number the rows with --set LAYER.id=@row."
            raise make_input_error("predict.no_ids", message, self.grid.table.file_name)

        def rank_column(column: int) -> tuple[int, bool]:
            is_row_number = self.header[column] == UNNAMED_FIRST_COLUMN and column not in self.text_columns
            return len(set(self.grid.get_labels(column)) - {""}), not is_row_number

        return max(candidates, key=rank_column)

    def _extract_id(self, label: str) -> str | None:
        pattern = self.layer.id_pattern
        if pattern and len(self.training_key) > 1 and (match := re.search(pattern, label)) and match.groups():
            return ID_SEPARATOR.join(match.groups(""))
        return _extract_group(label, pattern)

    def adapt_layer(
        self, feature_labels: Sequence[str], sample_labels: Sequence[str], **axes: Any
    ) -> tuple[Layer, list[str]]:
        """Drop the settings that name labels which the file lacks. Return the layer and the sample ids."""
        layer, present = self.layer, set(feature_labels)
        ids = list(filter(None, dict.fromkeys(sample_labels)))
        extracted = list(filter(None, map(self._extract_id, ids)))
        has_pattern = any(_extract_group(label, layer.feature_pattern) for label in present)
        has_affixes = bool(layer.prefix or layer.suffix) and any(
            label.startswith(layer.prefix or "") and label.endswith(layer.suffix or "") for label in present
        )
        updates = {
            "id_pattern": layer.id_pattern if extracted else None,
            "feature_pattern": layer.feature_pattern if has_pattern else None,
            **({} if has_affixes else {"prefix": None, "suffix": None}),
            # Declared, because inferring a category would depend on the other samples in the file.
            "categories": tuple(sorted(present & {*layer.categories, *self.categories})),
            "columns": tuple(label for label in layer.columns if label in present),
            "ignore": tuple(label for label in layer.ignore if label in present or label in self.header),
            "value": None,
        }
        if not (updates["columns"] or has_affixes or has_pattern or layer.rarefy):
            # Other columns, such as notes or outcomes, may hold anything. `rarefy` draws from every feature.
            updates["columns"] = tuple(sorted(present & self.features))
        return layer.model_copy(update=updates | axes), list(dict.fromkeys(extracted or ids))

    def _resolve_key(self, columns: list[int]) -> tuple[Key, list[str]]:
        names = tuple(self.grid.table.columns[column] for column in columns)
        return names if len(names) > 1 else names[0], join_keys(list(map(self.grid.get_labels, columns)))

    def resolve_sample_rows(self) -> tuple[Layer, list[str]]:
        if self.layer.id == ROW_NUMBER_COLUMN:
            ids = make_row_ids(len(self.grid.line_numbers))
            return self.adapt_layer(self.header, ids, orientation="samples_in_rows")
        columns = self.find_declared_key() or [self.detect_id_column()]
        key, labels = self._resolve_key(columns)
        feature_labels = [label for column, label in enumerate(self.header) if column not in columns]
        return self.adapt_layer(feature_labels, labels, orientation="samples_in_rows", id=key)

    def resolve_feature_rows(self, feature_column: int) -> tuple[Layer, list[str]]:
        """Resolve a table with one column per sample, or a long table: one with an id column and a value column."""
        names, feature_labels = self.grid.table.columns, self.grid.get_labels(feature_column)
        key_columns = [column for column in self.find_declared_key() if column != feature_column]
        other_text = [column for column in self.text_columns if column != feature_column]
        if not key_columns and len(other_text) == 1 and 2 * len(set(feature_labels)) <= len(feature_labels):
            key_columns = other_text
        descriptors = {feature_column, *key_columns, *self.text_columns, *self.grid.table.descriptor_columns}
        ignored = (UNNAMED_FIRST_COLUMN, ENTREZ_COLUMN, *self.layer.ignore)
        numeric = [
            column for column, label in enumerate(self.header) if column not in descriptors and label not in ignored
        ]
        value_columns = self.find_columns([self.layer.value]) or numeric
        if key_columns and len(value_columns) == 1 and not self.grid.table.orientation:
            key, labels = self._resolve_key(key_columns)
            axes = {"orientation": None, "id": key, "value": names[value_columns[0]]}
        else:
            labels, axes = [self.header[column] for column in numeric], {"orientation": "features_in_rows", "id": None}
        return self.adapt_layer(feature_labels, labels, feature_id=names[feature_column], **axes)


def find_samples(
    path: Path, layer: Layer, features: Collection[str], training_id: Key | None
) -> tuple[Layer, list[str]]:
    """Return `layer` with the axes of the file `path` made explicit, and the file's distinct sample ids."""
    key, markers = list_key_columns(training_id), list_markers(layer)
    grid = read_grid(open_table(path, path.name, layer), (*layer.id_columns, layer.feature_id, *key), markers)
    finder = _AxisFinder(grid, layer, features, key)
    row_matches = {
        column: finder.count_features(grid.get_labels(column)) for column in finder.list_label_columns(layer.feature_id)
    }
    feature_column = max(row_matches, key=row_matches.__getitem__)
    matches: dict[Orientation, int] = {
        "samples_in_rows": finder.count_features(finder.header),
        "features_in_rows": row_matches[feature_column],
    }
    orientation = grid.table.orientation or max(matches, key=lambda name: (matches[name], name == layer.orientation))
    if not matches[orientation]:
        message = (
            f"has none of the model's features ({format_examples(list(features))}). Its columns are "
            f"{format_examples(grid.table.columns, 4)}, and its rows are {format_examples(grid.get_labels(0), 3)}. "
            "Check the layer name, or map the ids with --set LAYER.feature_id=COLUMN or LAYER.feature_pattern=REGEX."
        )
        raise make_input_error("predict.no_features", message, path.name)
    return (
        finder.resolve_sample_rows()
        if orientation == "samples_in_rows"
        else finder.resolve_feature_rows(feature_column)
    )
