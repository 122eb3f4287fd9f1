"""A few-shot method of its own: ridge regression on the pretrained encoder, solved exactly after each session.

cil run examples/new_method.py
cil sweep examples/new_method.py
"""

from typing import Any

import jax.numpy as jnp
from cecplus_jax.baselines.prototypes import Prototypes

import cil_jax
from cil_jax.parts.geometry import normalise


@cil_jax.register("cecplus", "ridge")
class Ridge(Prototypes):
    def init(self, key: Any) -> Any:
        return super().init(key).replace(module={"moments": jnp.zeros((self.encoder.network.width,) * 2)})

    def learn(self, state: Any, stage: Any, key: Any) -> Any:
        state = yield from super().learn(state, stage, key)
        features = normalise((yield self.encoder.job("moments", state.encoder, stage.train)))
        weighted = features / state.counts[stage.train.labels, None].clip(1)  # Every class counts the same.
        return state.replace(module={"moments": state.module["moments"] + weighted.T @ features})

    def similarity(self, state: Any, features: Any, prototypes: Any) -> Any:
        moments = state.module["moments"] + self.config.ridge * jnp.eye(features.shape[1])
        return normalise(features) @ jnp.linalg.solve(moments, normalise(prototypes).T)


def get_config() -> Any:
    config = cil_jax.load_config("cecplus/demo:ridge").unlock()
    config.ridge = 0.1
    return config


def get_sweep() -> cil_jax.Sweep:
    return cil_jax.Sweep(get_config(), grid={"ridge": [0.01, 0.1, 1]}, repeats={"data.draw": range(2)})
