"""Predicting the class whose exemplars' mean is nearest (iCaRL, Algorithm 1)."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.data.feeds import PADDING
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import cosine
from cil_jax.parts.heads import Logits, mean_directions
from cil_jax.parts.method import Setup, Stage, State
from cil_jax.parts.rehearsal import Predictor


def nearest_mean(setup: Setup, scale: float = 16.0) -> Predictor:
    """For `rehearsal`: `scale` times the cosine to each class's mean exemplar, found again after every stage."""
    classes = setup.spec.classes
    if not setup.options(setup.regime(setup).memory).quota(classes):
        raise InputError(f"memory.per_class must be at least 1, because {setup.name} predicts by its exemplars")

    def init(state: State) -> State:
        return replace(state, means=jnp.zeros((classes, setup.encoder.width)))

    def update(state: State, stage: Stage, features: Features) -> State:
        assert state.memory
        labels = np.where(np.isin(stage.train.rows, state.memory.rows), stage.train.labels, PADDING)
        return replace(state, means=mean_directions(features, jnp.asarray(labels), classes))

    def scores(state: State, features: Features) -> Logits:
        return jnp.where(state.arrival >= 0, scale * cosine(features, state.means), -jnp.inf)

    return Predictor(init, update, scores)
