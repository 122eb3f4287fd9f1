"""Training an encoder on the first phase's few classes, for features that must serve all later ones."""

import optax
from jaxtyping import PRNGKeyArray

from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.networks.encoder import Encoder, Variables, split_variables
from cil_jax.parts import Stage, bind
from cil_jax.parts.trainer import Regime
from cil_jax.parts.training import LossResult
from cil_jax.parts.turning import turned
from uahr_jax.tree.softmax import FixedScaleHead


@options("unmix")
class FirstPhaseOptions:
    """For `unmix` on an encoder that is not frozen. The rates under `train` suit a loss on sigmoids."""

    learning_rate: float = option(0.2, "In place of `train.learning_rate`")
    weight_decay: float = option(5e-4, "In place of `train.weight_decay`")
    turns: int = option(1, "Each class is trained in so many rotations, as so many classes", low=1, high=4)


def turned_loss(params: PyTree, stats: PyTree, batch: Batch, *, encoder: Encoder, turns: int) -> LossResult:
    """Cross-entropy over every pair of a class and a rotation. Each image is turned at random."""
    batch = turned(batch, turns)
    features, stats = encoder.training_features(params["encoder"], stats, batch)
    logits = FixedScaleHead()(params["head"], features)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()
    return loss, (stats, {"cross_entropy": loss})


def trained(regime: Regime, turns: int, variables: Variables, stage: Stage, key: PRNGKeyArray) -> Jobs[Variables]:
    """The encoder's variables after the stage. The head is thrown away."""
    params, stats = split_variables(variables)
    head = FixedScaleHead().init(key, regime.encoder.width, turns * len(stage.classes))
    loss = bind(turned_loss, encoder=regime.encoder, turns=turns)
    result = yield regime.job(regime.options, stage, loss, {"encoder": params, "head": head}, stats)
    return {"params": result.params["encoder"], **result.stats}
