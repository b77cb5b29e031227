"""Draft the keys of a layer, by reading it as `check` does."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from omicfreeze.arrays import Bools, Ints, Matrix
from omicfreeze.drafting.choices import Choice, Option, make_choice
from omicfreeze.drafting.sample_keys import SampleKey
from omicfreeze.drafting.survey import SurveyedTable
from omicfreeze.errors import InputError
from omicfreeze.readers.axes import ENTREZ_COLUMN, ROW_NUMBER_COLUMN, SampleIdPredicate
from omicfreeze.readers.labels import parse_numbers
from omicfreeze.readers.lineages import find_nested_ranks
from omicfreeze.readers.matrices import LayerTable, read_matrix
from omicfreeze.readers.non_measurements import find_clinical_variables, find_non_measurements
from omicfreeze.registry.depth import suggest_depth_normalisation
from omicfreeze.registry.ids import IdMatcher
from omicfreeze.registry.layer_checks import check_blanks_and_zeros, reject_batches_as_layers
from omicfreeze.registry.outcome_sources import find_outcome_sources
from omicfreeze.schemas.layers import Layer
from omicfreeze.transforms import BLOCK_CELL_COUNT

type Setting = tuple[object, str]
"""The value of a protocol key, and the comment that explains it."""
type MatrixReader = Callable[[Layer, SampleIdPredicate], LayerTable]

MIN_OMICS_FEATURES = 10
_DEPTH_COMMENTS = {
    "transform": "the values are counts, whose totals differ between samples",
    "rarefy": "the counts are shallow and sparse; a sample with a smaller total is dropped",
}
_CHOICES = {
    "duplicates": (
        "Some features share an id, or have none. How are they combined?",
        {"mean": "replicate probes", "sum": "counts of parts", "first": "", "drop": "leaves them all out"},
    ),
    "blanks": ("Many cells are blank, and none is zero. What does a blank mean?", {"zero": "", "missing": ""}),
    "zeros": ("There are zeros among intensities. What does a zero mean?", {"missing": "", "measured": ""}),
    "rank": ("Taxonomic ranks are nested. Which is used?", {"species": "", "genus": "", "family": "", "all": ""}),
}


@dataclass
class DraftLayer:
    name: str
    table: SurveyedTable
    read_settings: dict[str, Setting] = field(default_factory=dict)
    error_code: str = ""
    """Why it cannot be read. The message may contain ids, so only the code is written."""
    scaling: dict[str, Setting] = field(default_factory=dict)
    """The settings that a holdout must share with its training cohort."""
    choices: list[Choice] = field(default_factory=list)
    batches: list[SurveyedTable] = field(default_factory=list)
    features: tuple[str, ...] = ()
    sample_count: int = 0
    matched_count: int = 0
    sample_indices: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """For each row of the sample table, the index of its sample in the file, or -1."""
    has_repeated_samples: bool = False
    digest: bytes = b""
    matrix: LayerTable | None = None
    """Kept only if the layer's file is the sample table."""

    def add_choice(self, key: str) -> None:
        self.choices.append(make_choice(key, *_CHOICES[key]))

    def ignore_features(self, names: Collection[str], comment: str) -> None:
        if names:
            ignored, previous = self.read_settings.get("ignore", ([], ""))
            assert isinstance(ignored, list)
            comments = dict.fromkeys(filter(None, (previous, comment)))
            self.read_settings["ignore"] = ([*ignored, *names], "; ".join(comments))

    def ignore_outcome_sources(self, column: str, cells: list[str]) -> None:
        """Ignore the features of the sample table's own file that were cut at a threshold to give `column`."""
        if matrix := self.matrix:
            labels, indices = np.array(cells), self.sample_indices
            class_rows = [np.unique(indices[(labels == level) & (indices >= 0)]) for level in set(cells) - {""}]
            columns = np.flatnonzero(np.isin(matrix.features, self.features))
            sources = find_outcome_sources(matrix.values, matrix.features, class_rows, columns)
            self.ignore_features(sources, f"a threshold on {', '.join(sources)} gives {column}")

    def is_batch_of(self, other: DraftLayer) -> bool:
        """Return whether `check` would reject the two layers as batches of one, and one set of keys reads both."""
        settings = [{k: v for k, v in x.read_settings.items() if k != "orientation"} for x in (self, other)]
        if self.error_code or other.error_code or settings[0] != settings[1]:
            return False
        try:
            indices = {"a": self.sample_indices, "b": other.sample_indices}
            reject_batches_as_layers({"a": self.features, "b": other.features}, indices)
        except InputError:
            return True
        return False

    def append_batch(self, batch: DraftLayer) -> None:
        self.batches.append(batch.table)
        self.sample_count += batch.sample_count
        self.matched_count += batch.matched_count
        self.sample_indices = np.maximum(self.sample_indices, batch.sample_indices)
        self.choices += [choice for choice in batch.choices if choice not in self.choices]
        if "rarefy" in self.scaling and "rarefy" in batch.scaling:
            self.scaling["rarefy"] = min(self.scaling["rarefy"], batch.scaling["rarefy"])


