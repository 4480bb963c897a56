"""A catalogue as links: each sighting points to an earlier one of the same animal, or starts a new animal.

Following links gives the animals. When a doubtful link changes, the sightings that hang from it move too.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fieldstation.server.population.survey import Sighting

# A match that is wrong less often than this is taken as right.
SURE = 0.001
NEW = -1
_MOST_CANDIDATES = 8
# No photo rules an animal out, but each at least halves the odds that its whole set was split off.
_LEAST_RATIO, _MOST_RATIO = 1e-3, 0.5


@dataclass(frozen=True)
class Links:
    """Sightings joined by sure links form a *node*. Founders come first, and unsure sightings last.

    Attributes:
        node: Each sighting's node, and `head` each node's first sighting.
        parent: Each node's link as the catalogue has it; NEW for founders and unsure sightings.
        founders: How many nodes found an individual; `catalogued` how many belong to one.
        founder: The node that founds each node's individual; NEW for unsure sightings.
        against: For each sighting, the log of how far its photo speaks against a typical other animal.
        doubtful: The nodes whose link may be wrong. The arrays below have a row for each.
        targets: The earlier nodes that it may link to, with their `chances`; padded with chances of 0.
        other: The chance of some known animal that is not listed, and `new` that of none of them.
        prior_odds_new: What the matcher assumed; NaN where its probabilities are to be taken as they are.
    """

    node: np.ndarray
    head: np.ndarray
    parent: np.ndarray
    founders: int
    catalogued: int
    founder: np.ndarray
    against: np.ndarray
    doubtful: np.ndarray
    targets: np.ndarray
    chances: np.ndarray
    other: np.ndarray
    new: np.ndarray
    prior_odds_new: np.ndarray


@dataclass(frozen=True)
class _Options:
    """What one sighting may be. `known` is keyed by the sighting that it would link to."""

    chosen: int
    known: Mapping[int, float]
    other: float
    new: float

    @property
    def doubt(self) -> float:
        return sum(self.known.values()) + self.other + self.new - self.known.get(self.chosen, self.new)


def link_sightings(sightings: Sequence[Sighting], false_new: Mapping[str, float]) -> Links:
    """Link sightings, given in time order, by their matches. At least one must be identified."""
    founder = _founders(sightings)
    firsts = set(founder.values())
    later = [k for k, sighting in enumerate(sightings) if sighting.individual is not None and k not in firsts]
    unsure = [k for k, sighting in enumerate(sightings) if sighting.individual is None]
    rank = {k: position for position, k in enumerate([*founder.values(), *later, *unsure])}
    keyed = {sighting.key: k for k, sighting in enumerate(sightings) if sighting.individual is not None}
    node = np.zeros(len(sightings), int)
    heads: list[int] = []
    parents, doubtful = [], {}
    for k in rank:
        sighting = sightings[k]
        earlier = {
            individual: via
            if via in rank and rank[via] < rank[k] and sightings[via].individual == individual
            else first
            for individual, via in ((c.individual, keyed.get(c.via or "", NEW)) for c in sighting.candidates)
            if (first := founder.get(individual)) is not None and rank[first] < rank[k]
        }
        if k in firsts:
            options = _founder_options(sighting, earlier, false_new.get(str(sighting.individual), 0), rank[k])
        else:
            options = _match_options(sighting, earlier, founder.get(sighting.individual or "", NEW))
        if options.chosen != NEW and options.doubt < SURE:
            node[k] = node[options.chosen]
            continue
        node[k] = len(heads)
        if options.doubt >= SURE or sighting.individual is None:
            doubtful[len(heads)] = options
        heads.append(k)
        parents.append(NEW if options.chosen == NEW else node[options.chosen])
    width = max((len(options.known) for options in doubtful.values()), default=0)
    targets, chances = np.zeros((len(doubtful), width), int), np.zeros((len(doubtful), width))
    for row, options in enumerate(doubtful.values()):
        targets[row, : len(options.known)] = node[list(options.known)]
        chances[row, : len(options.known)] = list(options.known.values())
    return Links(
        node,
        np.array(heads),
        np.array(parents),
        len(founder),
        len(heads) - len(unsure),
        np.array(
            [node[founder[name]] if (name := sightings[k].individual) is not None else NEW for k in heads]
        ),
        _against(sightings, firsts),
        np.array(list(doubtful), int),
        targets,
        chances,
        np.array([options.other for options in doubtful.values()]),
        np.array([options.new for options in doubtful.values()]),
        np.array([sightings[heads[each]].prior_odds_new or None for each in doubtful], float),
    )


def _founders(sightings: Sequence[Sighting]) -> dict[str, int]:
    """Each individual's founding sighting, ordered so that one follows the individuals that it may repeat.

    The matcher need not have worked in time order: the founder is the first that was not matched to its own.
    """
    import networkx as nx  # slow to load, and capture files never need it

    own = defaultdict(list)
    for k, sighting in enumerate(sightings):
        if sighting.individual is not None:
            matched = any(candidate.individual == sighting.individual for candidate in sighting.candidates)
            own[sighting.individual].append((matched, k))
    founder = {individual: min(members)[1] for individual, members in own.items()}
    graph = nx.DiGraph()
    # The odds of a new animal grow with the gallery, so they tell the order in which the matcher worked.
    graph.add_nodes_from(sorted(founder, key=lambda name: sightings[founder[name]].prior_odds_new or 0))
    for individual, k in founder.items():
        likely = [c.individual for c in sightings[k].candidates if c.probability >= SURE]
        graph.add_edges_from((individual, other) for other in likely if other in founder)
    return {individual: founder[individual] for individual in nx.dfs_postorder_nodes(graph)}


def _against(sightings: Sequence[Sighting], firsts: Collection[int]) -> np.ndarray:
    """The log likelihood ratio of each sighting against the animals that were not among its candidates.

    It is weakest for one that resembles two individuals, which may be one. If unknown, it is the median.
    """
    galleries = sorted(sightings[k].prior_odds_new or 0 for k in firsts)
    ratios = np.full(len(sightings), np.nan)
    for k, sighting in enumerate(sightings):
        if not (sighting.prior_odds_new and sighting.candidates and sighting.probability_new is not None):
            continue
        chances = sorted(candidate.probability for candidate in sighting.candidates)
        scale = sighting.prior_odds_new / max(sighting.probability_new, 1e-12)
        compared = bisect_left(galleries, sighting.prior_odds_new)
        rest = (1 - sum(chances) - sighting.probability_new) / max(compared - len(chances), 1)
        if len(chances) > 1 and chances[-2] * scale > 20:
            ratios[k] = _MOST_RATIO
        elif compared > len(chances):
            ratios[k] = min(rest, chances[0]) * scale
    usual = np.nanmedian(ratios) if np.isfinite(ratios).any() else _LEAST_RATIO
    return np.log(np.clip(np.nan_to_num(ratios, nan=usual), _LEAST_RATIO, _MOST_RATIO))


def _listed(sighting: Sighting) -> dict[str, float]:
    """The chances of the likeliest candidates other than the individual that it was given."""
    others = [c for c in sighting.candidates if c.individual != sighting.individual and c.probability > 0]
    return {
        c.individual: c.probability for c in sorted(others, key=lambda c: -c.probability)[:_MOST_CANDIDATES]
    }


def _founder_options(sighting: Sighting, earlier: Mapping[str, int], risk: float, rank: int) -> _Options:
    listed = _listed(sighting)
    total = sum(listed.values())
    complete = total > risk or (total > 0 and sighting.probability_new is None)
    known = {
        earlier[name]: chance * (risk / total if complete else 1)
        for name, chance in listed.items()
        if name in earlier
    }
    other = 0 if complete or rank == 0 else risk - total
    return _Options(NEW, known, other, max(1 - sum(known.values()) - other, 0))


def _match_options(sighting: Sighting, earlier: Mapping[str, int], founder: int) -> _Options:
    right = sighting.probability if sighting.individual is not None else 0
    # A person's word is about the individual, whichever photo the matcher thought closest.
    chosen = founder if right >= 1 else earlier.get(sighting.individual or "", founder)
    listed = _listed(sighting)
    scale = min(1, (1 - right) / (sum(listed.values()) or 1))
    spare = max(1 - right - scale * sum(listed.values()), 0)
    other = 0 if sighting.probability_new is None else max(spare - sighting.probability_new, 0)
    known = {earlier[name]: chance * scale for name, chance in listed.items() if name in earlier}
    if chosen != NEW:
        known[chosen] = right
    # A candidate that is not in these histories, such as one seen only out of season, counts as new here.
    new = spare - other + scale * sum(chance for name, chance in listed.items() if name not in earlier)
    return _Options(chosen, known, other, new)
