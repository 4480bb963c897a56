"""Pictures in which insects cannot be counted. Finding none in them would not mean that there are none."""

import cv2
import numpy as np

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.layouts import resized
from fieldstation.models.insects.ground import Floats, Ground, Plane

BLURRED, OVEREXPOSED, TOO_DARK = "blurred", "overexposed", "too dark"
JUDGED_SIDE = 1600
MOST_BLUR_PX = 3.2  # standard deviation, with the picture shrunk to JUDGED_SIDE
SMOOTHING_PX, FAINTEST_SLOPE = (1.6, 5.0), 0.9
CLIPPED, WASHED_OUT, UNLIT = 250, 125, 30  # grey levels


def picture_fault(pixels: Pixels, ground: Ground) -> str | None:
    step = max(1, max(pixels.shape) // 600)
    sparse = pixels[::step, ::step]
    if np.percentile(sparse[::2, ::2], 99.9) < UNLIT:
        return TOO_DARK
    if _is_washed_out(sparse, ground.darkness[::step, ::step], ground):
        return OVEREXPOSED
    return BLURRED if blur_px(pixels) > MOST_BLUR_PX else None


def _is_washed_out(pixels: Pixels, darkness: Plane, ground: Ground) -> bool:
    """A backlit tray is clipped too, but what lies on it stays dark."""
    second_brightest = np.sort(ground.colour[ground.surface], axis=1)[:, 1]
    if not len(second_brightest) or np.mean(second_brightest >= CLIPPED) < 0.5:
        return False
    things = pixels[darkness > 25].max(axis=1)
    return len(things) < 5 or bool(np.percentile(things, 30) > WASHED_OUT)


def blur_px(pixels: Pixels) -> float:
    """How soft the sharper of the strong edges are, in pixels at JUDGED_SIDE; 0 if there are none.

    An edge that was blurred by s and then by r has a slope in proportion to 1 / hypot(s, r).
    """
    scale = min(1.0, JUDGED_SIDE / max(pixels.shape))
    size = (max(1, round(side * scale / 2)) for side in pixels.shape[1::-1])
    half = cv2.cvtColor(resized(pixels, *size), cv2.COLOR_RGB2GRAY).astype(np.float32)
    (fine_px, coarse_px), (fine, coarse) = SMOOTHING_PX, (_slope(half, px / 2) for px in SMOOTHING_PX)
    edges = (coarse == cv2.dilate(coarse, None)) & (coarse > max(FAINTEST_SLOPE, 0.3 * coarse.max()))
    if not edges.any():
        return 0.0
    ratio = np.percentile(cv2.dilate(fine, None)[edges] / coarse[edges], 80) ** 2
    return float(np.sqrt(max(coarse_px**2 - ratio * fine_px**2, 0) / max(ratio - 1, 1e-3)))


def _slope(plane: Floats, smoothing: float) -> Floats:
    smooth = cv2.GaussianBlur(plane, (0, 0), smoothing)
    return cv2.magnitude(*(cv2.Sobel(smooth, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (0, 1)))
