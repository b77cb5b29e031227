"""The HTML with which the results of commands display themselves in a notebook."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MAX_ROW_COUNT = 60


def render_summary(
    title: str,
    paragraphs: Iterable[str],
    warnings: Iterable[str] = (),
    tables: Mapping[str, pd.DataFrame] | None = None,
) -> str:
    """Return an HTML fragment without scripts or styles. All arguments are escaped, and empty tables are omitted."""
    parts = [f"<h3>{escape(title)}</h3>", *(f"<p>{escape(text)}</p>" for text in paragraphs)]
    parts += [f"<p><strong>Warning:</strong> {escape(text)}</p>" for text in warnings]
    for caption, table in (tables or {}).items():
        if len(table):
            html = table.to_html(index=False, max_rows=MAX_ROW_COUNT, na_rep="", float_format="{:.4g}".format, border=0)
            parts += [f"<h4>{escape(caption)}</h4>", html]
    # The classes stop MathJax from reading a dollar sign in a user's text as the start of a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
