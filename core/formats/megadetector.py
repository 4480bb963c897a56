"""MegaDetector's batch output, format 1.6."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldstation.core.files import replacing
from fieldstation.core.records import Found

CATEGORY_IDS = {"animal": "1", "person": "2", "vehicle": "3"}


def image_entry(
    file: str, found: Iterable[Found], frame_rate: float | None = None, frames: Iterable[int] = ()
) -> dict[str, Any]:
    """A file that was read. With a `frame_rate` it is a video, of which `frames` were looked at."""
    detections = [
        {
            "category": CATEGORY_IDS[one.category],
            "conf": float(one.score),
            "bbox": [*one.box[:2], round(one.box[2] - one.box[0], 4), round(one.box[3] - one.box[1], 4)],
            **({"frame_number": one.frame} if frame_rate else {}),
        }
        for one in found
    ]
    video = {"frame_rate": frame_rate, "frames_processed": list(frames)} if frame_rate else {}
    return {"file": file, **video, "detections": detections}


def failed_entry(file: str, cause: str) -> dict[str, Any]:
    """Null detections mean "could not be read"; an empty list would mean "nothing there"."""
    return {"file": file, "failure": cause, "detections": None}


def write_megadetector(path: Path, images: Iterable[dict[str, Any]], detector: str, threshold: float) -> None:
    """Write entries as they come, so that a large batch is never held in memory."""
    info = {
        "format_version": "1.6",
        "detector": detector,
        "detection_start_time": f"{datetime.now(UTC):%F %T}",
        "detector_metadata": {"typical_detection_threshold": threshold},
    }
    categories = {number: name for name, number in CATEGORY_IDS.items()}
    with replacing(path) as file:
        file.write(
            f'{{"info": {json.dumps(info)},\n"detection_categories": {json.dumps(categories)},\n'.encode()
        )
        file.write(b'"images": [')
        for index, image in enumerate(images):
            file.write((",\n" if index else "\n").encode() + json.dumps(image).encode())
        file.write(b"\n]}\n")
