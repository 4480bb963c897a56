"""Home ranges from where animals were photographed. Cameras see only part of a range, so these are low."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist, pdist

from fieldstation.server.analysis.summary import Event
from fieldstation.server.population.spatial.geometry import Plane
from fieldstation.server.population.survey import Place

_LEAST_FOR_KERNEL = 5


@dataclass(frozen=True)
class HomeRange:
    """`outline` is the minimum convex polygon as (longitude, latitude), or the one or two ends of a line.

    The areas need three places that are not in line; the 95% kernel also needs five events.
    """

    individual: str
    events: int
    places: int
    longest_move_m: float
    polygon_ha: float | None
    kernel_ha: float | None
    outline: tuple[tuple[float, float], ...]


def home_ranges(places: Sequence[Place], events: Sequence[Event]) -> list[HomeRange]:
    """One for each animal that was seen at a place with coordinates."""
    located = {
        p.name: (p.longitude, p.latitude)
        for p in places
        if p.longitude is not None and p.latitude is not None
    }
    visits = defaultdict(list)
    for event in events:
        for individual in event.individuals if event.place in located else ():
            visits[individual].append(located[event.place])
    if not visits:
        return []
    plane = Plane.around(np.array(list(located.values())))
    return [_home_range(individual, np.array(points), plane) for individual, points in sorted(visits.items())]


def _home_range(individual: str, points: np.ndarray, plane: Plane) -> HomeRange:
    degrees, weights = np.unique(points, axis=0, return_counts=True)
    xy = plane.metres(degrees)
    corners, polygon_ha, kernel_ha = sorted({0, len(xy) - 1}), None, None
    if len(xy) >= 3 and np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False)[1] > 1:
        hull = ConvexHull(xy)
        corners, polygon_ha = hull.vertices.tolist(), float(hull.volume) / 10_000
        kernel_ha = _kernel_area_ha(xy, weights) if len(points) >= _LEAST_FOR_KERNEL else None
    outline = tuple((x, y) for x, y in degrees[corners].tolist())
    return HomeRange(
        individual, len(points), len(xy), float(pdist(xy).max(initial=0)), polygon_ha, kernel_ha, outline
    )


def _kernel_area_ha(xy: np.ndarray, weights: np.ndarray) -> float:
    """The smallest area that holds 95% of a Gaussian kernel estimate with the reference bandwidth."""
    bandwidth = math.sqrt(np.cov(xy.T, fweights=weights).trace() / 2) * weights.sum() ** (-1 / 6)
    axes = [np.linspace(axis.min() - 4 * bandwidth, axis.max() + 4 * bandwidth, 80) for axis in xy.T]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    use = np.sort(np.exp(-cdist(grid, xy, "sqeuclidean") / (2 * bandwidth**2)) @ weights)[::-1]
    cells = np.searchsorted(np.cumsum(use), 0.95 * use.sum()) + 1
    return float(cells * np.prod([axis[1] - axis[0] for axis in axes]) / 10_000)


def geojson(ranges: Sequence[HomeRange]) -> dict[str, Any]:
    def geometry(outline: tuple[tuple[float, float], ...]) -> dict[str, Any]:
        if len(outline) > 2:
            return {"type": "Polygon", "coordinates": [[*outline, outline[0]]]}
        return (
            {"type": "LineString", "coordinates": outline}
            if outline[1:]
            else {"type": "Point", "coordinates": outline[0]}
        )

    features = [
        {
            "type": "Feature",
            "geometry": geometry(each.outline),
            "properties": {name: value for name, value in vars(each).items() if name != "outline"},
        }
        for each in ranges
    ]
    return {"type": "FeatureCollection", "features": features}
