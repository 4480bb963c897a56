"""Running a detector bundle on one picture."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.core.photos import Pixels
from fieldstation.models.bundle import Bundle
from fieldstation.models.runtime import load_network

CATEGORIES = ("animal", "person", "vehicle")
ANIMAL, PERSON, VEHICLE = range(3)
LOWEST_SCORE = 0.05
SAME_OBJECT_IOU = 0.6


@dataclass(frozen=True)
class Detections:
    """What one picture holds, best score first."""

    boxes: NDArray[np.float32]  # (n, 4): x1, y1, x2, y2 in the picture's pixels
    scores: NDArray[np.float32]  # (n,)
    categories: NDArray[np.intp]  # (n,): ANIMAL, PERSON or VEHICLE
    classes: NDArray[np.intp]  # (n,): positions in the bundle's classes

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.categories[which], self.classes[which])


class Detector:
    """A loaded detector. `detect` may be called from as many threads as there are `streams`."""

    def __init__(self, bundle: Bundle, threads: int | None = None, streams: int = 1) -> None:
        manifest = bundle.manifest
        if manifest.layout != "detr":
            raise InputError(f"{bundle.path}: unknown detector layout '{manifest.layout}'.")
        self.bundle = bundle
        self.threshold: float = manifest.options["threshold"]  # from here up, a detection is believed
        self.long_side = max(manifest.input_height, manifest.input_width)  # more pixels than this are wasted
        groups = manifest.options["categories"]
        self._members = np.array([[name in groups[c] for c in CATEGORIES] for name in manifest.classes])
        self._network = load_network(bundle, threads, streams)

    def detect(self, pixels: Pixels) -> Detections:
        """Every detection that scores at least LOWEST_SCORE."""
        manifest = self.bundle.manifest
        height, width = pixels.shape[:2]
        # Linear sampling aliases stripes once it skips pixels.
        method = cv2.INTER_AREA if width > 2 * manifest.input_width else cv2.INTER_LINEAR
        resized = cv2.resize(pixels, (manifest.input_width, manifest.input_height), interpolation=method)
        probabilities, centred = (output[0] for output in self._network(resized[None]))
        # An unfamiliar animal's score is spread over several classes, so they are summed.
        summed = probabilities @ self._members.astype(np.float32)
        queries, categories = np.nonzero(summed >= LOWEST_SCORE)
        centres, halves = centred[queries, :2], centred[queries, 2:] / 2
        boxes = np.hstack([centres - halves, centres + halves]).clip(0, 1) * [width, height, width, height]
        classes = (probabilities[queries] * self._members.T[categories]).argmax(axis=1)
        scores = summed[queries, categories].clip(max=1)
        return without_duplicates(Detections(boxes.astype(np.float32), scores, categories, classes))


def without_duplicates(found: Detections, iou: float = SAME_OBJECT_IOU) -> Detections:
    """Keep the best of the boxes of one category that overlap."""
    corner_size = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
    kept = cv2.dnn.NMSBoxesBatched(
        corner_size.tolist(), found.scores.tolist(), found.categories.tolist(), 0, iou
    )
    return found.select(np.asarray(kept, np.intp).reshape(-1))
