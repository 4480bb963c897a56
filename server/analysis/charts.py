"""Charts of one species' survey, each as SVG text."""

import math
from collections import Counter
from datetime import timedelta

import numpy as np

from fieldstation.server.analysis import activity
from fieldstation.server.analysis.association import Network, as_graph
from fieldstation.server.analysis.summary import DEFAULT_GAP_MINUTES, independent_events
from fieldstation.server.analysis.svg import (
    AMBER,
    GREEN,
    GREY,
    Chart,
    map_chart,
    notice,
    round_ticks,
    shorten,
)
from fieldstation.server.population.histories import while_working
from fieldstation.server.population.spatial.geometry import Plane
from fieldstation.server.population.survey import Survey

_MOST_LABELS = 30


def discovery_curve(survey: Survey) -> str:
    """How the number of known individuals grew. It levels off when few are left to find."""
    title = f"Individuals of {survey.species} found so far"
    sightings = [s for s in while_working(survey) if s.individual is not None]
    if not sightings:
        return notice(title, "No individual has been identified.")
    start = sightings[0].time.replace(hour=0, minute=0, second=0, microsecond=0)
    first_seen = {s.individual: (s.time - start) / timedelta(days=1) for s in reversed(sightings)}
    span = math.floor((sightings[-1].time - start) / timedelta(days=1)) + 1
    days = [0, *np.repeat(sorted(first_seen.values()), 2), span]
    found = np.repeat(np.arange(len(first_seen) + 1), 2)
    chart = Chart(title, (0, span), (0, 1.12 * len(first_seen)), right=26)
    chart.y_axis("individuals found", whole=True)
    chart.area([*days, span], [*found, 0])
    chart.line(days, found)
    chart.text(chart.across(span), chart.down(len(first_seen)) - 7, str(len(first_seen)), "end", GREEN)
    form = "%b %Y" if span > 300 else "%d %b"
    ticks = [
        (day, f"{start + timedelta(days=day):{form}}".lstrip("0")) for day, _ in round_ticks(0, span, True)
    ]
    chart.x_axis(f"from {start.day} {start:%B %Y}", ticks)
    return chart.svg()


def activity_chart(survey: Survey, gap_minutes: float = DEFAULT_GAP_MINUTES) -> str:
    """Independent events by hour of the local clock, with a smooth curve if there are enough."""
    title = f"Activity of {survey.species} by hour"
    hours = activity.clock_hours(independent_events(survey, gap_minutes))
    if not len(hours):
        return notice(title, "No sighting has a usable time.")
    counts = np.bincount(hours.astype(int), minlength=24)
    curve = activity.activity_curve(hours) * len(hours) * (len(hours) >= activity.LEAST_EVENTS)
    chart = Chart(title, (0, 24), (0, 1.1 * max(counts.max(), curve.max())), right=22)
    chart.y_axis("independent events", whole=True)
    for hour in np.flatnonzero(counts):
        tip = f"{hour:02}:00 to {hour + 1:02}:00: {counts[hour]}"
        chart.box([hour + 0.08, hour + 0.92], [0, counts[hour]], tip=tip)
    if curve.any():
        chart.line(activity.HOURS, curve, AMBER)
    chart.x_axis("local time", [(hour, f"{hour:02}:00") for hour in range(0, 25, 4)])
    return chart.svg()


def station_map(survey: Survey, gap_minutes: float = DEFAULT_GAP_MINUTES) -> str:
    """Stations sized by their events and joined by animals' moves; bars if none has a position."""
    title = f"Events of {survey.species} at each station"
    events = independent_events(survey, gap_minutes)
    counts = Counter(event.place for event in events)
    located = [place for place in survey.places if place.latitude is not None and place.longitude is not None]
    if not located:
        return station_bars(survey, gap_minutes)
    degrees = np.array([(place.longitude, place.latitude) for place in located])
    xy = dict(zip((place.name for place in located), Plane.around(degrees).metres(degrees), strict=True))
    chart = map_chart(title, np.array(list(xy.values())), margin=0.22, height=300 if len(xy) < 10 else 420)
    moves: Counter[tuple[str, ...]] = Counter()
    latest: dict[str, str] = {}
    for event in (event for event in events if event.place in xy):
        for individual in event.individuals:
            if latest.get(individual, event.place) != event.place:
                moves[tuple(sorted((latest[individual], event.place)))] += 1
            latest[individual] = event.place
    for (one, other), count in moves.most_common(400):
        chart.join(xy[one], xy[other], AMBER, min(0.4 + 0.2 * count, 3))
    largest = 16 if len(xy) <= _MOST_LABELS else 7
    for name, (x, y) in xy.items():
        radius = 2.5 + largest * math.sqrt(counts[name] / max(counts.values(), default=1))
        chart.dot(
            x, y, radius, GREEN if counts[name] else GREY, f"{name}: {counts[name]} events", not counts[name]
        )
        if len(xy) <= _MOST_LABELS:
            chart.text(chart.across(x), chart.down(y) - radius - 5, f"{shorten(name, 16)} ({counts[name]})")
    missing = f"; {len(survey.places) - len(xy)} stations have no position" * (len(xy) < len(survey.places))
    chart.text(8, 15, "circles: events" + "; lines: one animal seen at both" * bool(moves) + missing, "start")
    return chart.svg()


def station_bars(survey: Survey, gap_minutes: float = DEFAULT_GAP_MINUTES) -> str:
    """The same events with no positions. One known landmark would give a whole map away."""
    title, counts = (
        f"Events of {survey.species} at each station",
        Counter({place.name: 0 for place in survey.places}),
    )
    counts.update(event.place for event in independent_events(survey, gap_minutes))
    shown = counts.most_common(_MOST_LABELS)
    if not shown:
        return notice(title, "There are no stations.")
    chart = Chart(
        title, (0, 1.1 * shown[0][1] or 1), (len(shown), 0), height=44 + 24 * len(shown), left=170, bottom=14
    )
    chart.text(8, 15, "independent events", "start")
    for row, (name, count) in enumerate(shown):
        chart.box([0, count], [row + 0.15, row + 0.85], tip=name)
        chart.text(chart.left - 8, chart.down(row + 0.5) + 4, shorten(name), "end")
        chart.text(chart.across(count) + 6, chart.down(row + 0.5) + 4, str(count), "start")
    return chart.svg()


def network_chart(network: Network, most_pairs: int = 200) -> str:
    """The strongest associations; a thicker line is a higher simple ratio."""
    import networkx as nx  # slow to load, and a report never needs it

    title = "Social network"
    if not network.pairs:
        return notice(title, "No two identified animals were seen together.")
    graph = as_graph(Network(network.encounters, network.pairs[:most_pairs], None))
    graph.remove_nodes_from(list(nx.isolates(graph)))
    # Separate herds are laid out a few steps apart, and not infinitely far.
    steps = {one: dict.fromkeys(graph, 5) | near for one, near in nx.all_pairs_shortest_path_length(graph, 5)}
    xy = nx.kamada_kawai_layout(graph, dist=steps)
    chart = Chart(title, (-1.15, 1.15), (-1.1, 1.1), height=420, left=20, right=20, bottom=10)
    for one, other, weight in graph.edges(data="weight"):
        chart.join(xy[one], xy[other], AMBER, 0.3 + 3 * weight)
    for name, (x, y) in xy.items():
        chart.dot(x, y, 5, tip=name)
        if len(xy) <= _MOST_LABELS:
            chart.text(chart.across(x), chart.down(y) - 9, shorten(name, 12))
    chart.text(8, 15, f"preferred companions: p = {network.p_value:.3g}", "start")
    return chart.svg()
