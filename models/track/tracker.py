"""The one tracker: links each frame's boxes to tracks by motion, overlap and appearance."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from fieldstation.models.track import motion
from fieldstation.models.track.motion import AGILITY, EVIDENCE, ID, IDLE_S, KEY, POSITION_VAR, VX, VY
from fieldstation.models.track.settings import TrackerSettings

__all__ = ["Tracker", "TrackerSettings"]

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]

_TAIL = 4.0  # degrees of freedom of the Student's t on position: animals dart
_SIZE_WEIGHT = 4.0
_WEAK_EVIDENCE = 0.25  # so four weak detections confirm a track
_DOUBT = 2.0  # log odds against a weak detection, and against an unconfirmed track
_UNCONFIRMED_GAP_FRAMES = 2.5
_APPEARANCE_MEMORY = 0.8


class Tracker:
    """Call `update` once for each frame, in order of time, also when nothing was detected.

    After each call `keys` names every box's track, confirmed or not, which lets a later pass give a track
    the boxes from before it had an id.
    """

    def __init__(self, settings: TrackerSettings | None = None) -> None:
        self.settings = settings or TrackerSettings()
        self.keys: Positions = np.empty(0, np.intp)
        self._state = np.empty((motion.ROWS, 0))
        self._looks: Floats | None = None  # (tracks, d), unit length
        self._time_s: float | None = None
        self._keys_used = self._ids_used = 0

    def update(
        self,
        time_s: float,
        boxes: NDArray[np.floating],
        scores: NDArray[np.floating],
        embeddings: NDArray[np.floating] | None = None,
        camera_motion: NDArray[np.floating] | None = None,
    ) -> Positions:
        """The id of each box, from 1, or -1 for none.

        `boxes` is (n, 4) x1, y1, x2, y2 in pixels, and `scores` (n,) runs from 0 to 1. `embeddings` is (n, d).
        `camera_motion` (2x3 or 3x3) maps the previous frame's pixels to this frame's.
        """
        elapsed_s = self._advance(time_s, camera_motion)
        count = len(scores)
        labels = np.full((2, count), -1.0)
        seen = tracks = np.empty(0, np.intp)
        if count:
            measured = motion.centre_and_size(boxes)
            np.maximum(measured[2:], 1e-3, out=measured[2:])
            sure = scores >= self.settings.sure_score
            looks = None if embeddings is None else self._unit(embeddings)
            if self._state.shape[1]:
                seen, tracks = self._link(measured, sure, looks, labels)
            if len(seen) < count:
                self._start(seen, measured, sure, looks, labels)
        if len(tracks) < self._state.shape[1]:
            self._expire(elapsed_s)
        self.keys, ids = labels.astype(np.intp)
        return ids

    def _advance(self, time_s: float, camera_motion: NDArray[np.floating] | None) -> float:
        elapsed_s = 0.0 if self._time_s is None else time_s - self._time_s
        if not elapsed_s >= 0:
            raise ValueError(f"time_s went from {self._time_s} to {time_s}; frames must come in order.")
        self._time_s = time_s
        self._state = motion.predict(self._state, elapsed_s)
        if camera_motion is not None:
            motion.follow_camera(self._state, camera_motion)
        return elapsed_s

    def _unit(self, embeddings: NDArray[np.floating]) -> Floats:
        if self._looks is None:
            self._looks = np.zeros((self._state.shape[1], embeddings.shape[1]))
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).astype(float).clip(1e-9)

    def _odds(self, measured: Floats, sure: NDArray[np.bool_], looks: Floats | None) -> tuple[Floats, Floats]:
        """Log odds of each link against a new track, and its squared distance in sigmas; both (boxes, tracks)."""
        settings, state = self.settings, self._state
        boxes, tracks = measured[:, :, None], state[:4, None, :]
        offset = np.abs(boxes[:2] - tracks[:2])
        smaller = np.minimum(boxes[2:], tracks[2:])
        mean_size = (boxes[2:] + tracks[2:]) * 0.5
        shared = np.maximum(np.minimum(mean_size - offset, smaller), 0.0) / mean_size
        likeness = smaller / mean_size
        variance = state[POSITION_VAR] + motion.BOX_NOISE_VAR
        offset *= offset
        surprise = (offset[0] + offset[1]) / (variance * mean_size[0] * mean_size[1])
        odds = shared[0] * shared[1] * settings.overlap_weight
        odds += np.log(likeness[0] * likeness[1]) * _SIZE_WEIGHT
        odds -= np.log1p(surprise * (1 / _TAIL)) * (_TAIL / 2 + 1)
        odds += (state[ID] > 0) * _DOUBT - np.log(variance)
        odds += (sure * _DOUBT + (settings.reach - 2 * _DOUBT))[:, None]
        if looks is not None and self._looks is not None:
            known = self._looks.any(axis=1)
            odds += settings.appearance_weight * (looks @ self._looks.T - settings.appearance_neutral) * known
        return odds, surprise

    def _link(
        self, measured: Floats, sure: NDArray[np.bool_], looks: Floats | None, labels: Floats
    ) -> tuple[Positions, Positions]:
        odds, surprise = self._odds(measured, sure, looks)
        gain = np.maximum(odds, 0.0)
        if self._ids_used == self.settings.animals:
            # Nobody else can be here, so a sure box goes to some animal, however far it has jumped.
            gain += np.outer(sure, self._state[ID] > 0) / (1 + np.maximum(-odds, 0.0)) * 1e-3
        seen, tracks = linear_sum_assignment(gain, True)
        linked = gain[seen, tracks] > 0
        if not linked.all():
            seen, tracks = seen[linked], tracks[linked]
        state = self._state.take(tracks, axis=1)
        motion.correct(state, measured.take(seen, axis=1), surprise[seen, tracks])
        if np.count_nonzero(state[ID] < 0):
            self._confirm(state, sure[seen])
        self._state[:, tracks] = state
        labels[:, seen] = state[KEY : ID + 1]
        if looks is not None and self._looks is not None:
            blend = _APPEARANCE_MEMORY * self._looks[tracks] + (1 - _APPEARANCE_MEMORY) * looks[seen]
            self._looks[tracks] = self._unit(blend)
        return seen, tracks

    def _confirm(self, state: motion.State, sure: NDArray[np.bool_]) -> None:
        state[EVIDENCE] += np.maximum(sure, _WEAK_EVIDENCE)
        for track in ((state[ID] < 0) & (state[EVIDENCE] >= 1)).nonzero()[0]:
            if self._ids_used != self.settings.animals:
                self._ids_used += 1
                state[ID, track] = self._ids_used

    def _start(
        self, seen: Positions, measured: Floats, sure: NDArray[np.bool_], looks: Floats | None, labels: Floats
    ) -> None:
        if self._ids_used == self.settings.animals:
            return
        new = (labels[0] < 0).nonzero()[0]
        born = motion.start(measured[:, new], *self._typical_motion())
        born[KEY] = np.arange(self._keys_used + 1, self._keys_used + 1 + len(new))
        born[ID] = -1
        self._keys_used += len(new)
        self._confirm(born, sure[new])
        labels[:, new] = born[KEY : ID + 1]
        self._state = np.concatenate([self._state, born], axis=1)
        if self._looks is not None:
            added = np.zeros((len(new), self._looks.shape[1])) if looks is None else looks[new]
            self._looks = np.concatenate([self._looks, added])

    def _typical_motion(self) -> tuple[Floats, float]:
        """A newcomer starts with the others' velocity, which also stands in for unmeasured camera motion."""
        state = self._state
        weights = (state[IDLE_S] == 0) * (state[ID] > 0) * 1.0
        total = weights.sum()
        agility = np.exp((np.log(state[AGILITY]).dot(weights) + np.log(self.settings.agility)) / (total + 1))
        return state[VX : VY + 1].dot(weights) / (total + 0.5), agility

    def _expire(self, elapsed_s: float) -> None:
        state = self._state
        briefly_s = _UNCONFIRMED_GAP_FRAMES * elapsed_s
        patience_s = np.inf if self.settings.animals else max(self.settings.max_gap_s, briefly_s)
        expired = state[IDLE_S] > np.where(state[ID] > 0, patience_s, min(briefly_s, patience_s))
        if np.count_nonzero(expired):
            self._state = state[:, ~expired]
            if self._looks is not None:
                self._looks = self._looks[~expired]
