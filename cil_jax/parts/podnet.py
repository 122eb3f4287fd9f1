"""PODNet's distillation of pooled maps, and the start of its proxies (Douillard et al., 2020)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.data.feeds import PADDING
from cil_jax.networks.convolution import Maps
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import EXACT, class_sums, normalise
from cil_jax.parts.heads import imprinted
from cil_jax.parts.losses import Scalar
from cil_jax.parts.memory import herd
from cil_jax.parts.method import Stage, State
from cil_jax.parts.rehearsal import Train
from cil_jax.parts.terms import Outputs, Term
from cil_jax.parts.trainer import Trainer, columns_of

_ROUNDS = 10


def pooled(maps: Maps) -> Float[Array, "n pooled"]:
    """The squared maps summed over their width and over their height, as one unit vector for each image."""
    squares = jnp.square(maps.astype(jnp.float32))
    return normalise(jnp.concatenate([squares.sum(axis).reshape(len(maps), -1) for axis in (1, 2)], 1))


def spatial_loss(maps: Sequence[Maps], before: Sequence[Maps]) -> Scalar:
    """POD-spatial as in the authors' code: the distance between pooled maps, as a mean over images and groups."""
    squares = [jnp.square(pooled(now) - pooled(then)).sum(1) for now, then in zip(maps, before, strict=True)]
    return jnp.sqrt(jnp.stack(squares) + 1e-12).mean()


def cluster_centres(
    features: Features, labels: Int[np.ndarray, "n"], classes: Int[np.ndarray, "classes"], count: int
) -> Float[Array, "count classes d"]:
    """k-means on each class's unit features, from herded samples. A class with too few repeats its first."""
    return _k_means(features, labels, classes, herd(features, labels, classes, count))


@jax.jit
def _k_means(
    features: Features, labels: Int[Array, "n"], classes: Int[Array, "classes"], picked: Int[Array, "classes count"]
) -> Float[Array, "count classes d"]:
    features, count = normalise(features), picked.shape[1]

    def one_class(label: Array, first: Array) -> Array:
        def improve(_: int, centres: Array) -> Array:
            nearest = jnp.matmul(features, centres.T, precision=EXACT).argmax(1)
            sums, counts = class_sums(features, jnp.where(labels == label, nearest, PADDING), count)
            return jnp.where(counts[:, None] > 0, normalise(sums), centres)

        return jax.lax.fori_loop(0, _ROUNDS, improve, features[jnp.where(first == PADDING, first[0], first)])

    return jax.vmap(one_class, out_axes=1)(classes, picked)


def imprint_clusters(state: State, stage: Stage, features: Features) -> State:
    """The state with the new classes' proxies at their cluster centres."""
    new, columns, kernel = np.asarray(stage.classes, int), columns_of(state, stage), state.head["kernel"]
    centres = cluster_centres(features, stage.train.labels, new, len(kernel))
    directions = jnp.zeros_like(kernel.mT).at[:, new].set(centres)
    return replace(state, head=imprinted(state.head, directions, columns.new, columns.old))


def spatial(outputs: Outputs) -> Scalar:
    """The distillation of pooled maps."""
    return spatial_loss(outputs.maps, outputs.teacher_maps)


def train_on_maps(terms: Callable[[float], Sequence[Term]]) -> Train:
    """For `rehearsal`: later stages train on `terms(sqrt(seen / new classes))`, which see the ResNet's maps."""

    def train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        if not stage.index:
            return (yield from trainer.fit(state, stage, trainer.loss(state, stage)))
        growth = (stage.classes.stop / max(len(stage.classes), 1)) ** 0.5
        return (yield from trainer.fit(state, stage, replace(trainer.loss(state, stage, terms(growth)), maps=True)))

    return train
