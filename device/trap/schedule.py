"""The hours in which a camera works, by the clock or by the sun."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta

from astral import Observer, sun

from fieldstation.device.trap.settings import Hours


def is_on_duty(
    now: datetime, hours: Sequence[Hours], latitude: float | None, longitude: float | None
) -> bool:
    """`now` is in the local zone. Hours may run past midnight.

    On a polar day or night with no such sunrise or dusk, the camera works: a photo too many loses nothing.
    """
    if not hours:
        return True
    try:
        periods = [[_time_of(end, now, latitude, longitude) for end in (one.start, one.end)] for one in hours]
    except ValueError:
        return True
    at = now.time()
    return any(start <= at < end if start < end else not end <= at < start for start, end in periods)


def _time_of(moment: time | str, now: datetime, latitude: float | None, longitude: float | None) -> time:
    if isinstance(moment, time):
        return moment.replace(tzinfo=None)
    event, minutes = re.split(r"(?=[-+])|$", moment, maxsplit=1)
    happens = getattr(sun, event)(Observer(latitude or 0, longitude or 0), now.date(), tzinfo=now.tzinfo)
    return (happens + timedelta(minutes=int(minutes or 0))).time()
