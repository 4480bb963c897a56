"""A lens's focal length and distortion, from views of a checkerboard."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.core.settings import Settings

Points = NDArray[np.float64]

LEAST_VIEWS = 5
_LOOSEST_FOCAL = 0.05  # standard error over focal length
_SEARCH_SIDE = 1600


class Lens(Settings):
    """OpenCV's pinhole model, for pictures of `width` by `height` pixels."""

    width: int
    height: int
    focal_px: float
    cx: float
    cy: float
    distortion: tuple[float, float, float, float, float]  # k1, k2, p1, p2, k3
    rms_px: float
    views: int

    def undistorted(self, points: Points) -> Points:
        """Where (n, 2) pixels would lie through a perfect lens."""
        matrix = np.array([[self.focal_px, 0, self.cx], [0, self.focal_px, self.cy], [0, 0, 1]])
        if not len(points):
            return points
        # The default five rounds leave a wide lens's corners pixels out.
        criteria = (cv2.TERM_CRITERIA_COUNT, 30, 0)
        flat = cv2.undistortPoints(
            points[:, None], matrix, np.array(self.distortion), P=matrix, criteria=criteria
        )
        return flat.reshape(-1, 2)


def board_points(pattern: tuple[int, int]) -> Points:
    """The inner corners of a checkerboard, in squares, in the order that `find_corners` gives them."""
    return np.mgrid[: pattern[0], : pattern[1]].T.reshape(-1, 2).astype(float)


def find_corners(grey: NDArray[np.uint8], pattern: tuple[int, int]) -> Points | None:
    """The (columns, rows) inner corners of a checkerboard, or None if it is not wholly in view."""
    scale = min(1.0, _SEARCH_SIDE / max(grey.shape))
    small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    found, corners = cv2.findChessboardCorners(small, pattern, flags=flags)
    if not found:
        return None
    corners = (corners.reshape(-1, 2) + 0.5) / scale - 0.5
    grid = corners.reshape(pattern[1], pattern[0], 2)
    square_px = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    reach = max(int(square_px / 3), 2)
    criteria = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 0.01)
    return cv2.cornerSubPix(grey, corners, (reach, reach), (-1, -1), criteria).reshape(-1, 2).astype(float)


def fit_lens(views: Sequence[Points], pattern: tuple[int, int], width: int, height: int) -> Lens:
    """Assumes square pixels."""
    if len(views) < LEAST_VIEWS:
        raise InputError(
            f"A {pattern[0]}x{pattern[1]} checkerboard was found in {len(views)} views, and "
            f"{LEAST_VIEWS} are needed. The pattern counts inner corners, not squares."
        )
    board = np.pad(board_points(pattern), ((0, 0), (0, 1))).astype(np.float32)
    rms_px, matrix, distortion, turns, _, errors, _, _ = cv2.calibrateCameraExtended(
        [board] * len(views),
        [view.astype(np.float32) for view in views],
        (width, height),
        np.eye(3),
        None,
        flags=cv2.CALIB_FIX_ASPECT_RATIO,
    )
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    tilted = np.abs(normals @ normals.T).min() < np.cos(np.radians(10))
    if not tilted or not errors.ravel()[:2].max() < _LOOSEST_FOCAL * matrix[0, 0]:
        raise InputError("These views do not fix the focal length. Tilt the board differently in each.")
    return Lens(
        width=width,
        height=height,
        focal_px=matrix[0, 0],
        cx=matrix[0, 2],
        cy=matrix[1, 2],
        distortion=tuple(distortion.ravel()),
        rms_px=rms_px,
        views=len(views),
    )
