"""Cutting a large frame into overlapping tiles, and making one answer of the tiles' boxes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.detections import Detections, areas, joined, shares_inside, without_duplicates

Tile = tuple[int, int, int, int]  # left, top, right, bottom

SEAM_SHARE = 0.01  # of a tile's side: a box this near the tile's edge may have been cut by it
SAME_ACROSS_TILES_IOU = 0.5
COVERED_SHARE = 0.7
ALIGNED_SHARE = 0.6


def tile_grid(width: int, height: int, tile_width: int, tile_height: int, overlap: int) -> list[Tile]:
    """The fewest evenly spaced tiles that cover a frame and overlap by at least `overlap` pixels."""

    def spans(length: int, tile: int) -> list[tuple[int, int]]:
        if length <= tile:
            return [(0, length)]
        count = math.ceil((length - tile) / (tile - min(overlap, tile // 2))) + 1
        return [
            (start, start + tile)
            for start in np.linspace(0, length - tile, count).round().astype(int).tolist()
        ]

    return [
        (left, top, right, bottom)
        for top, bottom in spans(height, tile_height)
        for left, right in spans(width, tile_width)
    ]


def detect_in_tiles(
    detect: Callable[[Pixels], Detections], pixels: Pixels, tiles: Sequence[Tile]
) -> Detections:
    """Run `detect` on each tile and merge the boxes. One of the tiles may be the whole frame."""
    height, width = pixels.shape[:2]
    parts = [
        detect(pixels[top:bottom, left:right]).moved(left=left, top=top) for left, top, right, bottom in tiles
    ]
    if len(parts) == 1:
        return parts[0]
    found = joined(parts)
    source = np.repeat(np.arange(len(tiles)), [len(part) for part in parts])
    edges = np.array(tiles, np.float32)[source]
    reach = SEAM_SHARE * np.tile(edges[:, 2:] - edges[:, :2], 2)
    cut_sides = (np.abs(found.boxes - edges) <= reach) & (edges != [0, 0, width, height])
    is_cut = cut_sides.any(axis=1)
    whole, pieces = found.select(~is_cut), found.select(is_cut)
    covered = (_covers(pieces, whole) & (source[~is_cut] != source[is_cut, None])).any(axis=1)
    # A piece that lies well inside another tile was in plain view there. If that tile saw nothing, it is an
    # artefact of the edge.
    parts_of_frame = np.array([tile for tile in tiles if tile != (0, 0, width, height)], np.float32)
    grown = pieces.boxes + 2 * reach[is_cut] * cut_sides[is_cut] * np.array([-1, -1, 1, 1], np.float32)
    covered |= (shares_inside(grown, parts_of_frame) > 0.999).any(axis=1)
    mended = _mend(pieces.select(~covered), cut_sides[is_cut][~covered], source[is_cut][~covered])
    larger = areas(mended.boxes) > areas(mended.boxes)[:, None]
    mended = mended.select(~(_covers(mended, mended) & larger).any(axis=1))
    return without_duplicates(joined([whole, mended]), SAME_ACROSS_TILES_IOU)


def _covers(pieces: Detections, others: Detections) -> NDArray[np.bool_]:
    """(pieces, others): a piece adds nothing to a box that holds it and is about as sure."""
    return (
        (shares_inside(pieces.boxes, others.boxes) >= COVERED_SHARE)
        & (others.scores >= 0.5 * pieces.scores[:, None])
        & (others.categories == pieces.categories[:, None])
    )


def _mend(pieces: Detections, cut_sides: NDArray[np.bool_], source: NDArray[np.intp]) -> Detections:
    """Join the pieces of animals that no tile held whole."""
    low, high = pieces.boxes[:, :2], pieces.boxes[:, 2:]
    shared = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    aligned = shared / np.maximum((high - low)[:, None], high - low) >= ALIGNED_SHARE
    # Along one axis, the first is cut at its far side and the second at its near side; along the other they
    # agree.
    facing = cut_sides[:, None, 2:] & cut_sides[:, :2] & (shared > 0) & aligned[..., ::-1]
    same = (
        facing.any(axis=2) & (source[:, None] != source) & (pieces.categories[:, None] == pieces.categories)
    )
    same &= np.minimum.outer(pieces.scores, pieces.scores) >= 0.3 * np.maximum.outer(
        pieces.scores, pieces.scores
    )
    group = np.arange(len(pieces))
    for first, second in np.argwhere(same):
        group[group == group[second]] = group[first]
    members = [np.flatnonzero(group == label) for label in np.unique(group)]
    best = np.array([each[pieces.scores[each].argmax()] for each in members], np.intp)
    boxes = [[*low[each].min(axis=0), *high[each].max(axis=0)] for each in members]
    return Detections.of(boxes, pieces.scores[best], pieces.categories[best], pieces.classes[best])
