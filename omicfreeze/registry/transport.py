"""Pair a holdout with its training cohort: disjoint patients, the same outcome, shared features and equal scales."""

from dataclasses import replace

import numpy as np

from omicfreeze.arrays import Floats, Matrix
from omicfreeze.errors import make_input_error
from omicfreeze.readers.labels import make_label_key
from omicfreeze.readers.table import format_examples
from omicfreeze.registry.cohort import (
    Cohort,
    RawCohort,
    append_notes,
    finalize_cohort,
    has_layer,
    hash_matrix,
    replace_layers,
    select_submatrix,
)
from omicfreeze.registry.ids import get_patient_key
from omicfreeze.registry.sample_checks import check_duplicates, find_duplicates
from omicfreeze.schemas.summaries import Gate, Note, Transport
from omicfreeze.transforms import apply_transform

MAX_GATE_CELLS = 2_000_000
MIN_RATIO_LIMIT, UNLOGGED_RATIO_LIMIT, MAX_RATIO_LIMIT = 1.5, 5.0, 10.0
MIN_NEGATIVE_FRACTION = 0.05
MAX_SMALL_MAGNITUDE = 2.0
MAX_MEAN_SHIFT = 2.5


def compute_gates(training: Matrix, holdout: Matrix) -> tuple[Gate, ...]:
    """Compare the scales of matched, transformed features, without outcomes. Wide layers are subsampled.

    The result is empty if either side has only zeros.
    """
    step = max(1, max(training.size, holdout.size) // MAX_GATE_CELLS)
    sides = [values[:, ::step].astype(np.float64) for values in (training, holdout)]
    measured = np.all([(np.abs(values) > 0).any(axis=0) for values in sides], axis=0)
    if not measured.any():
        return ()
    sides = [values[:, measured] for values in sides]
    return compare_magnitudes(*map(summarize_magnitudes, sides)), _compute_matched_gate(sides)


def summarize_magnitudes(values: Floats | Matrix) -> tuple[float, float]:
    """Return the 99th percentile of the magnitudes of the non-zero `values`, and the fraction that is negative."""
    cells = values[np.abs(values) > 0]
    return (float(np.quantile(np.abs(cells), 0.99)), float((cells < 0).mean())) if len(cells) else (0.0, 0.0)


def compare_magnitudes(*summaries: tuple[float, float]) -> Gate:
    """Return the ratio between the percentiles in two results of `summarize_magnitudes`.

    The limit is the geometric mean of 1 and the ratio that one log2(x + 1) would cause. It is wider where no logarithm
    can be the cause: for values of both signs on both sides, and for small values.
    """
    small, large = sorted(percentile for percentile, _ in summaries)
    is_signed = all(negative_fraction > MIN_NEGATIVE_FRACTION for _, negative_fraction in summaries)
    midpoint = np.sqrt(large * np.log(2) / np.log1p(large))
    is_tolerant = is_signed or large <= MAX_SMALL_MAGNITUDE
    limit = UNLOGGED_RATIO_LIMIT if is_tolerant else np.clip(midpoint, MIN_RATIO_LIMIT, MAX_RATIO_LIMIT)
    return Gate(name="pooled", value=_round_significant(large / small), limit=_round_significant(limit))


def _compute_matched_gate(sides: list[Floats]) -> Gate:
    """Return the median shift of the feature means, in standard deviations of the side with less spread."""
    shift = np.median(np.abs(np.nanmean(sides[0], axis=0) - np.nanmean(sides[1], axis=0)))
    spread = min((spread for values in sides if (spread := float(np.nanstd(values))) > 0), default=1.0)
    return Gate(name="matched", value=_round_significant(shift / spread), limit=MAX_MEAN_SHIFT)


def _round_significant(value: float) -> float:
    """Round to three significant digits, so that floating-point error cannot change a freeze id."""
    return float(f"{value:.3g}")


def _check_id_overlap(training: RawCohort, holdout: RawCohort) -> list[Note]:
    """Reject sample ids and groups that occur in both cohorts, except the serial numbers of two different tables."""
    is_same_table = len({raw.sources["samples"].sha256 if raw.sources else None for raw in (training, holdout)}) == 1
    notes = []
    pairs = {"sample ids": (training.ids, holdout.ids), "groups": (training.groups, holdout.groups)}
    for kind, (training_ids, holdout_ids) in pairs.items():
        training_keys, holdout_keys = set(map(get_patient_key, training_ids)), set(map(get_patient_key, holdout_ids))
        shared = [label for label in dict.fromkeys(holdout_ids) if get_patient_key(label) in training_keys]
        if shared and not is_same_table and _is_independent_numbering(training_keys, holdout_keys):
            message = f"The {kind} of both cohorts are running numbers, so they cannot show who is in both."
            notes.append(Note(code="transport.running_numbers", message=message))
        elif shared:
            raise make_input_error(
                "transport.overlap",
                f"{len(shared)} {kind} of the holdout are in its training cohort too ({format_examples(shared)}). "
                "Remove those patients from one cohort. If they are different people, give them different ids.",
            )
    return notes


def _is_independent_numbering(first: set[str], second: set[str]) -> bool:
    """Return whether both sets count from about 1 and mostly overlap, unlike two parts of one numbering."""
    if not all(key.isdecimal() and len(key) < 10 for key in first | second):
        return False
    starts_low = all(min(map(int, keys)) <= 5 for keys in (first, second))
    return starts_low and len(first & second) > min(len(first), len(second)) / 2


def build_holdout(training: RawCohort, holdout: RawCohort, *, check: bool) -> Cohort:
    """Restrict `holdout` and `training` to their shared features. Without `check`, skip the checks of a freeze."""
    holdout = _align_classes(training, holdout)
    notes = _check_id_overlap(training, holdout)
    features = {
        name: _select_model_features(name, training, holdout) for name in training.layers if name in holdout.layers
    }
    features = {name: names for name, names in features.items() if names}
    _require_shared_layer(training, holdout, features)
    training_layers = {name: _select_and_transform(training, name, names) for name, names in features.items()}
    holdout_layers = {name: _select_and_transform(holdout, name, names) for name, names in features.items()}
    gates = {
        name: _check_scales(name, training, holdout, training_layers[name], holdout_layers[name]) for name in features
    }
    if check:
        for name, names in features.items():
            _reject_false_levels(name, names, training, holdout)
        sides = np.repeat([0, 1], [len(training.ids), len(holdout.ids)])
        omics = {name: (training_layers[name], holdout_layers[name]) for name in features if name != "covariates"}
        ids, justification = training.ids + holdout.ids, holdout.spec.distinct_samples
        notes += check_duplicates(find_duplicates(omics, sides), ids, justification, holdout=True)
    transports = {
        name: Transport(
            training_features=len(training.features.get(name, ())),
            holdout_features=len(holdout.features.get(name, ())),
            shared_features=len(_list_shared_features(name, training, holdout)),
            gates=gates.get(name, ()),
            training_digest=hash_matrix(training_layers[name]) if name in training_layers else None,
        )
        for name in sorted({*training.layers, *holdout.layers})
    }
    cohort = replace_layers(finalize_cohort(holdout, keep_raw=False), holdout_layers, features)
    summary = cohort.summary.model_copy(update={"transport": transports})
    cohort = replace(cohort, summary=summary, training_layers=dict(sorted(training_layers.items())))
    return append_notes(cohort, notes + _describe_shared_features(transports, holdout_layers))


def _align_classes(training: RawCohort, holdout: RawCohort) -> RawCohort:
    """Recode the classes of `holdout` to those of `training`. Binary labels may differ, but may not be swapped."""
    if training.spec.task != holdout.spec.task:
        message = f"A holdout needs the task of its training cohort, {training.spec.task}, not {holdout.spec.task}."
        raise make_input_error("transport.task", message)
    training_keys, holdout_keys = ([make_label_key(label) for label in raw.classes] for raw in (training, holdout))
    task = holdout.spec.get_task()
    if task.is_one_vs_rest and set(training_keys) == set(holdout_keys):
        codes = np.array([training_keys.index(label) for label in holdout_keys], dtype=np.float64)
        return replace(holdout, y=codes[holdout.y.astype(np.int64)], classes=training.classes)
    if task.is_one_vs_rest or _has_swapped_classes(training, holdout):
        raise make_input_error(
            "transport.classes",
            f"The holdout's classes ({format_examples(holdout.classes, 10)}) do not match those of its training cohort "
            f"({format_examples(training.classes, 10)}). "
            "Give both the same `classes`, or the same `positive` and `negative`.",
        )
    return holdout


def _has_swapped_classes(training: RawCohort, holdout: RawCohort) -> bool:
    first, second = training.spec.outcome, holdout.spec.outcome
    if not first or not second:
        return False
    opposed = ((first.positive, second.negative), (first.negative, second.positive))
    return any(set(map(make_label_key, labels)) & set(map(make_label_key, opposite)) for labels, opposite in opposed)


def _list_shared_features(name: str, training: RawCohort, holdout: RawCohort) -> tuple[str, ...]:
    return tuple(sorted(set(training.features.get(name, ())) & set(holdout.features.get(name, ()))))


def _is_absent_zero(name: str, *sides: RawCohort) -> bool:
    return any(name in raw.spec.layers and raw.spec.layers[name].absent == "zero" for raw in sides)


def _select_model_features(name: str, training: RawCohort, holdout: RawCohort) -> tuple[str, ...]:
    """Return the shared features, plus those that are zero in the holdout: absent levels, or all with `absent`."""
    shared = _list_shared_features(name, training, holdout)
    if shared and _is_absent_zero(name, training, holdout):
        return training.features[name]
    categories = {feature.partition("=")[0] for feature in shared if "=" in feature}
    levels = [feature for feature in training.features[name] if feature.partition("=")[0] in categories]
    return tuple(sorted({*shared, *levels}))


def _reject_false_levels(name: str, features: tuple[str, ...], training: RawCohort, holdout: RawCohort) -> None:
    """Reject a level that would be zero in the holdout, if it differs only in case or is not a 0/1 indicator."""
    holdout_only = {make_label_key(feature): feature for feature in set(holdout.features[name]) - set(features)}
    for feature in sorted(set(features) - set(holdout.features[name])):
        if "=" not in feature:
            continue
        if other := holdout_only.get(make_label_key(feature)):
            message = f"The layer {name!r} has {feature!r} in training and {other!r} in the holdout. Spell it one way."
            raise make_input_error("transport.respelt_level", message)
        values = training.layers[name][:, training.features[name].index(feature)]
        if not _is_absent_zero(name, training, holdout) and set(np.nan_to_num(values)) - {0, 1}:
            raise make_input_error(
                "transport.false_level",
                f"The holdout's layer {name!r} lacks {feature!r}, which by its '=' would count as a category's level, "
                "and so as zero. Set feature_pattern = '=(.*)' on both sides, or absent = \"zero\" if that is meant.",
            )


def _require_shared_layer(training: RawCohort, holdout: RawCohort, features: dict[str, tuple[str, ...]]) -> None:
    if not set(features) - {"covariates"}:
        training_ids, holdout_ids = (
            "; ".join(f"{name}: {format_examples(ids)}" for name, ids in raw.features.items())
            for raw in (training, holdout)
        )
        raise make_input_error(
            "transport.nothing_shared",
            f"The holdout ({holdout_ids}) shares no feature with its training cohort ({training_ids}). "
            "Give matching layers one name, and their features one kind of id with `feature_id` or `feature_pattern`.",
        )


def _select_and_transform(raw: RawCohort, name: str, features: tuple[str, ...]) -> Matrix:
    """Select `features` before the transform, so that row totals cover the same features on both sides."""
    index_by_id = {feature: column for column, feature in enumerate(raw.features[name])}
    columns = np.array([index_by_id.get(feature, -1) for feature in features], dtype=np.int64)
    values = select_submatrix(raw.layers[name], np.arange(len(raw.ids)), columns, fill=0)
    return apply_transform(values, raw.get_transform(name))


def _get_declared_scale(raw: RawCohort, name: str) -> str | None:
    layer = raw.spec.layers.get(name)
    if layer is None:
        return None
    return {"log2p1": "log2", "log_cpm": "log2", "clr": "clr", None: layer.scale}[layer.transform]


def _check_scales(name: str, training: RawCohort, holdout: RawCohort, *matrices: Matrix) -> tuple[Gate, ...]:
    if name == "covariates":
        return ()
    gates = compute_gates(*matrices)
    ranges = " and ".join(f"{np.fmin.reduce(v, axis=None):.3g} to {np.fmax.reduce(v, axis=None):.3g}" for v in matrices)
    advice = "Check that each side is logged exactly once, by its `transform` or at the source, and in the same units."
    if failed := [gate for gate in gates if gate.value > gate.limit]:
        details = ", ".join(f"the {gate.name} gate reads {gate.value:g} (limit {gate.limit:g})" for gate in failed)
        raise make_input_error(
            "transport.scale",
            f"The layer {name!r} is on different scales in the training cohort and the holdout: {details}. After any "
            f"transform, their values run from {ranges}. {advice}",
        )
    scales = [_get_declared_scale(raw, name) for raw in (training, holdout)]
    if all(scales) and scales[0] != scales[1]:
        message = f"The layer {name!r} is {scales[0]} in the training cohort and {scales[1]} in the holdout. {advice}"
        raise make_input_error("transport.declared_scale", message)
    return gates


def _describe_shared_features(transports: dict[str, Transport], layers: dict[str, Matrix]) -> list[Note]:
    notes = []
    for name, layer in transports.items():
        if name not in layers:
            reason = "is not in the training cohort" if not layer.training_features else "is not in the holdout"
            is_in_both = bool(layer.training_features and layer.holdout_features)
            message = (
                f"The layer {name} {'shares no feature' if is_in_both else reason}, so no model of the holdout uses it."
            )
            notes.append(Note(code="transport.absent_layer", message=message, warning=is_in_both))
        elif layer.shared_features < layer.training_features:
            message = f"Layer {name}: the holdout has {layer.shared_features} of {layer.training_features} features."
            is_minority = layer.shared_features < layer.training_features / 2
            notes.append(Note(code="transport.absent_features", message=message, warning=is_minority))
    if empty_count := int((~np.any([has_layer(values) for values in layers.values()], axis=0)).sum()):
        message = (
            f"{empty_count} samples of the holdout have none of the shared layers, and are predicted without features."
        )
        notes.append(Note(code="transport.bare_samples", message=message, warning=True))
    return notes
