"""Sorting sightings into species, so that no estimate ever pools two."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fieldstation.models.classify.grouping import group_by_look
from fieldstation.server.decisions import about_sightings
from fieldstation.server.descriptions import best_embeddings
from fieldstation.server.live import Live
from fieldstation.server.stable_ids import GROUP_PREFIX, NAMED_PREFIX, carry_ids
from fieldstation.server.store import StationStore
from fieldstation.server.verdicts import Verdicts

LABEL_AGREEMENT = 0.8  # the detector's class describes a group only where nearly all its sightings have it


def sort_into_species(store: StationStore, sightings: Sequence[Live], verdicts: Verdicts) -> dict[str, str]:
    """The species id of each sighting that has one, with its name put in the `species` table.

    A person's word on a sighting comes first, then their name for its group, then a site model's answer.
    The rest keep a provisional group. Sightings that people said are one animal are one species.
    """
    groups = _groups(store, [one for one in sightings if not one.record.species])
    names = {one.key: one.record.species for one in sightings if one.record.species}
    origin = {**groups, **names}
    renamed = {
        origin[d.subject]: d.value for d in about_sightings(store, "group_name") if d.subject in origin
    }
    names |= {key: renamed[group] for key, group in origin.items() if group in renamed}
    said = {decision.subject: decision.value for decision in about_sightings(store, "species")}
    names |= said
    named = {key: NAMED_PREFIX + name.casefold() for key, name in names.items()}
    species = {one.key: found for one in sightings if (found := named.get(one.key) or groups.get(one.key))}
    rows = {species[key]: (name, True) for key, name in names.items() if key in species}
    for animal in verdicts.animals:
        votes = Counter(species[key] for key in animal.keys if key in species)
        if votes:
            agreed = max(votes, key=lambda one: (one.startswith(NAMED_PREFIX), votes[one]))
            species |= {key: agreed for key in animal.keys if key not in said}
    rows |= {group: (name, False) for group, name in _provisional_names(sightings, species).items()}
    with store.transaction():
        store.db.conn.executemany(
            "INSERT OR REPLACE INTO species VALUES (?, ?, ?)", [(k, *row) for k, row in rows.items()]
        )
    return species


def _groups(store: StationStore, sightings: Sequence[Live]) -> dict[str, str]:
    embeddings = best_embeddings(store)
    described = [one for one in sightings if one.key in embeddings]
    if not described:
        return {}
    numbers = group_by_look(
        np.array([embeddings[one.key] for one in described]),
        [one.record.label for one in described],
        np.array([not one.record.partial for one in described]),
    )
    # Largest first, so that a new station's commonest species is group 1.
    order = np.argsort(numbers, kind="stable")
    groups = {described[index].key: int(numbers[index]) for index in order if numbers[index] >= 0}
    before = {one.key: one.species for one in described if (one.species or "").startswith(GROUP_PREFIX)}
    used = set(before.values())
    free = (name for n in range(1, 2 * len(described) + 2) if (name := f"{GROUP_PREFIX}{n}") not in used)
    ids, _ = carry_ids(groups, before, lambda: next(free))
    return {key: ids[number] for key, number in groups.items()}


def _provisional_names(sightings: Sequence[Live], species: Mapping[str, str]) -> dict[str, str]:
    labels: dict[str, Counter[str]] = {}
    for one in sightings:
        if species.get(one.key, "").startswith(GROUP_PREFIX):
            labels.setdefault(species[one.key], Counter())[one.record.label] += 1
    names = {}
    for group, counts in labels.items():
        label, count = counts.most_common(1)[0]
        telling = label not in ("", "animal") and count >= LABEL_AGREEMENT * counts.total()
        names[group] = f"{group} ({label}-like)" if telling else group
    return names
