"""Telling cameras from files. Kept apart from `live` so that settings can use it without loading OpenCV."""

import re
from pathlib import Path


def is_camera(address: str | int | Path) -> bool:
    """Whether an address is a camera's number, its device or a stream's URL, and not a video file."""
    return bool(re.match(r"\d+$|/dev/(?!shm/)|(rtsps?|https?)://", str(address), re.IGNORECASE))


def public_name(address: str | int | Path) -> str:
    """For logs and records: a stream's host alone, since cameras put passwords in the path too."""
    scheme, stream, rest = str(address).partition("://")
    return scheme + stream + re.split(r"[/?;&#]", rest.rpartition("@")[2])[0]
