"""One catalogue of individuals across all devices. Their own matches are only provisional."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from fieldstation.models.identify.grouping import group_observations
from fieldstation.models.identify.observation import Decided, Match, Observation, Verdict
from fieldstation.server.descriptions import load_descriptions
from fieldstation.server.ingest import sighting_key
from fieldstation.server.live import Live, facing_pairs
from fieldstation.server.placing import ROWS_PER_COMMIT, camera_deployments
from fieldstation.server.stable_ids import carry_ids, mint_individual
from fieldstation.server.store import StationStore
from fieldstation.server.verdicts import Verdicts, detail_columns, patched

UNSORTED = Match("unsure", None, 0.0, reason="no picture of enough of it is here")
_SIGHTING_COLUMNS = "species, event, reviewed, individual, decision, probability, flank, evidence"
_INDIVIDUAL_COLUMNS = "species, false_new, name, details, merged_into"


def identify_sightings(
    store: StationStore,
    sightings: Sequence[Live],
    species: Mapping[str, str],
    verdicts: Verdicts,
    decided_to: int,
) -> None:
    """Group each species' sightings into individuals, and write what has changed.

    Rows that people changed after the decision `decided_to` are left as they are, for the next refresh.
    """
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
        decided = _decided(verdicts, {observation.key for observation in observations})
        grouping = group_observations(observations, decided, comparisons)
        matches |= grouping.matches
        matches |= _kept_for_people(verdicts, {one.key for one in members}, grouping.matches)
        false_new |= grouping.false_new
    with store.transaction():
        fresh = [(key, comparisons[key]) for key in comparisons.keys() - saved]
        store.db.conn.executemany("INSERT OR REPLACE INTO comparisons VALUES (?, ?)", fresh)
    groups = {key: match.individual for key, match in matches.items() if match.individual}
    ids, merged = _lasting_ids(store, sightings, groups)
    reviewed = verdicts.reviewed & groups.keys()
    rows = {
        one.key: (
            *(species.get(one.key), pairs.get(one.key, one).record.encounter, one.key in reviewed),
            *_match_columns(matches.get(one.key, UNSORTED), ids),
        )
        for one in sightings
    }
    details: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, change in verdicts.details:
        if key in groups:
            details[ids[groups[key]]] = patched(details[ids[groups[key]]], change)
    individuals = {
        ids[group]: (
            species[key],
            false_new.get(group, 0.0),
            *detail_columns(details.get(ids[group], {})),
            None,
        )
        for key, group in groups.items()
    }
    _write_changed(store, "individuals", "id", _INDIVIDUAL_COLUMNS, individuals, decided_to)
    _write_changed(store, "sightings", "key", _SIGHTING_COLUMNS, rows, decided_to)
    with store.transaction():
        for old, new in merged.items():
            store.sql("UPDATE individuals SET merged_into = ?1 WHERE id = ?2 OR merged_into = ?2", new, old)
        store.sql("DELETE FROM species WHERE id NOT IN (SELECT species FROM tallies WHERE sightings)")


def _decided(verdicts: Verdicts, described: set[str]) -> list[Decided]:
    decided = [Decided("different", *pair) for pair in verdicts.apart if described.issuperset(pair)]
    for animal in verdicts.animals:
        keys = [key for key in animal.keys if key in described]
        decided += [Decided("same", key, keys[0]) for key in keys[1:]]
        if keys and animal.name:
            decided.append(Decided("named", keys[0], f"{animal.name}-{keys[0]}"))
    return decided


def _kept_for_people(verdicts: Verdicts, keys: set[str], matches: Mapping[str, Match]) -> dict[str, Match]:
    """Individuals for what people placed or named, where the matcher has no picture or is no longer sure."""
    kept: dict[str, Match] = {}
    # One that a person has since put in another species is on its own there, and proves nothing.
    placed = (one.keys for one in verdicts.animals if one.name or len(keys.intersection(one.keys)) > 1)
    for members in (*placed, *([key] for key, _ in verdicts.details)):
        found = {key: kept.get(key) or matches.get(key, UNSORTED) for key in members if key in keys}
        group = next((match.individual for match in found.values() if match.individual), None)
        for key, match in found.items():
            if not match.individual:
                decision: Verdict = "known" if group else "new"
                group = group or key
                kept[key] = replace(match, decision=decision, individual=group, probability=1.0, reason=None)
    return kept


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


def _lasting_ids(
    store: StationStore, sightings: Sequence[Live], groups: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The id of each of the matcher's individuals, and the id that each vanished one was merged into."""
    # A sighting that a re-run replaced hands its id on to the one in the same photo.
    replaced = store.sql(
        "SELECT media, individual FROM sightings WHERE NOT live AND NOT partial AND individual > ''"
    )
    in_photo = dict(map(tuple, replaced))
    before = {
        one.key: one.individual or (None if one.record.partial else in_photo.get(one.record.views[0].media))
        for one in sightings
        if one.key in groups
    }
    with ExitStack() as writing:

        def mint() -> str:
            if not store.db.conn.in_transaction:  # no sooner, since reviewers wait while it is open
                writing.enter_context(store.transaction())
            return mint_individual(store)

        return carry_ids(groups, before, mint)


def _match_columns(match: Match, ids: Mapping[str, str]) -> tuple[Any, ...]:
    evidence = {
        "candidates": [
            [ids[c.individual], c.probability, c.via] for c in match.candidates if c.individual in ids
        ],
        "probability_new": match.probability_new,
        "prior_odds_new": match.prior_odds_new,
        "reason": match.reason,
    }
    individual = ids.get(match.individual or "")
    return (
        individual,
        match.decision,
        float(match.probability),
        match.flank,
        json.dumps(evidence, default=float),
    )


def _write_changed(
    store: StationStore,
    table: str,
    key: str,
    columns: str,
    rows: Mapping[str, tuple[Any, ...]],
    decided_to: int,
) -> None:
    """In short transactions, so that neither ingest nor a reviewer waits long for the store."""
    changed = [
        (*rows[row[0]], row[0])
        for row in store.sql(f"SELECT {key}, {columns} FROM {table}")
        if row[0] in rows and rows[row[0]] != row[1:]
    ]
    values = ", ".join("?" for _ in columns.split(","))
    query = f"UPDATE {table} SET ({columns}) = ({values}) WHERE {key} = ? AND touched <= {decided_to:d}"
    for start in range(0, len(changed), ROWS_PER_COMMIT):
        with store.transaction():
            store.db.conn.executemany(query, changed[start : start + ROWS_PER_COMMIT])
