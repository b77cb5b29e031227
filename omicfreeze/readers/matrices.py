"""Read a layer as one matrix of samples by features, independent of the file's format and orientation."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from omicfreeze.arrays import Bools, Ints, Matrix
from omicfreeze.errors import InputError, make_input_error
from omicfreeze.readers import features, limits
from omicfreeze.readers.axes import ID_COLUMN_PATTERN, Axes, Axis, SampleIdPredicate, find_axes
from omicfreeze.readers.cells import MISSING_MARKERS
from omicfreeze.readers.encodings import report_encoding
from omicfreeze.readers.formats import open_table
from omicfreeze.readers.grid import Grid, read_grid, restore_labels
from omicfreeze.readers.labels import (
    MAX_DECLARED_LEVELS,
    encode_one_hot,
    find_level_variants,
    is_categorical,
    is_quantity,
)
from omicfreeze.readers.long_layout import resolve_long_layout
from omicfreeze.readers.long_tables import PivotedTable
from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.file_formats import Dialect, Orientation
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.summaries import Note
from omicfreeze.transforms import BLOCK_CELL_COUNT

_FEATURES_PER_BATCH = 1024
_TOTAL_LABEL = re.compile(r"(?i)(grand )?totals?:?")
_DATE = re.compile(r"\d{1,2}-(Mar|Sep|Oct|Dec)|\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class LayerTable:
    values: Matrix
    samples: tuple[str, ...]
    """The file's sample labels, in file order. They may repeat."""
    features: tuple[str, ...]
    """Unique, and sorted by code point."""
    categories: dict[str, str]
    """The categorical feature that each one-hot feature encodes."""
    dialect: Dialect
    orientation: Orientation
    notes: tuple[Note, ...]
    unselected_labels: tuple[str, ...] = ()
    """The features that the layer's keys do not select."""
    other_columns: tuple[str, ...] = ()
    """The columns that are neither samples, features nor ids."""
    marker_counts: Counter[str] = field(default_factory=Counter)
    """The number of cells that each missing-value marker made missing."""
    category_markers: frozenset[tuple[str, str]] = frozenset()
    """The pairs of a categorical feature and a missing-value marker that occurs in it."""
    long_keys: dict[str, object] = field(default_factory=dict)
    """The layer keys that were detected for a long table."""

    def mask_other_features(self, features: Collection[str]) -> Bools:
        """Return a mask of the columns that are not among `features`."""
        excluded = set(features)
        return np.array([feature not in excluded for feature in self.features], bool)


