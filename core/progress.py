"""Progress and notices, on stderr so that stdout holds only results."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar once the work has taken a second; into a log, only every half minute."""
    interval_s = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, desc=label, total=total, delay=1, mininterval=interval_s, maxinterval=60, leave=False)


def notice(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
