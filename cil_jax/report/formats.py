"""A table as Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import re
from collections.abc import Mapping

from cil_jax.report.statistics import Cell, Estimate, Table

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Alone, these would be read as an argument of the line break before them, or join their neighbours.
    **{character: f"{{{character}}}" for character in "[]*-`"},
}


def text(cell: Cell) -> str:
    """A cell on one line."""
    return "-" if cell is None else re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(cell))


def texts(table: Table) -> list[list[str]]:
    """The headings and the rows, as text."""
    return [[text(cell) for cell in line] for line in table.lines]


def markdown_text(words: str) -> str:
    """Words with Markdown's and HTML's marks escaped."""
    return re.sub(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text(words))


def markdown(table: Table) -> str:
    """A pipe table."""
    head, *body = ([markdown_text(cell) for cell in line] for line in texts(table))
    for row, column in table.bold:
        body[row][column] = f"**{body[row][column]}**"
    lines = [head, ["---", *["--:"] * len(head[1:])], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(table: Table, labels: Mapping[str, str]) -> str:
    """A `tabular` for the package booktabs. `labels` are LaTeX, and stand as they are in place of those rows' names."""

    def cell(value: Cell) -> str:
        if isinstance(value, Estimate):
            return f"${value}$".replace("±", r"\pm")
        return "--" if value is None else text(value).translate(str.maketrans(_LATEX))

    head, *body = ([cell(value) for value in line] for line in table.lines)
    for row, column in table.bold:
        body[row][column] = rf"{{\boldmath{body[row][column]}}}"
    for cells, (name, *_) in zip(body, table.rows, strict=True):
        if name in labels:  # In braces, so that the line break before it takes no `[` or `*` of the label's.
            cells[0] = f"{{{labels[str(name)]}}}"
    first, *others = (" & ".join(cells) + r" \\" for cells in (head, *body))
    begin = rf"\begin{{tabular}}{{l{'r' * len(head[1:])}}}"
    return "\n".join([begin, r"\toprule", first, r"\midrule", *others, r"\bottomrule", r"\end{tabular}", ""])


def spreadsheet(table: Table, spread: str) -> str:
    """CSV with a column for each mean and one for its spread. The byte-order mark tells Excel that it is UTF-8."""
    estimated = [any(isinstance(row[at], Estimate) for row in table.rows) for at in range(len(table.headings))]

    def fields(cell: Cell, is_estimate: bool) -> list[object]:
        if isinstance(cell, str):
            # A spreadsheet would run a name such as `=1+1`.
            return [re.sub(r"^(?=\s*[=+\-@])", "'", text(cell))]
        if isinstance(cell, Estimate):
            return [round(cell.mean, 4), cell.margin and round(cell.margin, 4)]
        return [cell] * (1 + is_estimate)

    file, margin = io.StringIO(), "±95%" if spread == "interval" else "SD"
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        name
        for heading, both in zip(table.headings, estimated, strict=True)
        for name in (heading, f"{heading} {margin}")[: 1 + both]
    )
    writer.writerows(
        [field for pair in zip(row, estimated, strict=True) for field in fields(*pair)] for row in table.rows
    )
    return "\ufeff" + file.getvalue()
