"""Being a daemon: stopping on a signal, and telling systemd that the work loop is alive."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

_NICENESS = 10


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, as the handler may have interrupted code that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def tell_systemd(state: str) -> None:
    """Does nothing unless systemd started us."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    """Feed it from the work loop itself: a timer would go on while the work hung."""

    def __init__(self) -> None:
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._period_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 * ours
        self._fed_at = -float("inf")

    def feed(self) -> None:
        if self._period_s and time.monotonic() - self._fed_at > self._period_s / 4:
            self._fed_at = time.monotonic()
            tell_systemd("WATCHDOG=1")


def give_way() -> None:
    """Let ingest and pages go before this process. Call it before any thread is started that works."""
    if sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, 0, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))


def when_parent_ends(then: Callable[[], object]) -> None:
    """Our input is a pipe from the parent, which closes when it stops us, and also when it is killed."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        then()

    threading.Thread(target=wait, daemon=True).start()
