"""A few-shot method of its own: ridge regression on the pretrained encoder, solved exactly after each session.

cil run examples/new_method.py
cil sweep examples/new_method.py
"""

import jax.numpy as jnp
from jax import Array

import cil_jax
from cecplus_jax import pretrain
from cil_jax.parts import Method, Setup, Stage, State, normalise, on_prototypes


@cil_jax.options("")
class RidgeOptions:
    ridge: float = 0.1


@cil_jax.register("cecplus", "ridge")
def ridge(options: RidgeOptions, setup: Setup) -> Method:
    def no_moments(key: Array, width: int) -> Array:
        return jnp.zeros((width, width))

    def add_moments(state: State, stage: Stage, features: Array) -> Array:
        weighted = normalise(features) / state.counts[stage.train.labels, None].clip(1)  # Every class counts the same.
        return state.module + weighted.T @ normalise(features)

    def similarity(state: State, features: Array, prototypes: Array) -> Array:
        moments = state.module + options.ridge * jnp.eye(features.shape[1])
        return normalise(features) @ jnp.linalg.solve(moments, normalise(prototypes).T)

    return on_prototypes(
        setup, pretrain(setup), init_module=no_moments, update_module=add_moments, similarity=similarity
    )


def get_config() -> object:
    return cil_jax.load_config("cecplus/demo:ridge")


def get_sweep() -> cil_jax.Sweep:
    return cil_jax.Sweep("cecplus/demo:ridge", grid={"ridge": [0.01, 0.1, 1]}, repeats={"data.draw": range(2)})
