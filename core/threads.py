"""Keeping libraries' thread pools out of work that is too fine for them."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits


@contextmanager
def without_thread_pools() -> Iterator[None]:
    """On small pictures and matrices, OpenCV's and BLAS's idle workers spin on cores that others need."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)