def suggest_scaling(values: Matrix) -> dict[str, Setting]:
    """Return transform settings if `values` are clearly compositions, counts or linear-scale abundances."""
    subsample = values[:, :: values.size // BLOCK_CELL_COUNT + 1]
    positive = subsample[subsample > 0]
    if values.shape[1] < MIN_OMICS_FEATURES or not positive.size or np.fmin.reduce(values, axis=None) < 0:
        return {}
    totals = values.sum(axis=1, where=~np.isnan(values), dtype=np.float64)
    for expected_total in (1, 100):
        if np.allclose(totals[totals > 0], expected_total, rtol=0.02):
            return {
                "transform": ("clr", f"each sample sums to {expected_total}, so these are compositions"),
                "absent": ("zero", "a part that a holdout does not list was not detected"),
            }
    if keys := suggest_depth_normalisation(values):
        return {key: (value, _DEPTH_COMMENTS[key]) for key, value in keys.items()}
    median, percentile_99 = np.quantile(positive, [0.5, 0.99])
    # Log-scale values are below 40, and percentages below 100. A long right tail distinguishes abundances.
    if percentile_99 <= 100 or percentile_99 < 4 * median:
        return {}
    return {"transform": ("log2p1", "the values look like unlogged abundances")}


def _read_layer(draft: DraftLayer, read: MatrixReader, matcher: IdMatcher) -> tuple[Layer, LayerTable]:
    layer = Layer.model_validate(draft.table.keys | {key: value for key, (value, _) in draft.read_settings.items()})
    try:
        return layer, read(layer, matcher.match_labels)
    except InputError as error:
        if error.findings[0].code not in ("layer.repeated_features", "layer.blank_features"):
            raise
    if layer.feature_id == ENTREZ_COLUMN:
        draft.read_settings["duplicates"] = (
            "mean",
            "rows with one Entrez id are one gene; those with none are left out",
        )
    else:
        draft.add_choice("duplicates")
    return layer, read(layer.model_copy(update={"duplicates": "mean"}), matcher.match_labels)


def _select_measurements(draft: DraftLayer, matrix: LayerTable, layer: Layer) -> Bools:
    """Return the mask of the features that `check` will use, and list those that describe the samples in `ignore`."""
    annotations = set(find_clinical_variables(matrix, layer.ignore) if layer.selects_all else ())
    if len(matrix.features) - len(matrix.categories) > max(2 * MIN_OMICS_FEATURES, len(matrix.categories)):
        annotations |= matrix.categories.keys()
    if "clin" in draft.name.lower():
        annotations = set()
    draft.ignore_features(sorted({matrix.categories.get(x, x) for x in annotations}), "these describe the samples")
    if nested_ranks := find_nested_ranks(matrix):
        draft.add_choice("rank")
    return matrix.mask_other_features({*annotations, *nested_ranks, *find_non_measurements(matrix)})


def draft_layer(
    name: str,
    table: SurveyedTable,
    read: MatrixReader,
    ids: list[str],
    read_settings: dict[str, Setting],
    *,
    keep_matrix: bool = False,
) -> DraftLayer:
    """Draft the layer that `read` returns for `read_settings`. `ids` has the id of each row of the sample table."""
    draft, pattern = DraftLayer(name, table, read_settings), read_settings.get("id_pattern")
    matcher = IdMatcher(ids, str(pattern[0]) if pattern else None)
    try:
        layer, matrix = _read_layer(draft, read, matcher)
    except InputError as error:
        draft.error_code = error.findings[0].code
        return draft
    detected = matrix.long_keys or {"orientation": matrix.orientation}
    draft.read_settings = {key: (value, "") for key, value in detected.items()} | draft.read_settings
    is_measurement = _select_measurements(draft, matrix, layer)
    try:
        if check_blanks_and_zeros(matrix, is_measurement, layer, table.title):
            draft.add_choice("zeros")
    except InputError:
        draft.add_choice("blanks")
    index_by_id = {match: i for i, label in enumerate(matrix.samples) for match in matcher.find_candidates(label)}
    draft.sample_indices = np.array([index_by_id.get(sample_id, -1) for sample_id in ids], np.int64)
    draft.sample_count, draft.matched_count = len(set(matrix.samples)), len(set(index_by_id.values()))
    draft.has_repeated_samples = draft.sample_count * 2 <= len(matrix.samples)
    draft.features = tuple(matrix.features[index] for index in np.flatnonzero(is_measurement))
    values = matrix.values[np.ix_([index_by_id[sample_id] for sample_id in sorted(index_by_id)], is_measurement)]
    draft.digest = hashlib.sha256(repr((sorted(index_by_id), draft.features)).encode() + values.tobytes()).digest()
    if matrix.categories.keys().isdisjoint(draft.features):
        draft.scaling = suggest_scaling(values)
    draft.matrix = matrix if keep_matrix else None
    return draft


def draft_file_layer(
    table: SurveyedTable, ids: list[str], key: SampleKey | None, patterns: Sequence[str], annotations: Collection[str]
) -> DraftLayer:
    """Draft `table` as one layer, whose samples `key` or one of `patterns` identifies. Ignore the `annotations`."""
    settings: dict[str, Setting] = {}
    is_maxquant = bool(patterns) and "LFQ" in patterns[0]
    if key:
        warning = "there are no ids, so MAKE SURE that the rows are in the sample table's order"
        settings["id"] = (key.value, warning * (key.value == ROW_NUMBER_COLUMN))
    elif patterns:
        settings["id_pattern"] = (patterns[0], "takes the sample's id from each label")
    if is_maxquant:
        settings["zeros"] = ("missing", "MaxQuant writes 0 for a protein that it did not quantify")
    if ENTREZ_COLUMN in table.preview and (parse_numbers(table.preview[ENTREZ_COLUMN]) > 0).mean() > 0.5:
        settings["feature_id"] = (ENTREZ_COLUMN, "steadier than gene symbols")
    folded_annotations = set(map(str.casefold, annotations))
    labels = next(iter(table.preview.values())) if table.text_rows else table.header[1:]
    if ignored := [label for label in dict.fromkeys(labels) if label.casefold() in folded_annotations]:
        settings["ignore"] = (ignored, "these describe the samples")

    def read_file(layer: Layer, is_sample_id: SampleIdPredicate) -> LayerTable:
        return read_matrix(table.path, table.title, layer, is_sample_id=is_sample_id)

    draft = draft_layer(table.stem, table, read_file, ids, settings)
    if patterns[1:] and not (is_maxquant or key):
        del draft.read_settings["id_pattern"]
        options = [Option({"id_pattern": pattern}) for pattern in patterns]
        draft.choices.append(Choice("id_pattern", "Each sample has several labels. Which are used?", options))
    if is_maxquant:  # Its intensities are whole numbers, but not counts.
        draft.scaling = {"transform": ("log2p1", "the values are unlogged intensities")} if draft.scaling else {}
    return draft
