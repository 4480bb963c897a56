"""What people decided: a log that only grows, and that outranks the machine.

A decision about a sighting is tied to media, frame and box, so it finds the animal again after a re-run.
"""

import getpass
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fieldstation.core.errors import InputError
from fieldstation.core.records import Box, Sighting
from fieldstation.server.store import StationStore

SAME_BOX_IOU = 0.5

# Of a sighting; `same`, `move` and `different` take a second one (see `verdicts`). `group_name` names the
# species group, and `details` the individual, that the sighting belongs to.
SightingKind = Literal["same", "move", "different", "new", "not_animal", "species", "group_name", "details"]
# Of a deployment or camera by name, or of an earlier decision by number.
NamedKind = Literal["clock", "deployments", "undo"]


@dataclass(frozen=True)
class Decision:
    """`subject` and `other` are the keys of today's sightings, or a name."""

    id: int
    kind: str
    subject: str
    other: str | None
    value: Any


def decide(
    store: StationStore,
    kind: SightingKind,
    sighting: str,
    other: str | None = None,
    value: Any = None,
    who: str | None = None,
) -> int:
    """Log a decision about one or two sightings, and return its number. `refresh_catalogue` applies it."""
    anchors = [json.dumps(_anchor(store, key)) if key else None for key in (sighting, other)]
    return _log(store, who, kind, anchors[0], anchors[1], value)


def decide_by_name(
    store: StationStore, kind: NamedKind, name: str, value: Any, who: str | None = None
) -> int:
    with store.transaction():
        about = (kind, name)
        if kind == "undo":
            about = store.sql("SELECT kind, subject FROM decisions WHERE id = ?", name).fetchone() or about
        if about[0] == "undo":
            raise InputError(f"There is no decision {name} to undo.")
        if about[0] == "clock":
            store.sql("UPDATE media SET placed = 0")
        elif about[0] == "deployments":
            store.sql("UPDATE media SET placed = 0 WHERE device = ? AND camera = ?", *about[1].split("/", 1))
        return _log(store, who, kind, name, None, value)


def _log(
    store: StationStore, who: str | None, kind: str, subject: str | None, other: str | None, value: Any
) -> int:
    row = (time.time(), who or getpass.getuser(), kind, subject, other, json.dumps(value))
    with store.transaction():
        store.mark_changed()
        query = "INSERT INTO decisions (at, who, kind, subject, other, value) VALUES (?, ?, ?, ?, ?, ?)"
        return store.sql(query, *row).lastrowid or 0


def newest_decision(store: StationStore) -> int:
    return store.value("SELECT max(id) FROM decisions") or 0


def _anchor(store: StationStore, key: str) -> dict[str, Any]:
    record = store.sighting(key)
    views = [[view.media, view.frame, view.box] for view in record.views]
    return {"views": views, "alone": not record.beside}


def _standing(store: StationStore, kinds: Sequence[str]) -> list[Any]:
    return store.sql(
        "SELECT * FROM decisions WHERE kind IN (SELECT value FROM json_each(?)) "
        "AND CAST(id AS TEXT) NOT IN (SELECT subject FROM decisions WHERE kind = 'undo') ORDER BY id",
        json.dumps(kinds),
    ).fetchall()


def latest_by_name(store: StationStore, kind: NamedKind) -> dict[str, Any]:
    return {row["subject"]: json.loads(row["value"]) for row in _standing(store, [kind])}


def about_sightings(store: StationStore, *kinds: SightingKind) -> list[Decision]:
    """Standing decisions, oldest first. One whose animal today's detector does not find lies dormant."""
    decisions = []
    for row in _standing(store, kinds):
        subject, other = (
            anchor and _find(store, json.loads(anchor)) for anchor in (row["subject"], row["other"])
        )
        if subject and (other or not row["other"]):
            decisions.append(Decision(row["id"], row["kind"], subject, other, json.loads(row["value"])))
    return decisions


def _find(store: StationStore, anchor: dict[str, Any]) -> str | None:
    rows = store.sql(
        "SELECT sightings.key, body FROM media JOIN sightings USING (encounter, device) "
        "JOIN entries ON entries.id = sightings.entry WHERE media.key = ?",
        anchor["views"][0][0],
    )
    records = {key: Sighting.model_validate_json(body) for key, body in rows}
    overlaps = [
        (_iou(box, view.box), key)
        for key, record in records.items()
        for view in record.views
        for media, frame, box in anchor["views"]
        if (view.media, view.frame) == (media, frame)
    ]
    if overlaps:
        overlap, key = max(overlaps)
        return key if overlap >= SAME_BOX_IOU else None
    # Another model may prefer other frames of the burst. With one animal in it, there is no doubt.
    return next(iter(records)) if anchor["alone"] and len(records) == 1 else None


def _iou(one: Box, other: Box) -> float:
    width = max(0.0, min(one[2], other[2]) - max(one[0], other[0]))
    shared = width * max(0.0, min(one[3], other[3]) - max(one[1], other[1]))
    return shared / max(sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared, 1e-12)
