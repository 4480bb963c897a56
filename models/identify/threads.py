"""Keeping small matrix products on the calling thread."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _pools() -> ThreadpoolController:
    import faiss  # noqa: F401  # only the libraries that are already loaded can be controlled

    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """At these sizes BLAS's and OpenMP's workers gain nothing, and spin on the cores that the
    network needs.
    """
    return _pools().limit(limits=1)
