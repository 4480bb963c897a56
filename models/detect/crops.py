"""Cutting an animal out of its picture."""

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.layouts import brightened
from fieldstation.models.identify.describe import CROP_MARGIN

DARKEST_GREY = 64  # to the embedder, darker night crops all look alike


def crop_window(pixels: Pixels, box: NDArray[np.floating]) -> tuple[slice, slice]:
    """The rows and columns, with the margin and never empty, of a box in shares of the picture."""
    margin = CROP_MARGIN * (box[2:] - box[:2])
    size = np.array(pixels.shape[1::-1])
    left, top = np.floor((box[:2] - margin) * size).clip(0, size - 1).astype(int)
    right, bottom = np.ceil((box[2:] + margin) * size).astype(int)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))


def crop_of(pixels: Pixels, box: NDArray[np.floating]) -> Pixels:
    """The crop that the embedder expects, for a box in shares of the picture."""
    return brightened(pixels[crop_window(pixels, box)], DARKEST_GREY)
