"""Tables as people save them: any usual separator, a title above the header, empty rows, decimal commas."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from fieldstation.core.errors import InputError

MAX_TEXT_BYTES = 512 << 20
HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",;\t|"
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

# Our name for each column, and the other names that users give it.
Columns = Mapping[str, Sequence[str]]


def read_text(path: Path) -> str:
    """The text of a user's file, saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB.")
        readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    # Any UTF-8 is also valid Windows-1252, which can score better on a short file.
    text = min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None)
    if text is None:
        raise InputError(f"{path}: not a text file. Save it as CSV (UTF-8).")
    return str(text)


def column_key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Row:
    """One row. Cells are found by our name for a column, or by its name in the header."""

    path: Path
    line: int
    cells: list[str]
    positions: Mapping[str, int]
    decimal_comma: bool

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def text(self, column: str) -> str:
        """The trimmed cell; empty where the cell or the column is absent."""
        position = self.positions.get(column, len(self.cells))
        return self.cells[position] if position < len(self.cells) else ""

    def optional_number(self, column: str) -> float | None:
        cell = self.text(column).replace("\N{MINUS SIGN}", "-")
        if cell.casefold() in _MISSING:
            return None
        if _COMMA_NUMBER.fullmatch(cell):
            if not self.decimal_comma:
                raise self.error(f"{column} is '{cell}': is that comma a decimal mark? Write it without one.")
            cell = cell.replace(",", ".")
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is '{cell}', which is not a number.")
        return value

    def number(self, column: str) -> float:
        value = self.optional_number(column)
        if value is None:
            raise self.error(f"{column} is empty.")
        return value


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    positions: Mapping[str, int]
    rows: list[Row]


def read_table(path: Path, required: Columns | None = None, optional: Columns | None = None) -> Table:
    """Read a table that has a header: the first row that holds the `required` columns.

    With none required, the header is the first row as wide as most rows are.
    """
    text = read_text(path)
    required = required or {}
    try:
        separator, header_line, header = _find_header(path, text, required)
        body = [
            (line, cells)
            for line, cells in _split(text, separator)
            if line > header_line and cells != header  # pasted-together files repeat the header
        ]
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error}).") from None
    positions = {name: position for position, name in enumerate(header)}
    for name, aliases in {**(optional or {}), **required}.items():
        if (position := _position(header, name, aliases)) is not None:
            if [column_key(cell) for cell in header].count(column_key(header[position])) > 1:
                raise InputError(f"{path}: two columns are named '{header[position]}'.")
            positions[name] = position
    decimal_comma = has_decimal_commas(separator, (cell for _, cells in body for cell in cells))
    rows = [Row(path, line, cells, positions, decimal_comma) for line, cells in body]
    for row in rows:
        if any(row.cells[len(header) :]):
            raise row.error(
                f"more cells than the header has. Put quotes round a value that holds '{separator}'."
            )
    return Table(path, header, positions, rows)


def has_decimal_commas(separator: str | None, cells: Iterable[str]) -> bool:
    return separator == ";" or any(
        "," in cell and _COMMA_NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
        for cell in cells
    )


def _split(text: str, separator: str) -> Iterable[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _position(header: list[str], name: str, aliases: Sequence[str]) -> int | None:
    keys = [column_key(cell) for cell in header]
    return next((keys.index(key) for key in map(column_key, (name, *aliases)) if key in keys), None)


def _find_header(path: Path, text: str, required: Columns) -> tuple[str, int, list[str]]:
    tops = {sep: list(islice(_split(text[: 1 << 20], sep), HEADER_SEARCH_ROWS)) for sep in _SEPARATORS}
    if not any(tops.values()):
        raise InputError(f"{path}: the file is empty.")
    if not required:
        widths = {
            sep: Counter(len(cells) for _, cells in top).most_common(1)[0] for sep, top in tops.items() if top
        }
        separator = max(widths, key=lambda sep: (widths[sep][0] > 1, widths[sep][1], widths[sep][0]))
        width = widths[separator][0]
        full = [row for row in tops[separator] if len(row[1]) == width and 2 * sum(map(bool, row[1])) > width]
        return separator, *(full or tops[separator])[0]
    candidates = [
        ([name for name in required if _position(cells, name, required[name]) is None], sep, line, cells)
        for sep, top in tops.items()
        for line, cells in top
    ]
    missing, separator, line, header = min(candidates, key=lambda c: (len(c[0]), c[2], -len(c[3])))
    if missing:
        raise InputError(f"{path}: no column named {', '.join(missing)}. Found: {', '.join(header)[:200]}.")
    return separator, line, header


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which text that looks like a formula stays text in a spreadsheet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell if re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell) else f"'{cell}"
    return cell
