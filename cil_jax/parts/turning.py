"""Rotations as more classes (Lee et al., 2020). To tell them apart, a network must keep more than the labels need."""

import jax

from cil_jax.data.augment import rotate
from cil_jax.data.feeds import Batch


def turned(batch: Batch, turns: int) -> Batch:
    """Each image turned by a random number of right angles below `turns`, with the label `label * turns + turn`."""
    if turns == 1:
        return batch
    turn = jax.random.randint(batch.key, batch.labels.shape, 0, turns)
    images = jax.vmap(rotate)(batch.images[:, None], turn)[:, 0]
    return batch._replace(images=images, labels=batch.labels * turns + turn)
