"""Training the encoder on the base session with a cosine classifier (CEC+, Eq. 1-2)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.job import Job, Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import Episodes
from cil_jax.networks.encoder import Encoder, split_variables
from cil_jax.parts import Objective, OptimiserOptions, Setup, Stage, State, cosine, training_job
from cil_jax.parts.heads import uniform_weights
from cil_jax.parts.method import Learn
from cil_jax.parts.prototypes import ScaleOptions, untrained
from cil_jax.parts.softening import Softening, SofteningOptions
from cil_jax.parts.training import Loss, LossResult, Training, on_images, require_divisible
from cil_jax.parts.turning import turned


@options("train")
class PretrainingOptions(OptimiserOptions):
    """The base session's training. Runs that agree on it share its result."""

    epochs: int = option(100, "Of the base session", low=1, high=10_000)
    batch_size: int = option(64, "The global batch. The device count must divide it", low=1, high=65_536)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_divisible("train.batch_size", self.batch_size)


@options("train")
class TurnOptions:
    """For the pretraining that most few-shot methods share."""

    turns: int = option(1, "Each base class is trained in so many rotations, as so many classes", low=1, high=4)


@struct.dataclass
class CosineLoss:
    """Cross-entropy (Eq. 1) of the softmax of scaled cosines (Eq. 2). `params` has `encoder` and `head`."""

    encoder: Encoder = struct.field(pytree_node=False)
    scale: float = 16.0
    softening: Softening = struct.field(default_factory=Softening)
    turns: int = struct.field(pytree_node=False, default=1)

    def __call__(self, params: PyTree, stats: PyTree, batch: Batch) -> LossResult:
        classes, batch = len(params["head"]), turned(batch, self.turns)
        batch, targets = self.softening(batch, jax.nn.one_hot(batch.labels, classes), jnp.ones(classes, bool))
        features, encoder_stats = self.encoder.training_features(params["encoder"], stats["encoder"], batch)
        logits = self.scale * cosine(features, params["head"])
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        return loss, ({"encoder": encoder_stats}, {"accuracy": 100 * (logits.argmax(1) == batch.labels).mean()})


def pretrain(setup: Setup) -> Learn:
    """The base session's training with a cosine head (Eq. 1-2), for `on_prototypes`. The head is then dropped."""
    encoder = setup.encoder
    if encoder.frozen:
        return untrained
    options = setup.options(PretrainingOptions)
    turns = setup.options(TurnOptions).turns
    loss = CosineLoss(encoder, setup.options(ScaleOptions).scale, setup.options(SofteningOptions).softening, turns)

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        params = {"head": head_weights(key, stage, encoder, turns)}
        return pretrained(state, (yield pretraining_job(options, encoder, state, stage, loss, params)))

    return train_encoder


def head_weights(key: PRNGKeyArray, stage: Stage, encoder: Encoder, turns: int = 1) -> Float[Array, "classes d"]:
    """The cosine classifier's first weights."""
    return uniform_weights(key, (turns * len(stage.classes), encoder.width), encoder.width)


def pretraining_job(
    options: PretrainingOptions,
    encoder: Encoder,
    state: State,
    stage: Stage,
    loss: Loss,
    params: dict[str, PyTree],
    stats: dict[str, PyTree] | None = None,
    order: Episodes | None = None,
) -> Job:
    """Training the state's encoder with any loss, which finds its `params` and its `stats` under `encoder`.

    Args:
        params, stats: The loss's others.
        order: In place of a shuffle, with as many batches.
    """
    encoder_params, encoder_stats = split_variables(state.encoder)
    per_epoch, size = stage.train.batches(options.batch_size), order.batch_size if order else options.batch_size
    job = training_job(
        "pretrain",
        Objective(loss, options.optimiser(options.epochs * per_epoch, per_epoch)),
        params | {"encoder": encoder_params},
        (stats or {}) | {"encoder": encoder_stats},
        encoder.feed(stage.train, size, order=order),
        per_epoch,
    )
    return replace(on_images(job, size, encoder.frozen), shared=True)


def pretrained(state: State, result: Training) -> State:
    """The state with the encoder that a job has trained."""
    return replace(state, encoder={"params": result.params["encoder"], **result.stats["encoder"]})
