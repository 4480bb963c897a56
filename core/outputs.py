"""Checking where results are to go, before the work begins."""

from collections.abc import Iterable
from pathlib import Path

from fieldstation.core.errors import InputError


def refuse_to_overwrite(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise `InputError` if an output file is one of the inputs, another output, or a folder."""
    sources = [path for path in inputs if path and path.exists()]
    taken = set()
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"{path}: this is a folder. Give the name of a file to write.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise InputError(f"{path}: this is an input, and would be overwritten. Choose another name.")
        if path.resolve() in taken:
            raise InputError(f"{path}: two outputs have this name.")
        taken.add(path.resolve())
