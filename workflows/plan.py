"""The precision to expect from so many cameras and days."""

from collections.abc import Sequence

from fieldstation.server.population.planning import Design, Outlook, outlook


def plan(
    cameras: Sequence[int],
    days: Sequence[int],
    density_km2: float,
    sigma_m: float,
    g0: float,
    spacing_m: float | None = None,
    runs: int = 100,
    seed: int = 0,
) -> list[Outlook]:
    """Simulate and fit `runs` spatial surveys for each number of cameras and of days. See `Design`."""
    designs = [
        Design(count, length, density_km2, sigma_m, g0, spacing_m) for count in cameras for length in days
    ]
    return [outlook(design, runs, seed) for design in designs]
