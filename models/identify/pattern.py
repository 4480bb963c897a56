"""A coat's pattern as keypoints with short descriptors, and the geometric check between two patterns."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fieldstation.models.identify.coat import POINTS, Coat
from fieldstation.models.identify.embedder import Vectors, unit

Points = NDArray[np.complex64]

PROJECTION = "pattern.npz"  # in a bundle
WIDTH = 64
PATTERN_BYTES = POINTS * (4 + WIDTH)
_LEVELS = 254  # no part of a whitened unit vector comes near a half
_LINKS = 80
_AT_ONCE = 4  # patterns; more would leave the CPU's cache
# In body sizes. Links nearer than _NEAR see the same marking; those beyond _FAR are bent apart by posture.
_NEAR, _FAR, _SLACK = 0.08, 0.6, 0.02
_STRETCH, _BEND = 0.5, 0.15  # how much two links may disagree for their distance: at first, and once aligned
_OFF_CENTRE = 0.45  # a crop is centred on its animal, so a link that moves this far is to a companion


@dataclass(frozen=True, eq=False)
class Pattern:
    """POINTS rows, best first; those that a plain coat leaves unused are zero."""

    points: NDArray[np.float16]  # (POINTS, 2) x and y in body sizes from the crop's centre
    codes: NDArray[np.int8]  # (POINTS, WIDTH)

    @property
    def descriptors(self) -> Vectors:
        return self.codes * np.float32(1 / _LEVELS)

    @property
    def places(self) -> Points:
        return self.points.astype(np.float32).view(np.complex64)[:, 0]

    def to_bytes(self) -> bytes:
        return self.points.astype("<f2").tobytes() + self.codes.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Pattern":
        points = np.frombuffer(content, "<f2", 2 * POINTS).reshape(POINTS, 2)
        return cls(points, np.frombuffer(content, np.int8, offset=points.nbytes).reshape(POINTS, WIDTH))


@dataclass(frozen=True, eq=False)
class Projection:
    """From a point's surroundings to its descriptor: a linear map, plus a hidden layer if one was trained."""

    linear: Vectors
    bias: Vectors
    hidden: Vectors
    hidden_bias: Vectors
    output: Vectors

    def __call__(self, surroundings: Vectors) -> Vectors:
        hidden = np.maximum(surroundings @ self.hidden + self.hidden_bias, 0)
        return unit(surroundings @ self.linear + self.bias + hidden @ self.output)

    def pattern(self, coat: Coat) -> Pattern:
        unused = ((0, POINTS - len(coat.points)), (0, 0))
        codes = np.rint(_LEVELS * _set_apart(self(coat.surroundings(coat.points)))).clip(-127, 127)
        points = coat.points - np.array(coat.extent) / 2
        return Pattern(np.pad(points, unused).astype(np.float16), np.pad(codes, unused).astype(np.int8))

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        return buffer.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Projection":
        with np.load(path) as saved:
            return cls(**saved)


def _set_apart(descriptors: Vectors) -> Vectors:
    """Play down what a coat repeats all over, such as plain stripes, in favour of its forks and spots."""
    variances, axes = np.linalg.eigh(descriptors.T @ descriptors * (WIDTH / max(len(descriptors), 1)))
    return unit(descriptors @ (axes / np.sqrt(variances + 0.5) @ axes.T))


@dataclass(frozen=True, eq=False)
class Links:
    """The best keypoint pairs between one pattern and each of several others: (others, links).

    Points are x + iy.
    """

    own: Points
    theirs: Points
    support: Vectors  # each link's part in the squared score

    @property
    def scores(self) -> Vectors:
        return np.sqrt(self.support.sum(axis=1))


