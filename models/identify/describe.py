"""From a crop to all that the matcher needs of it."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.photos import Pixels
from fieldstation.models.bundle import Bundle
from fieldstation.models.identify.embedder import Embedder, Vectors, resized, unit

CROP_SIDE = 512  # a crop's long side; more pixels than this are wasted
CROP_MARGIN = 0.05  # of the box's width and height, on each side


@dataclass(frozen=True, eq=False)
class Description:
    space: str
    embedding: Vectors
    points: Vectors
    descriptors: NDArray[np.uint8]

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Description":
        saved = np.load(io.BytesIO(content))
        return cls(str(saved["space"]), saved["embedding"], saved["points"], saved["descriptors"])


class Describer:
    """Describes crops. It may be called from as many threads as there are `streams`."""

    def __init__(self, bundle: Bundle, threads: int | None = None, streams: int = 1) -> None:
        self.embedder = Embedder(bundle, threads, streams)
        self.space = f"{bundle.hash}-0"

    def describe(self, crop: Pixels) -> Description:
        scale = 400 / max(crop.shape[:2])
        height, width = (max(8, round(side * scale)) for side in crop.shape[:2])
        grey = cv2.cvtColor(resized(crop, height, width), cv2.COLOR_RGB2GRAY)
        found, raw = cv2.SIFT_create(300).detectAndCompute(grey, None)
        rooted = unit(np.sqrt(raw)) if found else np.zeros((0, 128))
        points = np.array([point.pt for point in found], np.float32).reshape(-1, 2)
        return Description(self.space, self.embedder.embed(crop), points, (255 * rooted).astype(np.uint8))
