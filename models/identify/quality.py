"""How far a crop, and a population's photos as a whole, can be trusted to show who an animal is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldstation.calibration.odds import Floats
from fieldstation.models.identify.body import SAME_VIEW
from fieldstation.models.identify.observation import Observation
from fieldstation.models.identify.pattern import link

SMALLEST_BODY_PX = 48
BLURRED, SOFT = 0.36, 0.48  # of `Coat.sharpness`
HALF_HIDDEN = 0.65  # of `Body.cut`
# The pattern score that an animal's best few rivals commonly reach. Until it is measured, that of stripes.
CHANCE_SCORE = 7.0
_CHANCE_RANGE, _RIVAL_OVER_MEDIAN = (1.0, 9.0), 1.7
MATCHED = 1.3  # times the chance score
# The fainter the markings, the likelier that two photos of one animal fail to match.
_CONTRASTS, _MISSES = (0.02, 0.04, 0.055, 0.07), (0.8, 0.6, 0.25, 0.15)
# On a plain coat the keypoints fall on eyes, muzzle and outline, so two strangers can reach this score.
_PLAIN_TO_FAINT, _SHARED_SCORES = _CONTRASTS[:2], (3.5, 0.0)
_IMAGINED_PAIRS = 10
UNCLEAR_MISS = 0.6  # the least chance of a miss for a crop that does not show enough


def flaw(observation: Observation) -> str | None:
    """Why none of its crops can identify an animal, or None if one can."""
    large = [one for one in observation.pooled if one.body_px >= SMALLEST_BODY_PX]
    if not large:
        return "the animal is too small in the picture"
    return None if any(one.sharpness >= BLURRED for one in large) else "the picture is too blurred"


def shows_enough(observation: Observation) -> bool:
    """Whether a failure to match would mean anything."""
    return not observation.partial and any(
        one.body_px >= SMALLEST_BODY_PX and one.sharpness >= SOFT and one.cut < HALF_HIDDEN
        for one in observation.pooled
    )


def track_scores(observation: Observation) -> list[float]:
    """The pattern score between its best crop and its best other one of the same side, if it has such."""
    best, *others = observation.pooled
    view = best.view.astype(np.float32)
    alike = [one.pattern for one in others if one.sharpness >= SOFT and one.view @ view > SAME_VIEW]
    return [float(link(best.pattern, alike).scores.max())] if alike and shows_enough(observation) else []


@dataclass(frozen=True)
class Hints:
    """What a population's photos say about matching, without anyone's labels."""

    chance_score: float = CHANCE_SCORE
    least_miss: float = 0.0
    usual_contrast: float = 1.0
    shared_score: float = 0.0  # below this, a score may be no more than what the whole species has in common

    def unlabelled(self) -> "Hints":
        """For where no labels have shown how far a plain animal's score can be trusted."""
        shared = float(np.interp(self.usual_contrast, _PLAIN_TO_FAINT, _SHARED_SCORES))
        return replace(self, chance_score=max(self.chance_score, shared), shared_score=shared)

    def miss_chance(self, contrast: float) -> float:
        """The usual contrast is a ceiling, as one mottled photo does not make a species marked."""
        by_contrast = np.interp(min(1.5 * contrast, self.usual_contrast), _CONTRASTS, _MISSES)
        return max(float(by_contrast), self.least_miss)


def take_hints(
    same: Sequence[float], different: Sequence[float], others: Sequence[float], contrasts: Floats
) -> Hints:
    """From the pattern scores of pairs known to be the `same` animal or `different` ones, and of `others`.

    `others` show one side and are mostly of different animals; they set the chance score, which is high for
    stripes and low for spots. Frames of one track are easier than a later visit, and companions are not the
    closest rivals, so the known pairs can only make the matcher more careful.
    """
    level = np.clip(_RIVAL_OVER_MEDIAN * np.median(others), *_CHANCE_RANGE) if others else CHANCE_SCORE
    belief = len(others) / (len(others) + _IMAGINED_PAIRS)
    chance_score = float(level**belief * CHANCE_SCORE ** (1 - belief))
    chance_score = max(chance_score, float(np.quantile([*different, *[chance_score] * _IMAGINED_PAIRS], 0.9)))
    missed = sum(score < MATCHED * chance_score for score in same)
    usual = float(np.median(contrasts)) if len(contrasts) else 1.0
    return Hints(chance_score, missed / (len(same) + _IMAGINED_PAIRS), usual)
