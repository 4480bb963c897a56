"""The server daemon: ingest on the calling thread, and the slower jobs beside it."""

import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from fieldstation.core.errors import InputError
from fieldstation.core.mqtt import BrokerSettings
from fieldstation.core.progress import notice
from fieldstation.core.service import Watchdog, give_way, tell_systemd
from fieldstation.server import alerts, catalogue
from fieldstation.server.broker import embedded_broker
from fieldstation.server.enrolment import server_credentials
from fieldstation.server.gallery_orders import publish_gallery
from fieldstation.server.gateway import Gateway
from fieldstation.server.settings import ServerSettings
from fieldstation.server.store import StationStore

if TYPE_CHECKING:
    from fieldstation.models.identify.describe import Describer

USUAL_MQTT_PORT = 1883
JOB_PAUSE_S = 1.0
JOB_RETRY_S = 30.0
ALERTS_EVERY_S = 10.0

# Called again and again on a thread of its own; it returns quickly when there is nothing to do.
Job = Callable[[StationStore, threading.Event], object]


@contextmanager
def sole_server(store: StationStore) -> Iterator[None]:
    try:
        lock = FileLock(store.folder / "server.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"{store.folder}: a server is running on this station. Stop it first.") from None
    with lock:
        yield


def run_server(
    settings: ServerSettings,
    stop: threading.Event,
    jobs: Sequence[Job] | None = None,
    on_ready: Callable[[BrokerSettings], object] = lambda _: None,
) -> None:
    """Take in devices' records until `stop` is set. `jobs` default to `standard_jobs`."""
    store, watchdog = StationStore(settings.station), Watchdog()
    with sole_server(store), ExitStack() as running:
        if settings.embedder:
            catalogue.choose_embedder(store, settings.embedder)
        broker = settings.broker or server_credentials(store.folder)
        broker = broker or running.enter_context(embedded_broker(_embedded_port(settings)))
        gateway = Gateway(store, broker)
        gateway.start()
        running.callback(gateway.stop)
        for job in standard_jobs(settings) if jobs is None else jobs:
            thread = threading.Thread(target=_repeat, args=(job, store, stop), daemon=True)
            thread.start()
            running.callback(thread.join, 5)
        running.callback(stop.set)
        tell_systemd("READY=1")
        on_ready(broker)
        fault = gateway.link.fault
        while not stop.is_set():
            gateway.turn()
            watchdog.feed()
            if gateway.link.fault != fault:
                fault = gateway.link.fault
                notice(f"Broker {broker.host}:{broker.port}: {fault or 'connected'}.")
        tell_systemd("STOPPING=1")
    store.close()


def _embedded_port(settings: ServerSettings) -> int:
    if settings.mqtt_port is not None:
        return settings.mqtt_port
    try:
        socket.create_server(("127.0.0.1", USUAL_MQTT_PORT)).close()
    except OSError:
        notice(f"Port {USUAL_MQTT_PORT} is taken, so the embedded broker uses another.")
        return 0
    return USUAL_MQTT_PORT


def standard_jobs(settings: ServerSettings) -> list[Job]:
    """Keeping the catalogue and the devices' galleries current, and sending alerts."""

    @lru_cache(1)
    def describer(store: StationStore, chosen: str | None) -> "Describer":
        return catalogue.station_describer(store)

    def keep_catalogue(store: StationStore, stop: threading.Event) -> None:
        give_way()
        while not (stop.is_set() or catalogue.is_current(store)):
            drew = catalogue.draw_round(store, partial(describer, store, store.note("embedder")), stop.is_set)
            if not drew:
                break
            _publish(store)
        _publish(store)  # also what `run` or a job drew

    def alert(store: StationStore, stop: threading.Event) -> None:
        if settings.alerts:
            alerts.raise_alerts(store, settings.alerts)
            alerts.send_alerts(store, settings.alerts)
        stop.wait(ALERTS_EVERY_S)

    return [keep_catalogue, alert]


def _publish(store: StationStore) -> None:
    if store.note("published_at") != (rounds := store.note("rounds")):
        publish_gallery(store)
        store.set_note("published_at", rounds)


def _repeat(job: Job, store: StationStore, stop: threading.Event) -> None:
    """A job that fails is tried again, and never takes ingest down with it."""
    while not stop.is_set():
        try:
            job(store, stop)
        except Exception as error:
            cause = error if isinstance(error, InputError | OSError | sqlite3.Error) else repr(error)
            notice(f"{getattr(job, '__name__', 'A job')} failed, and will be tried again: {cause}")
            stop.wait(JOB_RETRY_S)
        else:
            stop.wait(JOB_PAUSE_S)
    store.close()
