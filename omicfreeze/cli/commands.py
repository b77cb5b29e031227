"""The commands and their options."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import omicfreeze
from omicfreeze.cli import models, terminal

if TYPE_CHECKING:
    from omicfreeze.pipeline.aggregate import Results

FAILED_FITS_EXIT_STATUS = 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Study = Annotated[Path, typer.Argument(metavar="STUDY", help="The study directory.")]
Mirror = Annotated[Path | None, typer.Option(metavar="DIR", help="Find sources by checksum here, and use no network.")]
TimestampRoot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The root certificate that timestamps must chain to.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Worker processes.  [default: a core each, as memory allows]")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"omicfreeze {omicfreeze.__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Ask whether combining omics layers predicts better, in a study that is frozen first and can be audited after.

    Exit status: 0 success, 1 an integrity check failed, 2 bad input or usage, 3 finished with failed fits recorded,
    4 a machine error, such as a full disk (repeat the command).
    """


def _report_results(results: Results) -> None:
    terminal.print_results(results)
    if results.failed_fits:
        raise typer.Exit(FAILED_FITS_EXIT_STATUS)


@app.command()
def demo(study: Study = Path("demo"), jobs: Jobs = None) -> None:
    """Create, freeze and run a small synthetic study, offline."""
    _report_results(omicfreeze.demo(study, jobs=jobs, progress=True))


@app.command()
def init(
    study: Study,
    outcome: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The outcome column, or TIME,EVENT for survival.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of subjects, whose samples stay in one fold.")
    ] = None,
    task: Annotated[
        Literal["binary", "multiclass", "regression", "survival"] | None,
        typer.Option(help="The outcome's type, if it is ambiguous."),
    ] = None,
) -> None:
    """Draft protocol.toml from the tables in the directory.

    In a terminal, it asks for the outcome and the group, unless both are given.
    """
    from omicfreeze.cli.drafts import print_draft, prompt_option
    from omicfreeze.pipeline.init import init_study

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty() and not (outcome and group)
    select = prompt_option if is_interactive else None
    print_draft(*init_study(study, outcome=outcome, group=group, task=task, select=select))
    terminal.suggest_command("check", study)


@app.command()
def suite(
    study: Study,
    name: Annotated[Literal["reference", "open"], typer.Option(help="The suite to write.")] = "reference",
) -> None:
    """Write a benchmark suite's protocol. Fetches nothing."""
    from omicfreeze.pipeline.suite import list_suite_credits

    path = omicfreeze.suite(study, name=name)
    terminal.print_line(f"Wrote {path}. Freezing it downloads the public sources, which have their own terms:")
    for (citation, licence), cohorts in list_suite_credits(name).items():
        terminal.print_line(f"  {', '.join(cohorts)}\n    Licence: {licence}\n    Cite: {citation}")
    terminal.suggest_command("freeze", study)


@app.command()
def check(study: Study, mirror: Mirror = None, jobs: Jobs = None) -> None:
    """Show each cohort as it was read, and the cost. Fits nothing."""
    terminal.print_check(omicfreeze.check(study, mirror=mirror, jobs=jobs, progress=True))
    terminal.suggest_command("freeze", study, mirror)


@app.command()
def power(study: Study, mirror: Mirror = None) -> None:
    """Say what difference each cohort can detect. Fits nothing."""
    terminal.print_power(omicfreeze.power(study, mirror=mirror, progress=True))


@app.command()
def freeze(study: Study, mirror: Mirror = None) -> None:
    """Pin everything, and print the freeze id."""
    freeze_id = omicfreeze.freeze(study, mirror=mirror, progress=True)
    terminal.print_freeze(study, freeze_id)
    terminal.suggest_command("run", study, mirror)


