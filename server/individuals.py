"""One catalogue of individuals across all devices. Their own matches are only provisional."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fieldstation.models.identify.grouping import group_observations
from fieldstation.models.identify.observation import Decided, Match, Observation
from fieldstation.server.decisions import about_sightings
from fieldstation.server.descriptions import load_descriptions
from fieldstation.server.ingest import sighting_key
from fieldstation.server.live import Live, facing_pairs
from fieldstation.server.placing import camera_deployments
from fieldstation.server.stable_ids import carry_ids
from fieldstation.server.store import StationStore

UNSORTED = Match("unsure", None, 0.0, reason="no picture of enough of it is here")


def identify_sightings(store: StationStore, sightings: Sequence[Live], species: Mapping[str, str]) -> None:
    """Group each species' sightings into individuals, and write the result."""
    decided = [
        Decided("named", d.subject, f"decision-{d.id}")
        if d.kind == "new"
        else Decided("same" if d.kind == "same" else "different", d.subject, d.other or "")
        for d in about_sightings(store, "same", "different", "new")
    ]
    by_species = defaultdict(list)
    for one in sightings:
        if one.key in species:
            by_species[species[one.key]].append(one)
    comparisons = dict(map(tuple, store.sql("SELECT * FROM comparisons")))
    saved, positions = set(comparisons), _positions(store)
    matches: dict[str, Match] = {}
    false_new: dict[str, float] = {}
    pairs: dict[str, Live] = {}
    for members in by_species.values():
        pairs |= facing_pairs(members)
        observations = _observations(store, members, pairs, positions)
        keys = {observation.key for observation in observations}
        relevant = [d for d in decided if d.key in keys and (d.kind == "named" or d.other in keys)]
        grouping = group_observations(observations, relevant, comparisons)
        matches |= grouping.matches
        false_new |= grouping.false_new
    reviewed = {d.key for d in decided if d.kind != "different"}
    details = about_sightings(store, "details")
    with store.transaction():
        fresh = [(key, comparisons[key]) for key in comparisons.keys() - saved]
        store.db.conn.executemany("INSERT OR REPLACE INTO comparisons VALUES (?, ?)", fresh)
        ids = _write_individuals(store, sightings, species, matches, false_new)
        for one in sightings:
            match = matches.get(one.key, UNSORTED)
            event = pairs.get(one.key, one).record.encounter
            _write_sighting(store, one.key, (species.get(one.key), event, one.key in reviewed), match, ids)
        for decision in details:
            store.sql(
                "UPDATE individuals SET details = json_patch(coalesce(details, '{}'), ?1), "
                "name = coalesce(json_extract(?1, '$.name'), name) "
                "WHERE id = (SELECT individual FROM sightings WHERE key = ?2)",
                *(json.dumps(decision.value), decision.subject),
            )


def _positions(store: StationStore) -> dict[str, tuple[float | None, float | None]]:
    deployments = (row for rows in camera_deployments(store).values() for row in rows)
    return {row.place: (row.latitude, row.longitude) for row in deployments if row.latitude is not None}


def _observations(
    store: StationStore,
    sightings: Sequence[Live],
    pairs: Mapping[str, Live],
    positions: Mapping[str, tuple[float | None, float | None]],
) -> list[Observation]:
    observations = []
    for one in sightings:
        if descriptions := load_descriptions(store, one.key):
            record = one.record
            own_position = (record.latitude, record.longitude)
            latitude, longitude = (
                positions.get(one.place, own_position) if None in own_position else own_position
            )
            observation = Observation(
                one.key,
                descriptions,
                time=one.time,
                latitude=latitude,
                longitude=longitude,
                place=one.place,
                encounter=record.encounter,
                apart_from=frozenset(sighting_key(one.camera[0], key) for key in record.beside),
                partial=record.partial,
            )
            observations.append(
                replace(observation, paired_with=pairs[one.key].key) if one.key in pairs else observation
            )
    return observations


def _write_individuals(
    store: StationStore,
    sightings: Sequence[Live],
    species: Mapping[str, str],
    matches: Mapping[str, Match],
    false_new: Mapping[str, float],
) -> dict[str, str]:
    """Returns the lasting id of each of the matcher's individuals. No id is ever given to another animal."""
    groups = {one.key: found for one in sightings if (found := matches.get(one.key, UNSORTED).individual)}
    # A sighting that a re-run replaced hands its id on to the one in the same photo.
    replaced = store.sql(
        "SELECT media, individual FROM sightings WHERE NOT live AND NOT partial AND individual > ''"
    )
    in_photo = dict(map(tuple, replaced))
    before = {
        one.key: one.individual or (None if one.record.partial else in_photo.get(one.record.views[0].media))
        for one in sightings
    }

    def mint() -> str:
        return f"A{store.sql('INSERT INTO individuals (id) VALUES (NULL)').lastrowid:04d}"

    ids, merged = carry_ids(groups, before, mint)
    store.sql("UPDATE individuals SET id = printf('A%04d', rowid) WHERE id IS NULL")
    store.sql("UPDATE individuals SET sightings = 0, name = NULL, details = NULL")
    for key, group in groups.items():
        store.sql(
            "UPDATE individuals SET sightings = sightings + 1, species = ?, false_new = ?, "
            "merged_into = NULL WHERE id = ?",
            *(species[key], false_new.get(group, 0.0), ids[group]),
        )
    for old, new in merged.items():
        store.sql("UPDATE individuals SET merged_into = ?1 WHERE id = ?2 OR merged_into = ?2", new, old)
    return ids


def _write_sighting(
    store: StationStore, key: str, sorted_as: tuple[Any, ...], match: Match, ids: Mapping[str, str]
) -> None:
    evidence = {
        "candidates": [
            [ids[c.individual], c.probability, c.via] for c in match.candidates if c.individual in ids
        ],
        "probability_new": match.probability_new,
        "prior_odds_new": match.prior_odds_new,
        "reason": match.reason,
    }
    store.sql(
        "UPDATE sightings SET (species, event, reviewed, individual, decision, probability, flank, evidence) "
        "= (?, ?, ?, ?, ?, ?, ?, ?) WHERE key = ?",
        *sorted_as,
        *(ids.get(match.individual or ""), match.decision, float(match.probability), match.flank),
        *(json.dumps(evidence, default=float), key),
    )
