"""Limits on the pixels that the threads of a process decode: in one file, and in all at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import Image

MAX_PIXELS = 300_000_000
BUDGET = 100_000_000


@dataclass
class _InUse:
    pixels: int = 0
    readers: int = 0
    pillows_limit: int | None = None


_in_use, _changed = _InUse(), threading.Condition()


@contextmanager
def room_for(pixels: int) -> Iterator[None]:
    """Wait until these pixels fit within the budget. A picture that is larger than all of it goes alone."""
    with _changed:
        _changed.wait_for(lambda: not _in_use.pixels or _in_use.pixels + pixels <= BUDGET)
        _in_use.pixels += pixels
    try:
        yield
    finally:
        with _changed:
            _in_use.pixels -= pixels
            _changed.notify_all()


@contextmanager
def raised_limit() -> Iterator[None]:
    """Pillow's own limit is below a phone's 200 megapixels, and is one for the process. The last reader restores it."""
    with _changed:
        if not _in_use.readers:
            _in_use.pillows_limit = Image.MAX_IMAGE_PIXELS
            Image.MAX_IMAGE_PIXELS = _in_use.pillows_limit and max(_in_use.pillows_limit, MAX_PIXELS)
        _in_use.readers += 1
    try:
        yield
    finally:
        with _changed:
            _in_use.readers -= 1
            if not _in_use.readers:
                Image.MAX_IMAGE_PIXELS = _in_use.pillows_limit
