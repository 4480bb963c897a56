"""Drawing the catalogue from what has arrived, and reading it as surveys."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Row
from typing import TYPE_CHECKING

from filelock import FileLock

from fieldstation.models.bundle import open_bundle
from fieldstation.server.decisions import about_sightings, newest_decision
from fieldstation.server.effort import efforts, places_of
from fieldstation.server.placing import local_time, place_media
from fieldstation.server.population.survey import Candidate, Sighting, Survey
from fieldstation.server.store import StationStore, open_station

if TYPE_CHECKING:
    from fieldstation.models.identify.describe import Describer


def is_current(store: StationStore) -> bool:
    return store.note("drawn_at", 0) == store.changes


def station_describer(store: StationStore, threads: int | None = None) -> "Describer":
    """The matcher's describer, with the embedder that this station was last given."""
    from fieldstation.models.defaults import default_embedder
    from fieldstation.models.identify.describe import Describer

    chosen = store.note("embedder")
    return Describer(default_embedder(chosen and Path(chosen)), threads)


def choose_embedder(store: StationStore, bundle: Path) -> None:
    """From now on the station's crops are described with this bundle; the next refresh re-indexes them."""
    open_bundle(bundle, "embedder")
    store.set_note("embedder", str(bundle.absolute()))
    store.mark_changed()


def refresh_catalogue(
    store: StationStore,
    describer: Callable[[], "Describer"] | None = None,
    stopped: Callable[[], bool] = lambda: False,
) -> None:
    """Place files, sort sightings into species and individuals, and apply people's decisions.

    The result depends on what has arrived, and not on its order. Ingest goes on meanwhile.
    """
    if is_current(store):
        return
    # Here, so that reading a station loads no model code.
    from fieldstation.server.descriptions import describe_new_crops
    from fieldstation.server.individuals import identify_sightings
    from fieldstation.server.live import live_sightings
    from fieldstation.server.species import sort_into_species
    from fieldstation.server.verdicts import standing_verdicts

    with FileLock(store.folder / "catalogue.lock"):
        as_of, decided_to = store.changes, newest_decision(store)
        _apply_not_animal(store)
        if store.value("SELECT 1 FROM sightings JOIN entries ON id = entry WHERE live AND parts"):
            describe_new_crops(store, describer() if describer else station_describer(store), stopped)
        if stopped():
            return
        sightings, verdicts = live_sightings(store), standing_verdicts(store)
        identify_sightings(
            store, sightings, sort_into_species(store, sightings, verdicts), verdicts, decided_to
        )
        store.set_note("drawn_at", as_of)


def _apply_not_animal(store: StationStore) -> None:
    """Place what is new, then take out what people rejected. An undone rejection comes back."""
    rejected = json.dumps([decision.subject for decision in about_sightings(store, "not_animal")])
    of_list = "IN (SELECT value FROM json_each(?))"
    if (before := store.note("rejected", "[]")) != rejected:
        store.sql(
            f"UPDATE media SET placed = 0 WHERE key IN (SELECT media FROM sightings WHERE key {of_list})",
            before,
        )
    place_media(store)
    with store.transaction():
        store.sql(f"UPDATE sightings SET live = 0, individual = NULL WHERE key {of_list}", rejected)
        store.set_note("rejected", rejected)


def load_surveys(station: Path) -> list[Survey]:
    """A survey for each species of a station, most sightings first, after a refresh if one is due."""
    store = open_station(station)
    refresh_catalogue(store)
    return list(surveys_of(store).values())


def surveys_of(store: StationStore) -> dict[str, Survey]:
    """By species id. A sighting with no usable time is in no survey, since it has no occasion."""
    places = places_of(efforts(store))
    watched = {place.name for place in places}
    sightings = defaultdict(list)
    for row in store.sql("SELECT * FROM sightings WHERE live AND time IS NOT NULL ORDER BY time, key"):
        if row["place"] in watched and row["evidence"]:
            sightings[row["species"]].append(_for_survey(row))
    false_new: dict[str, dict[str, float]] = defaultdict(dict)
    for species, individual, risk in store.sql(
        "SELECT species, id, false_new FROM individuals WHERE sightings"
    ):
        false_new[species][individual] = risk
    names = store.sql(
        "SELECT id, name FROM species "
        "ORDER BY (SELECT count(*) FROM sightings WHERE live AND species = species.id) DESC, length(id), id"
    )
    return {key: Survey(name, places, tuple(sightings[key]), false_new[key]) for key, name in names}


def _for_survey(row: Row) -> Sighting:
    evidence = json.loads(row["evidence"])
    return Sighting(
        key=row["key"],
        time=local_time(row["time"], row["utc_offset_s"]),
        place=row["place"],
        encounter=row["event"],
        individual=row["individual"],
        probability=row["probability"],
        candidates=tuple(Candidate(*candidate) for candidate in evidence["candidates"]),
        flank=row["flank"],
        partial=bool(row["partial"]),
        probability_new=evidence["probability_new"],
        prior_odds_new=evidence["prior_odds_new"],
    )
