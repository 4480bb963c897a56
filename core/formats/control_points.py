"""Ground control points in OpenDroneMap's `gcp_list.txt` format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isinf, isnan, nan
from pathlib import Path

from fieldstation.core.errors import InputError
from fieldstation.core.files import write_atomically
from fieldstation.core.formats.text import read_text

MAX_MARKS = 20_000
_UTM = re.compile(r"WGS\s*84\s+UTM\s+(?:zone\s+)?(\d\d?)\s*([A-Z]?)", re.IGNORECASE)
_SYSTEM = re.compile(r"\+proj=|\+init=|EPSG\s*:|WGS\s*84", re.IGNORECASE)
_ROW = "x y z pixel_x pixel_y image [name]"


@dataclass(frozen=True)
class Mark:
    """One surveyed point, marked in one picture. `x` is the easting or longitude; `z` may be NaN."""

    point: str
    x: float
    y: float
    z: float
    image: str
    pixel_x: float
    pixel_y: float


@dataclass(frozen=True)
class ControlPoints:
    """`crs` is a PROJ string or `EPSG:` code."""

    path: Path
    crs: str
    marks: tuple[Mark, ...]


def read_control_points(path: Path) -> ControlPoints:
    """Read the coordinate system's line, then one mark a line. Points with no name are named by position."""
    lines = [
        (number, line.strip(" \t,;"))
        for number, line in enumerate(read_text(path).replace("\N{MINUS SIGN}", "-").splitlines(), start=1)
        if line.strip(' \t,;"') and not line.lstrip().startswith("#")
    ]
    start = next((index for index, (_, line) in enumerate(lines) if _SYSTEM.search(line)), None)
    if start is None:
        raise InputError(
            f"{path}: the first line must name the coordinate system, like EPSG:32737 or WGS84 UTM 37S."
        )
    rows = lines[start + 1 :]
    if rows and not re.search(r"\d", rows[0][1]):
        rows = rows[1:]  # column names
    if not 0 < len(rows) <= MAX_MARKS:
        raise InputError(f"{path}: {len(rows)} marks. Give 1 to {MAX_MARKS} lines of: {_ROW}")
    marks = tuple(dict.fromkeys(_mark(f"{path}, line {number}", line) for number, line in rows))
    places: dict[str, tuple[float, float]] = {}
    for mark in marks:
        if places.setdefault(mark.point, (mark.x, mark.y)) != (mark.x, mark.y):
            raise InputError(f"{path}: the point {mark.point} is given two different positions.")
    return ControlPoints(path, _crs(path, lines[start][1].strip('"')), marks)


def _crs(path: Path, line: str) -> str:
    if not (utm := _UTM.fullmatch(line)):
        return " ".join(line.split())
    zone, hemisphere = int(utm[1]), utm[2].upper()
    if hemisphere not in ("N", "S") or not 1 <= zone <= 60:
        raise InputError(f"{path}: '{line}' needs a zone from 1 to 60, then N or S for the hemisphere.")
    return f"EPSG:{(32600 if hemisphere == 'N' else 32700) + zone}"


def _mark(where: str, line: str) -> Mark:
    # The first of these that gives enough cells, so that names may hold spaces and numbers decimal commas.
    splits = (line.split("\t"), line.split(";"), re.split(r",(?=\s)", line), line.split(), line.split(","))
    cells = next(([cell.strip().strip('"') for cell in split] for split in splits if len(split) >= 6), None)
    if cells is None:
        raise InputError(f"{where}: expected {_ROW}")
    try:
        x, y, z, pixel_x, pixel_y = (float(cell.replace(",", ".")) if cell else nan for cell in cells[:5])
    except ValueError as error:
        raise InputError(f"{where}: {error}. Expected {_ROW}") from None
    if isnan(x + y + pixel_x + pixel_y) or any(map(isinf, (x, y, z, pixel_x, pixel_y))):
        raise InputError(f"{where}: only the height may be missing. Expected {_ROW}")
    name = cells[6] if len(cells) > 6 and cells[6] else f"{x} {y}"
    return Mark(name, x, y, z, cells[5], pixel_x, pixel_y)


def write_control_points(path: Path, crs: str, marks: Sequence[Mark]) -> None:
    """Write marks so that we and OpenDroneMap read them back."""
    rows = (
        "\t".join(
            " ".join(str(cell).split()) for cell in (m.x, m.y, m.z, m.pixel_x, m.pixel_y, m.image, m.point)
        )
        for m in marks
    )
    write_atomically(path, "\n".join([crs, *rows, ""]).encode())
