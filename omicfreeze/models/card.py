"""The model card: a Markdown page on a model's origin, inputs, performance, limits and disclosure."""

import re
from collections.abc import Iterable, Sequence

from omicfreeze.methods import BUILT_IN_METHODS
from omicfreeze.models.model import FittedModel
from omicfreeze.report.formatting import format_interval, format_list, format_number
from omicfreeze.schemas.models import ModelHeader

MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|&~!#]|(?<![^\W_])_|_(?![^\W_])")
GENERAL_DISCLOSURES = (
    "It holds no sample id, and no table of outcomes.",
    "It holds the id, mean and standard deviation of each feature, the class counts, and the fitted parameters. The "
    "moments of a feature that is observed or non-zero in very few samples can reveal those values.",
    "It is not differentially private. Someone who has a sample's profile may infer whether it was in the training "
    "data, and then its outcome, especially with more features than samples.",
)
LIMITS = (
    "It is a research model, and is not validated for clinical decisions.",
    "Its performance holds for the population, assays and processing of the cohorts above. If this method was chosen "
    "for its score among several, that score is optimistic.",
    "Absent layers and features count as missing values, which lowers its accuracy. A sample with no input gets "
    "the prediction of a model without features.",
)


def _escape_text(text: str) -> str:
    return MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_escape_text(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_items(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _list_facts(model: FittedModel) -> list[tuple[str, str]]:
    header, method = model.header, model.header.method
    learner = BUILT_IN_METHODS[method.kind].description if method.kind in BUILT_IN_METHODS else "a plug-in"
    classes = [f"{label} ({count})" for label, count in zip(header.classes, header.class_samples, strict=True)]
    prediction, transform = model.task.prediction_description, header.outcome and header.outcome.applied_transform
    facts = [
        ("Study", header.title),
        ("Freeze id", header.freeze_id),
        ("Written by", f"omicfreeze {header.omicfreeze}"),
        ("Changes since the freeze", header.environment_drift),
        ("Method", f"{method.name}: {learner}"),
        ("Preparation", ", ".join(f"{step.step} ({format_list(step.layers)})" for step in method.prepare)),
        ("Tuned values", ", ".join(f"{name} = {value:.4g}" for name, value in header.details.items())),
        ("Training cohort", f"{header.cohort}: {header.samples:,} samples in {header.groups:,} groups"),
        ("Outcome", f"{header.task}: {format_list(header.outcome.table_columns)}" if header.outcome else header.task),
        ("Outcome transform", f"{transform}; predictions are on that scale" if transform else ""),
        ("Classes", ", ".join(classes)),
        ("Prediction", f"{prediction}, {header.classes[1]}" if model.task.class_count == 2 else prediction),
    ]
    return [(name, value) for name, value in facts if value]


def _describe_inputs(header: ModelHeader) -> list[str]:
    rows = (
        (
            name,
            f"{len(layer.features):,}",
            f"{layer.samples:,}",
            layer.settings.transform or "none",
            format_list(layer.features, 3),
        )
        for name, layer in header.layers.items()
    )
    unused = f"It does not read {_escape_text(format_list(header.unused_layers))}." if header.unused_layers else ""
    return [
        _format_table(("Layer", "Features", "Training samples", "Transform", "Feature ids"), rows),
        f"Give each layer on the scale of its training file: `predict` applies the transform. {unused}".strip(),
    ]


def _describe_performance(header: ModelHeader) -> list[str]:
    rows = (
        (
            row.cohort,
            "holdout" if row.is_holdout else "cross-validation",
            row.metric,
            format_number(row.estimate),
            format_interval(row.low, row.high),
        )
        for row in header.performance
    )
    return [
        f"The study estimated the method's performance by {header.validation}. This model was then fitted on all "
        "samples. In a holdout, the method was fitted on the features that both cohorts have.",
        _format_table(("Cohort", "Design", "Metric", "Estimate", "95% interval"), rows),
        *(
            ["The study's report raises these concerns:", _format_items(map(_escape_text, header.concerns))]
            if header.concerns
            else []
        ),
    ]


def list_disclosures(model: FittedModel) -> list[str]:
    """Return what the operators of `model` reveal about single training samples."""
    return sorted({operator.disclosure for operator in model.operators} - {""})


def render_card(model: FittedModel) -> str:
    header, limits = model.header, list(LIMITS)
    if header.holdout:
        holdout = _escape_text(header.holdout)
        limits.append(f"It has only the features of the holdout {holdout}. Cross-validation used all features.")
    if any(step.step == "combat" for step in header.method.prepare):
        limits.append("New samples belong to no training batch, so ComBat does not adjust them.")
    if model.executes_code:
        limits.append("Predicting executes the plug-in's code, and needs `--allow-code` and the frozen libraries.")
    else:
        limits.append("Loading it and predicting execute no code from the file.")
    disclosures = list_disclosures(model) or ["It holds no value of a single training sample as such."]
    general = GENERAL_DISCLOSURES[model.executes_code :]
    blocks = [
        f"# Model card: {_escape_text(header.method.name)} on {_escape_text(header.cohort)}",
        _format_table(("Item", "Value"), _list_facts(model)),
        *("## Inputs", *_describe_inputs(header)),
        *("## Performance", *_describe_performance(header)),
        *("## Use and limits", _format_items(limits)),
        *("## What the file reveals about the training data", _format_items([*disclosures, *general])),
    ]
    return "\n\n".join(blocks) + "\n"
