"""An animal's coat as fields of oriented ridges, and the points on it that are worth remembering.

Markings are what differs from the local ground colour. A median ground follows shadows and outlines, and so
removes them, but it also follows broad stripes; a mean ground does neither. A blend of the two serves thin
and broad markings. Every animal is first scaled to one size, which makes a search over scales needless.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.identify.embedder import Vectors, resized, unit

BODY_PX = 180  # the square root of a body's area, once scaled
POINTS = 300
GRID, CELL_PX = 7, 2.8  # a point's surroundings are read at GRID x GRID places, this far apart
RAW_WIDTH = GRID * GRID * 8
_MASK_SIDE = 72
_LONGEST_PX = 640
_SIZE_PER_THICKNESS = 2.9
_STEPS = np.arange(GRID, dtype=np.float32) - (GRID - 1) / 2
_PLACES = CELL_PX * np.stack(np.meshgrid(_STEPS, _STEPS), axis=-1).reshape(-1, 2)
# From the second derivatives (xx, yy, xy) to the curvature across four directions.
_CURVATURES = np.array([[2.5, -0.5, 0], [1, 1, 3], [-0.5, 2.5, 0], [1, 1, -3]], np.float32) / 8


@dataclass(frozen=True, eq=False)
class Coat:
    """Attributes:
    ridges: Dark and light ridges in four directions each, at half size: two of (height, width, 4).
    points: (n, 2) x and y in body sizes from the crop's corner, the most marked first.
    extent: The crop's width and height in body sizes.
    body_px: One body size, in the crop's own pixels.
    contrast: How strong the markings are that cover most of the trunk, relative to its brightness.
    sharpness: Fine detail over coarse detail.
    """

    ridges: tuple[NDArray[Any], ...]
    points: Vectors
    extent: tuple[float, float]
    body_px: float
    contrast: float
    sharpness: float

    def surroundings(self, points: Vectors, warp: NDArray[Any] | None = None) -> Vectors:
        """(n, RAW_WIDTH) unit vectors of the ridges round `points`, read through a 2 x 2 `warp`."""
        if not len(points):
            return np.zeros((0, RAW_WIDTH), np.float32)
        places = _PLACES if warp is None else _PLACES @ warp.T
        where = ((BODY_PX * points[:, None] + places - 0.5) / 2).astype(np.float32)
        read = [cv2.remap(field, where, None, cv2.INTER_LINEAR) for field in self.ridges]
        return unit(np.hstack([values.reshape(len(points), -1) for values in read], dtype=np.float32))


def read_coat(crop: Pixels, mask: Vectors) -> Coat:
    """`mask` covers the whole crop, at any resolution."""
    body_px, trunk = _size_and_trunk(mask, *crop.shape[:2])
    height, width = (2 * max(4, round(side * BODY_PX / body_px / 2)) for side in crop.shape[:2])
    grey = resized(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), height, width)
    mask, trunk = (cv2.resize(plane, (width, height)) for plane in (mask, trunk))
    light = _log_light(grey)
    half = resized(grey, height // 2, width // 2)
    median = cv2.medianBlur(half, 5)
    ground = 0.4 * _log_light(median) + 0.6 * cv2.GaussianBlur(_log_light(half), (0, 0), 3.0)
    markings = cv2.GaussianBlur(light - cv2.resize(ground, (width, height)), (0, 0), 1.0)
    return Coat(
        _ridges(markings, mask),
        _marked_points(markings, np.sqrt(trunk) * (mask > 0.5)) / np.float32(BODY_PX),
        (width / BODY_PX, height / BODY_PX),
        body_px,
        contrast=_contrast(grey, cv2.resize(median, (width, height)), trunk > 0.5),
        sharpness=_sharpness(light, mask),
    )


def random_warp(random: np.random.Generator, strength: float = 1.0) -> NDArray[np.float64]:
    """A change of view, for `Coat.surroundings`: mostly the foreshortening of an animal that turns away."""
    angle, wide, tall = strength * random.normal(0, [0.15, 0.3, 0.1])
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * np.exp([wide, tall])


def _size_and_trunk(mask: Vectors, height: int, width: int) -> tuple[float, Vectors]:
    """The body's size in pixels, and a weight that is high on the trunk and low on legs and outline.

    Area is misled by a second animal and thickness by a hole in the mask, so the size draws on both.
    """
    step_px = max(height, width) / _MASK_SIDE
    small = cv2.resize(mask, (max(1, round(width / step_px)), max(1, round(height / step_px))))
    depth = cv2.distanceTransform(np.pad(small > 0.5, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    thickness = max(float(depth.max()), 3.0)
    by_area = np.sqrt(max(float(mask.mean()), 0.1) * height * width)
    size_px = by_area**0.6 * (_SIZE_PER_THICKNESS * thickness * step_px) ** 0.4
    smallest_px = max(height, width) * BODY_PX / _LONGEST_PX
    return max(float(size_px), smallest_px), np.minimum(depth / (0.7 * thickness), 1) ** 2


def _log_light(grey: Pixels) -> Vectors:
    """In logs a marking is as strong in shade as in sun; the offset keeps the noise of black in check."""
    return cv2.LUT(grey, np.log(np.arange(10, 266, dtype=np.float32)))


def _ridges(markings: Vectors, mask: Vectors) -> tuple[Vectors, Vectors]:
    derivatives = [cv2.Sobel(markings, -1, *orders) for orders in ((2, 0), (0, 2), (1, 1))]
    xx, yy, xy = derivatives
    strength = cv2.magnitude(xx - yy, 2 * xy) / 4 + abs(xx + yy) / 8
    gain = mask / (cv2.blur(strength, (17, 17)) + 0.02)
    curvatures = cv2.transform(cv2.merge([plane * gain for plane in derivatives]), _CURVATURES)
    common = cv2.merge([0.3 * strength * gain] * 4)
    half = (markings.shape[0] // 2, markings.shape[1] // 2)
    dark, light = (
        np.sqrt(cv2.GaussianBlur(resized(np.maximum(signed - common, 0), *half), (5, 5), 1.0))
        for signed in (curvatures, -curvatures)
    )
    return dark, light


def _marked_points(markings: Vectors, weight: Vectors) -> Vectors:
    fine = cv2.GaussianBlur(markings, (0, 0), 0.7)
    response = abs(fine - cv2.GaussianBlur(fine, (0, 0), 1.5))
    response *= weight / np.sqrt(cv2.blur(response, (29, 29)) + 0.005)
    down, across = np.nonzero((response == cv2.dilate(response, np.ones((5, 5)))) & (response > 1e-3))
    best = np.argsort(-response[down, across], kind="stable")[:POINTS]
    return np.column_stack([across[best], down[best]]).astype(np.float32)


def _contrast(grey: Pixels, ground: Pixels, trunk: NDArray[np.bool_]) -> float:
    """A low percentile, as highlights, twigs and mud are patchy where stripes and spots are all over."""
    marks = cv2.blur(abs(cv2.GaussianBlur(grey.astype(np.float32) - ground, (0, 0), 1.0)), (13, 13))[trunk]
    return float(np.percentile(marks / (cv2.blur(ground, (13, 13))[trunk] + 50.0), 30)) if marks.size else 0.0


def _mean_size(plane: Vectors, weight: Vectors) -> float:
    return float((abs(plane) * weight).sum() / (weight.sum() + 1e-6))


def _sharpness(light: Vectors, mask: Vectors) -> float:
    """The finest band is left out, as sensor noise would pass for detail there."""
    fine, middle, coarse = (cv2.GaussianBlur(light, (0, 0), sigma) for sigma in (0.8, 1.6, 3.2))
    return _mean_size(fine - middle, mask) / (_mean_size(middle - coarse, mask) + 1e-3)
