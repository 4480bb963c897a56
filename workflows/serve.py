"""The server with all that runs beside ingest."""

import threading

from fieldstation.server.daemon import run_server, standard_jobs
from fieldstation.server.geo.job import map_flights
from fieldstation.server.settings import ServerSettings
from fieldstation.server.store import StationStore

_MAPS_EVERY_S = 5.0


def serve(settings: ServerSettings, stop: threading.Event) -> None:
    """Run a station until `stop` is set."""
    run_server(settings, stop, [*standard_jobs(settings), _map_flights])


def _map_flights(store: StationStore, stop: threading.Event) -> None:
    map_flights(store, stop)
    stop.wait(_MAPS_EVERY_S)
