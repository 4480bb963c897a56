"""Better detections from a fixed camera, with no training: look closer where something moved, and
ignore rocks.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.change import Change, ChangeFinder
from fieldstation.models.detect.detections import (
    ANIMAL,
    LOWEST_SCORE,
    UNNAMED,
    Boxes,
    Detections,
    areas,
    ious,
    joined,
    shares_inside,
    without_duplicates,
)
from fieldstation.models.detect.detector import Detector
from fieldstation.models.detect.fixtures import Fixtures
from fieldstation.models.detect.layouts import PADDING_GREY, brightened, resized

FAINT, PLAIN = 2.0, 6.0  # strengths of change between which movement goes from meaning nothing to all it can
# What movement is worth, in thresholds. It is believed by itself only if it goes on in the next frame or the
# last.
LONE_WORTH, SUSTAINED_WORTH = 0.7, 1.3
WORTH_A_LOOK = 0.25
CALM_PATCHES = 2
RESTLESS_FRAMES = 20
_RESTLESS_GRID = 32
CLOSE_UP_SHARE = 0.25  # of the frame, at least
CLOSE_UP_PER_PATCH = 2.5


class StationWatcher:
    """Follows one camera. It remembers a fixed number of small sketches, whatever the card's size."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self._finder = ChangeFinder()
        self._fixtures = Fixtures(detector.threshold)
        self._restless = np.zeros((_RESTLESS_GRID, _RESTLESS_GRID))

    def detect_burst(self, frames: Sequence[Pixels]) -> list[Detections]:
        """Detections for consecutive frames: one burst, or up to ten photos that have no times."""
        return self.refine(frames, [self.detector.detect(frame) for frame in frames])

    def refine(self, frames: Sequence[Pixels], first: Sequence[Detections]) -> list[Detections]:
        """As `detect_burst`, given what `detector.detect` said of each frame."""
        return self.examine(frames, first)[0]

    def examine(
        self, frames: Sequence[Pixels], first: Sequence[Detections]
    ) -> tuple[list[Detections], list[Change]]:
        """As `refine`, with what changed in each frame. Inside, boxes are shares of the frame."""
        changes = self._finder.changes(frames)
        found = [each.moved(1 / f.shape[1], 1 / f.shape[0]) for f, each in zip(frames, first, strict=True)]
        found = self._fixtures.suppress([change.sketch for change in changes], found)
        missed = [
            index
            for index, change in enumerate(changes)
            if movement(change) > 0 and not self._explained(found[index], change)
        ]
        missed = [i for i, change in enumerate(changes) if self._is_news(change, i in missed)]
        closer = self._look_closer(
            {i: (frames[i], changes[i]) for i in missed if movement(changes[i]) >= WORTH_A_LOOK}
        )
        for index in missed:
            worth = SUSTAINED_WORTH if _sustained(changes, index) else LONE_WORTH
            score = min(0.9, worth * self.detector.threshold * movement(changes[index]))
            found[index] = self._with_movement(
                found[index], closer.get(index, Detections.of()), changes[index].shares[:1], score
            )
        best_first = [each.select(np.argsort(-each.scores, kind="stable")) for each in found]
        return [
            each.moved(f.shape[1], f.shape[0]) for f, each in zip(frames, best_first, strict=True)
        ], changes

    def _explained(self, found: Detections, change: Change) -> bool:
        """Something believed touches the strongest patch, which may be its leg or its shadow."""
        believed = found.boxes[found.scores >= self.detector.threshold]
        return bool(
            shares_inside(
                change.shares[:1], believed + np.array([-0.05, -0.05, 0.05, 0.05], np.float32)
            ).any()
        )

    def _is_news(self, change: Change, unexplained: bool) -> bool:
        """False where most recent frames have had unexplained movement too: that is a branch, or water."""
        self._restless *= 1 - 1 / RESTLESS_FRAMES
        if not unexplained:
            return False
        cells = (change.shares * _RESTLESS_GRID).astype(int)
        places = [np.s_[y1 : y2 + 1, x1 : x2 + 1] for x1, y1, x2, y2 in cells[change.strengths > FAINT]]
        usual = self._restless[places[0]].mean() > 0.45
        for place in places:
            self._restless[place] += 1 / RESTLESS_FRAMES
        return not usual

    def _look_closer(self, wanted: dict[int, tuple[Pixels, Change]]) -> dict[int, Detections]:
        """Detect in brightened close-ups, four to a pass of the network."""
        manifest = self.detector.bundle.manifest
        if manifest.layout == "centres":  # it learnt this site's animals at the size they appear
            return {}
        wide, tall = manifest.input_width // 2, manifest.input_height // 2
        corners = [(0, 0), (wide, 0), (0, tall), (wide, tall)]
        indices, closer = list(wanted), {}
        for start in range(0, len(indices), len(corners)):
            sheet = np.full((2 * tall, 2 * wide, 3), PADDING_GREY, np.uint8)
            placed = []
            for index, (left, top) in zip(indices[start:], corners, strict=False):
                frame, change = wanted[index]
                window = _window(change.shares[0])
                sheet[top : top + tall, left : left + wide] = _close_up(frame, window, wide, tall)
                placed.append((index, left, top, window))
            seen = self.detector.detect_part(sheet)
            for index, left, top, (x1, y1, x2, y2) in placed:
                own = (
                    shares_inside(seen.boxes, np.array([[left, top, left + wide, top + tall]], np.float32))[
                        :, 0
                    ]
                    > 0.8
                )
                inside = seen.select(own).moved(left=-left, top=-top).within(wide, tall)
                closer[index] = inside.moved((x2 - x1) / wide, (y2 - y1) / tall, x1, y1)
        return closer

    def _with_movement(self, found: Detections, closer: Detections, patch: Boxes, worth: float) -> Detections:
        """Raise the best box that fits the strongest patch; if none does, add the patch as a weak box."""
        candidates = joined([found, closer])
        holds_patch = (shares_inside(patch, candidates.boxes)[0] > 0.6) & (
            areas(candidates.boxes) < 12 * areas(patch)
        )
        fits = (candidates.categories == ANIMAL) & (holds_patch | (ious(patch, candidates.boxes)[0] > 0.25))
        if fits.any():
            best = candidates.select(np.array([np.argmax(candidates.scores * fits)]))
            best = replace(best, scores=1 - (1 - best.scores) * np.float32(1 - worth))
        else:
            best = Detections.of(patch, [worth], [ANIMAL], [UNNAMED])
        return without_duplicates(joined([found, best.select(best.scores >= LOWEST_SCORE)]))


