"""From a survey to capture histories: occasions in local time, real effort, and one flank."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta

import numpy as np

from fieldstation.core.captures import Histories, Session, Traps
from fieldstation.core.errors import InputError
from fieldstation.server.population.results import NotEstimable
from fieldstation.server.population.survey import Flank, Place, Sighting, Survey

MAX_OCCASIONS = 20_000
# A camera whose only record of an occasion is one instant still worked for a while around it.
LEAST_EFFORT_H = 1.0


@dataclass(frozen=True)
class Occasions:
    """Equal, half-open periods on the local wall clock, from the zoneless `start`."""

    start: datetime
    length: timedelta
    count: int

    @property
    def end(self) -> datetime:
        return self.start + self.count * self.length

    def index(self, seen_at: datetime) -> int:
        """A sighting on a boundary counts once, in the later occasion. May lie outside 0..count."""
        return (seen_at.replace(tzinfo=None) - self.start) // self.length

    def holds(self, seen_at: datetime) -> bool:
        return 0 <= self.index(seen_at) < self.count


def working_spells(place: Place) -> list[tuple[datetime, datetime]]:
    """The place's intervals in order, with overlaps joined."""
    spells: list[tuple[datetime, datetime]] = []
    for start, end in sorted(place.worked):
        if spells and start <= spells[-1][1]:
            spells[-1] = (spells[-1][0], max(end, spells[-1][1]))
        else:
            spells.append((start, end))
    return spells


def trap_days(place: Place) -> float:
    spells = working_spells(place)
    return sum((end.astimezone(UTC) - start.astimezone(UTC)) / timedelta(days=1) for start, end in spells)


def while_working(survey: Survey) -> list[Sighting]:
    """The sightings, in time order, that were made while their camera is on record as working."""
    spells = {place.name: working_spells(place) for place in survey.places}
    return sorted(
        (
            s
            for s in survey.sightings
            if any(start <= s.time <= end for start, end in spells.get(s.place, ()))
        ),
        key=lambda sighting: (sighting.time, sighting.key),
    )


def survey_occasions(survey: Survey, days: float = 1, start_hour: int = 0) -> Occasions:
    """Occasions that cover all the effort. `start_hour=12` keeps each night in one occasion."""
    if not 1 / 1440 <= days <= 3660:
        raise InputError(f"An occasion must last from a minute to 3660 days, not {days} days.")
    if not 0 <= start_hour < 24:
        raise InputError(f"Occasions must start at an hour from 0 to 23, not {start_hour}.")
    edges = [t.replace(tzinfo=None) for place in survey.places for spell in place.worked for t in spell]
    if not edges:
        raise NotEstimable("No camera is on record as working, so there is no effort.")
    shift, length = timedelta(hours=start_hour), timedelta(days=days)
    start = datetime.combine((min(edges) - shift).date(), time()) + shift
    occasions = Occasions(start, length, math.ceil((max(edges) - start) / length))
    count = max([occasions.count, 1, *(occasions.index(s.time) + 1 for s in while_working(survey))])
    if count > MAX_OCCASIONS:
        raise NotEstimable(
            f"The effort runs from {min(edges):%F} to {max(edges):%F}: more than {MAX_OCCASIONS} occasions. "
            "Check the cameras' clocks, or use longer occasions."
        )
    return replace(occasions, count=count)


def effort_hours(survey: Survey, occasions: Occasions) -> np.ndarray:
    """The hours that each place worked in each occasion (places, occasions)."""
    hours = np.zeros((len(survey.places), occasions.count))
    for row, place in zip(hours, survey.places, strict=True):
        for start, end in working_spells(place):
            first = max(occasions.index(start), 0)
            last = min(occasions.index(end.astimezone(start.tzinfo)) + 1, occasions.count)
            edges = [
                (occasions.start + index * occasions.length).replace(tzinfo=start.tzinfo).timestamp()
                for index in range(first, last + 1)
            ]
            if first < last:
                row[first:last] += np.diff(np.clip(edges, start.timestamp(), end.timestamp())) / 3600
    rows = {place.name: row for row, place in enumerate(survey.places)}
    least = min(LEAST_EFFORT_H, occasions.length / timedelta(hours=1))
    for sighting in while_working(survey):
        if occasions.holds(sighting.time):
            cell = rows[sighting.place], occasions.index(sighting.time)
            hours[cell] = max(hours[cell], least)
    return hours


def one_flank(sightings: Sequence[Sighting]) -> tuple[list[Sighting], Flank | None]:
    """Drop the less seen flank if some animals are known by it alone and others by the other alone.

    Left and right patterns differ, so such a pair may be one animal. Returns the flank that was kept.
    """
    flanks: dict[str, set[Flank]] = defaultdict(set)
    for sighting in sightings:
        if sighting.flank:
            flanks[sighting.individual or f"\0{sighting.key}"].add(sighting.flank)
    if {"left"} not in flanks.values() or {"right"} not in flanks.values():
        return list(sightings), None
    seen = Counter(sighting.flank for sighting in sightings)
    kept: Flank = "left" if seen["left"] >= seen["right"] else "right"
    return [
        sighting
        for sighting in sightings
        if sighting.flank == kept
        or (sighting.flank is None and kept in flanks.get(sighting.individual or "", {kept}))
    ], kept


def recognisable(survey: Survey, occasions: Occasions) -> tuple[list[Sighting], Flank | None]:
    """The sightings that can enter capture histories, sure or not, and the flank if only one is used."""
    return one_flank(
        [s for s in while_working(survey) if s.marked and not s.partial and occasions.holds(s.time)]
    )


def occasions_of(sightings: Sequence[Sighting], occasions: Occasions) -> np.ndarray:
    """Each sighting's occasion: that in which its encounter began, so that midnight makes no recapture."""
    began: dict[tuple[str, str], int] = {}
    return np.array(
        [began.setdefault((s.place, s.encounter), occasions.index(s.time)) for s in sightings], int
    )


def capture_session(survey: Survey, occasions: Occasions | None = None) -> Session:
    """The identified sightings with their places, an encounter counting once. Unknown coordinates are NaN."""
    occasions = occasions or survey_occasions(survey)
    sightings = [s for s in recognisable(survey, occasions)[0] if s.individual is not None]
    animals = {name: row for row, name in enumerate(dict.fromkeys(str(s.individual) for s in sightings))}
    places = {place.name: row for row, place in enumerate(survey.places)}
    rows = {
        (s.individual, s.place, s.encounter): (animals[str(s.individual)], occasion, places[s.place])
        for s, occasion in zip(sightings, occasions_of(sightings, occasions), strict=True)
    }
    traps = Traps(
        tuple(places),
        np.array([(place.longitude, place.latitude) for place in survey.places], float),
        effort_hours(survey, occasions) / (occasions.length / timedelta(hours=1)),
        degrees=True,
    )
    detections = np.array(list(rows.values()), int).reshape(-1, 3)
    return Session(survey.species, traps, occasions.count, tuple(animals), detections)


def capture_histories(survey: Survey, occasions: Occasions | None = None) -> Histories:
    """The histories of the identified animals. Effort is in camera-occasions."""
    return capture_session(survey, occasions).histories()
