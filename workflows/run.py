"""The whole job on one machine: from cards to a report."""

from pathlib import Path

from filelock import FileLock

from fieldstation.device.store import DeviceStore
from fieldstation.device.trap.card import Card
from fieldstation.device.trap.pipeline import Described, TrapPipeline
from fieldstation.device.trap.settings import CardSettings
from fieldstation.server.catalogue import choose_embedder, refresh_catalogue
from fieldstation.server.descriptions import save_descriptions
from fieldstation.server.ingest import sighting_key
from fieldstation.server.report.page import write_report
from fieldstation.server.report.summary import Summary
from fieldstation.server.store import StationStore
from fieldstation.workflows.carry import carry
from fieldstation.workflows.detect import find_card_media

LOCAL_DEVICE = "local"


def run(media: Path | str, out: Path | str, settings: CardSettings | None = None) -> Summary:
    """Find and identify the animals in `media`, add them to the station `out`, and write its report.html.

    The media are only read. A stopped run resumes, and files that the station has are not counted again.
    The summary is of the whole station.
    """
    media, out, settings = Path(media), Path(out), settings or CardSettings()
    card, paths = Card(media, settings), find_card_media(media)
    station = StationStore(out)
    if settings.embedder:
        choose_embedder(station, settings.embedder)
    elif chosen := station.note("embedder"):
        settings = settings.model_copy(update={"embedder": Path(chosen)})
    device = DeviceStore(out / LOCAL_DEVICE)

    def share_descriptions(sighting: Described) -> None:
        save_descriptions(station, sighting_key(LOCAL_DEVICE, sighting.key), sighting.descriptions)

    with FileLock(device.folder / "device.lock"):
        pipeline = TrapPipeline(device, settings, share_descriptions)
        shots = pipeline.index(card, paths)
        pipeline.announce(card.unmet_cameras() | card.cameras)
        station.set_note("copies", len(paths) - len(shots))
        for _ in pipeline.process(shots):
            pass
        carry(device, station, LOCAL_DEVICE)
    refresh_catalogue(station, lambda: pipeline.models.describer)
    return write_report(station)
