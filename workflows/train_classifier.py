"""Training a species classifier, and sorting unlabelled footage into groups to name."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldstation.core.errors import InputError
from fieldstation.core.files import file_hash, write_atomically
from fieldstation.core.photos import encode_jpeg
from fieldstation.core.progress import Report, notice, stage_notices
from fieldstation.models.bundle import MANIFEST, GateRefusal, Manifest, check_destination
from fieldstation.models.classify.classifier import HEAD, UNKNOWN, Head
from fieldstation.models.classify.grouping import group_by_look
from fieldstation.models.classify.learning import FOLDS, fit_head, recalls
from fieldstation.models.classify.taxonomy import Lineage, read_taxonomy
from fieldstation.models.defaults import default_embedder
from fieldstation.models.detect.footage import Footage, Scene, refuse_inside
from fieldstation.models.identify.describe import CROP_SIDE
from fieldstation.models.identify.embedder import Embedder, Vectors
from fieldstation.models.train.class_examples import CROPS_MARK, Examples, best_crop

LEAST_SKILL = 0.25  # of the way from guessing to always right


def train_classifier(
    data: Path,
    out: Path,
    *,
    taxonomy: Path | None = None,
    crops: bool = False,
    embedder: Path | None = None,
    detector: Path | None = None,
    progress: Report | None = None,
) -> dict[str, Any]:
    """Fit a classifier on the embedder's features, write the bundle `out`, and return its held-out accuracy.

    `data` has a folder for each class (nested folders are a taxonomy), or box labels, or is a table of file
    and species. Unless the pictures are `crops`, the `detector` finds the animal in each.
    """
    data, out = Path(data).absolute(), Path(out)
    check_destination(out, "classifier")
    model = Embedder(default_embedder(embedder))
    examples = Examples(data, crops, detector, progress or stage_notices())
    seen = [(model.embed(example.crop), example.lineage, example.is_test) for example in examples]
    counts = Counter(lineage for _, lineage, is_test in seen if not is_test)
    lineages = _lineages(sorted(counts), taxonomy, data)
    problems = examples.problems + [
        f"The class '{lineage[-1]}' has one example: too few both to learn and to check."
        for lineage, count in counts.items()
        if count == 1
    ]
    for problem in problems:
        notice(problem)
    numbers = {lineage: number for number, lineage in enumerate(sorted(counts))}
    vectors, classes = np.array([row[0] for row in seen]), np.array([numbers.get(row[1], -1) for row in seen])
    is_test = np.array([row[2] for row in seen])
    fitted = fit_head(vectors[~is_test], classes[~is_test], _blocks(classes[~is_test]))
    checked = fitted.held_out >= 0
    figures = {"validation": _accuracy(classes[~is_test][checked], fitted.held_out[checked], lineages)}
    accuracy, chance = figures["validation"]["balanced_accuracy"], 1 / len(lineages)
    if checked.any() and accuracy < (needed := chance + LEAST_SKILL * (1 - chance)):
        raise GateRefusal(
            f"{out}: not written. Held-out balanced accuracy is {accuracy:.2f}; the gate needs {needed:.2f}."
        )
    if (scored := is_test & (classes >= 0)).any():
        figures["test"] = _tested(fitted.head, vectors[scored], classes[scored], lineages)
    _write(out, fitted.head, lineages, model, {"balanced_accuracy": accuracy} if checked.any() else {})
    examples_by_class = {lineage[-1]: count for lineage, count in sorted(counts.items())}
    return {"bundle": str(out), "examples": examples_by_class, **figures, "problems": problems}


def _lineages(found: list[Lineage], taxonomy: Path | None, data: Path) -> list[Lineage]:
    names = [lineage[-1] for lineage in found]
    if len(names) < 2:
        raise InputError(f"{data}: needs readable examples of two classes or more.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{data}: '{twice[0]}' is a folder in two places. Merge them, or name them apart.")
    return list(read_taxonomy(Path(taxonomy), names).values()) if taxonomy else found


def _blocks(classes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Neighbouring files are often one encounter, so each class is held out in unbroken stretches."""
    blocks = np.zeros_like(classes)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        blocks[members] = FOLDS * label + FOLDS * np.arange(len(members)) // len(members)
    return blocks


def _accuracy(classes: NDArray[np.intp], given: NDArray[np.intp], lineages: list[Lineage]) -> dict[str, Any]:
    by_class = {lineages[label][-1]: recall for label, recall in recalls(classes, given).items()}
    return {
        "balanced_accuracy": float(np.mean([*by_class.values()])) if by_class else None,
        "by_class": by_class,
    }


def _tested(
    head: Head, vectors: Vectors, classes: NDArray[np.intp], lineages: list[Lineage]
) -> dict[str, Any]:
    given = np.array([head.probabilities(vector).argmax() for vector in vectors])
    taxa = [head.taxon(vector, lineages) for vector in vectors]
    wrong = [t.lineage != lineages[label][: len(t.lineage)] for t, label in zip(taxa, classes, strict=True)]
    unknown = [taxon.name == UNKNOWN for taxon in taxa]
    return _accuracy(classes, given, lineages) | {
        "unknown": float(np.mean(unknown)),
        "wrong": float(np.mean(wrong)),
    }


def _write(
    out: Path, head: Head, lineages: list[Lineage], embedder: Embedder, accuracy: dict[str, float]
) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, weights=head.weights, biases=head.biases, examples=head.examples.astype(np.float16))
    write_atomically(out / HEAD, buffer.getvalue())
    base = embedder.bundle.manifest
    manifest = Manifest(
        task="classifier",
        layout="linear",
        input_height=base.input_height,
        input_width=base.input_width,
        source=f"trained on {base.source}",
        licence=f"{base.licence} (embedder)",
        classes=[lineage[-1] for lineage in lineages],
        options={"space": embedder.space, "lineages": lineages, "least_likeness": head.least_likeness},
        accuracy=accuracy,
        files={HEAD: file_hash(out / HEAD)},
    )
    write_atomically(out / MANIFEST, manifest.model_dump_json(indent=2).encode())


def group_footage(
    media: Path,
    out: Path,
    *,
    scene: Scene = "trap",
    model: Path | None = None,
    progress: Report | None = None,
) -> dict[str, Any]:
    """Write the animals in unlabelled footage as crops, in a folder for each look.

    Rename those, then train on `out`.
    """
    out = Path(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty. Choose a new folder.")
    refuse_inside(out, Path(media))
    footage, embedder = Footage(Path(media), scene, model), Embedder(default_embedder())
    crops = [
        (examined.still.path.stem, encode_jpeg(crop, 95, CROP_SIDE), embedder.embed(crop))
        for run in footage.runs(progress or stage_notices())
        for examined in run
        if (crop := best_crop(examined, footage.threshold)) is not None
    ]
    if not crops:
        raise InputError(f"{media}: no animal was found.")
    groups = [f"group-{number + 1:02}" for number in group_by_look(np.array([crop[2] for crop in crops]))]
    for number, (group, (stem, jpeg, _)) in enumerate(zip(groups, crops, strict=True)):
        write_atomically(out / group / f"{number:05}-{stem[:80]}.jpg", jpeg)
    write_atomically(out / CROPS_MARK, b"")
    return {"groups": dict(sorted(Counter(groups).items())), "problems": footage.problems}
