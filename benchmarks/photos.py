"""Generated JPEG files. Each is new, so that no cache has seen it."""

from pathlib import Path

import numpy as np
from PIL import Image

SMALL, PHONE = (348, 348), (4032, 3024)

_random = np.random.default_rng(0)


def write(folder: Path, count: int, size: tuple[int, int] = SMALL) -> list[Path]:
    """Smooth blotches with enough grain to make files of a camera's size."""
    folder.mkdir(parents=True, exist_ok=True)
    grain, paths = _random.integers(-8, 9, (*size[::-1], 3), np.int16), []
    for number in range(count):
        blotches = Image.fromarray(_random.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(size)
        paths.append(folder / f"{number}.jpg")
        Image.fromarray((np.asarray(blotches) + grain).clip(0, 255).astype(np.uint8)).save(paths[-1], quality=92)
    return paths
