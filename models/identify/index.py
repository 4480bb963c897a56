"""Every stored keypoint in one index, to find the photos that share markings with a query."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from fieldstation.models.identify.coat import POINTS
from fieldstation.models.identify.embedder import Vectors
from fieldstation.models.identify.pattern import PATTERN_BYTES, WIDTH, Pattern

_IN_MEMORY_BYTES = 32 << 20
_NEIGHBOURS = 12
_MOST_CELLS, _CELLS_SEARCHED = 512, 6
_POINTS_SEARCHED = 60_000  # for each keypoint, so that a query's time levels off in a large gallery
_TRAINING_POINTS = 20_000
_LEAST_POINTS = 1000
_BATCH = 256


class Spool:
    """Records of one size, by row. Past a few tens of megabytes they move to a temporary file."""

    def __init__(self, record_bytes: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._record_bytes = record_bytes

    def add(self, record: bytes) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(record)

    def __getitem__(self, row: int) -> bytes:
        self._file.seek(int(row) * self._record_bytes)
        return self._file.read(self._record_bytes)


class PatternIndex:
    """Patterns by row. Memory holds 24 bytes for each keypoint."""

    def __init__(self) -> None:
        self._patterns = Spool(PATTERN_BYTES)
        self._count = self._points = self._indexed = self._cells = 0
        self._index: Any = None

    def add(self, pattern: Pattern) -> None:
        self._patterns.add(pattern.to_bytes())
        self._count += 1
        self._points += int(pattern.codes.any(axis=1).sum())

    def __getitem__(self, row: int) -> Pattern:
        return Pattern.from_bytes(self._patterns[row])

    def votes(self, pattern: Pattern, hidden: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each row, how much nearer its keypoints are to the pattern's than the crowd is.

        A marking that many animals share has many near neighbours, and so next to no vote. Rows in `hidden`
        neither get votes nor count as crowd.
        """
        descriptors, _ = _used([pattern])
        if self._points < _LEAST_POINTS or not len(descriptors):
            return np.zeros(self._count)
        self._catch_up()
        cosines, found = self._index.search(descriptors, _NEIGHBOURS + min(len(hidden), _NEIGHBOURS))
        usable = (found >= 0) & ~np.isin(found, hidden)
        usable &= usable.cumsum(axis=1) <= _NEIGHBOURS
        crowd = np.where(usable, cosines, 2).min(axis=1, keepdims=True)
        leads = np.where(usable, cosines, crowd) - crowd
        return np.bincount(found[usable], leads[usable], self._count).astype(np.float64)

    def _catch_up(self) -> None:
        """Index what was added. The cells are laid out afresh each time the points grow fourfold."""
        cells = min(_MOST_CELLS, 2 ** int(np.log2(self._points) / 2 - 1))
        if cells != self._cells:
            self._index, self._cells, self._indexed = self._trained(cells), cells, 0
        for start in range(self._indexed, self._count, _BATCH):
            descriptors, owners = _used(self[row] for row in range(start, min(start + _BATCH, self._count)))
            self._index.add_with_ids(descriptors, owners + start)
        self._indexed = self._count
        self._index.nprobe = int(np.clip(_POINTS_SEARCHED * cells // self._points, 1, _CELLS_SEARCHED))

    def _trained(self, cells: int) -> Any:
        sample: list[Vectors] = []
        for row in np.random.default_rng(0).permutation(self._count):
            sample.append(_used([self[row]])[0][:: 1 + min(self._points // _TRAINING_POINTS, 5)])
            if sum(map(len, sample)) >= _TRAINING_POINTS:
                break
        index: Any = faiss.index_factory(WIDTH, f"IVF{cells},PQ{WIDTH // 2}x4fs", faiss.METRIC_INNER_PRODUCT)
        for clustering in (index.cp, index.pq.cp):
            clustering.niter, clustering.min_points_per_centroid = 5, 1
        index.train(np.concatenate(sample))
        return index


def _used(patterns: Iterable[Pattern]) -> tuple[Vectors, NDArray[np.int64]]:
    """The descriptors that are not padding, and the position of each one's pattern."""
    descriptors = np.concatenate([pattern.descriptors for pattern in patterns])
    used = np.flatnonzero(descriptors.any(axis=1))
    return descriptors[used], (used // POINTS).astype(np.int64)
