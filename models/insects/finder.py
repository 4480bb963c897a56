"""Finding and outlining the insects on a plain ground, with no model; and outlining a detector's boxes."""

import cv2
import numpy as np

from fieldstation.models.detect.detections import Boxes
from fieldstation.models.insects.blobs import Blob, blobs_of, trimmed
from fieldstation.models.insects.ground import Ground, Plane
from fieldstation.models.insects.marks import erase_marks
from fieldstation.models.insects.touching import separated

FAINT, DARK = 40, 100  # darkness at an insect's outline, and what a tenth of its body must reach
HALO_SHARE = 0.25  # of an insect's darkest: what is fainter is its shadow
LEAST_LENGTH_SHARE, LEAST_LENGTH_PX = 0.01, (8, 20)
THREAD_SQUARES = (
    5  # area over thickness squared; a fine or even stroke with more is a hair, a loose leg or a dash
)


def find_insects(ground: Ground, least_length_px: float | None = None, zoom: float = 1.0) -> list[Blob]:
    """Whatever is shorter than `least_length_px` is dirt; by default 1% of the picture, from 8 to 20 px.

    Those 20 are of the file, which has `zoom` pixels to each of the ground's.
    """
    darkness = ground.darkness
    fewest, most = LEAST_LENGTH_PX
    least = least_length_px or max(fewest, min(LEAST_LENGTH_SHARE * max(darkness.shape), most / zoom))
    faint = max(FAINT, ground.grain)
    mask = cv2.threshold(darkness, faint, 1, cv2.THRESH_BINARY)[1]
    erase_marks(mask, darkness)
    return [
        insect
        for blob in blobs_of(mask, least)
        if blob.values(darkness).max() >= max(DARK, 1.5 * faint)
        for insect in separated(_without_halo(blob, darkness), darkness, least)
        if _is_insect(insect, darkness, least)
    ]


def _without_halo(blob: Blob, darkness: Plane) -> Blob:
    """A small pale patch within the outline is kept: it is a marking."""
    dark = blob.mask * (darkness[blob.window] > HALO_SHARE * blob.values(darkness).max())
    outlines, _ = cv2.findContours(dark, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        if cv2.contourArea(outline) < min(0.15 * blob.area, 0.4 * blob.thickness**2):
            cv2.fillPoly(dark, [outline], 1)
    return blob.part(dark > 0)


def _is_insect(blob: Blob, darkness: Plane, least_length: float) -> bool:
    body = blob.body
    is_slender = body.area > THREAD_SQUARES * body.thickness**2
    return bool(
        body.length >= least_length * (2 if body.is_cut(darkness) else 1)  # or it is the foot of one outside
        and body.thickness >= max(0.2 * least_length, 3.5)
        and not (is_slender and (body.thickness < 0.7 * least_length or blob.stroke_width))
        and np.percentile(body.values(darkness), 90) >= DARK
    )


def outline_boxes(ground: Ground, boxes: Boxes) -> list[Blob]:
    """An outline for every box. Where boxes overlap, a pixel goes to the one in which it is most central."""
    limits = np.array(ground.darkness.shape[::-1])
    starts = np.floor(boxes[:, :2]).clip(0, limits - 1).astype(int)
    ends = np.ceil(boxes[:, 2:]).clip(starts + 1, limits).astype(int)
    centres, halves = (starts + ends - 1) / 2, (ends - starts) / 2
    blobs = []
    for index, ((left, top), (right, bottom)) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        near = np.flatnonzero(((starts < ends[index]) & (ends > starts[index])).all(axis=1))
        x = (np.arange(left, right) - centres[near, :1]) / halves[near, :1]
        y = (np.arange(top, bottom) - centres[near, 1:]) / halves[near, 1:]
        offsets = x[:, None] ** 2 + y[:, :, None] ** 2
        own = offsets[near == index][0]
        darkness = ground.darkness[top:bottom, left:right] * (own <= offsets.min(axis=0))
        mask = (darkness > max(FAINT, ground.grain, HALO_SHARE * darkness.max())).astype(np.uint8)
        patches = list(blobs_of(mask, 3, left, top))
        # One that is no darker than its ground, such as a whitefly, fills the oval in its box.
        oval = trimmed((own <= max(0.6, own.min())).astype(np.uint8), left, top)
        blobs.append(max(patches, key=lambda patch: patch.area, default=oval))
    return blobs
