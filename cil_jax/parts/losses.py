"""Losses over the columns of a head that a stage uses."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from cil_jax.networks.encoder import Features
from cil_jax.parts.geometry import normalise
from cil_jax.parts.heads import Logits

Probabilities = Float[Array, "n classes"]
Scalar = Float[Array, ""]

_RIVALS = 2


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


def mean_among(values: Float[Array, "n"], chosen: Bool[Array, "n"]) -> Scalar:
    """The mean of the chosen values, or 0 with none chosen."""
    return values.sum(where=chosen) / jnp.maximum(chosen.sum(), 1)


def binary_cross_entropy(logits: Logits, targets: Probabilities, columns: Bool[Array, "classes"]) -> Scalar:
    """The mean over samples and the chosen columns, or 0 with none chosen. Other columns get no gradient."""
    total = optax.sigmoid_binary_cross_entropy(logits, targets).sum(where=columns)
    return total / (len(logits) * jnp.maximum(columns.sum(), 1))


def softmax_cross_entropy(logits: Logits, targets: Probabilities, columns: Bool[Array, "classes"]) -> Scalar:
    """The mean over samples, of a softmax over the chosen columns. The targets must be 0 in all others."""
    return (jax.nn.logsumexp(logits, 1, where=columns) - (targets * logits).sum(1)).mean()


def icarl_loss(logits: Logits, targets: Probabilities, teacher_targets: Probabilities, columns: Columns) -> Scalar:
    """iCaRL's Algorithm 3 (Rebuffi et al., 2017): one mean over the seen columns, with the teacher's old targets.

    A replayed sample's own label is not used: the teacher gives its targets too.
    """
    return binary_cross_entropy(logits, jnp.where(columns.old, teacher_targets, targets), columns.seen)


def feature_drift(features: Features, before: Features) -> Scalar:
    """LUCIR's Eq. 6 (Hou et al., 2019): 1 less the cosine to the teacher's feature, as a mean over the batch."""
    return 1 - (normalise(features) * normalise(before)).sum(1).mean()


def ranking_loss(cosines: Logits, labels: Int[Array, "n"], columns: Columns, margin: float) -> Scalar:
    """LUCIR's Eq. 8: by how much each replayed sample's class fails to lead its two nearest new classes by `margin`.

    It is the mean over those pairs, as in the authors' code, and 0 if there are none.
    """
    own = jnp.take_along_axis(cosines, labels[:, None], 1)
    rivals, _ = jax.lax.top_k(jnp.where(columns.new, cosines, -2), _RIVALS)
    pairs = columns.old[labels, None] & (jnp.arange(_RIVALS) < columns.new.sum())
    return jax.nn.relu(margin - own + rivals).sum(where=pairs) / jnp.maximum(pairs.sum(), 1)
