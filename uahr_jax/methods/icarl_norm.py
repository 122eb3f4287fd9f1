"""iCaRL-norm: iCaRL-CNN with a cosine head, whose learnt scale starts again at 1 in every phase.

As in the IIRC benchmark (Abdelsalam et al., 2021).
"""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.parts import (
    CosineHead,
    Method,
    Setup,
    Stage,
    State,
    Trainer,
    labels_and_teacher,
    rehearsal,
    term,
)


def icarl_norm(setup: Setup) -> Method:
    """The teacher keeps the scale that it learned."""
    return rehearsal(setup, head=CosineHead(), train=_train)


def _train(trainer: Trainer, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
    loss = trainer.loss(state, stage, [term(labels_and_teacher)] if stage.index else [])
    restarted = replace(state, head=state.head | {"scale": jnp.float32(1)})
    return (yield from trainer.fit(restarted, stage, loss))
