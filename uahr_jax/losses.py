"""Classification and distillation losses over a head with a column for every class, seen or not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Logits = Float[Array, "n classes"]
Probabilities = Float[Array, "n classes"]
Scalar = Float[Array, ""]


class Columns(NamedTuple):
    """Where the head stands in a phase. All of it is traced, so that the phases share one compiled step.

    Attributes:
        arrival: The phase in which each column was added, and -1 for those not seen yet.
        phase: The current phase.
    """

    arrival: Int[Array, "classes"]
    phase: Int[Array, ""]

    @property
    def seen(self) -> Bool[Array, "classes"]:
        """Old and new columns."""
        return self.arrival >= 0

    @property
    def new(self) -> Bool[Array, "classes"]:
        """The current phase's columns."""
        return self.arrival == self.phase

    @property
    def old(self) -> Bool[Array, "classes"]:
        """Earlier phases' columns."""
        return self.seen & ~self.new


def binary_cross_entropy(logits: Logits, targets: Probabilities, columns: Bool[Array, "classes"]) -> Scalar:
    """The mean over samples and the chosen columns, or 0 with none chosen. Other columns get no gradient."""
    total = optax.sigmoid_binary_cross_entropy(logits, targets).sum(where=columns)
    return total / (len(logits) * jnp.maximum(columns.sum(), 1))


def classification_loss(logits: Logits, labels: Int[Array, "n"], columns: Columns) -> Scalar:
    """On the new columns (UAHR, Eq. 2). A replayed sample is a negative for all of them."""
    return binary_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1]), columns.new)


def distillation_loss(logits: Logits, taught: Probabilities, columns: Columns) -> Scalar:
    """On the old columns, against the teacher's probabilities (Eq. 3) or their aligned form (Eq. 4)."""
    return binary_cross_entropy(logits, taught, columns.old)


def icarl_loss(
    logits: Logits, labels: Int[Array, "n"], taught: Probabilities, columns: Columns, temperature: Scalar
) -> Scalar:
    """Both in one mean over the seen columns, with the student's logits at the teacher's temperature.

    A replayed sample's own label is not used: the teacher gives its targets too.
    """
    targets = jnp.where(columns.old, taught, jax.nn.one_hot(labels, logits.shape[1]))
    return binary_cross_entropy(logits / temperature, targets, columns.seen)
