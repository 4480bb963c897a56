"""Why two crops matched: the markings that agree, as numbers and as a picture."""

import cv2
import numpy as np

from fieldstation.core.photos import Pixels
from fieldstation.models.identify.describe import Description
from fieldstation.models.identify.embedder import Vectors, resized
from fieldstation.models.identify.pattern import link

_HEIGHT_PX = 360
_WIDEST_PX = 900
_LINES = 25
_FULL_HEAT = 8.0  # a link's support in a sure match; a fixed scale, so that a weak match looks weak
_GLOW_PX = 12


def matching_marks(first: Description, second: Description) -> tuple[Vectors, Vectors]:
    """The markings that agree, best first, and each one's support.

    The marks are (n, 4): x and y in the first crop, then in the second, as shares of its sides.
    """
    links = link(first.pattern, [second.pattern])
    support = links.support[0]
    order = np.argsort(-support, kind="stable")
    order = order[support[order] > 0.1 * support.max()]
    columns = [
        column
        for points, one in ((links.own[0, order], first), (links.theirs[0, order], second))
        for column in (points.real / one.width, points.imag / one.height)
    ]
    return np.column_stack(columns) + np.float32(0.5), support[order]


def draw_match(first_crop: Pixels, first: Description, second_crop: Pixels, second: Description) -> Pixels:
    """The crops side by side: above with lines between matching marks, below with a heat map."""
    left, right = (
        resized(crop, _HEIGHT_PX, int(np.clip(_HEIGHT_PX * crop.shape[1] / crop.shape[0], 1, _WIDEST_PX)))
        for crop in (first_crop, second_crop)
    )
    pair = np.hstack([left, right])
    marks, support = matching_marks(first, second)
    ends = marks * [left.shape[1], _HEIGHT_PX, right.shape[1], _HEIGHT_PX] + [0, 0, left.shape[1], 0]
    ends = ends.astype(int).reshape(-1, 2, 2).clip(0, [pair.shape[1] - 1, _HEIGHT_PX - 1])
    lines = pair.copy()
    for start, end in ends[:_LINES].tolist():
        cv2.line(lines, start, end, (255, 220, 0), 1, cv2.LINE_AA)
        for point in (start, end):
            cv2.circle(lines, point, 4, (255, 40, 40), 2, cv2.LINE_AA)
    heat = np.zeros(pair.shape[:2], np.float32)
    for (x, y), strength in zip(ends.reshape(-1, 2).tolist(), support.repeat(2), strict=True):
        heat[int(y), int(x)] += strength / _FULL_HEAT
    heat = np.tanh(cv2.GaussianBlur(heat, (0, 0), _GLOW_PX) * np.pi * _GLOW_PX**2)
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    grey = cv2.cvtColor(pair, cv2.COLOR_RGB2GRAY)[..., None]
    return np.vstack([lines, (0.45 * grey + 0.55 * colours).astype(np.uint8)])
