"""The map's own coordinates: metres east and north of a nearby origin, in the site's UTM zone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyproj import Transformer


@dataclass(frozen=True)
class Grid:
    """Adding `origin` to local x, y gives coordinates in the system `epsg`."""

    epsg: int
    origin: tuple[float, float]

    @classmethod
    def around(cls, latitude: float, longitude: float) -> "Grid":
        """The UTM zone of a place, or the polar grid where UTM ends."""
        zone = int((longitude + 180) // 6) % 60 + 1 if -80 <= latitude <= 84 else 61
        epsg = (32600 if latitude >= 0 else 32700) + zone
        east, north = cls(epsg, (0, 0)).local(latitude, longitude).round()
        return cls(epsg, (float(east), float(north)))

    @cached_property
    def _transformer(self) -> Transformer:
        return Transformer.from_crs(4326, self.epsg, always_xy=True)

    def local(self, latitude: np.ndarray | float, longitude: np.ndarray | float) -> np.ndarray:
        """(..., 2) local metres."""
        return np.stack(self._transformer.transform(longitude, latitude), axis=-1) - self.origin

    def longitude_latitude(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) degrees of local points."""
        east, north = points[..., 0] + self.origin[0], points[..., 1] + self.origin[1]
        return np.stack(self._transformer.transform(east, north, direction="INVERSE"), axis=-1)

    @cached_property
    def true_north_deg(self) -> float:
        """The grid bearing of true north: up to 3 degrees at the edge of a zone."""
        longitude, latitude = self.longitude_latitude(np.zeros(2))
        east, north = self.local(latitude + 1e-4, longitude)
        return float(np.degrees(np.arctan2(east, north)))
