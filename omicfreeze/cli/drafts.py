"""The questions and the output of `init`."""

from pathlib import Path

import typer

from omicfreeze.cli.terminal import print_line
from omicfreeze.drafting.choices import Choice, Option
from omicfreeze.drafting.draft import Draft


def _describe_option(option: Option) -> str:
    if isinstance(outcome := option.settings.get("outcome"), dict):
        columns = [outcome[key] for key in ("column", "time", "censoring_time", "event") if key in outcome]
        label = f"{', '.join(columns)} ({option.settings['task']})"
    else:
        label = ", ".join(map(str, option.settings.values()))
    return f"{label}: {option.comment}" if option.comment else label


def prompt_option(table_name: str, choice: Choice) -> Option | None:
    """Ask for the number of an option of `choice`. An empty answer leaves it open."""
    print_line(f"{table_name}.{choice.key}: {choice.question}")
    options = {str(number): option for number, option in enumerate(choice.options, 1)}
    for number, option in options.items():
        print_line(f"{number:>4}  {_describe_option(option)}")
    prompt = f"Number from 1 to {len(options)}, or Enter to decide later"
    while (answer := typer.prompt(prompt, default="", show_default=False).strip()) and answer not in options:
        print_line(f"{answer!r} is not one of the numbers.")
    print_line()
    return options.get(answer)


def print_draft(path: Path, draft: Draft) -> None:
    for name, reason in draft.skip_reasons.items():
        print_line(f"Left out {name}: {reason}.")
    for name, code in draft.unreadable_files.items():
        print_line(f"Drafted {name}, which cannot be read as it is ({code}).")
    print_line(f"Wrote {path}. " + ("Open it, and choose:" if draft.open_keys else "Read it before you freeze."))
    for key in draft.open_keys:
        print_line(f"  {key}")
