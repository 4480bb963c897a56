"""A row of the event log."""

from dataclasses import dataclass

from fieldstation.device.rig.settings import UNSURE


@dataclass(frozen=True)
class Event:
    """`kind` is input, release, output, tag, reward, withheld, gap or setup.

    The live answer is what was believed at the time, and never changes. The revised one comes later.
    """

    time_s: float
    kind: str
    name: str
    zone: str = ""
    detail: str = ""
    end_s: float | None = None
    board_s: float | None = None
    live_animal: str = ""
    live_probability: float | None = None
    animal: str = ""
    probability: float | None = None


def verdict(name: str, probability: float, least: float) -> tuple[str, float]:
    return name if probability >= least else UNSURE, round(float(probability), 4)


def label(name: str | None, identity: int) -> str:
    """What an animal is called, also before its name is known."""
    return name or f"unnamed-{identity + 1}"
