"""Ultralytics as a peer, kept off the network and out of the user's settings."""

import os
import tempfile
from pathlib import Path


def keep_offline() -> None:
    if "YOLO_CONFIG_DIR" not in os.environ:
        settings = Path(tempfile.mkdtemp(prefix="ultralytics-"), "Ultralytics")
        settings.mkdir()
        (settings / "Arial.ttf").touch()  # or it fetches one, for plots that are not drawn here
        os.environ.update(YOLO_CONFIG_DIR=str(settings.parent), YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        os.environ["YOLO_VERBOSE"] = "false"


def yolo(architecture: str):
    """A model with random weights, such as "yolov10n.yaml"; or one from a .pt file."""
    keep_offline()
    from ultralytics import YOLO

    return YOLO(architecture)
