"""Dividing one silhouette among insects that touch, without cutting one at its waist, knee or wing."""

from itertools import combinations

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.models.insects.blobs import Blob
from fieldstation.models.insects.ground import Plane

# A neck is the thinnest place between two parts, as a share of the lesser part's thickness.
WIDEST_NECK, APART_NECK = 0.72, 0.25
LEAST_THICKNESS = 0.13, 0.4  # of the main part's: for a part that is all but apart, and for any other
LIMB_ELONGATION = 4.6  # length over thickness
WING_DARKNESS = 0.72  # of the main part's; wings let more light through
ONE_BODY_SOLIDITY = 0.87  # two that touch leave a notch on either side
NOTCH_DEPTH, OVAL_SOLIDITY = 0.14, 0.9  # the first is a share of the thickness
LEVEL_STEP = 1.2


def separated(blob: Blob, darkness: Plane, least_length: float) -> list[Blob]:
    parts, waiting = [], [blob]
    while waiting:
        whole = waiting.pop()
        pieces = _split(whole, darkness, least_length) or _cut_between_notches(whole, darkness, least_length)
        parts += [] if pieces else [whole]
        waiting += pieces
    return parts


def _split(blob: Blob, darkness: Plane, least_length: float) -> list[Blob]:
    """The silhouette is worn away until it falls into two bodies or more. Nothing if it never does."""
    if blob.length < 1.5 * least_length:
        return []
    depth, level = blob.depth, 0.0
    widest_neck = APART_NECK if blob.body.solidity > ONE_BODY_SOLIDITY else WIDEST_NECK
    deepest = float(depth.max())
    least_depth = max(0.15 * least_length, LEAST_THICKNESS[0] * deepest)
    while level < widest_neck * deepest:
        count, labels = cv2.connectedComponents((depth > level).astype(np.uint8))
        if count > 2:
            stout = np.zeros(count, bool)
            stout[labels[depth >= max(level / APART_NECK, least_depth)]] = True
            stout[labels[depth >= max(level / WIDEST_NECK, least_depth, LEAST_THICKNESS[1] * deepest)]] = True
            if stout.sum() > 1 and (pieces := _bodies(blob, stout[labels], level, darkness, least_length)):
                return pieces
        level = max(level + 1, level * LEVEL_STEP)
    return []


def _bodies(
    blob: Blob, cores: NDArray[np.bool_], level: float, darkness: Plane, least_length: float
) -> list[Blob]:
    """Each pixel goes to the nearest core that is a body."""
    nearest = _nearest(cores)
    pieces = {number: blob.part(nearest == number) for number in range(1, int(nearest.max()) + 1)}
    main = max(pieces.values(), key=lambda piece: piece.thickness)
    bodies = [
        number
        for number, piece in pieces.items()
        if piece is main or _is_another(piece, main, level, darkness, least_length)
    ]
    if len(bodies) in (1, len(pieces)):
        return list(pieces.values()) if len(bodies) > 1 else []
    nearest = _nearest(cores & np.isin(nearest, bodies))
    return [blob.part(nearest == number) for number in range(1, int(nearest.max()) + 1)]


def _cut_between_notches(blob: Blob, darkness: Plane, least_length: float) -> list[Blob]:
    """Two that overlap have no neck, but a notch on either side, and each is a plain oval once cut off."""
    body = blob.body
    if body.length < 2 * least_length or body.solidity > 0.93:
        return []
    rows, columns = np.indices(blob.mask.shape)
    for (x1, y1), (x2, y2) in combinations(_notches(body) - [blob.left, blob.top], 2):
        beyond = (columns - x1) * (y2 - y1) > (rows - y1) * (x2 - x1)
        if not 0.25 < beyond[blob.mask > 0].mean() < 0.75:
            continue
        pieces = [blob.part(beyond), blob.part(~beyond)]
        thinner, thicker = sorted((piece.body for piece in pieces), key=lambda half: half.thickness)
        pale, dark = np.transpose([np.percentile(piece.values(darkness), [30, 75]) for piece in pieces])
        if (
            all(half.solidity > OVAL_SOLIDITY and 1.4 < half.pose[2] < 3.5 for half in (thinner, thicker))
            and thinner.thickness > 0.6 * thicker.thickness
            and pale.min() > WING_DARKNESS * dark.max()
            and not _in_line(thinner, thicker)
        ):
            return pieces
    return []


def _notches(body: Blob) -> NDArray[np.int32]:
    """The deepest points (n, 2) of up to three bays in its outline."""
    outline = body.outline
    corners = np.sort(cv2.convexHull(outline, returnPoints=False).ravel())
    bays = []
    for start, end in zip(corners, np.roll(corners, -1), strict=True):
        shore = outline[np.arange(start, end + len(outline) * (end <= start)) % len(outline)]
        (across, down), (x, y) = outline[end] - outline[start], (shore - outline[start]).T
        depths = np.abs(x * down - y * across) / max(np.hypot(across, down), 1)
        bays.append((depths.max(), *shore[depths.argmax()]))
    deep = [point for depth, *point in sorted(bays)[-3:] if depth > max(2, NOTCH_DEPTH * body.thickness)]
    return np.array(deep, np.int32).reshape(-1, 2)


def _nearest(cores: NDArray[np.bool_]) -> NDArray[np.int32]:
    return cv2.distanceTransformWithLabels((~cores).astype(np.uint8), cv2.DIST_L2, 3)[1]


def _is_another(piece: Blob, main: Blob, level: float, darkness: Plane, least_length: float) -> bool:
    neck, body = 2 * level / piece.thickness, piece.body
    if not least_length * (1 + 2 * neck) <= body.length <= LIMB_ELONGATION * body.thickness:
        return False
    own, mains = (np.percentile(each.values(darkness), 75) for each in (body, main.body))
    # A pale insect beside a dark one, and not its wing.
    is_whole = piece.thickness > 0.5 * main.thickness and body.solidity > 0.88 and neck < 0.5
    return bool(own >= WING_DARKNESS * mains or is_whole) and not (level and _in_line(body, main.body))


def _in_line(one: Blob, other: Blob) -> bool:
    """End to end, as the parts of an ant, a wasp or a spider are. A round part points any way."""
    across, down = one.pose[0] - other.pose[0]
    between = np.arctan2(down, across)
    poses = one.pose, other.pose
    aligned = all(abs(np.sin(between - angle)) < 0.45 or long < 1.4 for _, angle, long in poses)
    unlike = other.thickness > 1.2 * one.thickness  # two that meet head to head are long, and alike
    return aligned and (unlike or min(long for *_, long in poses) < 1.8)
