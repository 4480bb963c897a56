"""Scoring the matcher on labelled queries: ranking, decisions with animals missing, and calibration."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldstation.calibration.odds import calibration_error, reliability
from fieldstation.core.errors import InputError
from fieldstation.core.files import short_hash
from fieldstation.models.identify.crops import NEAR_DUPLICATE, thumbnail_likeness
from fieldstation.models.identify.gallery import Gallery
from fieldstation.models.identify.observation import Match, Observation

Labelled = Sequence[tuple[str, Observation]]  # individual, observation
HELD_OUT_SHARE = 0.25
THIRDS = 3


@dataclass(frozen=True)
class Evaluation:
    """`confusion` counts (true, ranked first); `leaks` pairs a query's key with its near-duplicate's."""

    figures: dict[str, Any]
    confusion: Counter[tuple[str, str]]
    leaks: list[tuple[str, str]]


def hold_out(individuals: Sequence[str], groups: Sequence[str]) -> list[bool]:
    """Which photos to hold out: whole groups, about a quarter, and never an individual's last group."""
    members: dict[str, Counter[str]] = defaultdict(Counter)
    for individual, group in zip(individuals, groups, strict=True):
        members[group][individual] += 1
    left, held, count = Counter(individuals), set(), 0
    for group in sorted(members, key=short_hash):
        if count < HELD_OUT_SHARE * len(groups) and all(left[one] > n for one, n in members[group].items()):
            left -= members[group]
            held.add(group)
            count += members[group].total()
    return [group in held for group in groups]


def near_duplicates(first: Labelled, second: Labelled) -> list[tuple[str, str]]:
    """The keys of each photo in `first` and each photo of its animal in `second` that is all but the same."""
    photos_of = defaultdict(list)
    for individual, observation in second:
        photos_of[individual].append(observation)
    pairs = []
    for individual, observation in first:
        if others := photos_of[individual]:
            thumbnails = np.array([one.descriptions[0].thumbnail for one in (observation, *others)])
            alike = thumbnail_likeness(thumbnails[:1], thumbnails[1:])[0] > NEAR_DUPLICATE
            pairs += [(observation.key, others[at].key) for at in np.flatnonzero(alike)]
    return pairs


def evaluate(gallery: Labelled, queries: Labelled, open_set: bool = True) -> Evaluation:
    """Ranking is scored on the queries whose animal is in the gallery. Calibration uses the gallery alone."""
    individual_of = {observation.key: individual for individual, observation in gallery}
    present = set(individual_of.values())
    known = [(individual, observation) for individual, observation in queries if individual in present]
    if not known:
        raise InputError(
            "No query shows an individual of the gallery. Their folders must have the same names."
        )
    ranking, matches = _ranking(Gallery.from_labels(gallery), individual_of, known)
    figures = {"gallery": len(gallery), "queries": len(queries), "individuals": len(present), **ranking}
    if open_set and len(present) >= THIRDS:
        figures["open_set"] = _open_set(gallery, queries)
    confusion = Counter((truth, _first(match)) for (truth, _), match in zip(known, matches, strict=True))
    return Evaluation(figures, confusion, near_duplicates(queries, gallery))


def _first(match: Match) -> str:
    return match.candidates[0].individual if match.candidates else ""


def _ranking(
    gallery: Gallery, individual_of: Mapping[str, str], queries: Labelled
) -> tuple[dict[str, Any], list[Match]]:
    matches = gallery.match_all([observation for _, observation in queries])
    right, in_five, precisions, harder = [], [], [], []
    for (truth, observation), match in zip(queries, matches, strict=True):
        right.append(_first(match) == truth)
        in_five.append(truth in [candidate.individual for candidate in match.candidates])
        ranked = gallery.rank_photos(observation)
        hits = np.flatnonzero([individual_of[key] == truth for key in ranked])
        precisions.append(np.mean(np.arange(1, len(hits) + 1) / (hits + 1)))
        if len(hits) > 1:
            harder.append((truth, observation, [ranked[hits[0]]]))
    without = gallery.match_all([one for _, one, _ in harder], [keys for _, _, keys in harder])
    still_right = [_first(match) == truth for (truth, _, _), match in zip(harder, without, strict=True)]
    claimed = np.array([match.candidates[0].probability if match.candidates else 0 for match in matches])
    figures = {
        "top1": float(np.mean(right)),
        "top5": float(np.mean(in_five)),
        "map": float(np.mean(precisions)),
        "top1_without_nearest": float(np.mean(still_right)) if harder else None,
        "calibration_error": calibration_error(claimed, np.array(right)),
    }
    return figures, matches


def _open_set(gallery: Labelled, queries: Labelled) -> dict[str, Any]:
    """Each third of the individuals is taken out in turn, and all the queries are put to what is left."""
    names = sorted({individual for individual, _ in gallery}, key=short_hash)
    answers: list[tuple[str | None, Match]] = []
    for third in range(THIRDS):
        kept = set(names) - set(names[third::THIRDS])
        smaller = Gallery.from_labels(entry for entry in gallery if entry[0] in kept)
        matches = smaller.match_all([observation for _, observation in queries])
        answers += [
            (name if name in kept else None, m) for (name, _), m in zip(queries, matches, strict=True)
        ]
    decisions = Counter((match.decision, match.individual == truth) for truth, match in answers)
    false_new, false_known = decisions["new", False], decisions["known", False]
    automatic = sum(match.decision != "unsure" for _, match in answers)
    claimed, right = map(np.array, zip(*(_best_guess(*answer) for answer in answers), strict=True))
    return {
        "trials": len(answers),
        "known": decisions["known", True] + false_known,
        "new": decisions["new", True] + false_new,
        "false_known": false_known,
        "false_new": false_new,
        "automatic": automatic / len(answers),
        "wrong": (false_new + false_known) / automatic if automatic else None,
        "calibration_error": calibration_error(claimed, right),
        "reliability": reliability(claimed, right),
    }


def _best_guess(truth: str | None, match: Match) -> tuple[float, bool]:
    """The probability of the likeliest answer, decided or not, and whether it is right."""
    if match.candidates and match.candidates[0].probability > match.probability_new:
        return match.candidates[0].probability, match.candidates[0].individual == truth
    return match.probability_new, truth is None
