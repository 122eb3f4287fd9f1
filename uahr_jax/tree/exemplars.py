"""`tree` under UAHR's rules: a few exemplars, and one label for each image."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import load_config, require_range
from cil_jax.core.job import Jobs
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import normalise
from cil_jax.parts.heads import Head, imprinted
from cil_jax.parts.sgd import Hyper, Loss
from uahr_jax.baselines.icarl_cnn import IcarlCnn
from uahr_jax.learner import State
from uahr_jax.tree.paths import lineage
from uahr_jax.tree.readout import choose_parents
from uahr_jax.tree.softmax import TreeLoss

_RATES = ("tree.learning_rate", "tree.later_learning_rate", "tree.weight_decay")


class ExemplarTree(IcarlCnn):
    """A tree softmax trains the encoder unless it is frozen, and the readout predicts. The head only trains."""

    always_tree = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, *_RATES, "tree.logit_weight", "tree.feature_weight")
        if config.train.schedule == "plateau":  # That schedule validates a head of sigmoids.
            config = load_config(config, {"train.schedule": "one_cycle"})
        super().__init__(config, spec)

    def loss(self) -> Loss:
        """The tree softmax with distillation."""
        return TreeLoss(self.encoder)

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Train with each new class under its likeliest parent, so that it can claim that parent's exemplars."""
        if self.encoder.frozen:
            return state
        options, labels = self.config.tree, stage.train.labels
        accepts: Any = np.eye(self.spec.classes, dtype=bool)
        if stage.index:
            features = yield self.encoder.job("teacher-features", state.encoder, stage.train)
            head, accepts = _nominated(state, features, labels, stage.index)
            state = replace(state, head=head)
        rate = options.later_learning_rate if stage.index else options.learning_rate
        hyper: Hyper = {
            "accepts": accepts,
            "counts": np.bincount(labels[labels >= 0], minlength=self.spec.classes).astype(np.float32),
            "logit_weight": np.float32(options.logit_weight),
            "feature_weight": np.float32(options.feature_weight),
            "sgd": {"learning_rate": np.float32(rate), "weight_decay": np.float32(options.weight_decay)},
        }
        if self.config.train.muon_rate is not None and options.learning_rate:
            hyper["sgd"]["muon_rate"] = np.float32(self.config.train.muon_rate * rate / options.learning_rate)
        state, _ = yield from self.fit(state, stage, hyper, {})
        return state


@jax.jit
def _nominated(
    state: Any, features: Features, labels: Int[Array, "n"], phase: int
) -> tuple[Head, Bool[Array, "classes classes"]]:
    """The head with the new classes' means imprinted, and the columns that each label accepts."""
    readout, new = state.tree.updated(features, labels, state.arrival), state.arrival == phase
    parents = jnp.where(new, choose_parents(readout.kinship(state.arrival), state.parents, 0), state.parents)
    return imprinted(state.head, normalise(readout.means), new, (state.arrival >= 0) & ~new), lineage(parents).T
