"""A thread that runs for the length of a `with` block."""

import threading
from collections.abc import Callable
from typing import Self


class Background:
    """`work` must return soon after `_closing` is set. The end of the block waits `patience_s` for that."""

    def __init__(self, work: Callable[[], None], name: str, patience_s: float | None = None) -> None:
        self._closing, self._patience_s = threading.Event(), patience_s
        self._thread = threading.Thread(target=work, name=name, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(self._patience_s)
