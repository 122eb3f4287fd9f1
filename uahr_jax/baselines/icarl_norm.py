"""iCaRL-norm: iCaRL-CNN with a cosine head, whose learnt scale starts again at 1 in every phase.

As in the IIRC benchmark (Abdelsalam et al., 2021).
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.engine.interfaces import Stage
from cil_jax.parts.heads import Head, cosine_head
from cil_jax.parts.icarl import Icarl
from uahr_jax.learner import PhaseLearner, State


class IcarlNorm(Icarl, PhaseLearner):
    """The teacher keeps the scale that it learned."""

    def head(self, key: PRNGKeyArray, width: int, classes: int) -> Head:
        """A cosine head."""
        return cosine_head(key, width, classes)

    def train(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Train from a scale of 1."""
        restarted = replace(state, head=state.head | {"scale": jnp.float32(1)})
        state, _ = yield from self.fit(restarted, stage, {"teacher": state.teacher} if stage.index else {}, {})
        return state
