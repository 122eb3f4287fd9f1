"""Train KRRM by PIRL in a loop of your own, with one episode on each device.

JAX_NUM_CPU_DEVICES=2 python examples/own_loop_cecplus.py
"""

from functools import partial

import jax
import numpy as np
import optax

from cecplus_jax import KRRM, pirl_loss, sample_episode

# Stand-ins for an encoder's features, [4 rotations, 20 classes, 30 images, 32]. Half of the dimensions are only noise.
rng = np.random.default_rng(0)
features = np.float32(rng.normal(size=(4, 20, 1, 32)) * (np.arange(32) < 16) + rng.normal(size=(4, 20, 30, 32)))
prototypes = features[0].mean(1)
optimiser = optax.adam(3e-3)


@partial(jax.pmap, axis_name="devices", in_axes=(None, None, 0), out_axes=None)
def step(variables: dict, optimiser_state: tuple, key: jax.Array) -> tuple:
    episode = sample_episode(key, features, ways=5, shots=1, queries=5)
    loss, gradient = jax.value_and_grad(pirl_loss)(variables, episode, prototypes, top_k=5)
    loss, gradient = jax.lax.pmean((loss, gradient), "devices")
    updates, optimiser_state = optimiser.update(gradient, optimiser_state)
    return optax.apply_updates(variables, updates), optimiser_state, loss


variables = KRRM().init(jax.random.key(0), prototypes, prototypes)
optimiser_state, losses = optimiser.init(variables), []
for key in np.asarray(jax.random.split(jax.random.PRNGKey(1), (300, jax.local_device_count()))):
    variables, optimiser_state, loss = step(variables, optimiser_state, key)
    losses.append(float(loss))
print(f"Loss: {np.mean(losses[:50]):.2f} at first, and {np.mean(losses[-50:]):.2f} at the end")
print("Refined prototypes:", KRRM().apply(variables, prototypes, prototypes).shape)
