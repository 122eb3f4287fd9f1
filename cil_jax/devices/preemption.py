"""Turning SIGTERM and Ctrl-C into a stop between two steps, at the same step in every process."""

import itertools
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax
from jax.experimental import multihost_utils

from cil_jax.core.errors import Preempted

_received: list[int] = []
_polls = itertools.count()


@contextmanager
def deferred() -> Iterator[None]:
    """Within the block the signals only make `pending` answer. A second Ctrl-C stops at once."""
    several = jax.process_count() > 1

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)
        if several:
            signal.raise_signal(signal.SIGTERM)

    with ExitStack() as stack:
        stack.callback(_received.clear)
        if threading.current_thread() is threading.main_thread():
            # JAX's distributed runtime has its own handler for SIGTERM, which tells the other processes.
            for number in (signal.SIGINT,) if several else (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield


def pending() -> Preempted | None:
    """The error to raise if it is time to stop. Every process must ask equally often."""
    due = multihost_utils.reached_preemption_sync_point(next(_polls)) if jax.process_count() > 1 else _received
    return Preempted(_received[0] if _received else signal.SIGTERM) if due else None


def check() -> None:
    """Stop here if it is time to."""
    if stop := pending():
        raise stop
