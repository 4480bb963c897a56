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
BOX_NOISE = 10  # variance of a detection's centre in body sizes², learnt too
ERROR_X, ERROR_Y = 11, 12  # the last innovation, in standard deviations
FRESH = 13  # 1 until the first prediction
IDLE_S, EVIDENCE, KEY, ID, ONE = range(14, 19)
ROWS = 19

FIRST_BOX_NOISE = 0.08**2
FIRST_STEP_VAR = 0.5**2  # a new track may move about this far by the next frame, at any frame rate
VELOCITY_MEMORY_S = 1.5
_LEAST_NOISE = np.array([[0.05], [0.04**2]])  # agility and box noise
_MOST_NOISE = np.array([[1e8], [0.25**2]])
_SCALE_RATE = 0.04
_LAG_RATES = np.array([[0.1], [-0.03]])
_EVIDENCE_KEPT = 0.9  # from one frame to the next
_SIZE_GAIN = 0.6

_CORNERS_TO_CENTRE = np.array([[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [-1, 0, 1, 0], [0, -1, 0, 1]])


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
    matrix[EVIDENCE, EVIDENCE] = _EVIDENCE_KEPT
    matrix[IDLE_S, ONE] = elapsed_s
    return matrix


def start(measured: NDArray[np.float64], velocity: NDArray[np.float64], noise: NDArray[np.float64]) -> State:
    """New tracks at `measured` (4, n) and `velocity` (2,) pixels a second. `noise`: agility, box noise."""
    state = np.zeros((ROWS, measured.shape[1]))
    state[:4] = measured
    state[VX], state[VY] = velocity
    state[AGILITY], state[BOX_NOISE] = noise
    state[POSITION_VAR] = noise[1]
    state[VELOCITY_VAR] = noise[0] * VELOCITY_MEMORY_S / 2
    state[FRESH] = state[ONE] = 1
    return state


def predict(state: State, elapsed_s: float) -> State:
    """Every track `elapsed_s` later. The step is rounded to 0.1 ms, so that its matrix can be reused."""
    return _predictor(max(round(elapsed_s, 4), 1e-4)).dot(state)


def correct(state: State, measured: NDArray[np.float64]) -> None:
    """Update each track, in place, with its own column of `measured`.

    A well-tuned filter's errors have unit variance and no memory. Large errors raise both kinds of noise;
    errors that keep their direction mean a turning animal, and errors that alternate a jittery detector.
    """
    spread = state[POSITION_VAR : COVARIANCE + 1]
    variance = spread[0] + state[BOX_NOISE]
    gains = spread / variance
    error = measured - state[:4]
    scaled = error[:2] / np.sqrt(variance * state[WIDTH] * state[HEIGHT])
    state[:2] += gains[0] * error[:2]
    state[VX : VY + 1] += gains[1] * error[:2]
    state[2:4] += _SIZE_GAIN * error[2:]
    state[VELOCITY_VAR] -= gains[1] * spread[1]
    np.multiply(gains, state[BOX_NOISE], out=spread)
    scaled = np.minimum(np.maximum(scaled, -3.0), 3.0)
    size = scaled[0] ** 2 + scaled[1] ** 2 - 2
    lag = scaled[0] * state[ERROR_X] + scaled[1] * state[ERROR_Y]
    noise = state[AGILITY : BOX_NOISE + 1]
    noise *= np.exp(_SCALE_RATE * size + _LAG_RATES * lag)
    np.minimum(np.maximum(noise, _LEAST_NOISE), _MOST_NOISE, out=noise)
    state[ERROR_X : ERROR_Y + 1] = scaled
    state[IDLE_S] = 0


def follow_camera(state: State, camera_motion: NDArray[np.floating]) -> None:
    """Carry the tracks, in place, through a 2x3 or 3x3 transform from the last frame to this one."""
    matrix = np.eye(3)
    matrix[: len(camera_motion)] = camera_motion
    moved = matrix[:, :2] @ state[:2] + matrix[:, 2:]
    state[:2] = moved[:2] / moved[2]
    state[VX : VY + 1] = matrix[:2, :2] @ state[VX : VY + 1] / moved[2]
    state[2:4] *= np.sqrt(np.abs(np.linalg.det(matrix) / moved[2] ** 3))
