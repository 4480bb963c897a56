"""What makes a camera take photos: a change in the picture, or a PIR sensor on a serial line."""

import cv2
import numpy as np
import serial
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels

SMALL = (160, 120)
CHANGED_LEVELS = 18
MEMORY_S = 8.0  # of the background
FEATURELESS_LEVELS = 2.5
_QUIET_LINES = (b"", b"0", b"off", b"low")


def small_grey(pixels: Pixels) -> NDArray[np.float32]:
    coarse = cv2.resize(pixels, (2 * SMALL[0], 2 * SMALL[1]), interpolation=cv2.INTER_LINEAR)
    return cv2.pyrDown(cv2.cvtColor(coarse, cv2.COLOR_RGB2GRAY)).astype(np.float32)


def is_featureless(grey: NDArray[np.float32]) -> bool:
    """As under snow, mud or a leaf, or in the dark: whatever light there is has no detail."""
    return float(np.percentile(np.abs(grey - cv2.blur(grey, (15, 15))), 90)) < FEATURELESS_LEVELS


class MotionTrigger:
    def __init__(self, share: float) -> None:
        self._share = share
        self._background: NDArray[np.float32] | None = None
        self._time_s = 0.0

    def fired(self, grey: NDArray[np.float32], time_s: float) -> bool:
        elapsed_s, self._time_s = time_s - self._time_s, time_s
        if self._background is None:
            self._background = grey.copy()
            return False
        # A cloud or the camera's exposure changes the whole picture; an animal does not.
        self._background *= (np.median(grey) + 1) / (np.median(self._background) + 1)
        changed = float((np.abs(grey - self._background) > CHANGED_LEVELS).mean())
        cv2.accumulateWeighted(grey, self._background, min(1.0, elapsed_s / MEMORY_S))
        return changed > self._share


class PirTrigger:
    """Any line fires it but an empty one, "0", "off" or "low". An unplugged sensor is looked for again."""

    def __init__(self, port: str, baud: int) -> None:
        self.fault: str | None = None
        self._line = serial.Serial(None, baud, timeout=0)
        self._line.port = port
        self._unfinished = b""

    def fired(self) -> bool:
        try:
            if not self._line.is_open:
                self._line.open()
            *lines, rest = (self._unfinished + self._line.read(4096)).split(b"\n")
        except OSError:
            self._line.close()
            self.fault = "the PIR sensor cannot be read; triggering on motion"
            return False
        self.fault, self._unfinished = None, rest[-100:]
        return any(line.strip().lower() not in _QUIET_LINES for line in lines)

    def close(self) -> None:
        self._line.close()
