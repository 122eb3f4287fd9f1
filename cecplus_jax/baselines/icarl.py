"""iCaRL: distillation and herded exemplars, predicting the nearest mean of exemplars.

Rebuffi et al. (2017), with a softmax in place of sigmoids as in Tao et al. (2020), and the deviations of
`SessionLearner`. Every class keeps the same number of exemplars throughout, where the paper shares out a fixed total.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from cecplus_jax.learner import SessionLearner, State
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.engine.interfaces import Stage
from cil_jax.networks.encoder import Features
from cil_jax.parts import icarl
from cil_jax.parts.geometry import cosine
from cil_jax.parts.heads import Logits, mean_directions


class Icarl(icarl.Icarl, SessionLearner):
    """The head only trains."""

    def init(self, key: PRNGKeyArray) -> State:
        """With no means."""
        return replace(super().init(key), means=jnp.zeros((self.spec.classes, self.encoder.network.width)))

    def remembered(self, stage: Stage) -> Samples:
        """The old exemplars too, because the encoder has changed."""
        return stage.train

    def remember(self, state: State, stage: Stage, features: Features) -> State:
        """With every class's mean exemplar (Algorithm 1)."""
        state, samples = super().remember(state, stage, features), stage.train
        labels = np.where(np.isin(samples.rows, state.memory.rows), samples.labels, PADDING)
        return replace(state, means=mean_directions(features, jnp.asarray(labels), self.spec.classes))

    def scores(self, state: State, features: Features) -> Logits:
        """The nearest mean has the largest cosine."""
        return jnp.where(state.arrival >= 0, self.config.model.scale * cosine(features, state.means), -jnp.inf)
