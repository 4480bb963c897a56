"""The tracker's settings, apart from the tracker so that reading a settings file loads nothing heavy."""

from pydantic import Field

from fieldstation.core.settings import Settings


class TrackerSettings(Settings):
    animals: int | None = Field(default=None, ge=1)
    """The number of animals, where none can enter or leave. Ids are then 1 to this, and never expire."""
    sure_score: float = Field(default=0.5, ge=0, le=1)
    """From this score a box gets an id at once. Weaker ones continue a track, or start one by persisting."""
    max_gap_s: float = Field(default=1.0, gt=0)
    """How long a track waits unseen (at least two frames). Longer bridges more, but may link two animals."""
    agility: float = Field(default=1.5, gt=0)
    """First guess of how sharply animals change speed, in body sizes² / s³. It is then learnt."""
    reach: float = Field(default=4.0, gt=0)
    """Log odds in favour of continuing a track rather than starting one. More joins longer jumps."""
    overlap_weight: float = Field(default=1.5, ge=0)
    """Log odds added for a complete overlap between the predicted and the detected box."""
    appearance_weight: float = Field(default=15.0, ge=0)
    """Log odds for each unit of cosine similarity above `appearance_neutral`."""
    appearance_neutral: float = Field(default=0.5, ge=-1, le=1)
    """The cosine similarity that speaks neither for nor against a link."""
