"""Read the protocols of the packaged suites."""

from importlib.resources import files

from omicfreeze.errors import make_input_error

SUITE_NAMES = ("open", "reference")


def read_suite_protocol(name: str = "reference") -> str:
    if name not in SUITE_NAMES:
        raise make_input_error("suite.unknown", f"Got name={name!r}; expected one of {', '.join(SUITE_NAMES)}.")
    return files("omicfreeze.registry").joinpath("suites", f"{name}.toml").read_text(encoding="utf-8")
