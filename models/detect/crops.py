"""Cutting an animal out of its picture."""

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.layouts import brightened
from fieldstation.models.identify.describe import CROP_MARGIN

DARKEST_GREY = 64  # to the embedder, darker night crops all look alike


def crop_of(pixels: Pixels, box: NDArray[np.floating]) -> Pixels:
    """The crop that the embedder expects, for a box in shares of the picture."""
    margin = CROP_MARGIN * (box[2:] - box[:2])
    size = np.array(pixels.shape[1::-1])
    left, top = np.floor((box[:2] - margin).clip(0, 1) * size).astype(int)
    right, bottom = np.ceil((box[2:] + margin).clip(0, 1) * size).astype(int)
    return brightened(pixels[top:bottom, left:right], DARKEST_GREY)