def link(pattern: Pattern, others: Sequence[Pattern]) -> Links:
    """Pair up mutually nearest keypoints, and check the pairs against each other.

    A body bends, so no single transform fits it. An affine map takes out the change of view, and then
    neighbouring links must agree on what is left.
    """
    descriptors, points = pattern.descriptors, pattern.places
    shape = (len(others), _LINKS)
    links = Links(np.zeros(shape, np.complex64), np.zeros(shape, np.complex64), np.zeros(shape, np.float32))
    weights = np.zeros(shape, np.float32)
    for row, other in enumerate(others):
        own, theirs, weights[row] = _mutual_pairs(descriptors, other.descriptors)
        links.own[row], links.theirs[row] = points[own], other.places[theirs]
    weights /= 1 + (abs(links.own - links.theirs) / _OFF_CENTRE) ** 4
    if others:
        links.support[:] = _support(links.own, links.theirs, weights)
    return links


def _mutual_pairs(own: Vectors, theirs: Vectors) -> tuple[NDArray[np.intp], NDArray[np.intp], Vectors]:
    cosines = theirs @ own.T
    mates = cosines.argmax(axis=1)
    best = cosines[np.arange(POINTS), mates]
    # A keypoint that resembles much of the other coat has to match the better.
    spreads = (np.vecdot(cosines, cosines), np.einsum("ij,ij->j", cosines, cosines)[mates])
    chance = np.sqrt(spreads[0] / POINTS) + np.sqrt(spreads[1] / POINTS) - 0.1
    excess = np.maximum(best - np.maximum(chance, 0.1), 0) * (best >= cosines.max(axis=0)[mates])
    weights = excess * excess * excess
    kept = np.argpartition(-weights, _LINKS)[:_LINKS]
    return mates[kept], kept, weights[kept]


def _support(own: Points, theirs: Points, weights: Vectors) -> Vectors:
    batches = [slice(start, start + _AT_ONCE) for start in range(0, len(own), _AT_ONCE)]
    lengths = [np.sqrt(np.minimum(_gaps_squared(own[few]), _gaps_squared(theirs[few]))) for few in batches]
    counted = [np.minimum(length / _NEAR, 1) * (length < _FAR) for length in lengths]

    def agreements(moves: Points, tolerance: float) -> Iterator[tuple[slice, Vectors]]:
        for few, length, count in zip(batches, lengths, counted, strict=True):
            strain = _gaps_squared(moves[few]) / np.square(_SLACK + tolerance * length)
            yield few, np.maximum(1 - strain, 0) * count

    trust, support = weights.copy(), weights.copy()
    for few, agreement in agreements(theirs - own, _STRETCH):
        for _ in range(2):
            trust[few] *= (agreement @ trust[few, :, None])[..., 0]
    left = _after_alignment(own, theirs, trust / (trust.max(axis=1, keepdims=True) + 1e-20) + 1e-6)
    for few, agreement in agreements(left, _BEND):
        support[few] *= (agreement @ weights[few, :, None])[..., 0]
    return support


def _after_alignment(own: Points, theirs: Points, trust: Vectors) -> Points:
    """What is left of each link's move after the best affine map, by reweighted least squares."""
    weights = trust
    for _ in range(2):
        shares = weights / weights.sum(axis=1, keepdims=True)
        start, end = (ends - (shares * ends).sum(axis=1, keepdims=True) for ends in (own, theirs))
        places = np.stack([start.real, start.imag], axis=2)
        weighted = (places * shares[..., None]).transpose(0, 2, 1)
        # Drawn towards no change, which settles links that lie along one line.
        maps = np.linalg.solve(
            weighted @ places + 0.002 * np.eye(2), weighted @ end[..., None] + 0.002 * np.array([[1], [1j]])
        )
        left = (end - (places @ maps)[..., 0]).astype(np.complex64)
        weights = trust / (1 + (abs(left) / 0.05) ** 2)
    return left


def _gaps_squared(points: Points) -> Vectors:
    """Between all pairs in each row. One matrix product is several times faster than subtracting."""
    x, y, ones = points.real, points.imag, np.ones(points.shape, np.float32)
    size = x * x + y * y
    return abs(np.stack([x, y, size, ones], axis=2) @ np.stack([-2 * x, -2 * y, ones, size], axis=1))
