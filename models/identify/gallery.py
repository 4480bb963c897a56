"""Known individuals, and matching one observation against them."""

import cv2
import numpy as np

from fieldstation.models.identify.describe import Description
from fieldstation.models.identify.observation import Candidate, Match, Observation


def _inliers(first: Description, second: Description) -> int:
    if min(len(first.points), len(second.points)) < 4:
        return 0
    pairs = cv2.BFMatcher().knnMatch(np.float32(first.descriptors), np.float32(second.descriptors), 2)
    good = np.array([(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < 0.8 * b.distance])
    if len(good) < 4:
        return 0
    _, kept = cv2.estimateAffine2D(first.points[good[:, 0]], second.points[good[:, 1]], None, cv2.RANSAC, 10)
    return len(set(good[kept.ravel() > 0, 1]))


class Gallery:
    """The individuals of one species, described in one space."""

    def __init__(self) -> None:
        self._members: list[tuple[str, Observation]] = []

    def add(self, individual: str, observation: Observation) -> None:
        self._members.append((individual, observation))

    def match(self, observation: Observation) -> Match:
        query = observation.descriptions[0]
        nearest = sorted(
            self._members, key=lambda m: -float(m[1].descriptions[0].embedding @ query.embedding)
        )
        best: dict[str, Candidate] = {}
        for individual, member in nearest[:30]:
            chance = 1 / (1 + float(np.exp(10 - _inliers(query, member.descriptions[0]))))
            if member.key not in observation.apart_from and (
                individual not in best or chance > best[individual].probability
            ):
                best[individual] = Candidate(individual, chance, member.key)
        candidates = tuple(sorted(best.values(), key=lambda c: -c.probability)[:5])
        top = candidates[0].probability if candidates else 0.0
        if top > 0.9:
            return Match("known", candidates[0].individual, top, candidates, 1 - top)
        if top < 0.1 and not observation.partial:
            return Match("new", None, 1 - top, candidates, 1 - top)
        return Match("unsure", None, top, candidates, 1 - top)
