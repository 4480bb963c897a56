"""Builds the general embedder from DINOv2."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel

from fieldstation.core.progress import notice
from fieldstation.models.bundle import Bundle, Manifest
from fieldstation.models.engines import Network
from fieldstation.models.train.export import FromPixels, export_onnx, write_bundle
from fieldstation.models.train.reference_images import reference_images

SOURCE = "facebook/dinov2-small"
SIDE = 224
MAX_COSINE_DROP = 0.04


class _ClassToken(torch.nn.Module):
    def __init__(self, backbone: torch.nn.Module) -> None:
        super().__init__()
        self.from_pixels, self.backbone = FromPixels(), backbone

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.backbone(pixel_values=self.from_pixels(pixels)).last_hidden_state[:, 0]


def build(out: Path) -> Bundle:
    notice(f"Fetching {SOURCE}.")
    backbone = AutoModel.from_pretrained(SOURCE, attn_implementation="eager")
    calibration = [scene[None] for scene in reference_images(56, SIDE, SIDE, seed=0)]
    checks = [scene[None] for scene in reference_images(28, SIDE, SIDE, seed=1)]
    notice("Exporting to ONNX.")
    graph = export_onnx(_ClassToken(backbone), calibration[0])
    embeddings: list[np.ndarray] = []

    def cosine_with_float(network: Network) -> float:
        vectors = np.array([network(scene)[0][0] for scene in checks])
        embeddings.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        return float((embeddings[-1] * embeddings[0]).sum(axis=1).mean())

    manifest = Manifest(
        task="embedder",
        layout="vector",
        input_height=SIDE,
        input_width=SIDE,
        source=SOURCE,
        licence="Apache-2.0",
    )
    return write_bundle(
        graph, out, manifest, calibration, cosine_with_float, MAX_COSINE_DROP, transformer=True
    )
