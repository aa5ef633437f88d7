"""Imports make no garbage, but many objects for the collector to search."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector rests in the block, and never looks at what the block made."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