class _MatrixBuilder:
    """A view of `grid` as samples by features, which collects `notes` and `categories` while it is converted."""

    def __init__(self, grid: Grid, axes: Axes, layer: Layer) -> None:
        self.grid, self.layer, self.file_name = grid, layer, grid.table.file_name
        self.is_transposed = axes.orientation == "features_in_rows"
        self.numbers = grid.numbers.T if self.is_transposed else grid.numbers
        self.notes = list(grid.table.notes)
        self.categories: dict[str, str] = {}
        self.samples = axes.samples.select_where([bool(label) for label in axes.samples.labels])
        text = grid.text_cells
        text_samples, text_features = (text.columns, text.rows) if self.is_transposed else (text.rows, text.columns)
        indices = np.flatnonzero(np.isin(text_samples, self.samples.indices))
        self._text_indices = indices[np.argsort(text_features[indices], kind="stable")]
        self._text_samples, self._text_features = text_samples[self._text_indices], text_features[self._text_indices]
        unlabelled_samples = np.setdiff1d(axes.samples.indices, self.samples.indices)
        if count := sum(not np.isnan(self.numbers[sample]).all() for sample in unlabelled_samples):
            self.add_note("layer.blank_samples", f"Samples with no id, which are left out: {count:,}.")
        if lines := grid.table.footer_lines:
            self.add_note("table.footer", f"What follows from {grid.table.row_term} {lines[0]} is taken as a footer.")
        if lines := grid.table.comment_lines:
            summary = f"{len(lines):,}, the first in {grid.table.row_term} {lines[0]}"
            self.add_note("table.comments", f"Rows that start with '# ' are left out: {summary}.", warning=True)
        self.category_markers: set[tuple[str, str]] = set()
        self._category_labels: dict[int, str] = {}

    def _iter_marker_cells(self) -> Iterator[tuple[str, Ints, Ints]]:
        """Yield each marker with the sample and feature indices of a chunk of its cells."""
        for marker, indices in self.grid.marker_indices.items():
            for start in range(0, len(indices), BLOCK_CELL_COUNT):
                rows, columns = np.divmod(indices[start : start + BLOCK_CELL_COUNT], self.grid.numbers.shape[1])
                yield (marker, columns, rows) if self.is_transposed else (marker, rows, columns)

    def fill_blanks(self, numeric: Axis) -> None:
        """Set the blank cells of the `numeric` features to zero. A cell with a marker stays missing."""
        is_blank = np.isnan(self.numbers)
        is_blank &= np.isin(np.arange(self.numbers.shape[1]), numeric.indices)
        is_blank[self._text_samples, self._text_features] = False
        for _, samples, feature_indices in self._iter_marker_cells():
            is_blank[samples, feature_indices] = False
        self.numbers[is_blank] = 0
        self.add_note(
            "layer.blanks_zero", f"Blank cells read as zero: {is_blank.sum(axis=1)[self.samples.indices].sum():,}."
        )

    def fill_zero_values(self, numeric: Axis) -> Counter[str]:
        """Set the cells of the `numeric` features that hold one of `zero_values` to zero, and return their counts."""
        counts = Counter[str]()
        for marker, samples, feature_indices in self._iter_marker_cells():
            if marker in self.layer.zero_values:
                is_used = np.isin(feature_indices, numeric.indices) & np.isin(samples, self.samples.indices)
                self.numbers[samples[is_used], feature_indices[is_used]] = 0
                counts[marker] += int(is_used.sum())
        self.add_note("layer.zero_values", f"Cells read as zero, because of `zero_values`: {counts.total():,}.")
        return counts

    def count_markers(self, selected: Axis, numeric: Axis) -> Counter[str]:
        """Count the cells of the `selected` features that are missing but not blank. Fill `category_markers`."""
        counts, category_indices = Counter[str](), list(self._category_labels)
        is_sample = np.isin(np.arange(len(self.numbers)), self.samples.indices)
        is_selected = np.isin(np.arange(self.numbers.shape[1]), selected.indices)
        for marker, samples, feature_indices in self._iter_marker_cells():
            is_used = is_sample[samples] & is_selected[feature_indices]
            counts[marker] += int(is_used.sum())
            for feature in np.intersect1d(category_indices, feature_indices[is_used]) if category_indices else ():
                self.category_markers.add((self._category_labels[feature], marker))
        text = self.grid.text_cells
        codes = text.codes[self._text_indices[np.isin(self._text_features, numeric.indices)]]
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            counts[text.vocabulary[code]] += int(count)
        return +counts

    def add_note(self, code: str, message: str, *, warning: bool = False) -> None:
        self.notes.append(Note(code=code, message=message, warning=warning))

    def _describe_row(self, row: int) -> str:
        return f"{self.grid.table.row_term} {self.grid.line_numbers[row]}"

    def _make_cell_error(self, code: str, sample: int, feature: int, label: str, message: str) -> InputError:
        row, column = (feature, sample) if self.is_transposed else (sample, feature)
        row_label = label if self.is_transposed else self.samples.labels[int(self.samples.indices.searchsorted(sample))]
        location = f"{self._describe_row(row)} ({row_label!r}), column {self.grid.table.columns[column]!r}"
        return make_input_error(code, f"{location} {message}", self.file_name)

    def drop_unlabelled_features(self, axis: Axis) -> Axis:
        """Drop the features without an id. Only those that have values are reported."""
        blank_indices = axis.indices[[not label for label in axis.labels]].tolist()
        if indices := [i for i in blank_indices if not np.isnan(self.numbers[self.samples.indices, i]).all()]:
            location = self._describe_row(indices[0]) if self.is_transposed else f"column {indices[0] + 1}"
            self.notes.append(features.report_blank_ids(len(indices), location, self.layer.duplicates, self.file_name))
        return axis.select_where([bool(label) for label in axis.labels])

    def _encode_feature(self, feature: int, label: str) -> dict[str, Matrix]:
        """Return the one-hot columns of a feature that contains text, or none if it holds ids or free text."""
        text = self.grid.text_cells
        span = slice(*np.searchsorted(self._text_features, [feature, feature + 1]))
        samples, codes = self._text_samples[span], text.codes[self._text_indices[span]]
        numbers = self.numbers[self.samples.indices, feature]
        labels = restore_labels(numbers, np.searchsorted(self.samples.indices, samples), codes, text.vocabulary)
        if label in self.layer.categories:
            if len(set(labels)) > MAX_DECLARED_LEVELS:
                message = f"{label!r} has more than {MAX_DECLARED_LEVELS:,} levels. Remove it from `categories`."
                raise make_input_error("layer.categories", message, self.file_name)
            return encode_one_hot(label, labels)
        has_numbers = not np.isnan(numbers).all()
        for sample, code, is_text in zip(samples, codes, text.is_text[self._text_indices[span]], strict=True):
            if is_text and (has_numbers or is_quantity(text.vocabulary[code])):
                message = (
                    f"holds {format_examples([text.vocabulary[code]])}, which is not a number with the decimal mark "
                    f"{self.grid.dialect.decimal!r}. Replace it with a number, or list it under `missing_values` or "
                    f"`zero_values`. If {label!r} is not a quantity, list it under `categories` or `ignore`."
                )
                raise self._make_cell_error("layer.not_a_number", sample, feature, label, message)
        # Feature names are published, so even a few patient ids must not become levels.
        if ID_COLUMN_PATTERN.search(label) or not is_categorical(labels):
            return {}
        if variants := find_level_variants(labels):
            message = (
                f"{label!r} has the levels {format_examples(variants)}. If they are one level, spell it one way. "
                "If they differ, list the feature under `categories`."
            )
            raise make_input_error("layer.categories", message, self.file_name)
        return encode_one_hot(label, labels)

    def encode_text_features(self, axis: Axis) -> tuple[Axis, list[tuple[str, Matrix]]]:
        """Return the numeric features of `axis`, and the named one-hot columns that encode the others."""
        has_text = np.isin(axis.indices, self._text_features[self.grid.text_cells.is_text[self._text_indices]])
        has_text |= np.array([label in self.layer.categories for label in axis.labels], bool)
        text_axis = axis.select_where(has_text)
        one_hot: list[tuple[str, Matrix]] = []
        encoded: list[str] = []
        dropped: list[str] = []
        for feature, label in zip(text_axis.indices.tolist(), text_axis.labels, strict=True):
            columns = self._encode_feature(feature, label)
            (encoded if columns else dropped).append(label)
            one_hot += columns.items()
            if columns:
                self._category_labels[feature] = label
            self.categories |= dict.fromkeys(columns, label)
            limits.check_shape(len(self.samples.labels), len(one_hot), self.file_name)
        if encoded:
            message = f"Read as categories, with a 0/1 feature a level: {format_examples(encoded)}."
            self.add_note("layer.categories", message)
        if dropped:
            message = f"Left out as ids or free text: {format_examples(dropped)}."
            self.add_note("layer.text_left_out", f"{message} To keep one, list it under `categories`.")
        return axis.select_where(~has_text), one_hot

    def _extract_values(self, indices: Ints, labels: list[str]) -> Matrix:
        """Return the features at `indices`, with one bit pattern for zero and one for NaN."""
        values: Matrix = self.numbers[np.ix_(self.samples.indices, indices)] + np.float32(0)
        values[np.isnan(values)] = np.nan
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            message = (
                f"is {values[row, column]}, or beyond the 3.4e38 that single precision holds. "
                "Replace it with a finite number or NA. The logarithm of zero is a common cause."
            )
            sample = self.samples.indices[row]
            raise self._make_cell_error("layer.infinite", sample, indices[column], labels[column], message)
        return values

    def mask_zeros(self, numeric: Axis) -> None:
        """Set the zeros of the `numeric` features to NaN."""
        is_zero = self.numbers == 0
        is_zero &= np.isin(np.arange(self.numbers.shape[1]), numeric.indices)
        self.numbers[is_zero] = np.nan
        if count := is_zero.sum(axis=1)[self.samples.indices].sum():
            self.add_note("layer.zeros_missing", f'Zeros read as missing, because of zeros = "missing": {count:,}.')

    def assemble_values(self, numeric: Axis, one_hot: list[tuple[str, Matrix]], groups: dict[str, list[int]]) -> Matrix:
        """Return one column per item of `groups`, whose indices refer to `numeric` followed by `one_hot`."""
        values = np.empty((len(self.samples.labels), len(groups)), np.float32)
        first_indices, offset = [group[0] for group in groups.values()], len(numeric.labels)

        def get_columns(indices: list[int]) -> Matrix:
            if max(indices) < offset:
                return self._extract_values(numeric.indices[indices], [numeric.labels[i] for i in indices])
            return np.column_stack([get_columns([i]) if i < offset else one_hot[i - offset][1] for i in indices])

        for start in range(0, len(groups), _FEATURES_PER_BATCH):
            batch = slice(start, start + _FEATURES_PER_BATCH)
            values[:, batch] = get_columns(first_indices[batch])
        for column, (feature, group) in enumerate(groups.items()):
            if len(group) > 1:
                values[:, column] = features.combine_duplicates(get_columns(group), self.layer.duplicates)
                if np.isinf(values[:, column]).any():
                    message = f"the sum of {feature!r} is beyond 3.4e38. Rescale it."
                    raise make_input_error("layer.infinite", message, self.file_name)
        return values


