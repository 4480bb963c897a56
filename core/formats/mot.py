"""MOTChallenge text: `frame, id, left, top, width, height, score, ...`, with frames counted from 1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.files import write_atomically
from fieldstation.core.formats.headless import headless_rows

MAX_FRAME = 20_000_000
_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score")


@dataclass(frozen=True)
class BoxTable:
    """Boxes of a whole video, one row each."""

    frames: NDArray[np.intp]  # (n,), from 0
    ids: NDArray[np.intp]  # (n,), -1 for none
    boxes: NDArray[np.float64]  # (n, 4): x1, y1, x2, y2 in pixels
    scores: NDArray[np.float64]  # (n,)

    def __len__(self) -> int:
        return len(self.frames)

    @classmethod
    def from_rows(cls, rows: NDArray[np.float64]) -> "BoxTable":
        """From (n, 7) rows of frame, id, corners and score, put in order of frame."""
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        return cls(rows[:, 0].astype(np.intp), rows[:, 1].astype(np.intp), rows[:, 2:6], rows[:, 6])

    def select(self, which: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "BoxTable":
        return BoxTable(self.frames[which], self.ids[which], self.boxes[which], self.scores[which])

    def spans(self, frames: NDArray[np.intp]) -> Iterator[slice]:
        """The rows of each of `frames`."""
        firsts, ends = (np.searchsorted(self.frames, frames, side).tolist() for side in ("left", "right"))
        return map(slice, firsts, ends)


def read_mot(path: Path) -> BoxTable:
    """Detections or tracks. With no scores all count as 1, and frames may also be counted from 0."""
    values = []
    for row in headless_rows(path, _COLUMNS, least=6):
        frame, key, left, top, width, height = map(row.number, _COLUMNS[:6])
        if frame % 1 or not 0 <= frame <= MAX_FRAME:
            raise row.error(f"frame is {frame:g}; it must be a whole number from 1 to {MAX_FRAME:,}.")
        if width < 0 or height < 0:
            raise row.error("a box has a negative width or height.")
        score = row.optional_number("score")
        values.append(
            (frame, key, left, top, left + width, top + height, math.nan if score is None else score)
        )
        if math.isnan(values[-1][6]) != math.isnan(values[0][6]):
            raise row.error("some boxes have a score and some have none.")
    rows = np.nan_to_num(values, nan=1)
    rows[:, 0] -= min(rows[:, 0].min(), 1)
    return BoxTable.from_rows(rows)


def write_mot(path: Path, table: BoxTable) -> None:
    sizes = table.boxes[:, 2:] - table.boxes[:, :2]
    rows = np.column_stack([table.frames + 1, table.ids, table.boxes[:, :2], sizes, table.scores])
    line = "%d,%d,%.2f,%.2f,%.2f,%.2f,%.3f,-1,-1,-1\n"
    write_atomically(path, "".join(line % tuple(row) for row in rows.tolist()).encode())
