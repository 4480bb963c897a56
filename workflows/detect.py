"""Boxes for a folder of photos and videos."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from fieldstation.core.errors import InputError
from fieldstation.core.formats.camera_clock import read_clock
from fieldstation.core.formats.megadetector import failed_entry, image_entry, write_megadetector
from fieldstation.core.photos import find_media, is_media
from fieldstation.core.progress import notice, progress
from fieldstation.core.records import Found
from fieldstation.device.trap.card import Card, encounters_of
from fieldstation.device.trap.scan import Look, Scanner
from fieldstation.device.trap.settings import CardSettings
from fieldstation.models.defaults import default_detector


@dataclass
class DetectCounts:
    media: int = 0
    failed: int = 0
    with_animals: int = 0


def find_card_media(media: Path) -> list[Path]:
    if not (paths := find_media(media)):
        raise InputError(f"{media}: there are no photos or videos in this folder.")
    return paths


def detect(
    media: Path | str, out: Path | str, model: Path | str | None = None, threads: int | None = None
) -> DetectCounts:
    """Write the animals, people and vehicles in `media` to `out`, as MegaDetector batch JSON.

    A file that cannot be read is listed with its cause. `model` is a detector bundle.
    """
    media, out, settings = Path(media), Path(out), CardSettings()
    if is_media(out.name) or out.is_dir():
        raise InputError(f"{out}: the results need a file of their own, such as detections.json.")
    card, paths = Card(media, settings), find_card_media(media)
    scanner = Scanner(default_detector(Path(model) if model else None), threads)
    threshold, counts = scanner.detector.threshold, DetectCounts(media=len(paths))
    encounters = encounters_of(
        (card.shot(path, read_clock(path)) for path in paths), settings.encounter_gap_s
    )

    def entry(name: str, looks: Iterator[Look]) -> dict[str, Any]:
        found: list[Found] = []
        frames = []
        for look in looks:
            if look.failure:
                counts.failed += 1
                notice(f"{name}: {look.failure}")
                return failed_entry(name, look.failure)
            found += look.detections()
            frames.append(look.frame)
        counts.with_animals += any(one.category == "animal" and one.score >= threshold for one in found)
        return image_entry(name, found, look.frame_rate, frames)

    looks = (look for _, frames in scanner.scan(encounters) for look in frames)
    entries = (entry(name, frames) for name, frames in groupby(looks, lambda look: look.shot.name))
    bundle = scanner.detector.bundle
    source = f"{bundle.manifest.source} ({bundle.hash})"
    write_megadetector(out, progress(entries, "Detecting", len(paths)), source, threshold)
    return counts
