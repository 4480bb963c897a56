"""Scoring detections against labelled boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldstation.models.detect.detections import Boxes, Detections, ious

Truth = tuple[Boxes, NDArray[np.intp]]  # one picture's boxes and their classes


@dataclass(frozen=True)
class Matches:
    """Every detection of a set of pictures, best score first, and whether it hit a labelled box of
    its class.
    """

    scores: NDArray[np.float32]
    classes: NDArray[np.intp]
    hits: NDArray[np.bool_]
    true_classes: NDArray[np.intp]

    def average_precisions(self) -> dict[int, float]:
        """By class, as COCO defines it: the precision envelope's mean at 101 recalls."""
        by_class = {}
        for label in np.unique(self.true_classes).tolist():
            found = np.cumsum(self.hits[self.classes == label])
            envelope = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
            reached = np.searchsorted(found / (self.true_classes == label).sum(), np.linspace(0, 1, 101))
            by_class[label] = float(np.append(envelope, 0)[reached].mean())
        return by_class

    def mean_average_precision(self) -> float:
        return float(np.mean(list(self.average_precisions().values()) or [0]))

    def precision_and_recall(self, threshold: float) -> tuple[float, float]:
        hits = self.hits[self.scores >= threshold]
        return int(hits.sum()) / max(len(hits), 1), int(hits.sum()) / max(len(self.true_classes), 1)


def match_boxes(found: Sequence[Detections], truths: Sequence[Truth], iou: float = 0.5) -> Matches:
    """In each picture, detections claim labelled boxes in order of score."""
    hits = []
    for detections, (boxes, classes) in zip(found, truths, strict=True):
        overlaps = ious(detections.boxes, boxes) * (detections.classes[:, None] == classes)
        hit = np.zeros(len(detections), bool)
        for index in np.argsort(-detections.scores, kind="stable"):
            if overlaps[index].max(initial=0) >= iou:
                hit[index] = True
                overlaps[:, overlaps[index].argmax()] = 0
        hits.append(hit)
    scores = np.concatenate([detections.scores for detections in found])
    order = np.argsort(-scores, kind="stable")
    return Matches(
        scores[order],
        np.concatenate([detections.classes for detections in found])[order],
        np.concatenate(hits)[order],
        np.concatenate([classes for _, classes in truths]),
    )
