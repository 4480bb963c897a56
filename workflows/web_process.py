"""The web app in a process of its own, so that pages never queue behind ingest for the interpreter."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable

from fieldstation.core.errors import InputError
from fieldstation.server.settings import ServerSettings
from fieldstation.server.store import StationStore

_STOP_PATIENCE_S = 10


def module_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"fieldstation.workflows.{module}"]


def when_parent_ends(then: Callable[[], object]) -> None:
    """Our input is a pipe from the parent, which closes when it stops us, and also when it is killed."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        then()

    threading.Thread(target=wait, daemon=True).start()


class WebProcess:
    """`keep_running` is a job of the daemon's: it starts the app, and again if it ever dies.

    If the first start is refused, as for a port that is taken, the daemon is stopped and `refusal` says why.
    """

    def __init__(self, settings: ServerSettings, on_ready: Callable[[str], object]) -> None:
        self._settings, self._on_ready = settings, on_ready
        self._child: subprocess.Popen[str] | None = None
        self._has_run = False
        self.refusal: InputError | None = None

    def keep_running(self, store: StationStore, stop: threading.Event) -> None:
        if self._child is not None and self._child.poll() is None:
            return
        self.stop()
        port, web = json.dumps(self._settings.port), self._settings.web.model_dump_json()
        command = [*module_command("web_app"), str(store.folder.absolute()), port, web]
        # A session of its own, so that Ctrl-C reaches only the parent, which then stops it in good order.
        self._child = child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", start_new_session=True
        )
        assert child.stdout
        with child.stdout:
            answer = child.stdout.readline().strip()
        if answer.startswith(("http://", "https://")):
            self._has_run = True
            self._on_ready(answer)
        elif not stop.is_set():
            error = InputError(answer or "The web app did not start. The lines above say why.")
            if self._has_run:
                raise error
            self.refusal = error
            stop.set()

    def stop(self) -> None:
        if (child := self._child) is not None and child.stdin:
            child.stdin.close()
            try:
                child.wait(_STOP_PATIENCE_S)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
