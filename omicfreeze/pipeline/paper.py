"""The files of `export --kind paper`: the report's figures and tables in the formats that journals accept."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

import pandas as pd

from omicfreeze.aggregation.tables import format_result_csv
from omicfreeze.report import latex
from omicfreeze.report.charts.printing import convert_chart
from omicfreeze.report.document import Block, Figure, Section, Table
from omicfreeze.report.inputs import ReportInputs
from omicfreeze.report.page import build_sections
from omicfreeze.report.sections.concerns import find_concerns
from omicfreeze.report.sections.publication import format_methods_paragraph

INDEX_COLUMNS = ("file", "section", "title", "caption", "width_mm", "height_mm", "font_points")
MAX_SLUG_LENGTH = 40
_LEADING_PLUS = re.compile(r"^\+(?=\d+\.\d+(?: \(|\n|$| to ))")


def iter_paper_members(inputs: ReportInputs) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file. Only one figure is in memory at a time."""
    concerns, paragraph = find_concerns(inputs), format_methods_paragraph(inputs)
    stems: set[str] = set()
    index: list[Sequence[str]] = []
    body = [rf"\section*{{{latex.escape_latex(inputs.manifest.protocol.title)}}}"]
    body += [rf"\textbf{{{latex.escape_latex(each.banner)}}}" for each in concerns if each.banner]
    body.append(r"\input{methods}")
    for section in build_sections(inputs, concerns):
        for block in _iter_blocks(section):
            if isinstance(block, Table):
                stem = _reserve_stem(stems, "tables", section.title, block.title)
                index.append([stem, section.title, block.title, block.note, "", "", ""])
                body.append(rf"\input{{{stem}}}")
                yield f"{stem}.csv", _format_csv(block.columns, _list_csv_rows(block))
                yield f"{stem}.tex", latex.render_table(block, _format_caption(section, block.title)).encode()
            elif isinstance(block, Figure):
                for panel in block.panels:
                    stem, chart = (
                        _reserve_stem(stems, "figures", section.title, panel.subject),
                        convert_chart(panel.svg),
                    )
                    sizes = map(str, (chart.width_mm, chart.height_mm, chart.font_points))
                    index.append([stem, section.title, block.title, block.caption, *sizes])
                    body.append(
                        rf"\includegraphics[width={chart.width_mm}mm,height=.9\textheight,keepaspectratio]{{{stem}.pdf}}"
                    )
                    yield from ((f"{stem}.{suffix}", content) for suffix, content in chart.contents.items())
                caption = latex.escape_latex(f"{_format_caption(section, block.title)}. {block.caption}")
                body.append(rf"\nopagebreak{{\footnotesize {caption}\par}}\bigskip")
    document = "\n\n".join([latex.PREAMBLE, r"\begin{document}", *body, r"\end{document}"])
    yield "methods.txt", f"{paragraph}\n".encode()
    yield "methods.tex", f"{latex.escape_latex(paragraph)}\n".encode()
    yield "supplement.tex", f"{document}\n".encode()
    yield "index.csv", _format_csv(INDEX_COLUMNS, index)


def _iter_blocks(section: Section) -> Iterator[Block]:
    yield from section.blocks
    for part in section.parts:
        yield from _iter_blocks(part)


def _format_caption(section: Section, title: str) -> str:
    return title if section.title in title else f"{section.title}: {title}"


def _reserve_stem(stems: set[str], directory: str, section_title: str, title: str) -> str:
    """Add a new path to `stems`, and return it. It has only characters that LaTeX and every file system accept."""
    slugs = [re.sub(r"[^a-z0-9]+", "-", text.lower())[:MAX_SLUG_LENGTH].strip("-") for text in (section_title, title)]
    base = f"{directory}/{'-'.join(filter(None, slugs[slugs[1].startswith(slugs[0]) :])) or 'untitled'}"
    candidates = (base + f"-{number}" * (number > 1) for number in count(1))
    stems.add(stem := next(candidate for candidate in candidates if candidate not in stems))
    return stem


def _list_csv_rows(table: Table) -> list[list[str]]:
    """Return each cell on one line, without the plus sign of a number, which would start a formula."""
    numeric_columns = table.numeric_columns

    def format_cell(cell: str, is_numeric: bool) -> str:
        first_line, _, rest = (_LEADING_PLUS.sub("", cell) if is_numeric else cell).partition("\n")
        return f"{first_line} ({rest})" if rest else first_line

    return [list(map(format_cell, row, numeric_columns, strict=True)) for row in table.text_rows]


def _format_csv(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> bytes:
    """Return a CSV file with a byte order mark, without which Excel does not decode UTF-8."""
    # The header is passed as a row, because `columns` may be empty or repeat a name.
    table = pd.DataFrame([columns] * bool(columns) + list(rows), dtype=object)
    return "\ufeff".encode() + format_result_csv(table).partition(b"\n")[2]