def _drop_total_row(grid: Grid, axes: Axes) -> Axes:
    """Move a last row named "Total" to the footer, unless it could be a feature, which its values then decide."""
    if not grid.table.keeps_total_row or not _TOTAL_LABEL.fullmatch(grid.get_labels(0)[-1]):
        return axes
    rows = axes.features if axes.orientation == "features_in_rows" else axes.samples
    if rows is axes.features and _TOTAL_LABEL.fullmatch(rows.labels[-1]):
        return axes
    grid.table.footer_lines = [int(grid.line_numbers[-1]), *grid.table.footer_lines]
    body = Axis(rows.indices[:-1], rows.labels[:-1])
    return replace(axes, features=body) if rows is axes.features else replace(axes, samples=body)


def build_matrix(grid: Grid, layer: Layer, is_sample_id: SampleIdPredicate) -> LayerTable:
    """Convert `grid`. The keys `blanks` and `zeros` of `layer` change its numbers in place."""
    return _convert_grid(grid, find_axes(grid, layer, is_sample_id), layer)


def _convert_grid(grid: Grid, axes: Axes, layer: Layer) -> LayerTable:
    file_name, axes = grid.table.file_name, _drop_total_row(grid, axes)
    builder = _MatrixBuilder(grid, axes, layer)
    selected = features.select_features(axes.features, layer, grid.table.columns, file_name)
    numeric, one_hot = builder.encode_text_features(builder.drop_unlabelled_features(selected))
    marker_counts = builder.count_markers(selected, numeric)
    if layer.blanks == "zero":
        builder.fill_blanks(numeric)
    if layer.zero_values:
        marker_counts -= builder.fill_zero_values(numeric)
    if layer.zeros == "missing":
        builder.mask_zeros(numeric)
    ids = numeric.labels
    if layer.feature_pattern:
        ids = features.extract_feature_ids(ids, layer.feature_pattern, file_name)
    groups, duplicate_notes = features.group_duplicates([*ids, *(n for n, _ in one_hot)], layer.duplicates, file_name)
    if not groups:
        message = "has no feature with numbers or categories. Is this the right file for a layer?"
        raise make_input_error("layer.no_features", message, file_name)
    groups = {feature: groups[feature] for feature in sorted(groups)}
    if dates := [feature for feature in groups if _DATE.fullmatch(feature)]:
        message = f"Some feature ids are dates ({format_examples(dates)}): a spreadsheet may have changed symbols"
        builder.add_note("layer.dates", f"{message} such as SEPT2.", warning=True)
    values = builder.assemble_values(numeric, one_hot, groups)
    unselected = axes.features.select_where(~np.isin(axes.features.indices, selected.indices))
    return LayerTable(
        values,
        tuple(builder.samples.labels),
        tuple(groups),
        builder.categories,
        grid.dialect,
        axes.orientation,
        (*builder.notes, *duplicate_notes),
        unselected_labels=tuple(filter(None, unselected.labels)),
        other_columns=(*axes.other_columns, *grid.table.unused_columns),
        marker_counts=marker_counts,
        category_markers=frozenset(builder.category_markers),
    )


