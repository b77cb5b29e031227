"""Parse a single cell as a label, a number or a missing value."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, time

from omicfreeze.errors import make_input_error
from omicfreeze.schemas.file_formats import DecimalMark

MISSING_MARKERS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "NAN", "nan", "NaT", "NULL", "null", "\\N"}
    | {"[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]"}
)
"""Missing in any column. They are case-sensitive: "Na" is sodium."""

_MISSING_NUMBER_MARKERS = frozenset(
    {"na", "n.a.", "n/a", "nan", "-nan", "null", "none", "nil", "missing", ".", "-", "--", "\u2013", "\u2014", "?"}
)
_NAMED_NUMBERS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)\.0+")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE][-+]\d\d")
_FORMULA_TEXT = re.compile(r'="(.*)"')
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<mark>[{thousands} '\u2019\xa0\u2009\u202f])\d{{3}}(?:(?P=mark)\d{{3}})*"
    return re.compile(rf"[-+]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def clean_cell(cell: str) -> str:
    """Strip whitespace, and the ="007" wrapper that preserves leading zeros in a spreadsheet."""
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.replace("\u200b", "").replace("\ufeff", "")).strip()
    match = cell.startswith("=") and _FORMULA_TEXT.fullmatch(cell)
    return match[1].strip() if match else cell


def normalize_label(cell: str, markers: Collection[str] = MISSING_MARKERS) -> str:
    """Return `cell` as an id or a category: "" if missing, and "100000" for each of 100000.0 and R's 1e+05."""
    cell = clean_cell(cell)
    if cell in markers:
        return ""
    if cell[-4:-3] in "eE" and _SCIENTIFIC.fullmatch(cell):
        return format_cell(float(cell))
    match = cell.endswith("0") and _INTEGRAL_DECIMAL.fullmatch(cell)
    return match[1] if match else cell


def is_missing_number(cell: str) -> bool:
    """Return whether `cell` is missing in a numeric column. In a categorical one, "-" and "None" are levels."""
    return cell in MISSING_MARKERS or cell.lower() in _MISSING_NUMBER_MARKERS


def normalize_number(cell: str, decimal: DecimalMark) -> str | None:
    """Return the cleaned `cell` with a decimal point and no thousands separators, or None if it is not a number."""
    cell = cell.replace("\u2212", "-")
    match = _NUMBER_PATTERNS[decimal].fullmatch(cell)
    if match is None:
        return None
    return (cell.replace(match["mark"], "") if match["mark"] else cell).replace(",", ".")


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return normalize_number(cell, ".") is not None or normalize_number(cell, ",") is not None


def parse_cell(cell: str, decimal: DecimalMark, markers: Collection[str] = MISSING_MARKERS) -> float | None:
    """Return the value of the cleaned `cell`, NaN if it is among `markers`, or None if it is text."""
    if cell in markers:
        return math.nan
    number = normalize_number(cell, decimal)
    return _NAMED_NUMBERS.get(cell.lower()) if number is None else float(number)


def normalize_column(
    column: Sequence[str], decimal: DecimalMark, markers: Collection[str] = MISSING_MARKERS
) -> list[str]:
    """Apply `normalize_label` to each cell of `column`, after `normalize_number` if all cells are numbers."""
    texts = {cell: clean_cell(cell) for cell in set(column)}
    present_texts = [text for text in texts.values() if not is_missing_number(text)]
    if present_texts and all(normalize_number(text, decimal) for text in present_texts):
        texts = {cell: normalize_number(text, decimal) or "" for cell, text in texts.items()}
    labels = {cell: normalize_label(text, markers) for cell, text in texts.items()}
    return [labels[cell] for cell in column]


def format_cell(content: object, decimal: DecimalMark = ".") -> str:
    """Format the typed `content` as text that parses back to the same value."""
    if isinstance(content, float):
        return repr(content).removesuffix(".0").replace(".", decimal)
    if isinstance(content, datetime) and content.time() == time():
        return content.date().isoformat()
    return "" if content is None else str(content)


def detect_decimal_mark(
    cells: Iterable[str], file_name: str, *, should_assume_point: Callable[[], bool]
) -> DecimalMark | None:
    """Return the decimal mark of most unambiguous `cells`, or None if no number has a mark.

    1,234 and 1.234 are ambiguous. Without other evidence they raise `InputError`, except 1.234 if
    `should_assume_point()` is true.
    """
    point_count = comma_count = 0
    ambiguous_cells: dict[str, str] = {}
    for cell in map(clean_cell, cells):
        if _AMBIGUOUS_NUMBER.fullmatch(cell):
            ambiguous_cells.setdefault(cell[-4], cell)
        elif "." in cell or "," in cell:
            point_count += normalize_number(cell, ".") is not None
            comma_count += normalize_number(cell, ",") is not None
    if point_count or comma_count:
        return "," if comma_count > point_count else "."
    if not ambiguous_cells:
        return None
    if "," not in ambiguous_cells and should_assume_point():
        return "."
    example = ambiguous_cells.get(",") or ambiguous_cells["."]
    mark = example[-4]
    message = (
        f"{example!r} is {example.replace(mark, '')} if {mark!r} marks thousands, and a thousandth of that if it is "
        'the decimal mark. No other number resolves it. Set the decimal mark: decimal = "." or decimal = ",".'
    )
    raise make_input_error("number.ambiguous", message, file_name)
