"""The head and the loss with which `tree` trains an encoder."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cil_jax.core.job import Metrics
from cil_jax.core.options import option, options
from cil_jax.networks.encoder import Features
from cil_jax.parts import (
    LinearHead,
    Outputs,
    cosine,
)
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import HeadParams, Logits
from cil_jax.parts.losses import Probabilities, Scalar

_SCALE = 16


@options("tree")
class TreeTrainingOptions:
    """For `tree` on an encoder that is not frozen. The rates under `train` suit a loss on sigmoids."""

    learning_rate: float = option(0.2, "The first phase's, in place of `train.learning_rate`")
    later_learning_rate: float = option(0.05, "The later phases'. Muon's rate falls by the same factor")
    weight_decay: float = option(5e-4, "In place of `train.weight_decay`")
    logit_weight: float = option(0.5, "The weight of distilling the teacher's odds")
    feature_weight: float = option(2.0, "The weight of distilling its features")
    all_groups: bool = option(False, "Predict and herd from every group of a ResNet, in two halves")


@dataclass(frozen=True)
class FixedScaleHead(LinearHead):
    """Cosines to a linear head's weights, at a fixed scale."""

    def __call__(self, params: HeadParams, features: Features) -> Logits:
        return _SCALE * cosine(features, params["kernel"].T)


def tree_softmax_loss(
    logits: Logits, targets: Probabilities, accepts: Bool[Array, "classes classes"], counts: Float[Array, "classes"]
) -> Scalar:
    """Cross-entropy in which a label is right for every column that its row of `accepts` marks.

    Adding the log of each class's `counts` in the training set keeps the many new images from biasing the logits
    (Menon et al., 2021), and leaves out the classes that have none.
    """
    chances = jax.nn.softmax(logits + jnp.log(jnp.maximum(counts, 1)), where=counts > 0)
    accepted = jnp.matmul(chances, accepts.T.astype(chances.dtype), precision=EXACT)
    return -(targets * jnp.log(jnp.maximum(accepted, 1e-30))).sum(1, where=counts > 0).mean()


def tree_softmax(
    outputs: Outputs, accepts: Bool[Array, "classes classes"], counts: Float[Array, "classes"]
) -> tuple[Scalar, Metrics]:
    """`tree_softmax_loss` as a term."""
    loss = tree_softmax_loss(outputs.logits, outputs.targets, accepts, counts)
    return loss, {"cross_entropy": loss}
