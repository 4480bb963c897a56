"""Better detections from a fixed camera."""

from collections.abc import Sequence

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.detector import Detections, Detector


class StationWatcher:
    def __init__(self, detector: Detector) -> None:
        self.detector = detector

    def refine(self, frames: Sequence[Pixels], first: Sequence[Detections]) -> list[Detections]:
        return list(first)
