"""What takes a pass over all sightings, worked out after each refresh and kept for pages to read."""

import json
from dataclasses import asdict
from typing import Any

from fieldstation.server.catalogue import surveys_of
from fieldstation.server.effort import efforts, places_of
from fieldstation.server.placing import ROWS_PER_COMMIT
from fieldstation.server.report.summary import STANDING_FAILURES
from fieldstation.server.store import StationStore

# A match that the matcher has settled is shown to a person only if it may move the estimate this much.
LEAST_SHIFT = 0.05


def read_digest(store: StationStore, name: str) -> Any:
    """`station`, or `estimate/ID` or `charts/ID` of a species; None until it has been worked out."""
    return json.loads(store.value("SELECT body FROM digests WHERE name = ?", name) or "null")


def is_digested(store: StationStore) -> bool:
    return store.note("digested_at") == store.changes


def keep_digests(store: StationStore) -> None:
    """Bring the estimates, their charts, the review queue's order and the places' totals up to date."""
    drawn_at = store.note("drawn_at", 0)
    if store.note("digested_at") == drawn_at:
        return
    # Here, so that reading a digest loads no statistics.
    from fieldstation.server.analysis import charts, summary
    from fieldstation.server.population import plots
    from fieldstation.server.population.default import estimate_survey

    digests = {"station": station_totals(store)}
    shifts: dict[str, float] = {}
    for species, survey in surveys_of(store).items():
        estimate = estimate_survey(survey)
        shifts |= {
            item.sighting: round(item.shift, 3) for item in estimate.review if item.shift >= LEAST_SHIFT
        }
        figures = {name: value for name, value in asdict(estimate).items() if name != "review"}
        digests[f"estimate/{species}"] = {**figures, "summary": asdict(summary.summarise(survey))}
        digests[f"charts/{species}"] = {
            "Estimates by model": plots.models_chart(estimate),
            "Animals found": charts.discovery_curve(survey),
            "How often each was seen": plots.frequencies_chart(survey),
            "Daily activity": charts.activity_chart(survey),
        }
    _write_shifts(store, shifts)
    with store.transaction():
        store.sql("DELETE FROM digests")
        for name, body in digests.items():
            store.sql("INSERT INTO digests VALUES (?, ?)", name, json.dumps(body, default=_plain))
        store.set_note("digested_at", drawn_at)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def station_totals(store: StationStore) -> dict[str, Any]:
    seen = dict(store.sql("SELECT place, count(*) FROM sightings WHERE live GROUP BY 1"))
    found = efforts(store)
    watched = {place.name: place for place in places_of(found)}
    places = {
        one.deployment.place: watched.get(one.deployment.place, one.deployment)
        for one in sorted(found, key=lambda one: one.deployment.place)
    }
    return {
        "files": store.value("SELECT count(*) FROM media WHERE failure IS NULL"),
        "failed": store.value(f"SELECT count(*) {STANDING_FAILURES}"),
        "places": [
            {"name": name, "latitude": at.latitude, "longitude": at.longitude, "sightings": seen.get(name, 0)}
            for name, at in places.items()
        ],
    }


def _write_shifts(store: StationStore, shifts: dict[str, float]) -> None:
    before = dict(store.sql("SELECT key, shift FROM sightings WHERE shift > 0"))
    changed = [(shifts.get(key, 0), key) for key in before | shifts if before.get(key) != shifts.get(key)]
    for start in range(0, len(changed), ROWS_PER_COMMIT):
        with store.transaction():
            rows = changed[start : start + ROWS_PER_COMMIT]
            store.db.conn.executemany("UPDATE sightings SET shift = ? WHERE key = ?", rows)
