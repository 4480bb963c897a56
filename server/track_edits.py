"""Corrections to a video's tracks, and the moments at which they are likeliest to be needed."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fieldstation.core.errors import InputError
from fieldstation.core.formats.mot import BoxTable
from fieldstation.models.detect.detections import ious

CROSSING_IOU = 0.2
# A leap is a step of several times a brisk one of this video, within these bounds, in box diagonals.
LEAP_TIMES_BRISK, LEAP_BOUNDS = 5, (0.2, 1.0)
CROSSING_AGAIN_FRAMES = 15  # two animals that part for less than this are still in one crossing
MOST_FILLED_FRAMES = 60

Id = Annotated[int, Field(ge=0, lt=1 << 31)]
Pixel = Annotated[float, Field(ge=-1e5, le=1e5)]


class TrackEdit(BaseModel):
    """One correction, made at `frame` (from 0).

    join: `other` becomes part of `track`.
    split: from this frame on, `track` is a new one.
    swap: from this frame on, `track` and `other` change places.
    delete: the box of `track` in this frame; `delete_onward` also all later ones; `delete_track` all.
    add: `box` is put in `track`, or in a new track. A short gap to the track's other boxes is filled.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: Literal["join", "split", "swap", "delete", "delete_onward", "delete_track", "add"]
    frame: Id
    track: Id | None = None
    other: Id | None = None
    box: tuple[Pixel, Pixel, Pixel, Pixel] | None = None


@dataclass(frozen=True)
class Doubt:
    frame: int
    kind: Literal["appears", "vanishes", "jumps", "crossing"]
    tracks: tuple[int, ...]


def edited(table: BoxTable, edit: TrackEdit) -> BoxTable:
    """The table after one correction. It never gives a track two boxes in one frame."""
    own, others, later = table.ids == edit.track, table.ids == edit.other, table.frames >= edit.frame
    unused = int(table.ids.max(initial=0)) + 1
    if edit.kind == "add":
        return _with_box(table, edit, unused if edit.track is None else edit.track)
    if not own.any():
        raise InputError(
            "Choose a track first." if edit.track is None else f"There is no track {edit.track}."
        )
    if edit.kind in ("join", "swap") and (not others.any() or edit.other == edit.track):
        raise InputError(f"To {edit.kind}, choose two tracks.")
    ids = table.ids.copy()
    if edit.kind == "join":
        if len(shared := np.intersect1d(table.frames[own], table.frames[others])):
            raise InputError(
                f"Tracks {edit.track} and {edit.other} are both in {len(shared)} frames, from frame "
                f"{shared[0] + 1}. Delete or split one of them there first."
            )
        ids[others] = table.ids[own][0]
    elif edit.kind == "swap":
        ids[own & later], ids[others & later] = table.ids[others][0], table.ids[own][0]
    elif edit.kind == "split":
        if not ((own & later).any() and (own & ~later).any()):
            raise InputError(f"Track {edit.track} is not on both sides of this frame.")
        ids[own & later] = unused
    else:
        gone = own & {"delete": table.frames == edit.frame, "delete_onward": later}.get(edit.kind, own)
        if not gone.any():
            raise InputError(f"Track {edit.track} has nothing to delete here.")
        return table.select(~gone)
    return replace(table, ids=ids)


def _with_box(table: BoxTable, edit: TrackEdit, track: int) -> BoxTable:
    if edit.box is None or not (edit.box[0] < edit.box[2] and edit.box[1] < edit.box[3]):
        raise InputError("Draw a box that has a width and a height.")
    table = table.select((table.ids != track) | (table.frames != edit.frame))
    own, added = table.select(table.ids == track), [[edit.frame, track, *edit.box, 1.0]]
    after = int(np.searchsorted(own.frames, edit.frame))
    for row in {after - 1, after} & set(range(len(own))):
        if (gap := abs(own.frames[row] - edit.frame)) <= MOST_FILLED_FRAMES:
            steps = np.linspace([edit.frame, *edit.box], [own.frames[row], *own.boxes[row]], gap + 1)[1:-1]
            added += [[round(frame), track, *box, 1.0] for frame, *box in steps.tolist()]
    return BoxTable.from_rows(
        np.vstack([np.column_stack([table.frames, table.ids, table.boxes, table.scores]), added])
    )


def doubts(table: BoxTable, frames: int) -> list[Doubt]:
    """Where a track begins or ends mid-video, breaks off, leaps, or meets another; in order of time."""
    if not len(table):
        return []
    tracks = table.select(np.lexsort((table.frames, table.ids)))
    runs_on = (np.diff(tracks.ids) == 0) & (np.diff(tracks.frames) == 1)
    centres, sizes = (tracks.boxes[:, 2:] + sign * tracks.boxes[:, :2] for sign in (1, -1))
    steps = np.linalg.norm(np.diff(centres / 2, axis=0), axis=1) / np.linalg.norm(sizes[1:], axis=1).clip(1)
    leap = np.clip(LEAP_TIMES_BRISK * np.percentile(np.r_[0, steps[runs_on]], 90), *LEAP_BOUNDS)
    marks: dict[Literal["appears", "vanishes", "jumps"], NDArray[np.bool_]] = {
        "appears": np.r_[True, ~runs_on] & (tracks.frames > 0),
        "vanishes": np.r_[~runs_on, True] & (tracks.frames < frames - 1),
        "jumps": np.r_[False, runs_on & (steps > leap)],
    }
    found = [
        Doubt(int(tracks.frames[row]), kind, (int(tracks.ids[row]),))
        for kind, marked in marks.items()
        for row in np.flatnonzero(marked)
    ]
    return sorted(found + _crossings(table), key=lambda doubt: doubt.frame)


def _crossings(table: BoxTable) -> list[Doubt]:
    found: list[Doubt] = []
    last_met: dict[tuple[int, ...], int] = {}
    frames, boxes = np.unique(table.frames), table.boxes.astype(np.float32)
    for frame, rows in zip(frames.tolist(), table.spans(frames), strict=True):
        for pair in np.argwhere(np.triu(ious(boxes[rows], boxes[rows]), 1) > CROSSING_IOU):
            tracks = tuple(sorted(table.ids[rows][pair].tolist()))
            if frame - last_met.get(tracks, -np.inf) > CROSSING_AGAIN_FRAMES:
                found.append(Doubt(frame, "crossing", tracks))
            last_met[tracks] = frame
    return found
