"""Charts of a catch, each as SVG text."""

from datetime import timedelta

from fieldstation.server.analysis.svg import AMBER, GREY, Chart, round_ticks
from fieldstation.server.insects.diversity import Diversity
from fieldstation.server.insects.summary import Arrivals, CatchSummary

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def catch_charts(summary: CatchSummary) -> dict[str, str]:
    """Those that there is something to draw in, by title."""
    charts = {"Arrivals": _arrivals(summary.arrivals)} if summary.arrivals else {}
    return charts | ({"Accumulation": _accumulation(summary.diversity)} if summary.diversity else {})


def _arrivals(arrivals: Arrivals) -> str:
    counts, step = arrivals.counts, timedelta(seconds=arrivals.step_s)
    most = 1.15 * max(1, *(count or 0 for count in counts))
    unit, unit_s = next(pair for pair in _UNITS if arrivals.step_s >= pair[1])
    many = arrivals.step_s // unit_s
    chart = Chart("Insects first seen, over time", (0, len(counts)), (0, most), right=30)
    chart.y_axis(f"insects first seen in each {f'{many} {unit}s' if many > 1 else unit}", whole=True)
    for position, count in enumerate(counts):
        when = f"{arrivals.start + position * step:%F %T}"
        if count is None:
            chart.box([position, position + 1], [0, most], GREY, 0.12, f"{when}: no picture was counted")
        else:
            chart.box([position + 0.08, position + 0.92], [0, count], tip=f"{when}: {count}")
    for change in arrivals.card_changes:
        chart.line([(change - arrivals.start) / step] * 2, [0, most], AMBER, 1.5, dashed=True)
    span = len(counts) * step
    form = "%T" if span < timedelta(minutes=10) else "%R" if span < timedelta(days=4) else "%d %b"
    ticks = [(at, f"{arrivals.start + at * step:{form}}") for at, _ in round_ticks(0, len(counts), True)]
    chart.x_axis(
        f"from {arrivals.start:%F}" + "; dashes mark a new card" * bool(arrivals.card_changes), ticks
    )
    return chart.svg()


def _accumulation(diversity: Diversity) -> str:
    sizes, points = list(diversity.accumulation), diversity.accumulation.values()
    lows, highs = ([getattr(point, end) for point in points] for end in ("low", "high"))
    chao1 = diversity.chao1.estimate
    chart = Chart("Taxa expected among so many insects", (0, sizes[-1]), (0, 1.12 * max(*highs, chao1)))
    chart.y_axis("taxa, with a 95% interval", whole=True)
    chart.area([*sizes, *sizes[::-1]], [*lows, *highs[::-1]])
    chart.line(sizes, [point.estimate for point in points])
    chart.line(chart.x, [chao1] * 2, AMBER, 1.5, dashed=True)
    chart.text(chart.across(0) + 6, chart.down(chao1) - 6, "Chao1", "start", AMBER)
    chart.x_axis("insects", round_ticks(*chart.x, True))
    return chart.svg()
