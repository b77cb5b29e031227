"""Report text that depends on an assumed encoding."""

from collections.abc import Iterable

from omicfreeze.readers.table import format_examples
from omicfreeze.schemas.file_formats import Dialect
from omicfreeze.schemas.summaries import Note


def report_encoding(declared: Dialect, resolved: Dialect, labels: Iterable[str]) -> list[Note]:
    """Return a warning if Windows-1252 was assumed and affects `labels`. Almost any bytes are valid in it."""
    if declared.encoding or resolved.encoding != "cp1252":
        return []
    if not (examples := sorted({label for label in labels if not label.isascii()})):
        return []
    message = (
        f"The file is not UTF-8, so Windows-1252 is assumed, which gives {format_examples(examples)}. If that is "
        'right, set encoding = "cp1252". Otherwise set its encoding, such as "cp1250", "cp1251" or "shift_jis".'
    )
    return [Note(code="file.assumed_encoding", message=message, warning=True)]
