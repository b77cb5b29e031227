"""Summarise the scale of a training layer, and compare new samples with that summary.

The gates are those of a holdout, computed without the training values, and widened for a file of few samples.
"""

import numpy as np

from omicfreeze.arrays import Bools, Floats, Matrix
from omicfreeze.comparators.scaling import compute_moments
from omicfreeze.errors import make_input_error
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import has_layer
from omicfreeze.registry.transport import MAX_MEAN_SHIFT, compare_magnitudes, summarize_magnitudes
from omicfreeze.schemas.layers import Layer
from omicfreeze.schemas.models import ModelLayer
from omicfreeze.schemas.summaries import Note

MIN_OBSERVED_COUNT = 3
"""The moments of a feature with fewer observed values would reveal them, and are stored as NaN."""
MIN_STABLE_SAMPLE_COUNT = 10
"""With fewer samples, a gate's statistic is too noisy to be used alone."""
SAMPLE_RANGE_MARGIN, OUTLIER_MARGIN = 1.25, 3.0
MIN_FEATURE_SHIFT, MIN_SHIFT_Z_SCORE = 1.0, 4.5
MAX_UNIT_RATIO = 30.0
"""Between the magnitudes before `log2p1`, which turns a change of unit into a shift that the gates tolerate."""
TAIL_RANK, MAX_TAIL_RATIO = 10, 2.0


def _compute_tail_spans(values: Matrix) -> Floats:
    """Return the gap between the greatest value and that of `TAIL_RANK`, for each row with enough distinct values.

    After `clr`, it depends on neither the unit nor the zeros, and a logarithm before `clr` shrinks it.
    """
    rows = (np.unique(row[~np.isnan(row)]) for row in values)
    return np.array([row[-1] - row[-TAIL_RANK] for row in rows if len(row) > TAIL_RANK], np.float64)


def _compute_sample_magnitudes(values: Matrix) -> Floats:
    """Return the magnitude of each row of `values`, or NaN for a row without a non-zero value."""
    return np.array([summarize_magnitudes(row)[0] or np.nan for row in values])


def _compute_feature_moments(values: Matrix, min_count: int = 1) -> Floats:
    count, mean, squares = compute_moments(values)
    return np.where(count >= min_count, [mean, np.sqrt(squares / np.maximum(count, 1))], np.nan)


def summarize_layer(values: Matrix, features: tuple[str, ...], settings: Layer) -> tuple[ModelLayer, Floats]:
    """Return the record of a layer with the training `values`, and the moments of its features."""
    magnitude, negative_fraction = summarize_magnitudes(values)
    magnitudes = _compute_sample_magnitudes(values)
    low, high = (float(f"{np.nan_to_num(extreme.reduce(magnitudes)):.2g}") for extreme in (np.fmin, np.fmax))
    spans = _compute_tail_spans(values) if settings.transform == "clr" else np.zeros(0)
    layer = ModelLayer(
        settings=settings,
        features=features,
        samples=int(has_layer(values).sum()),
        magnitude=float(f"{magnitude:.3g}"),
        sample_magnitudes=(low, high),
        negative_fraction=round(negative_fraction, 3),
        tail_spans=tuple(np.quantile(spans, [0.05, 0.5]).round(2)) if len(spans) >= MIN_STABLE_SAMPLE_COUNT else None,
    )
    return layer, _compute_feature_moments(values, MIN_OBSERVED_COUNT).astype(np.float32).astype(np.float64)


def _compute_pooled_deviation(moments: Floats) -> float:
    return float(np.sqrt(moments[0].var() + np.mean(moments[1] ** 2)))


