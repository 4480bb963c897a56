"""Where the animal is in a crop, and which way it faces, from a vision transformer's patch tokens."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.models.identify.embedder import Vectors, unit

# In DINOv2-small's last layer, these two attention heads look at an animal's head.
HEAD_SEEKERS = [1, 2]
# Cosines between two views: below the first they show different sides, above the second the same one.
OTHER_VIEW, SAME_VIEW = 0.2, 0.45
LEAST_OVERLAP = 0.02
PATCHES, PATCH_WIDTH = 32, 128
_LEVELS = 254


@dataclass(frozen=True, eq=False)
class Body:
    """Attributes:
    mask: How surely each patch is animal, (rows, columns).
    view: A unit vector of what lies to the right of what. A mirror image has the opposite one.
    facing: How far the head is to the right of the body's centre, in standard deviations of its length.
    patches: The tokens of its most telling parts, (PATCHES, PATCH_WIDTH).
    """

    mask: Vectors
    view: Vectors
    facing: float
    patches: NDArray[np.int8]

    @property
    def cut(self) -> float:
        """From 0 to 1: how far an edge of the crop runs through the thick of the animal.

        A close-up fills two opposite edges alike, and an animal that is half out of the picture fills one.
        """
        side = 4 * len(self.mask)
        inside = (cv2.resize(self.mask, (side, side)) > 0.5).astype(np.uint8)
        depth = np.minimum(cv2.distanceTransform(inside, cv2.DIST_L2, 3), side)
        deep = max(abs(plane[0].max() - plane[-1].max()) for plane in (depth, depth.T)) / (depth.max() + 1e-6)
        long = max(abs(plane[0].mean() - plane[-1].mean()) for plane in (self.mask, self.mask.T))
        return float(min(deep, 1.5 * long))


def find_body(tokens: Vectors, attention: Vectors) -> Body:
    """From a square grid of patch `tokens` (patches, width) and the class token's `attention`
    (heads, patches).
    """
    side = round(len(tokens) ** 0.5)
    down, across = (axis.ravel() for axis in np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
    patches = unit(tokens)
    mask = _foreground(patches, attention.mean(axis=0), down, across) + 1e-6
    along = across - np.average(across, weights=mask)
    along /= np.sqrt(np.average(along**2, weights=mask))
    facing = np.mean([np.average(along, weights=mask * head + 1e-12) for head in attention[HEAD_SEEKERS]])
    view = unit((mask * along).astype(np.float32) @ patches)
    telling = np.argsort(-mask * attention.mean(axis=0) ** 0.3, kind="stable")[:PATCHES]
    # Summing neighbouring dimensions keeps cosines about as well as a random projection does.
    codes = np.rint(_LEVELS * unit(patches[telling].reshape(PATCHES, PATCH_WIDTH, -1).sum(axis=2)))
    return Body(
        mask.reshape(side, side).astype(np.float32),
        view,
        float(facing),
        codes.clip(-127, 127).astype(np.int8),
    )


def _foreground(
    patches: Vectors, attention: Vectors, down: NDArray[np.float64], across: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Two-means on the tokens, started from what is attended to in the middle and ignored at the border."""
    patches = unit(patches - patches.mean(axis=0) / 2)
    central, outer = np.exp(-(down**2 + across**2)), np.maximum(abs(down), abs(across))
    attended = np.minimum(attention / (np.percentile(attention, 90) + 1e-12), 1)
    animal, ground = attended * central + 1e-9, ((1 - attended) * outer) ** 3 + 1e-9
    for _ in range(2):
        lean = patches @ (unit(np.float32(animal) @ patches) - unit(np.float32(ground) @ patches))
        low, high = np.average(lean, weights=ground), np.average(lean, weights=animal)
        mask = 0.5 + 0.5 * np.tanh(5 * ((lean - low) / (high - low + 1e-9) - 0.5))
        animal, ground = mask * central + 1e-9, (1 - mask) * outer + 1e-9
    return mask


def overlap(view_cosines: NDArray[np.float64]) -> NDArray[np.float64]:
    """The chance that two photos show the same side, if they are of one animal."""
    return np.clip((view_cosines - OTHER_VIEW) / (SAME_VIEW - OTHER_VIEW), LEAST_OVERLAP, 1)


def patch_likeness(patches: NDArray[np.int8], others: NDArray[np.int8]) -> Vectors:
    """For each of `others`, the mean cosine of the third of the patches that find the closest partners."""
    own, theirs = (unit(codes.astype(np.float32).reshape(-1, PATCH_WIDTH)) for codes in (patches, others))
    cosines = (theirs @ own.T).reshape(-1, PATCHES, PATCHES)
    closest = np.sort([cosines.max(axis=1), cosines.max(axis=2)], axis=2)
    return closest[:, :, -(PATCHES // 3) :].mean(axis=(0, 2))
