"""From a fixed camera's pixels to centimetres on the arena's floor."""

from pathlib import Path

import cv2
import numpy as np
from pydantic import ValidationError

from fieldstation.calibration.lens import Lens, Points
from fieldstation.core.errors import InputError
from fieldstation.core.formats.text import read_text
from fieldstation.core.settings import Settings, explain

_Row = tuple[float, float, float]


class Calibration(Settings):
    lens: Lens | None = None
    floor: tuple[_Row, _Row, _Row] | None = None  # homography from undistorted pixels to centimetres

    def to_cm(self, pixels: Points) -> Points:
        """(..., 2) pixels on the floor. NaN stays NaN, and all is NaN if the floor was not measured."""
        places = np.full(pixels.shape, np.nan)
        known = np.isfinite(pixels).all(axis=-1)
        if self.floor and known.any():
            flat = _undistorted(pixels[known].astype(float), self.lens)
            places[known] = cv2.perspectiveTransform(flat[None], np.array(self.floor))[0]
        return places

    def check_size(self, width: int, height: int) -> None:
        if self.lens and (self.lens.width, self.lens.height) != (width, height):
            raise InputError(
                f"The lens was calibrated at {self.lens.width}x{self.lens.height}, "
                f"but these pictures are {width}x{height}."
            )


def read_calibration(path: Path | None) -> Calibration:
    """The file that `calibrate` wrote; for None, a calibration that knows nothing."""
    try:
        return Calibration.model_validate_json(read_text(path)) if path else Calibration()
    except ValidationError as error:
        raise InputError(f"{path}: not a calibration: {explain(error)}") from None


def from_points(pixels: Points, places_cm: Points, lens: Lens | None) -> Calibration:
    """From four or more points of known place on the floor. The camera may be tilted."""
    matrix = cv2.findHomography(_undistorted(pixels, lens), places_cm)[0]
    if matrix is None:
        raise InputError("These points do not span the floor.")
    return Calibration(lens=lens, floor=matrix.tolist())


def from_rectangle(corners: Points, width_cm: float, height_cm: float, lens: Lens | None) -> Calibration:
    """From the floor's four corners. The first is the origin, and the side to the second is the width."""
    outline = corners.astype(np.float32)
    if not cv2.isContourConvex(outline) or cv2.contourArea(outline) < 1:
        raise InputError("Give the four corners in order round the floor.")
    return from_points(corners, np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width_cm, height_cm), lens)


def from_line(ends: Points, length_cm: float, lens: Lens | None) -> Calibration:
    """From one known length, for a camera that looks straight down."""
    length_px = float(np.linalg.norm(np.subtract(*_undistorted(ends, lens))))
    if length_px < 1:
        raise InputError("The two ends of the line are the same point.")
    scale = length_cm / length_px
    return Calibration(lens=lens, floor=((scale, 0, 0), (0, scale, 0), (0, 0, 1)))


def _undistorted(pixels: Points, lens: Lens | None) -> Points:
    return lens.undistorted(pixels) if lens else pixels
