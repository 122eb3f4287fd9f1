"""The progress bar of anything that takes a while."""

import sys

from tqdm import tqdm

from cil_jax.devices.hosts import is_first


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar that appears after a moment and leaves nothing behind. A log file gets a line now and then."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=True,
        leave=False,
        disable=not is_first(),
        delay=interval,
        mininterval=interval,
        maxinterval=4 * interval,
        dynamic_ncols=True,
    )