def movement(change: Change) -> float:
    """From 0 to 1, how much the strongest patch looks like one thing moving in a still scene."""
    if not len(change.strengths):
        return 0.0
    rivals = int((change.strengths > change.strengths[0] / 2).sum())
    plainness = np.clip((change.strengths[0] - FAINT) / (PLAIN - FAINT), 0, 1)
    return float(plainness) * min(1, CALM_PATCHES / max(rivals, 1))


def _sustained(changes: Sequence[Change], index: int) -> bool:
    neighbours = [*changes[max(index - 1, 0) : index], *changes[index + 1 : index + 2]]
    return any(movement(neighbour) >= 0.5 for neighbour in neighbours)


def _window(patch: NDArray[np.float32]) -> list[float]:
    side = float(np.clip(CLOSE_UP_PER_PATCH * (patch[2:] - patch[:2]).max(), CLOSE_UP_SHARE, 1))
    left, top = ((patch[:2] + patch[2:] - side) / 2).clip(0, 1 - side).tolist()
    return [left, top, left + side, top + side]


def _close_up(frame: Pixels, window: list[float], width: int, height: int) -> Pixels:
    x1, y1, x2, y2 = (np.array(window) * np.tile(frame.shape[1::-1], 2)).astype(int)
    return brightened(resized(frame[y1 : y2 + 1, x1 : x2 + 1], width, height))
