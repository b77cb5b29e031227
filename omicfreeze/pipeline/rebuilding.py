"""The command that rebuilds the environment of a freeze."""

import os
import shlex

from omicfreeze import env
from omicfreeze.store.sealed import Freeze


def describe_rebuild(freeze: Freeze, *, is_archive: bool = False) -> str:
    """Return instructions whose last line is a shell command. Its paths are relative, because errors are redacted."""
    from omicfreeze.audit.installation import get_wheel_file  # Imports jsonschema.

    environment, directory = freeze.manifest.environment, f"frozen-{freeze.id:.12}"
    python = ["py", f"-{environment.python}"] if os.name == "nt" else [f"python{environment.python}"]
    scripts = f"{directory}/venv/{'Scripts' if os.name == 'nt' else 'bin'}"
    # With -P, a module in the study directory cannot replace `venv`, `zipfile` or `pip`.
    commands = [[*python, "-P", "-m", "venv", f"{directory}/venv"]]
    if not environment.dependencies:
        condition, package = f"with the source of omicfreeze {environment.omicfreeze} in ./omicfreeze", "./omicfreeze"
    else:
        condition, deposit = "with a deposit of this freeze, whose code you trust, as deposit.zip", "deposit.zip"
        if env.is_installed_release(environment) and not is_archive:
            condition, deposit = "in the study directory", f"{directory}/deposit.zip"
            commands.append(["omicfreeze", "export", ".", "--kind", "protocol", "--out", deposit])
        commands.append([*python, "-P", "-m", "zipfile", "-e", deposit, f"{directory}/deposit"])
        package = f"{directory}/deposit/{get_wheel_file(environment)}"
    pins = (f"{name}=={version}" for name, version in env.list_frozen_libraries(freeze.manifest).items())
    commands.append([f"{scripts}/python", "-P", "-m", "pip", "install", "--", package, *pins])
    introduction = f"To rebuild the frozen environment, as {scripts}/omicfreeze, run this {condition}:"
    return f"{introduction}\n{' && '.join(map(shlex.join, commands))}"
