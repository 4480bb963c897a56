"""Grouping a season's observations into individuals."""

from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, replace

from fieldstation.models.identify.gallery import Gallery
from fieldstation.models.identify.observation import Decided, Match, Observation


@dataclass(frozen=True)
class Grouping:
    """`matches` by observation key, and for each individual the probability that it repeats another.

    An individual bears the name that a person gave it, or else the key of its one `new` observation.
    """

    matches: Mapping[str, Match]
    false_new: Mapping[str, float]


def group_observations(
    observations: Iterable[Observation],
    decided: Iterable[Decided] = (),
    evidence: MutableMapping[str, bytes] | None = None,
) -> Grouping:
    """Group one species' observations. `evidence` keeps comparisons for the next run."""
    gallery, matches, false_new = Gallery(), {}, {}
    names = {word.key: word.other for word in decided if word.kind == "named"}
    for observation in sorted(observations, key=lambda o: (o.partial, o.key)):
        match = gallery.match(observation)
        if observation.key in names:
            match = Match("known", names[observation.key], 1.0)
        elif match.decision == "new":
            match = replace(match, individual=observation.key)
            false_new[observation.key] = 1 - match.probability
        if match.individual:
            gallery.add(match.individual, observation)
        matches[observation.key] = match
    return Grouping(matches, false_new)
