"""Cross-entropies over the columns of a head that a stage uses."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from cil_jax.parts.heads import Logits

Probabilities = Float[Array, "n classes"]
Scalar = Float[Array, ""]


class Columns(NamedTuple):
    """Where the head stands in a stage. All of it is traced, so that the stages share one compiled step.

    Attributes:
        arrival: The stage in which each column was added, and -1 for those not seen yet.
        phase: The current stage.
    """

    arrival: Int[Array, "classes"]
    phase: Int[Array, ""]

    @property
    def seen(self) -> Bool[Array, "classes"]:
        """Old and new columns."""
        return self.arrival >= 0

    @property
    def new(self) -> Bool[Array, "classes"]:
        """The current stage's columns."""
        return self.arrival == self.phase

    @property
    def old(self) -> Bool[Array, "classes"]:
        """Earlier stages' columns."""
        return self.seen & ~self.new


def binary_cross_entropy(logits: Logits, targets: Probabilities, columns: Bool[Array, "classes"]) -> Scalar:
    """The mean over samples and the chosen columns, or 0 with none chosen. Other columns get no gradient."""
    total = optax.sigmoid_binary_cross_entropy(logits, targets).sum(where=columns)
    return total / (len(logits) * jnp.maximum(columns.sum(), 1))


def softmax_cross_entropy(logits: Logits, targets: Probabilities, columns: Bool[Array, "classes"]) -> Scalar:
    """The mean over samples, of a softmax over the chosen columns. The targets must be 0 in all others."""
    return (jax.nn.logsumexp(logits, 1, where=columns) - (targets * logits).sum(1)).mean()
