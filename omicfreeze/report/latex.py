"""Render the report's tables as LaTeX. All text is escaped, so that none of it is a command."""

import re
import unicodedata
from collections.abc import Sequence

from omicfreeze.report.document import Table

PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
\usepackage{array,booktabs,graphicx,iftex,longtable}
\ifPDFTeX\usepackage[T1]{fontenc}\usepackage{lmodern}\else\usepackage{fontspec}\fi
\setlength{\parindent}{0pt}
\setlength{\emergencystretch}{3em}
"""
LINE_CAPACITY = 120
"""The approximate number of characters in 180 mm at the tables' font size."""
COLUMN_PADDING = 2
MAX_WORD_LENGTH = 16
"""A longer word may be broken anywhere."""
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi "
    "rho sigma tau upsilon phi chi psi omega"
)
_MATH_SYMBOLS = {
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {n.replace('lambda', 'lamda')}"): rf"\{n}" for n in _GREEK_NAMES.split()
    },
    **{
        unicodedata.lookup(f"GREEK CAPITAL LETTER {n}"): rf"\{n}" for n in ("Gamma", "Delta", "Theta", "Sigma", "Omega")
    },
    "\N{MINUS SIGN}": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "⊥": r"\perp",
    "↔": r"\leftrightarrow",
    "←": r"\leftarrow",
    "→": r"\rightarrow",
    "<": "<",
    ">": ">",
    "|": "|",
}
_ESCAPES = {
    **{character: rf"\{character}" for character in "#$%&{}"},
    # Braces prevent ligatures, and stop a row break from reading the next cell as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{character: f"${symbol}$" for character, symbol in _MATH_SYMBOLS.items()},
    **{chr(code): " " for code in (*range(32), *range(127, 160))},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "-": "-{}",
    "_": r"\_",
    '"': r"\texttt{\char34}",
}


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX that prints it, with line breaks allowed inside long words."""
    return re.sub(r"\S+|\s", lambda match: _escape_word(match[0]), unicodedata.normalize("NFC", text))


def _escape_word(word: str) -> str:
    parts = re.findall(rf"[^_:/]{{1,{MAX_WORD_LENGTH}}}[_:/]?|.", word) if len(word) > MAX_WORD_LENGTH else [word]
    return r"\allowbreak{}".join("".join(_ESCAPES.get(character, character) for character in part) for part in parts)


def _compute_column_fractions(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[float]:
    """Return each column's fraction of the line width. The widest are wrapped first, but not below their words."""
    wrapped_header = [[heading.replace(" ", "\n") for heading in header]] * bool(header)
    columns = ["\n".join(column) for column in zip(*wrapped_header, *rows, strict=True)]
    word_lengths = [min(max(map(len, column.split()), default=1), MAX_WORD_LENGTH + 2) for column in columns]
    line_lengths = [max(map(len, column.split("\n"))) for column in columns]
    for limit in range(LINE_CAPACITY, 0, -1):
        widths = [COLUMN_PADDING + max(w, min(n, limit)) for w, n in zip(word_lengths, line_lengths, strict=True)]
        if sum(widths) <= LINE_CAPACITY:
            break
    return [width / max(sum(widths), 0.75 * LINE_CAPACITY) for width in widths]


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(r"\par ".join(map(escape_latex, cell.strip().split("\n"))) for cell in cells) + r" \\"


def render_table(table: Table, caption: str) -> str:
    """Return `table` as a `longtable`, which needs the packages `array`, `booktabs` and `longtable`."""
    rows, header = table.text_rows, [table.columns] * bool(table.columns)
    fractions = _compute_column_fractions(table.columns, rows)
    columns = "".join(
        rf">{{\ragged{'left' if is_numeric else 'right'}\arraybackslash}}"
        rf"p{{\dimexpr{int(1000 * fraction) / 1000}\linewidth-2\tabcolsep\relax}}"
        for fraction, is_numeric in zip(fractions, table.numeric_columns, strict=True)
    )
    head = [r"\toprule", *(rf"{_format_row(cells)} \midrule" for cells in header)]
    lines = [
        r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{escape_latex(caption)}}} \\",
        *(*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"),
        *map(_format_row, rows),
        r"\end{longtable}",
        rf"\noindent {escape_latex(table.note)}\par" * bool(table.note),
        r"\endgroup",
    ]
    return "\n".join(filter(None, lines)) + "\n"