class ScaleComparison:
    """The transformed `values` of new samples beside a training `layer`, on the features that both have observed."""

    def __init__(self, name: str, layer: ModelLayer, moments: Floats, values: Matrix) -> None:
        self.name, self.layer, self.values = name, layer, values
        new_moments, squares = _compute_feature_moments(values), (moments**2).sum(axis=0)
        self.is_shared: Bools = ~np.isnan(new_moments[0] + moments[0])
        self.training, self.new = moments[:, self.is_shared], new_moments[:, self.is_shared]
        self.sample_count = int(has_layer(values).sum())
        self.magnitudes = _compute_sample_magnitudes(values)
        self.is_comparable = bool(squares[self.is_shared].any())
        # The stored magnitudes cover all features, and those that a file has may be larger or smaller.
        shared, total = (summarize_magnitudes(np.sqrt(each))[0] for each in (squares[self.is_shared], squares))
        self.subset_factor = shared / (total or 1)

    def _is_outside_sample_range(self, magnitudes: Floats | np.float64, margin: float) -> Bools:
        low, high = self.subset_factor * np.array(self.layer.sample_magnitudes)
        return np.asarray((magnitudes < low / margin) | (magnitudes > high * margin))

    def _describe_other_unit(self, actual: float, expected: float) -> list[str]:
        """Compare the magnitudes `actual` and `expected` on the scale before `log2p1`."""
        ratio = np.expm1(actual * np.log(2)) / np.expm1(expected * np.log(2))
        is_unusual = self._is_outside_sample_range(np.nanmedian(self.magnitudes), 1)
        if is_unusual and max(ratio, 1 / ratio) > MAX_UNIT_RATIO:
            return [f"its large values are {ratio:.2g} times those of the training file"]
        return []

    def _describe_short_tail(self) -> list[str]:
        if not (self.layer.tail_spans and len(spans := _compute_tail_spans(self.values))):
            return []
        (low, expected), actual = self.layer.tail_spans, np.median(spans)
        if actual < min(expected / MAX_TAIL_RATIO, low if len(spans) >= MIN_STABLE_SAMPLE_COUNT else low / 2):
            ratios = f"{np.exp(actual):.2g} times its {TAIL_RANK}th largest, not about {np.exp(expected):.2g} times"
            return [f"a sample's largest value is typically {ratios}, as if it had been logged"]
        return []

    def _describe_failed_gates(self) -> list[str]:
        is_stable, failures = self.sample_count >= MIN_STABLE_SAMPLE_COUNT, []
        expected, actual = self.subset_factor * self.layer.magnitude, summarize_magnitudes(self.values)
        if actual[0] and expected:
            pooled = compare_magnitudes((expected, self.layer.negative_fraction), actual)
            is_unusual = is_stable or self._is_outside_sample_range(np.nanmedian(self.magnitudes), SAMPLE_RANGE_MARGIN)
            if pooled.value > pooled.limit and is_unusual:
                failures.append(f"its 99th percentile of magnitudes is {actual[0]:.3g}, not about {expected:.3g}")
            elif self.layer.settings.transform == "log2p1":
                failures += self._describe_other_unit(actual[0], expected)
        failures += self._describe_short_tail()
        deviations = map(_compute_pooled_deviation, [self.training, self.new] if is_stable else [self.training])
        shift = np.median(np.abs(self.new[0] - self.training[0])) / min(filter(None, deviations), default=1.0)
        limit = MAX_MEAN_SHIFT + (0 if is_stable else 3 / np.sqrt(self.sample_count * self.is_shared.sum()))
        if shift > limit:
            failures.append(f"its features' means are shifted by {shift:.3g} standard deviations (limit {limit:.3g})")
        return failures

    def require_same_scale(self, file: str) -> None:
        """Raise `InputError` if the samples as a whole are on another scale than the training samples."""
        if self.is_comparable and (failures := self._describe_failed_gates()):
            transform = self.layer.settings.transform
            applied = (
                f"applies {transform} itself, so give it untransformed values" if transform else "applies no transform"
            )
            message = (
                f"The layer {self.name!r} is not on the scale of the training data: {'; '.join(failures)}. The model "
                f"{applied}. Check the units and logarithms, or declare them with --set {self.name}.transform=NAME."
            )
            raise make_input_error("predict.scale", message, file)

    def list_shifted_features(self) -> list[str]:
        """Return the features whose mean moved by a training standard deviation and beyond chance, largest first."""
        shifts = np.abs(self.new[0] - self.training[0]) / np.where(self.training[1] > 0, self.training[1], np.inf)
        counts = (~np.isnan(self.values)).sum(axis=0)[self.is_shared]
        limits = np.maximum(MIN_FEATURE_SHIFT, MIN_SHIFT_Z_SCORE * np.sqrt(1 / counts + 1 / max(self.layer.samples, 1)))
        order = np.argsort(-shifts, kind="stable")
        return [
            self.layer.features[column] for column in np.flatnonzero(self.is_shared)[order[(shifts > limits)[order]]]
        ]

    def describe_outliers(self, ids: list[str]) -> list[Note]:
        rows = np.flatnonzero(self._is_outside_sample_range(self.magnitudes, OUTLIER_MARGIN))
        if not (self.is_comparable and len(rows)):
            return []
        message = (
            f"Layer {self.name}: {len(rows)} sample(s) have values over {OUTLIER_MARGIN:g} times larger or smaller "
            f"than any training sample's ({format_examples([ids[row] for row in rows])})."
        )
        return [Note(code="predict.outliers", message=message, warning=True)]
