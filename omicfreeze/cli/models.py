"""The commands `fit` and `predict`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import omicfreeze
from omicfreeze.cli import terminal
from omicfreeze.errors import make_input_error
from omicfreeze.report.formatting import format_count


def fit(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The directory of a finished study.")],
    cohort: Annotated[str, typer.Option(metavar="NAME", help="The cohort to train on.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="One of its frozen methods.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    mirror: Annotated[Path | None, typer.Option(metavar="DIR", help="Find sources by checksum here.")] = None,
) -> None:
    """Train a frozen method on a whole cohort, and write a model file."""
    fitted = omicfreeze.fit(study, cohort=cohort, method=method, out=out, mirror=mirror, progress=True)
    terminal.print_line(fitted.card)
    terminal.print_line(f"Wrote {fitted.path}, with this card inside.\nModel {fitted.model_id}")


def _parse_value(text: str) -> Any:
    """Return None for `none`, a list for a TOML array, and otherwise `text`."""
    try:
        return tomllib.loads(f"value = {text}")["value"] if text.startswith("[") else None if text == "none" else text
    except tomllib.TOMLDecodeError:
        return text


def _parse_layers(files: list[str], settings: list[str]) -> dict[str, dict[str, Any]]:
    layers: dict[str, dict[str, Any]] = {}
    for argument in files:
        name, _, path = argument.partition("=")
        if not path or name in layers:
            raise make_input_error("usage.layer", f"--layer is {argument!r}; expected NAME=FILE, once for each NAME.")
        layers[name] = {"path": Path(path).expanduser()}
    for argument in settings:
        target, separator, text = argument.partition("=")
        name, _, key = target.rpartition(".")
        if not separator or name not in layers:
            message = f"--set is {argument!r}; expected NAME.KEY=VALUE, with the NAME of a --layer."
            raise make_input_error("usage.layer", message)
        layers[name][key] = _parse_value(text)
    return layers


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")],
    layer: Annotated[list[str], typer.Option(metavar="NAME=FILE", help="The new samples' values of one layer.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME.KEY=VALUE", help="A layer key in which a file differs from training."),
    ] = None,
    allow_code: Annotated[bool, typer.Option("--allow-code", help="Run the code of a plug-in's model.")] = False,
) -> None:
    """Predict new samples with a model file."""
    predictions = omicfreeze.predict(model, _parse_layers(layer, settings or []), out=out, allow_code=allow_code)
    for row in predictions.layers.to_dict("records"):
        terminal.print_line(
            f"{row['layer']}: {format_count(row['samples'], 'sample')}, "
            f"{row['features'] - row['absent_features']:,} of {row['features']:,} features, "
            f"{row['missing_share']:.1%} of cells missing, {row['shifted_features']:,} shifted"
        )
    for warning in predictions.warnings:
        terminal.print_line(f"warning: {warning}", to_stderr=True)
    terminal.print_line(f"Wrote {format_count(len(predictions.table), 'prediction')} to {out}.")
