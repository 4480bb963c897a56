"""What the rows of `speed.py` are made of. Imports are in functions, so a cell holds only its own."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

WAYS = ["CLI", "Python", "MQTT", "web", "peer"]
FIELDSTATION = Path(sys.executable).with_name("fieldstation")


@dataclass(frozen=True)
class Case:
    """`given` holds the input of this `size`, which was made from the real `data`. `out` starts empty."""

    data: Path
    size: int
    given: Path
    out: Path


@dataclass(frozen=True)
class Said:
    """What a job may return: its own measure of time, and a remark to show beside it."""

    seconds: float
    remark: str = ""


@dataclass(frozen=True)
class Feature:
    """`peer` describes the way of that name. One that is linear in its input needs only the small one."""

    name: str
    unit: str
    sizes: tuple[int, ...]
    make: Callable[[Case], object]
    ways: Mapping[str, Callable[[Case], Iterator[Callable[[], object]]]]
    peer: str = ""
    peer_size: int = 0
    peer_is_linear: bool = False


def nothing(case: Case) -> None:
    pass


def command(*words: object) -> Callable[[], object]:
    return lambda: subprocess.run([FIELDSTATION, *map(str, words)], check=True)


def cli(words: Callable[[Case], list[object]]):
    def way(case: Case):
        yield command(*words(case))

    return way


def forget_descriptions(case: Case) -> None:
    """A cache with the models in it, but none of the crops that were described before."""
    from fieldstation.core.files import cache_folder

    (own := case.out / "cache").mkdir()
    for name in ("bundles", "trials", "compiled"):
        (own / name).symlink_to(cache_folder() / name)
    os.environ["FIELDSTATION_CACHE"] = str(own)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(ready: Callable[[], object], pause_s: float = 0.05) -> None:
    deadline = time.monotonic() + 600
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(pause_s)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*words: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, words))) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def mosquitto(folder: Path) -> Iterator[int]:
    import shutil

    port = free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with running(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", folder / "mosquitto.conf"):
        wait_until(lambda: listens(port))
        yield port


@contextmanager
def server(station: Path, scratch: Path):
    """`fieldstation server`, once it answers. Gives a client of its API, and its Mosquitto's port."""
    import httpx

    with mosquitto(scratch) as mqtt_port:
        port, settings = free_port(), scratch / "server.toml"
        settings.write_text(
            f"station = {json.dumps(str(station))}\nport = {port}\n[broker]\nport = {mqtt_port}\n"
        )
        hooks = {"response": [httpx.Response.raise_for_status]}
        with (
            running(FIELDSTATION, "server", "--config", settings),
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}/api", event_hooks=hooks, timeout=600, trust_env=False
            ) as api,
        ):
            wait_until(lambda: listens(port))
            api.get("/session")
            yield api, mqtt_port


def web_job(api, route: str, **body: object) -> None:
    """Ask for a job, and wait until it is done."""
    job = api.post(route, json=body).json()

    def ended() -> bool:
        job.update(api.get(f"/jobs/{job['id']}").json())
        return job["state"] not in ("waiting", "running")

    wait_until(ended, 0.2)
    assert job["state"] == "done", job


def uploaded(route: str, **body: object):
    """The web's way: upload all of the input, then have the job at `route` done on it."""

    def way(case: Case):
        def job() -> None:
            upload = api.post("/uploads").json()["upload"]
            for path in filter(Path.is_file, sorted(case.given.rglob("*"))):
                api.put(f"/uploads/{upload}/{path.relative_to(case.given)}", content=path.read_bytes())
            web_job(api, route, upload=upload, **body)

        with server(case.out / "station", case.out) as (api, _):
            yield job

    return way
