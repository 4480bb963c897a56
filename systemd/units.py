"""The text of the three systemd units."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from fieldstation.core.errors import InputError

WATCHDOG_S = 300  # trying a new model on a small board takes minutes
# MemoryDenyWriteExecute is left out of the units: OpenVINO compiles its kernels at run time.
_CAMERAS_AND_SERIAL = "SupplementaryGroups=video dialout"


def daemon_unit(role: str, python: Path, config: Path, user: str, folder: Path, cache: Path) -> str:
    """For the device or the server, which write only in `folder`."""
    start = [
        "Type=notify",
        f"ExecStart={_command([python, '-P', '-m', 'fieldstation.cli', role, '--config', config])}",
        f"Environment={_quoted(f'FIELDSTATION_CACHE={cache}')} {_quoted(f'MPLCONFIGDIR={cache}')}",
        f"WatchdogSec={WATCHDOG_S}",
    ]
    return _unit(role, start, user, folder, after="fieldstation-broker.service" if role == "server" else "")


def broker_unit(mosquitto: Path, config: Path, user: str) -> str:
    """Only some builds of Mosquitto can talk to systemd, and clients wait for it by themselves."""
    start = ["Type=exec", f"ExecStart={_command([mosquitto, '-c', config])}", "LimitNOFILE=16384"]
    return _unit("broker", start, user, config.parent)


def _unit(role: str, start: Sequence[str], user: str, writable: Path, after: str = "") -> str:
    return Template(files(__package__).joinpath("unit.service").read_text(encoding="utf-8")).substitute(
        role=role,
        after=after,
        start="\n".join(start),
        user=user,
        writable=_quoted(writable),
        devices=_CAMERAS_AND_SERIAL if role == "device" else "PrivateDevices=yes",
        protect_clock="no" if role == "device" else "yes",  # it would also shut off cameras and serial ports
    )


def _command(words: Sequence[object]) -> str:
    program, *arguments = map(_quoted, words)
    return " ".join([program, *(argument.replace("$", "$$") for argument in arguments)])


def _quoted(word: object) -> str:
    text = str(word)
    if not text.isprintable():
        raise InputError(f"{text!r}: a service cannot use a path with control characters.")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
