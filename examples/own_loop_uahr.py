"""Two phases of UAHR in a loop of your own, with each batch split over the devices.

    JAX_NUM_CPU_DEVICES=2 python examples/own_loop_uahr.py

Four kinds of images come first under two superclasses, and then under their own names.
"""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import optax

import cil_jax
import uahr_jax

rng, devices = np.random.default_rng(0), jax.local_device_count()
kinds = np.arange(32 * devices) % 4
colours = np.array([[0.9, 0.1, 0.1], [0.9, 0.4, 0.1], [0.1, 0.1, 0.9], [0.1, 0.4, 0.9]])
images = np.float32(colours[kinds, None, None] + rng.normal(0, 0.1, (len(kinds), 8, 8, 3)))
superclasses, subclasses, columns = kinds // 2, 2 + kinds, np.arange(6)
optimiser = optax.adam(3e-3)


class Network(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> tuple[jax.Array, jax.Array]:
        features = cil_jax.ResNet8(axis_name="devices")(images, train)
        return features, nn.Dense(len(columns))(features)


def loss_of(
    params: dict, stats: dict, images: jax.Array, labels: jax.Array, targets: jax.Array, new: jax.Array
) -> tuple:
    (features, logits), stats = Network().apply({"params": params, **stats}, images, True, mutable="batch_stats")
    extension, _ = uahr_jax.extension_loss(features, labels, new)
    old = columns < new.argmax()
    entropy = uahr_jax.classification_loss(logits, labels, new) + uahr_jax.distillation_loss(logits, targets, old)
    return entropy + extension, stats


@partial(jax.pmap, axis_name="devices", in_axes=(None, None, None, 0, 0, 0, None), out_axes=None)
def step(params: dict, stats: dict, optimiser_state: tuple, *batch: jax.Array) -> tuple:
    gradient, stats = jax.grad(loss_of, has_aux=True)(params, stats, *batch)
    updates, optimiser_state = optimiser.update(jax.lax.pmean(gradient, "devices"), optimiser_state)
    return optax.apply_updates(params, updates), stats, optimiser_state


def train(variables: dict, labels: np.ndarray, targets: np.ndarray, new: np.ndarray) -> dict:
    carry = variables["params"], {"batch_stats": variables["batch_stats"]}, optimiser.init(variables["params"])
    shards = [np.reshape(array, (devices, -1, *array.shape[1:])) for array in (images, labels, np.asarray(targets))]
    for _ in range(60):
        carry = jax.device_get(step(*carry, *shards, new))
    return {"params": carry[0], **carry[1]}


apply = jax.jit(Network().apply)
variables = jax.jit(Network().init)(jax.random.key(0), images)
teacher = train(variables, superclasses, np.zeros((len(images), 6), np.float32), columns < 2)

features, logits = apply(teacher, images)
members, old = subclasses == columns[2:, None], columns < 2
parents = uahr_jax.paper_parents(logits, features, members, earlier=old[None])
student = train(teacher, subclasses, uahr_jax.align(jax.nn.sigmoid(logits), members, parents, old), ~old)

true = (columns == superclasses[:, None]) | (columns == subclasses[:, None])
print("Parents:", parents)
print(f"pw-JS: {100 * uahr_jax.precision_weighted_jaccard(apply(student, images)[1] >= 0, true).mean():.0f}")
