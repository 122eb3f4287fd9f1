"""Class folders of generated pictures, which a tiny encoder with random weights tells apart by colour."""

import numpy as np
from PIL import Image

from tests import weights

COLOURS = {
    "poodle": (230, 40, 40),
    "beagle": (230, 150, 30),
    "collie": (200, 40, 160),
    "tabby": (30, 60, 230),
    "siamese": (30, 190, 230),
    "car": (30, 200, 40),
    "coal": (25, 25, 25),
    "snow": (240, 240, 240),
}
KINDS = {"dog": ("poodle", "beagle", "collie"), "cat": ("tabby", "siamese")}


def picture(kind, seed, size=(48, 40)):
    rng = np.random.default_rng([seed, *kind.encode()])
    breeds = KINDS.get(kind, (kind,))
    colour = COLOURS.get(breeds[seed % len(breeds)]) or np.random.default_rng([*kind.encode()]).integers(256, size=3)
    blotches = (colour + rng.normal(0, 6, 3) + rng.normal(0, 15, (5, 6, 3))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def folder(root, first=0, **counts):
    """`folder(root, dog=3)` writes root/dog/0.png to 2.png."""
    for kind, count in counts.items():
        (root / kind).mkdir(parents=True, exist_ok=True)
        for seed in range(first, first + count):
            picture(kind, seed).save(root / kind / f"{seed}.png")
    return root


def overrides(encoder):
    return {"model.pretrained": str(encoder), "augment.size": weights.SIZE, "model.encode_batch_size": 8}


def flags(encoder):
    return [f"--config.{key}={value}" for key, value in overrides(encoder).items()]
