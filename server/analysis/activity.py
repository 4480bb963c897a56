"""When a species is active, by the local clock."""

from collections.abc import Sequence

import numpy as np

from fieldstation.server.analysis.summary import Event
from fieldstation.server.population.results import Parameter

LEAST_EVENTS = 10
# The middles of the ten-minute steps at which the curve is given.
HOURS = (np.arange(144) + 0.5) / 6
_CONCENTRATIONS = np.geomspace(1, 100, 12)


def clock_hours(events: Sequence[Event]) -> np.ndarray:
    return np.array([event.start.hour + event.start.minute / 60 for event in events])


def _kernel(concentration: float) -> np.ndarray:
    weights = np.exp(concentration * (np.cos((HOURS[:, None] - HOURS) * np.pi / 12) - 1))
    return weights / weights.sum(axis=1, keepdims=True)


def _smoother(hours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The events in each step, and the von Mises kernel that best predicts each event from the others."""
    counts = np.bincount((hours * 6).astype(int), minlength=len(HOURS))
    kernels = [_kernel(concentration) for concentration in _CONCENTRATIONS]
    return counts, max(kernels, key=lambda k: counts @ np.log(np.maximum(k @ counts - k[0, 0], 1e-12)))


def activity_curve(hours: np.ndarray) -> np.ndarray:
    """The share of the events that falls in an hour, at each of `HOURS`. It wraps round midnight."""
    counts, kernel = _smoother(hours)
    return kernel @ counts * 6 / len(hours)


def activity_level(hours: np.ndarray) -> Parameter:
    """The share of the day spent active, if all are active at the peak, with a bootstrap interval."""
    counts, kernel = _smoother(hours)
    resampled = np.random.default_rng(0).multinomial(len(hours), counts / len(hours), 400)
    curves = np.vstack([counts, resampled]) @ kernel
    levels = curves.mean(axis=1) / curves.max(axis=1)
    # Resampling sharpens peaks, so the draws are centred on the estimate again.
    low, high = np.clip(np.percentile(levels[1:], [2.5, 97.5]) - levels[1:].mean() + levels[0], 0, 1)
    return Parameter(float(levels[0]), float(levels[1:].std()), float(low), float(high))


def activity_overlap(hours: np.ndarray, other_hours: np.ndarray) -> float:
    """The area under both curves: 0 for species that never share an hour, 1 for the same pattern."""
    return float(np.minimum(activity_curve(hours), activity_curve(other_hours)).sum() / 6)
