"""Fitting a classifier's head to a few examples. Needs no torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from fieldstation.models.classify.classifier import Head
from fieldstation.models.identify.embedder import Vectors

FOLDS = 5
PENALTY = 0.02
STRANGER_PERCENTILE = 2
MAX_KEPT_EXAMPLES = 2000


@dataclass(frozen=True)
class Fitted:
    head: Head
    held_out: NDArray[
        np.intp
    ]  # for each example, the class given by a head that never saw its encounter; -1 if none could


def fit_head(embeddings: Vectors, classes: NDArray[np.intp], encounters: NDArray[np.intp]) -> Fitted:
    """Class-balanced logistic regression on unit vectors.

    Its confidence, and how unlike every example a stranger is, are set by cross-validation over encounters.
    """
    count = int(classes.max()) + 1
    folds = _folds(classes, encounters)
    logits, likeness = np.zeros((len(classes), count)), np.zeros(len(classes))
    checked = np.zeros(len(classes), bool)
    for fold in np.unique(folds):
        held = folds == fold
        if not held.all():
            weights, biases = _regress(embeddings[~held], classes[~held], count)
            logits[held] = embeddings[held] @ weights + biases
            likeness[held] = (embeddings[held] @ embeddings[~held].T).max(axis=1)
            checked[held] = np.isin(classes[held], classes[~held])
    weights, biases = _regress(embeddings, classes, count)
    sharpness, least_likeness = 1.0, 0.0
    if checked.any():
        sharpness = _sharpness(logits[checked], classes[checked])
        least_likeness = 0.9 * float(np.percentile(likeness[checked], STRANGER_PERCENTILE))
    examples = embeddings[:: -(-len(embeddings) // MAX_KEPT_EXAMPLES)]
    head = Head(
        (sharpness * weights).astype(np.float32),
        (sharpness * biases).astype(np.float32),
        examples,
        least_likeness,
    )
    return Fitted(head, np.where(checked, logits.argmax(axis=1), -1))


def recalls(classes: NDArray[np.intp], given: NDArray[np.intp]) -> dict[int, float]:
    """By class, the share given rightly. Their mean is the balanced accuracy."""
    return {label: float((given[classes == label] == label).mean()) for label in np.unique(classes).tolist()}


def _folds(classes: NDArray[np.intp], encounters: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each class's encounters are dealt round the folds."""
    _, first, inverse = np.unique(encounters, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(classes[first], kind="stable"))[inverse] % FOLDS


def _balance(classes: NDArray[np.intp]) -> NDArray[np.float64]:
    weights = 1 / np.bincount(classes)[classes]
    return weights / weights.mean()


def _regress(
    embeddings: Vectors, classes: NDArray[np.intp], count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    balance = _balance(classes)
    centre = np.average(embeddings, axis=0, weights=balance)
    features, truth = embeddings - centre, np.eye(count)[classes]

    def cost(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_chance = log_softmax(features @ flat.reshape(-1, count), axis=1)
        slope = features.T @ ((np.exp(log_chance) - truth) * balance[:, None])
        return PENALTY / 2 * flat @ flat - balance @ (log_chance * truth).sum(
            axis=1
        ), slope.ravel() + PENALTY * flat

    weights = minimize(cost, np.zeros(features.shape[1] * count), jac=True, method="L-BFGS-B").x.reshape(
        -1, count
    )
    return weights, -centre @ weights


def _sharpness(logits: NDArray[np.float64], classes: NDArray[np.intp]) -> float:
    """Temperature scaling.

    Targets are softened as Platt's are, or a faultless few would make it certain of all.
    """
    doubt = 1 / (len(classes) + 2)
    truth = np.eye(logits.shape[1])[classes] * (1 - doubt) + doubt / logits.shape[1]
    balance = _balance(classes)

    def cost(factor: float) -> float:
        return -balance @ (log_softmax(factor * logits, axis=1) * truth).sum(axis=1)

    return float(minimize_scalar(cost, bounds=(0.1, 3), method="bounded").x)
