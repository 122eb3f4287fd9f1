"""iCaRL's training (Rebuffi et al., 2017): the stage before's outputs as targets for the old classes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from cil_jax.core.job import Metrics
from cil_jax.parts.heads import Logits
from cil_jax.parts.learner import Learner
from cil_jax.parts.losses import Columns, Probabilities, Scalar, binary_cross_entropy, softmax_cross_entropy
from cil_jax.parts.network import Outputs, supervised
from cil_jax.parts.sgd import Hyper


def icarl_loss(
    logits: Logits, labels: Int[Array, "n"], taught: Probabilities, columns: Columns, temperature: Scalar
) -> Scalar:
    """Algorithm 3: one mean over the seen columns, with the student's logits at the teacher's temperature.

    A replayed sample's own label is not used: the teacher gives its targets too.
    """
    targets = jnp.where(columns.old, taught, jax.nn.one_hot(labels, logits.shape[1]))
    return binary_cross_entropy(logits / temperature, targets, columns.seen)


def distilled(outputs: Outputs, labels: Int[Array, "n"], hyper: Hyper, exclusive: bool) -> tuple[Scalar, Metrics]:
    """`icarl_loss`. A softmax cannot mix targets by column, so there the labels and the teacher each have a term."""
    columns, temperature = hyper["columns"], hyper["temperature"]
    if not exclusive:
        return icarl_loss(outputs.logits, labels, outputs.taught, columns, temperature), {}
    entropy, _ = supervised(outputs, labels, hyper, exclusive)
    distillation = softmax_cross_entropy(outputs.logits / temperature, outputs.taught, columns.old)
    return entropy + distillation, {"cross_entropy": entropy, "distillation": distillation}


class Icarl(Learner):
    """To be combined with a setting's learner."""

    objective = distilled
