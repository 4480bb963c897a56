"""Telling devices what the catalogue has settled, so that they all know each animal by one name."""

import json
from collections import Counter, defaultdict

from fieldstation.server.orders import EVERY_DEVICE, give_order
from fieldstation.server.store import StationStore

PHOTOS_FOR_EACH_FLANK = 2


def publish_gallery(store: StationStore) -> None:
    """Queue only what has changed since the last time."""
    given = {
        (kind, key, device): json.loads(body)
        for kind, key, device, body in store.sql(
            "SELECT kind, key, device, body FROM orders WHERE kind IN ('gallery', 'merge')"
        )
    }
    merges, wanted = _merges(store), _exemplars(store)
    with store.transaction():
        for (device, name), into in merges.items():
            if given.get(("merge", name, device)) != {"into": into}:
                give_order(store, "merge", name, {"into": into}, device=device)
        for key in wanted.keys() | {key for kind, key, _ in given if kind == "gallery"}:
            body = {"individual": wanted.get(key)}
            if given.get(("gallery", key, EVERY_DEVICE)) != body:
                give_order(store, "gallery", key, body, store.crops(key)[0] if key in wanted else None)


def _exemplars(store: StationStore) -> dict[str, str]:
    """The earliest sightings, not the best, since each change of choice costs every device a download."""
    rows = store.sql(
        "SELECT key, individual FROM (SELECT key, individual, row_number() OVER "
        "(PARTITION BY individual, flank ORDER BY entry) AS rank FROM sightings "
        "WHERE live AND individual IS NOT NULL AND NOT partial) WHERE rank <= ?",
        PHOTOS_FOR_EACH_FLANK,
    )
    return dict(map(tuple, rows))


def _merges(store: StationStore) -> dict[tuple[str, str], str]:
    """Names that gave way: the catalogue's own, and those that a device made up while it was alone."""
    rows = store.sql("SELECT id, merged_into FROM individuals WHERE merged_into IS NOT NULL")
    merges = {(EVERY_DEVICE, old): new for old, new in rows}
    votes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for device, name, individual in store.sql(
        "SELECT device, json_extract(body, '$.individual') AS name, individual FROM sightings "
        "JOIN entries ON id = entry WHERE live AND individual IS NOT NULL AND name GLOB 'local-*' "
        "ORDER BY entry"
    ):
        votes[device, name][individual] += 1
    return merges | {name: counts.most_common(1)[0][0] for name, counts in votes.items()}
