"""Training a site detector, from checked labels to a bundle."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fieldstation.core.files import short_hash
from fieldstation.core.formats.label_sets import read_pictures
from fieldstation.core.formats.labels import LabelledPicture
from fieldstation.core.progress import Report, notice
from fieldstation.models.bundle import GRAPHS, Bundle, Manifest
from fieldstation.models.detect.detector import run_detector
from fieldstation.models.detect.layouts import categories_of
from fieldstation.models.engines import Network, load_graph
from fieldstation.models.train import centres
from fieldstation.models.train.dataset import Dataset, spread_evenly
from fieldstation.models.train.detector_gate import (
    LEARNT,
    MAX_INT8_DROP,
    best_threshold,
    class_numbers,
    refuse_if_poor,
    score_pictures,
)
from fieldstation.models.train.export import export_onnx, speed_of, torch_network, write_bundle
from fieldstation.models.train.fitting import Budget, Checkpoint, fit
from fieldstation.models.train.network import BACKBONE, BACKBONE_LICENCE
from fieldstation.models.train.scenes import Cutout, Plan, Scenes, plan_for

RATES = 2e-4, 2e-3
CALIBRATION_PIXELS = 48 * 320 * 320
GATE_BOXES = 400  # with fewer, one borderline box is worth more than the drop that the gate allows


def train_detector(
    dataset: Dataset, out: Path, budget: Budget, report: Report, cutouts: Sequence[Cutout] = ()
) -> dict[str, Any]:
    """Train, quantise, gate and write the bundle; return its figures."""
    plan = plan_for(dataset.train)
    notice(
        f"Learning from {len(dataset.train)} pictures at {plan.frame_long_side} px, "
        f"{'in tiles of' if plan.tile_overlap else 'fitted into'} {plan.input_width}x{plan.input_height}."
    )
    learnt = {picture.name for picture in dataset.train}
    scenes = Scenes(plan, [cutout for cutout in cutouts if cutout.source in learnt])
    for picture, pixels in read_pictures(dataset.train, dataset.problems, plan.frame_long_side):
        scenes.add(pixels, picture, class_numbers(picture, dataset.classes))
    torch.manual_seed(0)
    model = centres.CentreNet(plan, len(dataset.classes))
    checkpoint = Checkpoint.beside(out, short_hash("detector", BACKBONE, plan, dataset.key))
    spent = fit(
        model,
        lambda random: centres.targets(scenes.batch(random), plan.stride),
        centres.loss,
        budget,
        checkpoint,
        report,
        RATES,
    )
    report("Quantising", 0.0)
    bundle = _write(model, _manifest(plan, dataset.classes), dataset, out)
    checkpoint.path.unlink()
    report("Scoring", 0.0)
    return {"bundle": str(out), **dataset.summary(), **spent.summary(), **_figures(bundle, dataset)}


def _manifest(plan: Plan, classes: list[str]) -> Manifest:
    tiling = {"frame_long_side": plan.frame_long_side, "tile_overlap": plan.tile_overlap}
    return Manifest(
        task="detector",
        layout="centres",
        input_height=plan.input_height,
        input_width=plan.input_width,
        source=f"trained on timm/{BACKBONE}",
        licence=f"{BACKBONE_LICENCE} (backbone)",
        classes=classes,
        options={"categories": categories_of(classes), **(tiling if plan.tile_overlap else {})},
    )


def _write(model: torch.nn.Module, manifest: Manifest, dataset: Dataset, out: Path) -> Bundle:
    held_out = refuse_if_poor(torch_network(model), manifest, dataset.validation, dataset.looks, out)
    manifest = manifest.model_copy(
        update={
            "options": manifest.options | {"threshold": best_threshold(held_out)},
            "accuracy": {"validation_map50": held_out.mean_average_precision()},
        }
    )
    calibration = _calibration(torch_network(model), manifest, dataset.train)
    per_picture = np.mean([len(picture.classes) for picture in dataset.train])
    checks = spread_evenly(dataset.validation, 200)
    checks += spread_evenly(dataset.train, min(200, round(GATE_BOXES / per_picture)) - len(checks))
    return write_bundle(
        export_onnx(model, calibration[0]),
        out,
        manifest,
        calibration,
        lambda network: score_pictures(network, manifest, checks).mean_average_precision(),
        MAX_INT8_DROP,
        retry=True,
        uneven_in_float=True,
        extra_files={LEARNT: json.dumps([dataset.looks[picture.name] for picture in dataset.train]).encode()},
    )


def _calibration(
    network: Network, manifest: Manifest, pictures: Sequence[LabelledPicture]
) -> list[NDArray[Any]]:
    """The network's own inputs for pictures with animals: ranges set on empty tiles would clip the
    animals.
    """
    count = max(8, CALIBRATION_PIXELS // (manifest.input_width * manifest.input_height))
    chosen = spread_evenly([picture for picture in pictures if picture.has_animals], count)
    seen: list[tuple[float, NDArray[Any]]] = []

    def recording(batch: NDArray[Any]) -> list[NDArray[Any]]:
        outputs = network(batch)
        seen.append((float(outputs[0].max()), batch))
        return outputs

    inputs = []
    for _, pixels in read_pictures(chosen, []):
        run_detector(recording, manifest, pixels)
        inputs.append(max(seen, key=lambda pair: pair[0])[1])
        seen.clear()
    return inputs


def _figures(bundle: Bundle, dataset: Dataset) -> dict[str, Any]:
    manifest = bundle.manifest
    networks = {precision: load_graph(bundle.path / name) for precision, name in GRAPHS.items()}
    figures: dict[str, Any] = {"threshold": manifest.options["threshold"]}
    for split, pictures in (("validation", dataset.validation), ("test", dataset.test)):
        if pictures:
            exact, int8 = (score_pictures(networks[kind], manifest, pictures) for kind in ("float", "int8"))
            precision, recall = int8.precision_and_recall(manifest.options["threshold"])
            figures[split] = {
                "map50": int8.mean_average_precision(),
                "map50_float": exact.mean_average_precision(),
                "precision": precision,
                "recall": recall,
                "by_class": {manifest.classes[label]: ap for label, ap in int8.average_precisions().items()},
            }
    return figures | {"speed": speed_of(bundle)}