@app.command()
def register(
    study: Study,
    authority: Annotated[str, typer.Option(metavar="URL", help="An RFC 3161 timestamp authority.")],
    doi: Annotated[str | None, typer.Option("--doi", metavar="DOI", help="Where the freeze is deposited.")] = None,
    timestamp_root: TimestampRoot = None,
) -> None:
    """Have an authority date the freeze id. Sends only the id."""
    terminal.print_registration(omicfreeze.register(study, authority, doi=doi, timestamp_root=timestamp_root))


@app.command()
def run(
    study: Study,
    jobs: Jobs = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="A quick trial, recorded and never reused.")] = False,
    holdouts: Annotated[
        bool, typer.Option("--holdouts", help="With --smoke: predict holdouts too, which makes them exploratory.")
    ] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask cluster.")] = None,
    mirror: Mirror = None,
) -> None:
    """Fit, seal, aggregate and report. Resumes if interrupted."""
    _report_results(
        omicfreeze.run(
            study, jobs=jobs, smoke=smoke, holdouts=holdouts, scheduler=scheduler, mirror=mirror, progress=True
        )
    )


@app.command()
def aggregate(study: Study) -> None:
    """Rebuild results/ from the sealed predictions alone."""
    _report_results(omicfreeze.aggregate(study))


app.command()(models.fit)
app.command()(models.predict)


@app.command()
def verify(
    study: Annotated[Path, typer.Argument(metavar="STUDY_OR_ARCHIVE", help="Or a model file.")],
    expect: Annotated[str | None, typer.Option(metavar="ID", help="The deposited freeze id, or a model id.")] = None,
    refit: Annotated[int, typer.Option(metavar="N", min=0, help="Refit N random units from the sources.")] = 0,
    allow_code: Annotated[
        bool, typer.Option("--allow-code", help="With --refit: run the code of the study's plug-ins too.")
    ] = False,
    mirror: Mirror = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a fresh report, rendered from the verified tables.")
    ] = None,
    timestamp_root: TimestampRoot = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check every digest and recompute every result."""
    verification = omicfreeze.verify(
        study,
        expect=expect,
        refit=refit,
        allow_code=allow_code,
        mirror=mirror,
        report=report,
        timestamp_root=timestamp_root,
    )
    if as_json:
        print(verification.to_json())
    else:
        terminal.print_verification(verification)
    if verification.findings:
        raise typer.Exit(omicfreeze.IntegrityError.exit_status)


@app.command()
def amend(
    study: Study,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. The report shows it.")],
    mirror: Mirror = None,
) -> None:
    """Record a deviation, and freeze again."""
    freeze_id = omicfreeze.amend(study, reason, mirror=mirror, progress=True)
    terminal.print_freeze(study, freeze_id)
    terminal.suggest_command("run", study, mirror)


@app.command()
def export(
    study: Study,
    kind: Annotated[
        Literal["protocol", "audit", "folds", "paper"],
        typer.Option(
            help="protocol: to deposit. audit: holds outcomes by row. folds: a CSV that holds sample ids. "
            "paper: figures, tables and text for a journal."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    mirror: Mirror = None,
    allow_unredacted: Annotated[
        bool, typer.Option("--allow-unredacted", help="Export a freeze of 0.1 or 0.2 that may hold a secret.")
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For paper: a TOML file of display labels.")
    ] = None,
) -> None:
    """Write an archive, or the folds for predictions made elsewhere."""
    path = omicfreeze.export(study, kind=kind, out=out, mirror=mirror, allow_unredacted=allow_unredacted, labels=labels)
    terminal.print_export(kind, study, path)


@app.command()
def faults(
    only: Annotated[list[str] | None, typer.Argument(help="Faults or areas to inject.  [default: all]")] = None,
    jobs: Jobs = None,
) -> None:
    """Inject each fault of the catalogue, and show that it is caught."""
    from omicfreeze.fault_injection.runner import run_catalogue

    if not run_catalogue(only or [], jobs):
        raise typer.Exit(omicfreeze.IntegrityError.exit_status)
