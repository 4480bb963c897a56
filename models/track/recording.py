"""Following a known number of animals through a whole recording, with hindsight."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.formats.mot import BoxTable
from fieldstation.core.video import Frame
from fieldstation.models.track.appearance import Appearance
from fieldstation.models.track.arena import BOX, POSE_COLUMNS, SCORE, ArenaTracker
from fieldstation.models.track.healing import heal
from fieldstation.models.track.looks import FEATURES


@dataclass(frozen=True)
class Trajectories:
    """Where each animal was in each frame."""

    frames: NDArray[np.intp]  # (t,)
    times_s: NDArray[np.float64]  # (t,)
    poses: NDArray[np.float32]  # (t, animals, POSE_COLUMNS), NaN where unseen
    probabilities: NDArray[np.float32]  # (t, animals): that this is the right animal

    def boxes(self) -> BoxTable:
        """With ids from 1."""
        rows, animals = np.nonzero(~np.isnan(self.poses[..., 0]))
        poses = self.poses[rows, animals].astype(float)
        return BoxTable(self.frames[rows], animals + 1, poses[:, BOX], poses[:, SCORE])

    def reordered(self, order: NDArray[np.intp]) -> "Trajectories":
        return Trajectories(self.frames, self.times_s, self.poses[:, order], self.probabilities[:, order])


def by_identity(values: NDArray[np.float32], identities: NDArray[np.intp]) -> NDArray[np.float32]:
    """(t, slots, ...) values put in order of identity, given each slot's (t, slots) identity."""
    return values[np.arange(len(values))[:, None], np.argsort(identities, axis=1)]


def follow(frames: Iterable[Frame], arena: ArenaTracker) -> tuple[Trajectories, Appearance]:
    """Track all `frames` and heal the identities. Also returns what the animals look like."""
    indices, times_s, flat_poses, fragments = array("q"), array("d"), array("f"), []
    for frame in frames:
        seen = arena.step(frame)
        indices.append(frame.index)
        times_s.append(frame.time_s)
        flat_poses.extend(seen.poses.ravel().tolist())
        fragments += seen.begun
    arena.fragmenter.finish()
    learnt = Appearance.blank(arena.animals, FEATURES).with_scatter(*arena.fragmenter.take_scatter())
    timeline, appearance = heal(fragments, learnt)
    rows = timeline.rows_at(np.array(times_s))
    poses = np.frombuffer(flat_poses, np.float32).reshape(-1, arena.animals, POSE_COLUMNS)
    ordered = (
        by_identity(values, timeline.identities[rows]) for values in (poses, timeline.probabilities[rows])
    )
    return Trajectories(np.array(indices), np.array(times_s), *ordered), appearance
