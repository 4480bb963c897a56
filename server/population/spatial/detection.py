"""Detection functions: the hazard of being detected in one occasion, by distance from the range's centre."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, log_expit

Shape = Literal["halfnormal", "exponential", "hazard-rate"]
# Nothing is ever quite impossible, so that a logarithm and a ratio stay finite far from every detector.
_LEAST_LOG = -200.0


@dataclass(frozen=True)
class DetectionFunction:
    """A shape that scales either the chance of detection (g0) or, if `of_hazard`, its rate (lambda0).

    `reach` is the distance, in sigmas, at which a mask can usually end.
    """

    shape: Shape
    of_hazard: bool
    reach: float

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("lambda0" if self.of_hazard else "g0", "sigma", *["z"] * (self.shape == "hazard-rate"))

    def basis(self, squared_m: np.ndarray) -> np.ndarray:
        """The form of distance that `hazard` works from, which can be computed once."""
        if self.shape == "halfnormal":
            return squared_m / -2
        return -np.sqrt(squared_m) if self.shape == "exponential" else np.log(squared_m + 1e-12) / 2

    def hazard(
        self, basis: np.ndarray, linear: np.ndarray, out: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The hazard (rows, cells) for parameters on their link scale (parameters, rows).

        Also its slope by the log of the curve, which `slopes` needs. Both are written into `out`, if given.
        """
        hazard, curve = np.empty((2, *basis.shape)) if out is None else out
        level = (linear[0] if self.of_hazard else log_expit(linear[0]))[:, None]
        if self.shape == "hazard-rate":
            np.log(-np.expm1(-self._steepness(basis, linear)), out=curve)
        else:
            np.multiply(basis, np.exp(-self._power * linear[1])[:, None], out=curve)
        curve += level
        np.exp(np.maximum(curve, _LEAST_LOG, out=curve), out=curve)
        if self.of_hazard:
            return curve, curve
        # The slope is the odds g / (1 - g), and the hazard -log(1 - g) is the log of one more than that.
        np.divide(curve, np.subtract(1, curve, out=hazard), out=curve)
        return np.log1p(curve, out=hazard), curve

    def slopes(self, basis: np.ndarray, linear: np.ndarray, by_curve: np.ndarray) -> np.ndarray:
        """From the likelihood's slope by the log of the curve to its slope by each row's parameters."""
        by_level = by_curve.sum(axis=1) * (1 if self.of_hazard else expit(-linear[0]))
        if self.shape != "hazard-rate":
            scale = -self._power * np.exp(-self._power * linear[1])
            return np.array([by_level, scale * np.einsum("jm,jm->j", by_curve, basis)])
        steepness, z = self._steepness(basis, linear), np.exp(linear[2])
        by_log = by_curve * steepness / np.expm1(steepness)
        by_sigma = by_log.sum(axis=1)
        return np.array(
            [by_level, z * by_sigma, z * (linear[1] * by_sigma - np.einsum("jm,jm->j", by_log, basis))]
        )

    def chance(self, distance_m: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """The chance of detection in one occasion, for one set of parameters on their link scale."""
        return -np.expm1(-self.hazard(self.basis(distance_m[None] ** 2), linear[:, None])[0][0])

    @property
    def _power(self) -> int:
        return 2 if self.shape == "halfnormal" else 1

    @staticmethod
    def _steepness(basis: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """(distance / sigma) to the power of -z."""
        return np.exp(np.clip((linear[1][:, None] - basis) * np.exp(linear[2])[:, None], _LEAST_LOG, 6))


# secr's codes are HN, EX, HR, HHN, HEX and HHR.
DETECTION_FUNCTIONS = {
    "halfnormal": DetectionFunction("halfnormal", False, 4.5),
    "exponential": DetectionFunction("exponential", False, 11),
    "hazard-rate": DetectionFunction("hazard-rate", False, 8),
    "hazard-halfnormal": DetectionFunction("halfnormal", True, 4.5),
    "hazard-exponential": DetectionFunction("exponential", True, 11),
    "hazard-hazard-rate": DetectionFunction("hazard-rate", True, 8),
}
