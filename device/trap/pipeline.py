"""From files to records. Each encounter commits whole, so a stopped run resumes and a repeat adds nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from fieldstation.core.errors import InputError
from fieldstation.core.files import file_hash, short_hash
from fieldstation.core.formats.camera_clock import read_clock
from fieldstation.core.photos import decode_jpeg
from fieldstation.core.progress import progress
from fieldstation.core.records import Camera, Deployment, Found, Media, Sighting, View
from fieldstation.device.store import THIS_VERSION, DeviceStore, file_version
from fieldstation.device.trap.card import Card, Shot, encounters_of
from fieldstation.device.trap.gallery import LocalGallery
from fieldstation.device.trap.linking import Animal, Linker, crop_jpeg, shows_people
from fieldstation.device.trap.models import TrapModels
from fieldstation.device.trap.scan import Look, rounded
from fieldstation.device.trap.settings import CardSettings
from fieldstation.models.identify.describe import Description
from fieldstation.models.identify.observation import Observation

MAX_FOUND_IN_FILE = 2000
FILES_PER_COMMIT = 200


@dataclass(frozen=True)
class Described:
    """A sighting before it is matched."""

    key: str
    record: Sighting
    crops: list[bytes]
    descriptions: tuple[Description, ...]


class TrapPipeline:
    """`on_described` is given each sighting once it is stored."""

    def __init__(
        self,
        store: DeviceStore,
        settings: CardSettings,
        on_described: Callable[[Described], None] = lambda _: None,
    ) -> None:
        self.store, self.settings, self._on_described = store, settings, on_described
        self.models = TrapModels(settings)
        self._made_by = (self.models.detector_bundle.hash, self.models.settings_hash)
        self._gallery = LocalGallery(store, self.models)

    def forget_gallery(self) -> None:
        """Call when the stored gallery was changed from outside."""
        self._gallery.reload()

    def index(self, card: Card, paths: Sequence[Path], beat: Callable[[], None] = lambda: None) -> list[Shot]:
        """Each file with its key, camera and time. A second copy of a file is left out."""
        shots: dict[str, Shot] = {}
        for start in progress(range(0, len(paths), FILES_PER_COMMIT), "Reading the card"):
            fresh: list[tuple[object, ...]] = []
            for path in paths[start : start + FILES_PER_COMMIT]:
                key, clock = self._key_and_clock(path, fresh)
                shot = card.shot(path, clock, key)
                shots.setdefault(key or shot.name, shot)
                beat()
            with self.store.transaction():  # only now, as a slow card would hold the lock for long
                self.store.db.conn.executemany(
                    "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, 0)", fresh
                )
        return list(shots.values())

    def _key_and_clock(self, path: Path, fresh: list[tuple[object, ...]]) -> tuple[str, str | None]:
        """No key for a file with no content to be known by. One that had to be read is added to `fresh`."""
        try:
            status = path.stat()
            seen = file_version(path, status)
            if known := self.store.sql(
                f"SELECT hash, clock FROM files WHERE {THIS_VERSION}", *seen
            ).fetchone():
                return known["hash"], known["clock"]
            key, clock = file_hash(path) if status.st_size else "", read_clock(path)
        except (OSError, InputError):
            return "", None
        fresh.append((*seen, key, clock))
        return key, clock

    def announce(self, cameras: dict[str, list[Deployment]]) -> None:
        """Tell the server where cameras stood. Saying nothing of a camera never erases what it knew."""
        with self.store.transaction():
            for name, deployments in cameras.items():
                if deployments:
                    self.store.put(name, Camera(deployments=deployments))

    def process(self, shots: Iterable[Shot], beat: Callable[[], None] = lambda: None) -> Iterator[int]:
        """Work through what is new among `shots`, yielding the number of files as each encounter commits."""
        encounters = list(encounters_of(filter(self._is_new, shots), self.settings.encounter_gap_s))
        if not encounters:
            return
        self.models.load()
        for encounter, looks in progress(self.models.scanner.scan(encounters), "Encounters", len(encounters)):
            self._record(encounter, looks, beat)
            yield len(encounter)

    def _is_new(self, shot: Shot) -> bool:
        """A file that failed is tried again: the cause may have been the card reader."""
        if not (body := self.store.body(Media.kind, shot.key)):
            return True
        old = Media.model_validate_json(body)
        then = (old.model, old.settings, old.camera, old.taken)
        return then != (*self._made_by, shot.camera, shot.taken)

    def _record(self, shots: Sequence[Shot], looks: Iterator[Look], beat: Callable[[], None]) -> None:
        key = short_hash(*self._made_by, *((shot.key, shot.camera, shot.taken) for shot in shots))
        linker = Linker(
            self.models.scanner.detector, self.models.describer.embedder, self.settings.encounter_gap_s
        )
        media = dict(
            self._media(key, shot, frames, linker, beat)
            for shot, frames in groupby(looks, lambda one: one.shot)
        )
        sightings = [self._described(key, number, animal) for number, animal in linker.animals.items()]
        if sightings:
            self._gallery.load(beat)  # before the write lock is taken: it may have crops to describe
        try:
            with self.store.transaction():
                for media_key, record in media.items():
                    self.store.put(media_key, record)
                for sighting in sightings:
                    if sighting.record.views[0].media in media:  # not from a video that then failed
                        self.store.put(sighting.key, self._matched(sighting), b"".join(sighting.crops))
        except BaseException:
            self._gallery.reload()
            raise
        for sighting in sightings:
            self._on_described(sighting)

    def _media(
        self, encounter: str, shot: Shot, frames: Iterator[Look], linker: Linker, beat: Callable[[], None]
    ) -> tuple[str, Media]:
        record = Media(
            camera=shot.camera,
            path=shot.name,
            encounter=encounter,
            clock=shot.clock,
            taken=shot.taken,
            stamp=shot.stamp,
        )
        found: list[Found] = []
        people = False
        for look in frames:
            beat()
            if look.failure:
                failed = {"failure": look.failure, "encounter": "failed"}
                return short_hash(shot.camera, shot.name), record.model_copy(update=failed)
            linker.add(look)
            found += look.detections()
            people |= shows_people(look, self.models.scanner.detector)
        return shot.key, record.model_copy(
            update={
                "width": look.width,
                "height": look.height,
                "frame_rate": look.frame_rate,
                "found": sorted(found, key=lambda one: -one.score)[:MAX_FOUND_IN_FILE],
                "people": people,
                "model": self._made_by[0],
                "settings": self._made_by[1],
            }
        )

    def _described(self, encounter: str, number: int, animal: Animal) -> Described:
        first = animal.best[0]
        glimpses = [
            one for one in animal.best if (one.private, one.partial) == (first.private, first.partial)
        ]
        crops = [] if first.private else [crop_jpeg(glimpse) for glimpse in glimpses]
        views = [
            View(
                media=glimpse.shot.key,
                frame=glimpse.frame,
                box=rounded(glimpse.box),
                score=round(glimpse.score, 3),
                crop_bytes=len(crops[index]) if crops else 0,
            )
            for index, glimpse in enumerate(glimpses)
        ]
        # From the JPEG, so that the server would describe it in just the same way.
        descriptions = tuple(self.models.describer.describe(decode_jpeg(crop)) for crop in crops)
        record = Sighting(
            encounter=encounter,
            views=views,
            label=animal.labels.most_common(1)[0][0],
            species=self.models.species(descriptions),
            partial=first.partial,
            beside=[short_hash(encounter, other) for other in sorted(animal.beside)],
            after_s=round(first.after_s, 2),
        )
        return Described(short_hash(encounter, number), record, crops, descriptions)

    def _matched(self, sighting: Described) -> Sighting:
        record = sighting.record
        if not sighting.crops:
            return record
        observation = Observation(
            sighting.key,
            sighting.descriptions,
            encounter=record.encounter,
            apart_from=frozenset(record.beside),
            partial=record.partial,
        )
        match, name = self._gallery.match(observation, sighting.crops[0])
        probability = round(min(match.probability, 1.0), 3)
        return record.model_copy(
            update={"decision": match.decision, "individual": name, "probability": probability}
        )
