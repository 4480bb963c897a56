"""Naming an animal from its embedding, no more exactly than the evidence allows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.models.bundle import Bundle
from fieldstation.models.classify.taxonomy import Lineage
from fieldstation.models.identify.embedder import Vectors, unit

HEAD = "head.npz"
UNKNOWN = "unknown"
SURE = 0.7


@dataclass(frozen=True)
class Taxon:
    """`name` is a class, a wider group, or UNKNOWN. `probability` is that of `name` (0 for UNKNOWN)."""

    name: str
    probability: float
    lineage: Lineage  # from the widest group down to `name`; empty for UNKNOWN
    likeliest: str  # the likeliest class, however unsure


@dataclass(frozen=True)
class Head:
    """A linear classifier on unit vectors, with the examples that say what it has seen."""

    weights: Vectors  # (dimensions, classes)
    biases: Vectors
    examples: Vectors  # (n, dimensions)
    least_likeness: float  # a cosine to the nearest example below this is a stranger's

    def probabilities(self, embeddings: Vectors) -> NDArray[np.float64]:
        """By class, for views (n, dimensions) of one animal.

        Views are far from independent, so logits are averaged.
        """
        views = unit(np.atleast_2d(embeddings))
        logits = (views @ self.weights + self.biases).mean(axis=0).astype(float)
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()

    def taxon(self, embeddings: Vectors, lineages: Sequence[Lineage], sure: float = SURE) -> Taxon:
        probabilities = self.probabilities(embeddings)
        likeliest = lineages[int(probabilities.argmax())][-1]
        groups: dict[Lineage, float] = {}
        if (unit(np.atleast_2d(embeddings)) @ self.examples.T).max() >= self.least_likeness:
            for lineage, probability in zip(lineages, probabilities.tolist(), strict=True):
                for depth in range(1, len(lineage) + 1):
                    groups[lineage[:depth]] = groups.get(lineage[:depth], 0) + probability
        # A group that holds every class has probability 1 whatever the picture shows, so it says nothing.
        telling = [
            group
            for group, probability in groups.items()
            if probability >= sure and any(lineage[: len(group)] != group for lineage in lineages)
        ]
        if not telling:
            return Taxon(UNKNOWN, 0.0, (), likeliest)
        narrowest = max(telling, key=len)
        return Taxon(narrowest[-1], min(groups[narrowest], 1.0), narrowest, likeliest)


class Classifier:
    """A loaded classifier, for embeddings of the named `space` (`Embedder.space`)."""

    def __init__(self, bundle: Bundle, space: str, sure: float = SURE) -> None:
        options = bundle.manifest.options
        if options.get("space") != space:
            raise InputError(
                f"{bundle.path}: was trained with another embedder. Use that one, or train it again."
            )
        bundle.verify()
        self.bundle, self.sure = bundle, sure
        self.lineages: list[Lineage] = [tuple(lineage) for lineage in options["lineages"]]
        with np.load(bundle.path / HEAD) as saved:
            examples = saved["examples"].astype(np.float32)
            self.head = Head(saved["weights"], saved["biases"], examples, options["least_likeness"])

    def classify(self, embeddings: Vectors) -> Taxon:
        """One embedding, or several (n, dimensions) of the same animal, such as an encounter's."""
        return self.head.taxon(embeddings, self.lineages, self.sure)
