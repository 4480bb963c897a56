"""The default rule for closed populations: an AICc-weighted average of six log-linear models.

Occasions differ either only by their effort, or freely. Animals are either alike, or have gamma-distributed
catchability, or differ in any way at all (Chao's bound). Given the odds of each occasion, all six depend only
on how many animals were caught once, twice and so on, so hundreds of plausible catalogues are fitted at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, logsumexp, softmax, xlogy

from fieldstation.core.captures import Histories
from fieldstation.server.population.closed import (
    CLOSED,
    MARKS_LAST,
    closure_test,
    counts,
    fit_huggins,
    relative_effort,
    with_recaptures,
)
from fieldstation.server.population.loglinear import log_ways
from fieldstation.server.population.open_models import fit_popan
from fieldstation.server.population.results import Z95, Fit, ModelRow, NotEstimable, from_interval

NAME = "AICc average of M0, Mt, Mh and Mth"
CANDIDATES = ("M0", "Mh (gamma)", "Mh (Chao)", "Mt", "Mth (gamma)", "Mth (Chao)")
LEAST_RECAPTURES = 5
# Mb and POPAN are unstable and easily mimicked, so to take over they must be better by this much AICc.
TAKEOVER_MARGIN = 10.0
# Squared coefficients of variation. Above 1, most animals would be all but uncatchable, and any N would fit.
_SPREADS = np.linspace(0, 1, 21)
_LOG_RATES = np.linspace(-9, 9, 361)


@dataclass(frozen=True)
class Candidates:
    """Each candidate's fit to each of several catalogues; arrays are (catalogues, candidates)."""

    seen: np.ndarray
    log_missed: np.ndarray
    variance: np.ndarray
    aicc: np.ndarray

    def intervals(self) -> np.ndarray:
        """Estimate, low and high of N (3, catalogues, candidates)."""
        return _totals(self.seen[:, None], self.log_missed, self.variance)

    @property
    def weights(self) -> np.ndarray:
        return softmax(-self.aicc / 2, axis=1)

    def average(self) -> np.ndarray:
        """Estimate, low and high of N (3, catalogues). Disagreement among models widens the interval."""
        mean = (self.weights * self.log_missed).sum(axis=1)
        variance = (self.weights * (self.variance + (self.log_missed - mean[:, None]) ** 2)).sum(axis=1)
        return _totals(self.seen, mean, variance)


