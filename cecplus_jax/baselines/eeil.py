"""EEIL: distillation and herded exemplars, then finetuning on equally many images of every class.

Castro et al. (2018), with the deviations of `SessionLearner`. One softmax distils all old classes, where the paper has
one for each session. Its gradient noise and twelvefold augmentation are left out, as in Tao et al. (2020).
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from cecplus_jax.learner import SessionLearner, State
from cil_jax.core.job import Jobs
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.engine.interfaces import Stage
from cil_jax.parts.icarl import Icarl
from cil_jax.parts.losses import Columns

_SLOWER = 10


def balanced(labels: Int[np.ndarray, "n"]) -> Int[np.ndarray, "kept"]:
    """The first positions of each class, as many as the smallest has. Exemplars come in the order herded."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels[labels != PADDING])]
    return np.concatenate([group[: min(map(len, groups))] for group in groups])


class Eeil(Icarl, SessionLearner):
    """The head predicts."""

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """The second part has a tenth of the rate, and distils the first part's network on the new classes too."""
        state, samples = (yield from super().train(state, stage, key)), stage.train
        kept = balanced(samples.labels)
        stage = replace(stage, train=Samples.gather(samples.images, kept, samples.labels[kept], len(samples.labels)))
        hyper = {
            "columns": Columns(state.arrival, jnp.int32(stage.index + 1)),
            "sgd": {"learning_rate": np.float32(self.config.tuning.learning_rate / _SLOWER)},
        }
        state, _ = yield from self.fit(state, stage, hyper, {}, name="balance")
        return state
