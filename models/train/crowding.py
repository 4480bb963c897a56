"""Copy-paste for insects: those on a plain ground are pasted into training views, often touching others."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.detect.detections import Boxes, ious, shares_inside

PLAIN_SPREAD = 0.08  # of the ground's brightness, round the rim of a box
TOUCHING_SHARE, MOST_COVERED = 0.5, 0.3
MOST_PASTED = 3


@dataclass(frozen=True)
class Stamp:
    """An insect as the share of the ground's light that it lets by, so that wings stay translucent."""

    light: NDArray[np.float32]  # (height, width, 3), filling its box
    ground: NDArray[np.float32]  # (3,)
    label: int


def stamps_of(pixels: Pixels, boxes: Boxes, classes: NDArray[np.intp]) -> list[Stamp]:
    """The animals that are alone in their boxes, and darker than a plain ground."""
    stamps, alone = [], (ious(boxes, boxes) > 0).sum(axis=1) == 1
    for box, label in zip(boxes[alone].round().astype(int), classes[alone].tolist(), strict=True):
        part = pixels[box[1] : box[3], box[0] : box[2]].astype(np.float32) + 10
        if label < 0 or min(part.shape[:2]) < 6:
            continue
        rim = np.vstack([part[0], part[-1], part[:, 0], part[:, -1]])
        ground = np.percentile(rim, 60, axis=0).astype(np.float32)
        light = part / ground
        if np.median(np.abs(rim - ground).max(axis=1)) < PLAIN_SPREAD * ground.max() and light.min() < 0.6:
            # Or the ground's grain would show as a faint rectangle.
            darkness = (1 - light[..., ground.argmax()])[..., None]
            light = 1 - (1 - light.clip(max=1)) * (darkness / 0.06 - 0.5).clip(0, 1)
            stamps.append(Stamp(light, ground, label))
    return stamps


def crowded(
    pixels: Pixels, boxes: Boxes, stamps: Sequence[Stamp], random: np.random.Generator
) -> tuple[Boxes, list[int]]:
    """Paste a few into `pixels`, where the ground is like their own. Gives all boxes, and the new labels."""
    size, labels = np.array(pixels.shape[1::-1]), []
    for _ in range(random.integers(MOST_PASTED + 1)):
        stamp = stamps[int(random.integers(len(stamps)))]
        light = np.rot90(stamp.light, int(random.integers(4)))[:, :: random.choice([-1, 1])]
        sides = (np.array(light.shape[1::-1]) * np.exp(random.uniform(-0.25, 0.25))).round().astype(int)
        centre = random.uniform(0, size)
        if len(boxes) and random.random() < TOUCHING_SHARE:
            low, high = boxes[random.integers(len(boxes))].reshape(2, 2)
            angle = random.uniform(0, 2 * np.pi)
            centre = (low + high) / 2 + (high - low + sides) * 0.42 * np.array([np.cos(angle), np.sin(angle)])
        (left, top), (right, bottom) = corner = (centre - sides / 2).astype(int) + np.array(
            [[0], [1]]
        ) * sides
        box = corner.reshape(1, 4).astype(np.float32)
        covered = np.hstack([shares_inside(box, boxes)[0], shares_inside(boxes, box)[:, 0]])
        if min(left, top) < 0 or (corner[1] > size).any() or covered.max(initial=0) > MOST_COVERED:
            continue
        part = pixels[top:bottom, left:right]
        ground = np.median(part.reshape(-1, 3), axis=0) + 10
        if np.abs(ground / ground.max() - stamp.ground / stamp.ground.max()).max() < 0.25:
            part[:] = ((part + 10.0) * cv2.resize(np.ascontiguousarray(light), sides.tolist()) - 10).clip(
                0, 255
            )
            boxes = np.vstack([boxes, box])
            labels.append(stamp.label)
    return boxes, labels
