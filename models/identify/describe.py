"""From a crop to all that the matcher needs of it."""

import struct
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.core.files import short_hash
from fieldstation.core.photos import Pixels
from fieldstation.models.bundle import Bundle
from fieldstation.models.identify.body import Body, find_body
from fieldstation.models.identify.coat import Coat, read_coat
from fieldstation.models.identify.embedder import Embedder, Vectors, resized, unit
from fieldstation.models.identify.pattern import PATTERN_BYTES, PROJECTION, Pattern, Projection
from fieldstation.models.identify.threads import one_thread

CROP_SIDE = 512  # a crop's long side; more pixels than this are wasted
CROP_MARGIN = 0.05  # of the box's width and height, on each side
LAYOUT = "animal"  # the network's outputs: an embedding, patch tokens, and the class token's attention
METHOD = 2  # part of the space's name: raise it whenever a change here makes old descriptions incomparable
THUMBNAIL_SIDE = 16
_HEADER = struct.Struct("<20sHH7f")


@dataclass(frozen=True, eq=False)
class Description:
    """One crop of one animal, in about 23 KB.

    Attributes:
        space: Only descriptions of one space can be compared.
        embedding: A unit vector of its general look.
        view, facing, cut: See `Body`.
        thumbnail: Grey, to find near-duplicates by.
        body_px, contrast, sharpness: See `Coat`.
        width, height: Of the crop, in body sizes.
    """

    space: str
    embedding: Vectors
    view: NDArray[np.float16]
    pattern: Pattern
    thumbnail: Pixels
    facing: float
    body_px: float
    contrast: float
    sharpness: float
    cut: float
    width: float
    height: float

    def to_bytes(self) -> bytes:
        measures = (
            self.facing,
            self.body_px,
            self.contrast,
            self.sharpness,
            self.cut,
            self.width,
            self.height,
        )
        header = _HEADER.pack(self.space.encode(), len(self.embedding), len(self.view), *measures)
        arrays = (self.embedding.astype("<f4"), self.view.astype("<f2"), self.thumbnail)
        return b"".join([header, *(array.tobytes() for array in arrays), self.pattern.to_bytes()])

    @classmethod
    def from_bytes(cls, content: bytes) -> "Description":
        space, width, view_width, *measures = _HEADER.unpack_from(content.ljust(_HEADER.size))
        view_at = _HEADER.size + 4 * width
        thumbnail_at = view_at + 2 * view_width
        if len(content) != thumbnail_at + THUMBNAIL_SIDE**2 + PATTERN_BYTES:
            raise InputError(f"A stored description is damaged: it cannot be {len(content)} bytes long.")
        return cls(
            space.decode(errors="replace").rstrip("\0"),
            np.frombuffer(content, "<f4", width, _HEADER.size),
            np.frombuffer(content, "<f2", view_width, view_at),
            Pattern.from_bytes(content[-PATTERN_BYTES:]),
            np.frombuffer(content, np.uint8, THUMBNAIL_SIDE**2, thumbnail_at),
            *measures,
        )


class Describer:
    """Describes crops. It may be called from as many threads as there are `streams`."""

    def __init__(self, bundle: Bundle, threads: int | None = None, streams: int = 1) -> None:
        if bundle.manifest.layout != LAYOUT:
            raise InputError(f"{bundle.path}: unknown embedder layout '{bundle.manifest.layout}'.")
        self.embedder = Embedder(bundle, threads, streams)
        self.projection = Projection.read(bundle.path / PROJECTION)
        self.space = short_hash(bundle.hash, METHOD)

    def describe(self, crop: Pixels) -> Description:
        embedding, tokens, attention = self.embedder.outputs(crop)
        with one_thread():
            body = find_body(tokens, attention)
            return describe_parts(
                self.space, embedding, body, read_coat(crop, body.mask), self.projection, crop
            )


def describe_parts(
    space: str, embedding: Vectors, body: Body, coat: Coat, projection: Projection, crop: Pixels
) -> Description:
    thumbnail = resized(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), THUMBNAIL_SIDE, THUMBNAIL_SIDE).ravel()
    # As they will be stored, so that a description read back behaves exactly as a fresh one.
    measures = np.array(
        [body.facing, coat.body_px, coat.contrast, coat.sharpness, body.cut, *coat.extent], np.float32
    )
    view = body.view.astype(np.float16)
    return Description(space, unit(embedding), view, projection.pattern(coat), thumbnail, *measures.tolist())
