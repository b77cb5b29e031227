"""The decisions that the data cannot settle. A draft lists their options, and sets one only if the user selects it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    settings: dict[str, object]
    """Protocol keys and their values."""
    comment: str = ""


@dataclass
class Choice:
    key: str
    question: str
    options: list[Option]
    selected: Option | None = None


type Selector = Callable[[str, Choice], Option | None]
"""Return the user's option for a choice of the named protocol table, or None to leave the choice open."""


def make_choice(key: str, question: str, comments: dict[str, str]) -> Choice:
    """Return the choice of a value for `key`. `comments` explains each value."""
    return Choice(key, question, [Option({key: value}, comment) for value, comment in comments.items()])