def list_markers(layer: Layer) -> frozenset[str]:
    """Return the cell values of `layer` that are neither numbers nor text."""
    return MISSING_MARKERS.difference(layer.levels).union(layer.missing_values, layer.zero_values, [""])


def read_matrix(path: Path, file_name: str, layer: Layer, *, is_sample_id: SampleIdPredicate) -> LayerTable:
    """Read all samples of a file. `is_sample_id` only distinguishes sample ids from other labels; it filters none."""
    table, notes, keys = open_table(path, file_name, layer), [], {}
    markers = list_markers(layer)
    if layer.value is None:
        table.keeps_total_row = layer.reader_version != 1
        grid = read_grid(table, (*layer.id_columns, layer.feature_id), markers)
        axes = find_axes(grid, layer, is_sample_id)
        if layer.reader_version != 1 and (keys := resolve_long_layout(grid, axes, layer)):
            layer, table = layer.model_copy(update=keys), open_table(path, file_name, layer)
            message = f"Read as a long table, with {', '.join(f'{key} = {name!r}' for key, name in keys.items())}."
            notes.append(Note(code="layer.long_table", message=message))
    if layer.value is not None:
        assert layer.feature_id
        table = PivotedTable(table, layer.id_columns, layer.feature_id, layer.value, is_sample_id)
        layer = layer.model_copy(update={"id": table.columns[0], "feature_id": None})
        grid = read_grid(table, markers=markers)
        axes = find_axes(grid, layer, is_sample_id)
    matrix = _convert_grid(grid, axes, layer)
    notes += report_encoding(layer, matrix.dialect, (*matrix.features, *matrix.samples))
    return replace(matrix, notes=(*notes, *matrix.notes), long_keys=keys)
