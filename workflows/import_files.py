"""Finding a source's files on this machine, and giving them their cameras and times."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from fieldstation.core.errors import InputError
from fieldstation.core.exchange import File
from fieldstation.core.formats.camera_clock import read_clock
from fieldstation.core.formats.labels import photo_size
from fieldstation.core.photos import find_media, is_media, is_video
from fieldstation.device.trap.archive import Listed
from fieldstation.device.trap.card import Card
from fieldstation.device.trap.settings import CardSettings


def shared_folders(so_far: list[str] | None, path: str) -> list[str]:
    """The folders that all paths so far, and this one, begin with."""
    folders = path.replace("\\", "/").split("/")[:-1]
    return (
        folders
        if so_far is None
        else so_far
        if folders[: len(so_far)] == so_far
        else list(os.path.commonprefix([so_far, folders]))
    )


class Locator:
    """Paths are often another computer's. Only the `shared` folders of all a source's paths may differ.

    With `searches`, a bare name is also looked for anywhere below `root`.
    """

    def __init__(self, root: Path, shared: Iterable[str], settings: CardSettings, searches: bool) -> None:
        self._root, self._shared, self._searches = root, list(shared), searches
        self.card = Card(root, settings)
        self._folders: dict[str, tuple[str, bool]] = {}
        self._cameras: dict[str, str] = {}
        self.counts: Counter[str] = Counter()

    def located(self, file: File) -> File:
        """With its `name` below the root, and what the file itself or its name can add."""
        folder, _, base = file.path.replace("\\", "/").rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._folder(folder)
        prefix, exists = self._folders[folder]
        name = prefix + base
        if self._searches and base and not folder and not (self._root / name).is_file():
            name = self._by_name.get(base.casefold()) or name
        path = self.path_of(name) if exists or "/" in name and not folder else None
        self.counts["found" if path else "absent"] += bool(file.path)
        facts: dict[str, object] = {"name": name}
        if path and not file.width and not is_video(path):
            with suppress(InputError):
                facts["width"], facts["height"] = photo_size(path)
        if not file.deployment or (not file.time and (path or self.card.pattern)):
            facts |= self._from_card(file, prefix, name, path)
        return file.model_copy(update=facts)

    def path_of(self, name: str) -> Path | None:
        with suppress(OSError, ValueError):
            path = self._root / name
            return (
                path
                if is_media(path.name) and ".." not in path.parts[len(self._root.parts) :] and path.is_file()
                else None
            )
        return None

    def _from_card(self, file: File, folder: str, name: str, path: Path | None) -> dict[str, object]:
        if path or self.card.pattern or folder not in self._cameras:
            below = PureWindowsPath(name).parts[len(self._shared) if os.path.isabs(name) else 0 :]
            listed = Listed(self._root.joinpath(*below or ("unnamed",)), None)
            shot = self.card.shot(listed, read_clock(path) if path and not file.time else None)
            self._cameras[folder] = shot.camera[:500]
            return {"deployment": file.deployment or shot.camera[:500], "time": file.time or shot.taken}
        return {"deployment": file.deployment or self._cameras[folder]}

    def _folder(self, folder: str) -> tuple[str, bool]:
        """Its name for the station, ending in a slash, and whether it is here."""
        parts = folder.split("/") if folder else []
        absolute = folder.startswith("/") or bool(PureWindowsPath(folder).drive) or "://" in folder
        rests = (parts[skipped:] for skipped in range(absolute, min(len(self._shared), len(parts)) + 1))
        for rest in rests:
            with suppress(OSError, ValueError):
                if (
                    "" not in rest
                    and (self._root.joinpath(*rest)).is_dir()
                    and (rest or self._searches or not folder)
                ):
                    return "".join(f"{part}/" for part in rest), True
        # The last folder that they share may be the only camera's.
        kept = parts[len(self._shared) - (parts == self._shared) :] if absolute else parts
        if folder.startswith("/") and os.path.isdir(folder.replace("\0", "")):
            return f"{folder}/", True
        return "".join(f"{part}/" for part in kept if part), False

    @cached_property
    def _by_name(self) -> dict[str, str | None]:
        """None for a name that several files have."""
        names: dict[str, str | None] = {}
        for path in find_media(self._root):
            key = path.name.casefold()
            names[key] = None if key in names else path.relative_to(self._root).as_posix()
        return names
