"""Tables in text files, as spreadsheets save and open them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data.files import read_text

_DELIMITERS = ",;\t|"
# A spreadsheet takes a cell that starts so for a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run. `read` gives the same text back."""
    return f"'{text}" if _FORMULA.match(text) else text


def read(path: Path, *columns: Sequence[str]) -> list[tuple[int, list[str]]]:
    """Some columns of a table, for each row that has anything in them, after its line number.

    The headings say which delimiter the file has. Whatever is above them, such as a title, is passed over.

    Args:
        columns: For each, the headings that it may have.
    """
    text = read_text(path)
    for delimiter in _DELIMITERS:
        if any(_places(path, cells, columns) for _, cells in _rows(path, text, delimiter, strict=False)):
            return list(_below_headings(path, _rows(path, text, delimiter, strict=True), columns))
    wanted = " and ".join(f"{first!r} (or {', '.join(others)})" for first, *others in columns)
    raise InputError(f"{path} needs a row of headings with {wanted}")


def _rows(path: Path, text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotation marks") from error


def _places(path: Path, cells: list[str], columns: Sequence[Sequence[str]]) -> list[int]:
    """Where each column is, if this row is the headings."""
    headings = [re.sub(r"[\s_-]", "", cell).casefold() for cell in cells]
    places = [[place for place, heading in enumerate(headings) if heading in names] for names in columns]
    if not all(places):
        return []
    for first, *others in places:
        if others:
            raise InputError(f"{path} has both the columns {cells[first]!r} and {cells[others[0]]!r}; rename one")
    return [first for first, *_ in places]


def _below_headings(
    path: Path, rows: Iterator[tuple[int, list[str]]], columns: Sequence[Sequence[str]]
) -> Iterator[tuple[int, list[str]]]:
    headings = next(cells for _, cells in rows if _places(path, cells, columns))
    places = _places(path, headings, columns)
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise InputError(f"{path}, line {line} has more cells than there are headings; put the text in quotes")
        wanted = [_as_text(cells[place]) if place < len(cells) else "" for place in places]
        if any(wanted) and cells != headings:
            yield line, wanted


def _as_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
