"""A model's replay memory without the old images: what is kept of each exemplar, and showing it again."""

import hashlib
from dataclasses import replace

import numpy as np

from cil_jax.data.dataset import Encoded, HostImages
from cil_jax.data.streaming import cut_all
from cil_jax.networks.encoder import Encoder


def condense(encoder: Encoder, images: HostImages) -> np.ndarray:
    """What stands for each image: its features if the encoder is frozen, and else its centre square."""
    if not encoder.frozen:
        transform = encoder.transform
        return cut_all(images, replace(transform, size=round(transform.size / transform.centre), centre=1.0))
    known = images.features if isinstance(images, Encoded) else None
    return encoder.embedder({})(images) if known is None else known


def joined(images: Encoded, condensed: np.ndarray) -> Encoded:
    """A stage's new images, followed by exemplars."""
    keys = np.empty(len(condensed), object)
    digest = hashlib.sha256(images.digest + condensed.tobytes()).digest()
    if images.features is not None:
        features = np.concatenate([images.features, condensed])
        return Encoded(np.concatenate([images.keys, keys]), digest, features=features)
    for position, pixels in enumerate(condensed):
        keys[position] = pixels
    return Encoded(np.concatenate([images.keys, keys]), digest, images.fetch)
