"""Format lines of TOML. Text from the user's files cannot change the document's structure, even if uncommented."""

import re
import textwrap
from collections.abc import Mapping

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def _escape_text(text: str) -> str:
    return "".join(character if character.isprintable() else f"\\U{ord(character):08X}" for character in text)


def format_key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else format_value(name)


def format_value(value: object) -> str:
    """Format `value` as inline TOML, which tomli-w does not support."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{format_key(name)} = {format_value(item)}" for name, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_value, value)) + "]"
    if isinstance(value, int | float):
        return str(value)
    text = str(value)
    if "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    return '"' + _escape_text(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def format_setting(name: str, value: object, comment: str = "") -> str:
    return f"{name} = {format_value(value)}" + (f"  # {_escape_text(comment)}" if comment else "")


def format_proposal(name: str, value: object, comment: str = "") -> str:
    """Format a setting that is commented out."""
    return "# " + format_setting(name, value, comment)


def format_comment(text: str) -> list[str]:
    """Wrap `text` in lines that start with "##", which remain comments if an editor uncomments a block."""
    lines = textwrap.wrap(_escape_text(text), 117, break_long_words=False, break_on_hyphens=False)
    return [f"## {line}" for line in lines]
