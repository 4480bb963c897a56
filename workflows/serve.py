"""The server with all that runs beside ingest."""

import threading
import time
from collections.abc import Callable, Sequence

from fieldstation.core.progress import notice
from fieldstation.core.service import give_way
from fieldstation.server.daemon import Job, run_server, standard_jobs
from fieldstation.server.digest import keep_digests
from fieldstation.server.geo.job import map_flights
from fieldstation.server.settings import ServerSettings
from fieldstation.server.store import StationStore
from fieldstation.workflows.web_process import WebProcess

_MAPS_EVERY_S = 5.0
_REST_RATIO = 3  # estimates read every sighting, so on a large station they are made less often


def serve(
    settings: ServerSettings,
    stop: threading.Event,
    on_web_ready: Callable[[str], object] = lambda address: notice(f"The web app is at {address}"),
    jobs: Sequence[Job] | None = None,
) -> None:
    """Run a station and its web app until `stop` is set. `jobs` replace matching, estimating and mapping."""
    web = WebProcess(settings, on_web_ready)
    jobs = [*standard_jobs(settings), _estimate, _map_flights] if jobs is None else jobs
    try:
        run_server(settings, stop, [*jobs, web.keep_running])
    finally:
        web.stop()
    if web.refusal:
        raise web.refusal


def _estimate(store: StationStore, stop: threading.Event) -> None:
    give_way()
    began = time.monotonic()
    keep_digests(store, stop.is_set)
    stop.wait(_REST_RATIO * (time.monotonic() - began))


def _map_flights(store: StationStore, stop: threading.Event) -> None:
    map_flights(store, stop)
    stop.wait(_MAPS_EVERY_S)
