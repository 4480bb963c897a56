"""The server with all that runs beside ingest."""

import threading

from fieldstation.server.daemon import run_server, standard_jobs
from fieldstation.server.settings import ServerSettings


def serve(settings: ServerSettings, stop: threading.Event) -> None:
    """Run a station until `stop` is set."""
    run_server(settings, stop, standard_jobs(settings))
