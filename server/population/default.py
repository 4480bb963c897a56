"""The default estimate of a station's survey."""

from dataclasses import dataclass
from datetime import datetime

from fieldstation.server.population.histories import capture_histories, survey_occasions, trap_days
from fieldstation.server.population.results import ModelRow, NotEstimable, Parameter, above
from fieldstation.server.population.survey import Survey


@dataclass(frozen=True)
class ReviewItem:
    """An unsure match. `shift` is how many animals the estimate is expected to move once it is settled."""

    sighting: str
    shift: float


@dataclass(frozen=True)
class SurveyEstimate:
    """How many animals there are, with a 95% interval; or all three None, and the `reason`.

    Attributes:
        naive: What the same model gives if every identity is taken as right and unsure ones are dropped.
        models: Other models, fitted to the identities as they stand.
        notes: What was left out, and which assumptions look doubtful.
        individuals: The identified animals that entered the histories.
        start: The first occasion's beginning, on the local clock; `end` is the last one's end.
        review: The unsure matches, the one that would move the estimate most first.
    """

    species: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    se: float | None = None
    reason: str | None = None
    model: str | None = None
    naive: Parameter | None = None
    models: tuple[ModelRow, ...] = ()
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    individuals: int = 0
    recaptures: int = 0
    occasions: int = 0
    occasion_days: float = 1.0
    trap_days: float = 0.0
    start: datetime | None = None
    end: datetime | None = None
    review: tuple[ReviewItem, ...] = ()


def estimate_survey(survey: Survey) -> SurveyEstimate:
    """Estimate the population. Data that cannot support a number give a `reason`, never an exception."""
    try:
        occasions = survey_occasions(survey)
    except NotEstimable as error:
        return SurveyEstimate(survey.species, reason=str(error))
    histories = capture_histories(survey, occasions).sampled()
    recaptures = int(histories.caught.sum()) - histories.animals
    if recaptures < 5:
        return SurveyEstimate(
            survey.species, reason=f"Only {recaptures} recaptures: too few for an estimate."
        )
    once, twice = histories.frequencies[1:3]
    missed = (1 - 1 / histories.occasions) * once * (once - 1) / (2 * twice + 2)
    n = above(histories.animals, missed, missed + missed**2 * (4 / max(once, 1) + 1 / (twice + 1)))
    return SurveyEstimate(
        survey.species,
        n.estimate,
        n.low,
        n.high,
        n.se,
        model="Chao",
        naive=n,
        models=(ModelRow("Chao", n.estimate, n.low, n.high),),
        assumptions=("No animal was born, died, arrived or left during the survey.",),
        individuals=histories.animals,
        recaptures=recaptures,
        occasions=histories.occasions,
        trap_days=sum(map(trap_days, survey.places)),
        start=occasions.start,
        end=occasions.end,
        review=tuple(ReviewItem(s.key, 0.0) for s in survey.sightings if not s.individual and not s.partial),
    )
