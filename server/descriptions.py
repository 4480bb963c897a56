"""The matcher's descriptions of the crops. Crops are kept, so another embedder can describe them again."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.core.photos import decode_jpeg
from fieldstation.core.progress import progress
from fieldstation.models.identify.describe import Describer, Description
from fieldstation.models.identify.observation import CROPS_POOLED
from fieldstation.server.store import StationStore


def save_descriptions(store: StationStore, sighting: str, descriptions: Sequence[Description]) -> None:
    with store.transaction():
        store.sql("DELETE FROM descriptions WHERE sighting = ?", sighting)
        for view, one in enumerate(descriptions):
            row = (sighting, view, one.space, one.embedding.astype(np.float32).tobytes(), one.to_bytes())
            store.sql("INSERT INTO descriptions VALUES (?, ?, ?, ?, ?)", *row)


def describe_new_crops(store: StationStore, describer: Describer, stopped: Callable[[], bool]) -> None:
    """Describe each sighting whose crops have arrived, unless that was done in this embedding space."""
    if store.note("space") != describer.space:
        with store.transaction():
            store.sql("DELETE FROM descriptions WHERE space != ?", describer.space)
            store.sql("DELETE FROM comparisons")
            store.set_note("space", describer.space)
    waiting = store.sql(
        "SELECT sightings.key FROM sightings JOIN entries ON id = entry WHERE live AND parts "
        "AND NOT EXISTS (SELECT 1 FROM descriptions WHERE sighting = sightings.key AND space = ?)",
        describer.space,
    ).fetchall()
    for (key,) in progress(waiting, "Describing crops"):
        if stopped():
            return
        try:
            described = [describer.describe(decode_jpeg(crop)) for crop in store.crops(key)[:CROPS_POOLED]]
        except InputError:
            continue  # it stays unsure, like a sighting with no crop
        if described:
            save_descriptions(store, key, described)


def load_descriptions(store: StationStore, sighting: str) -> tuple[Description, ...]:
    rows = store.sql("SELECT description FROM descriptions WHERE sighting = ? ORDER BY view", sighting)
    return tuple(Description.from_bytes(row[0]) for row in rows)


def best_embeddings(store: StationStore) -> dict[str, NDArray[np.float32]]:
    rows = store.sql("SELECT sighting, embedding FROM descriptions WHERE view = 0")
    return {key: np.frombuffer(embedding, np.float32) for key, embedding in rows}
