"""Keeping small matrix products on the calling thread."""

from contextlib import AbstractContextManager

import faiss  # noqa: F401  # only the libraries that are already loaded can be controlled
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """At these sizes BLAS's and OpenMP's workers gain nothing, and spin on the network's cores."""
    return _POOLS.limit(limits=1)