def _totals(seen: np.ndarray, log_missed: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The unseen animals are a Poisson count around an uncertain mean; that may well be none at all."""
    missed = np.exp(log_missed)
    below, beyond = (missed * np.expm1(side * Z95 * np.sqrt(variance)) for side in (-1, 1))
    chance = Z95**2 * missed
    low = np.maximum(missed - np.sqrt(below**2 + chance), 0)
    return seen + np.array([missed, low, missed + np.sqrt(beyond**2 + chance) + 0.5])


def fit_candidates(frequencies: np.ndarray, catches: np.ndarray, effort: np.ndarray) -> Candidates:
    """Fit the six models to each row of `frequencies` (animals caught 1, 2, ... times) and of `catches`.

    The free odds of occasions are those of Mt, from the mean catches; they are not refitted for each model.
    """
    seen, usual = frequencies.sum(axis=1), catches.mean(axis=0)
    by_effort = _heterogeneity_fits(frequencies, catches, np.log(effort / effort.sum()))
    odds = np.maximum(usual, 1e-6) / (seen.mean() + np.exp(by_effort[0, :, 0]).mean() + 1e-3 - usual)
    by_time = _heterogeneity_fits(frequencies, catches, np.log(odds / odds.sum()))
    by_time[3] += len(effort) - 1
    log_missed, variance, loglik, free = np.concatenate([by_effort, by_time], axis=2)
    sample = seen[:, None] * len(effort)
    aicc = -2 * loglik + 2 * free * sample / np.maximum(sample - free - 1, 1e-9)
    if len(effort) < 3:  # two occasions cannot show that animals differ
        aicc[:, [1, 2, 4, 5]] = np.inf
    return Candidates(seen, log_missed, variance, aicc)


def _heterogeneity_fits(frequencies: np.ndarray, catches: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Log unseen, its variance, log-likelihood and parameter count (4, catalogues, 3 models)."""
    ways = log_ways(log_odds)[-1, 1:]
    seen = frequencies.sum(axis=1)
    which_occasions = catches @ log_odds - frequencies @ ways
    log_missed, variance, loglik = np.stack([_gamma(frequencies, ways, s) for s in _SPREADS], axis=2)
    alike = log_missed[:, 0], variance[:, 0], loglik[:, 0], np.ones(len(seen))
    # The gamma model's uncertainty includes that of its spread, read off the profile likelihood.
    best = np.take_along_axis(log_missed, loglik.argmax(axis=1)[:, None], axis=1)
    spread = (softmax(loglik, axis=1) * (variance + (log_missed - best) ** 2)).sum(axis=1)
    gamma = best[:, 0], spread, loglik.max(axis=1), np.full(len(seen), 2)
    once, twice = np.maximum(frequencies[:, 0], 1.5), frequencies[:, 1] + 1
    most = frequencies.shape[1] - (frequencies[:, ::-1] > 0).argmax(axis=1)
    chao = (
        np.log(once * (once - 1) / twice) + ways[1] - 2 * ways[0],
        4 / (once + 2) + 1 / twice,
        xlogy(frequencies, frequencies / seen[:, None]).sum(axis=1),
        np.maximum(most - 1, 3),
    )
    fits = np.stack([alike, gamma, chao], axis=2)
    fits[2] += which_occasions[:, None]
    return fits


def _gamma(frequencies: np.ndarray, ways: np.ndarray, spread: float) -> np.ndarray:
    """Log unseen, its variance and log-likelihood (3, catalogues) for one spread of catchability."""
    times = np.arange(1, len(ways) + 1)
    base = ways + np.cumsum(np.log1p((times - 1) * spread))
    seen = frequencies.sum(axis=1)
    observed = frequencies @ times / seen
    # The likelihood peaks where the expected captures of a seen animal equal those observed.
    expected = softmax(base + _LOG_RATES[:, None] * times, axis=1) @ times
    terms = base + np.interp(observed, expected, _LOG_RATES)[:, None] * times
    total = logsumexp(terms, axis=1)
    shares = np.exp(terms - total[:, None])
    scatter = np.maximum(shares @ times**2 - (shares @ times) ** 2, 1 / seen)
    loglik = (frequencies * terms).sum(axis=1) - seen * total
    return np.array([np.log(seen) - total, np.minimum((1 + observed**2 / scatter) / seen, 4), loglik])


def candidates_of(histories: Histories) -> Candidates:
    return fit_candidates(
        histories.frequencies[None, 1:], histories.caught.sum(axis=0)[None], relative_effort(histories)
    )


def fit_default(histories: Histories) -> Fit:
    """The default estimate of a closed population, with the table of models behind it."""
    given, histories = histories, with_recaptures(histories)
    facts = counts(histories)
    if facts["recaptures"] < LEAST_RECAPTURES:
        raise NotEstimable(
            f"There are only {facts['recaptures']} recaptures of {histories.animals} animals; "
            f"an estimate needs at least {LEAST_RECAPTURES}."
        )
    candidates = candidates_of(histories)
    columns = zip(
        CANDIDATES, candidates.intervals()[:, 0].T, candidates.aicc[0], candidates.weights[0], strict=True
    )
    rows = sorted(
        (
            ModelRow(name, *ends.tolist(), float(aicc), float(w))
            for name, ends, aicc, w in columns
            if aicc < 1e6
        ),
        key=lambda row: row.aicc or 0,
    )
    for fit, row in sorted(_rivals(given), key=lambda rival: rival[1].aicc or np.inf):
        if (row.aicc or np.inf) < candidates.aicc.min() - TAKEOVER_MARGIN:
            others = (replace(other, weight=0.0) for other in rows)
            return replace(fit, models=(replace(row, weight=1.0), *others))
        rows.append(row)
    differ = sum(row.weight or 0 for row in rows if "h" in row.model)
    return Fit(
        NAME,
        {"N": from_interval(*candidates.average()[:, 0])},
        assumptions=(
            CLOSED,
            MARKS_LAST,
            "Every animal had some chance of being caught; "
            "any that never come near a detector are not counted.",
            f"Models in which some animals are easier to catch than others carry {differ:.0%} of the weight.",
            "Being caught does not change an animal's behaviour.",
        ),
        warnings=_warnings(histories),
        tests=closure_test(histories),
        models=tuple(rows),
        facts=facts,
    )


def _behavioural(histories: Histories) -> Fit:
    return replace(fit_huggins(histories, {"p": "behaviour"}), model="Mb")


def _open(histories: Histories) -> Fit:
    fit = fit_popan(histories)
    why = "Animals plainly came and went, so N counts all that were present at some time."
    kept = {name: value for name, value in fit.parameters.items() if "[" not in name}
    return replace(fit, model="POPAN", parameters=kept, assumptions=(why, *fit.assumptions))


# The models that can take over from the average, by name.
RIVALS = {"Mb": _behavioural, "POPAN": _open}


def _rivals(histories: Histories) -> Iterator[tuple[Fit, ModelRow]]:
    """Mb, and POPAN where closure is rejected, with AICc on the scale of the conditional likelihoods."""
    is_open = any(check.p_value < 0.001 for check in closure_test(histories.sampled()).values())
    for name in ["Mb", *["POPAN"] * is_open]:
        try:
            fit = RIVALS[name](histories)
        except NotEstimable:
            continue
        total, seen = fit.parameters["N"], histories.animals
        if total.se and fit.loglik is not None:
            size, missed = total.estimate, total.estimate - seen
            of_count = (
                gammaln(size + 1)
                - gammaln(missed + 1)
                + xlogy([seen, missed], [seen / size, missed / size]).sum()
            )
            loglik = fit.loglik - of_count * (name == "POPAN")
            aicc = replace(fit, loglik=loglik, sample=histories.sampled().caught.size).aicc
            yield fit, ModelRow(name, total.estimate, total.low, total.high, aicc)


def _warnings(histories: Histories) -> tuple[str, ...]:
    warnings = []
    if any(check.p_value < 0.01 for check in closure_test(histories).values()):
        warnings.append(
            "Each animal's captures lie closer together in time than they would in a closed population. If "
            "animals came and went, the estimate is of all that used the area; "
            "an open model would fit better."
        )
    if lost := int(histories.losses.sum()):
        warnings.append(
            f"{lost} animals lost on capture count as released. m0, mt and huggins allow for losses."
        )
    return tuple(warnings)
