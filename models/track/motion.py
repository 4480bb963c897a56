"""A Kalman filter for many boxes at once, on elapsed seconds.

Each track is one column of a matrix, so that predicting all of them is one matrix product. The centre has a
velocity that fades (an integrated Ornstein-Uhlenbeck process). Both axes share one 2x2 covariance, kept in
body sizes, so the same settings suit a gnat and a cow. Width and height are running averages.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

State = NDArray[np.float64]  # (ROWS, tracks)

X, Y, WIDTH, HEIGHT, VX, VY, POSITION_VAR, COVARIANCE, VELOCITY_VAR = range(9)
AGILITY = 9  # process noise in body sizes² / s³, learnt for each track
FRESH = 10  # 1 until the first prediction
IDLE_S, EVIDENCE, KEY, ID, ONE = range(11, 16)
ROWS = 16

BOX_NOISE_VAR = 0.06**2  # of a detection's centre, in body sizes²
FIRST_STEP_VAR = 0.7**2  # a new track may move about this far by the next frame, whatever the frame rate
VELOCITY_MEMORY_S = 1.5
AGILITY_RANGE = (0.05, 1e6)
_AGILITY_RATE = 0.08
_SIZE_GAIN = 0.6

_CORNERS_TO_CENTRE = np.array([[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [-1, 0, 1, 0], [0, -1, 0, 1]])
CENTRE_TO_CORNERS = np.linalg.inv(_CORNERS_TO_CENTRE)


def centre_and_size(boxes: NDArray[np.floating]) -> NDArray[np.float64]:
    """(n, 4) corners to (4, n) rows of x, y, width and height."""
    return _CORNERS_TO_CENTRE.dot(boxes.T)


def transition(elapsed_s: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """F, and Q for an agility of 1, over position and velocity along one axis."""
    tau = VELOCITY_MEMORY_S
    lost, lost_twice = -math.expm1(-elapsed_s / tau), -math.expm1(-2 * elapsed_s / tau)
    position = tau**2 * (elapsed_s - 2 * tau * lost + tau * lost_twice / 2)
    both = tau**2 * lost**2 / 2
    step = np.array([[1, tau * lost], [0, 1 - lost]])
    return step, np.array([[max(position, 0), both], [both, tau * lost_twice / 2]])


@lru_cache(maxsize=256)
def _predictor(elapsed_s: float) -> NDArray[np.float64]:
    ((_, reach), (_, kept)), noise = transition(elapsed_s)
    matrix = np.eye(ROWS)
    matrix[X, VX] = matrix[Y, VY] = reach
    matrix[VX, VX] = matrix[VY, VY] = kept
    spread = slice(POSITION_VAR, VELOCITY_VAR + 1)
    matrix[spread, spread] = [[1, 2 * reach, reach**2], [0, kept, kept * reach], [0, 0, kept**2]]
    matrix[spread, AGILITY] = noise[0, 0], noise[0, 1], noise[1, 1]
    matrix[spread, FRESH] = matrix[spread, VELOCITY_VAR] * FIRST_STEP_VAR / reach**2
    matrix[FRESH, FRESH] = 0
    matrix[IDLE_S, ONE] = elapsed_s
    return matrix


def start(measured: NDArray[np.float64], velocity: NDArray[np.float64], agility: float) -> State:
    """New tracks at `measured` (4, n), all moving at `velocity` (2,) pixels a second."""
    state = np.zeros((ROWS, measured.shape[1]))
    state[:4] = measured
    state[VX], state[VY] = velocity
    state[POSITION_VAR] = BOX_NOISE_VAR
    state[VELOCITY_VAR] = agility * VELOCITY_MEMORY_S / 2
    state[AGILITY] = agility
    state[FRESH] = state[ONE] = 1
    return state


def predict(state: State, elapsed_s: float) -> State:
    """Every track `elapsed_s` later. The step is rounded to 0.1 ms, so that its matrix can be reused."""
    return _predictor(max(round(elapsed_s, 4), 1e-4)).dot(state)


def correct(state: State, measured: NDArray[np.float64], surprise: NDArray[np.float64]) -> None:
    """Update each track, in place, with its own column of `measured`.

    `surprise` is the squared distance to the measurement in standard deviations. It averages 2 when the
    process noise is right, so more raises a track's agility and less lowers it.
    """
    spread = state[POSITION_VAR : COVARIANCE + 1]
    gains = spread / (spread[0] + BOX_NOISE_VAR)
    error = measured - state[:4]
    state[:2] += gains[0] * error[:2]
    state[VX : VY + 1] += gains[1] * error[:2]
    state[2:4] += _SIZE_GAIN * error[2:]
    state[VELOCITY_VAR] -= gains[1] * spread[1]
    np.multiply(gains, BOX_NOISE_VAR, out=spread)
    agility = state[AGILITY]
    agility *= np.minimum(surprise, 30.0) * _AGILITY_RATE + (1 - 2 * _AGILITY_RATE)
    np.minimum(np.maximum(agility, AGILITY_RANGE[0]), AGILITY_RANGE[1], out=agility)
    state[IDLE_S] = 0


def follow_camera(state: State, camera_motion: NDArray[np.floating]) -> None:
    """Carry the tracks, in place, through a 2x3 or 3x3 transform from the last frame's pixels to this one's."""
    matrix = np.eye(3)
    matrix[: len(camera_motion)] = camera_motion
    moved = matrix[:, :2] @ state[:2] + matrix[:, 2:]
    state[:2] = moved[:2] / moved[2]
    state[VX : VY + 1] = matrix[:2, :2] @ state[VX : VY + 1] / moved[2]
    state[2:4] *= np.sqrt(np.abs(np.linalg.det(matrix) / moved[2] ** 3))
