"""Dividing one silhouette among insects that touch, without cutting one at its waist, knee or wing."""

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
LEVEL_STEP = 1.2


def separated(blob: Blob, darkness: Plane, least_length: float) -> list[Blob]:
    parts, waiting = [], [blob]
    while waiting:
        whole = waiting.pop()
        pieces = _split(whole, darkness, least_length)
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
    return aligned and min(long for *_, long in poses) < 1.8
