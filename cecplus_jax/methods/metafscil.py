"""MetaFSCIL: meta-train on sequences of pseudo sessions, so that a few steps on new classes forget little.

Chi et al. (2022). We know of no code by its authors, so this is our reading of the idea, and its sizes are not checked
against theirs. The meta-gradient is first-order. The gates of `cecplus_jax.modulation` scale whole channels. New
columns are imprinted, not warmed up, and the head is imprinted again after meta-training. It starts from the shared
pretraining, whose BatchNorm statistics it keeps.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from cecplus_jax import tuning
from cecplus_jax.episodes import shortfall
from cecplus_jax.modulation import first_gates, modulated
from cecplus_jax.pretraining import pretrain
from cil_jax.core.errors import InputError
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.data.orders import class_members, draw_episode
from cil_jax.devices import mesh
from cil_jax.networks.encoder import Encoder
from cil_jax.networks.resnet import ResNet
from cil_jax.parts import (
    CosineHead,
    Method,
    Objective,
    OptimiserOptions,
    Setup,
    Stage,
    State,
    bind,
    rehearsal,
    training_job,
)
from cil_jax.parts.heads import imprinted, mean_directions
from cil_jax.parts.losses import Scalar, softmax_cross_entropy
from cil_jax.parts.prototypes import ScaleOptions
from cil_jax.parts.training import LossResult, on_images


@options("metafscil", learning_rate=1e-3, momentum=0.0, nesterov=False, weight_decay=0.0, decay_factor=1.0)
class MetafscilOptions(OptimiserOptions):
    """For `metafscil`. The optimiser is that of meta-training, and counts a sequence as an epoch."""

    sequences: int = option(200, "Of pseudo sessions", low=1, high=100_000)
    sessions: int = option(8, "In a sequence. The base classes that they leave are known from its start", low=1)
    ways: int = option(5, "A pseudo session's new classes", low=1)
    shots: int = option(5, "Support images of each", low=1)
    adaptation_steps: int = option(5, "Of plain SGD on a session, pseudo or real", low=1, high=20)
    adaptation_rate: float = option(1e-3, "Their learning rate")


@struct.dataclass
class Sequences:
    """An order whose epoch is one sequence. A batch has a session's support, then queries of every class seen by then.

    Attributes:
        members: Each base class's positions, padded.
        queries: At least as many as there are classes.
    """

    members: Int[np.ndarray, "classes most"]
    sessions: int = struct.field(pytree_node=False)
    ways: int = struct.field(pytree_node=False)
    shots: int = struct.field(pytree_node=False)
    queries: int = struct.field(pytree_node=False)

    def __call__(self, key: PRNGKeyArray) -> Int[Array, "places"]:
        count = len(self.members)
        classes_key, images_key = jax.random.split(key)
        image_lots = jax.random.uniform(images_key, (count, self.shots + self.sessions))
        _, images = draw_episode(self.members, jax.random.uniform(classes_key, (count,)), image_lots)
        batches = []
        for session in range(self.sessions):
            seen = count - (self.sessions - 1 - session) * self.ways
            batches.append(images[seen - self.ways : seen, : self.shots].ravel())
            batches.append(images[np.arange(self.queries) % seen, self.shots + session])
        return jnp.concatenate(batches)


def meta_loss(
    params: PyTree, stats: PyTree, batch: Batch, *, encoder: Encoder, support: int, steps: int, rate: float
) -> LossResult:
    """The queries' cross-entropy, once the encoder and the head have adapted to the support. The gates do not adapt."""
    shown, asked = (
        batch._replace(images=batch.images[part], labels=batch.labels[part])
        for part in (slice(support), slice(support, None))
    )
    classes = params["head"]["kernel"].shape[-1]
    new, seen = (jnp.zeros(classes, bool).at[part.labels].set(True) for part in (shown, asked))

    def features(weights: PyTree, part: Batch) -> Array:
        return encoder.training_features(weights["encoder"], stats | {"gates": params["gates"]}, part)[0]

    def entropy(weights: PyTree, part: Batch) -> Scalar:
        logits = CosineHead()(weights["head"], features(weights, part))
        return softmax_cross_entropy(logits, jax.nn.one_hot(part.labels, classes), seen)

    directions = jax.lax.stop_gradient(mean_directions(features(params, shown), shown.labels, classes))
    weights = {"encoder": params["encoder"], "head": imprinted(params["head"], directions, new, seen & ~new)}
    for _ in range(steps):  # Unrolled, because a convolution's gradient is slow in a compiled loop on a CPU.
        gradient = jax.grad(entropy)(jax.lax.stop_gradient(weights), shown)
        weights = optax.tree.add_scale(weights, -rate, jax.lax.stop_gradient(gradient))
    return entropy(weights, asked), (stats, {})


def metafscil(options: MetafscilOptions, setup: Setup) -> Method:
    """The head predicts. It keeps no images."""
    setup.encoder.require_resnet("metafscil")
    assert isinstance(setup.encoder.network, ResNet)
    architecture, encoder, sessions = setup.encoder.network.architecture, modulated(setup.encoder), options.sessions
    ways, images = sessions * options.ways, options.shots + sessions
    if reason := shortfall(setup.spec, "metafscil.sessions x ways", ways, "metafscil.shots + sessions", images):
        raise InputError(reason)
    shared_pretraining, scale, support = (
        pretrain(setup),
        setup.options(ScaleOptions).scale,
        options.ways * options.shots,
    )
    adaptation = {"steps": options.adaptation_steps, "rate": options.adaptation_rate}
    loss = bind(meta_loss, encoder=encoder.with_stored_statistics(), support=support, **adaptation)
    objective = Objective(loss, options.optimiser(options.sequences * sessions, sessions))

    def meta_train(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        ungated = {name: state.encoder[name] for name in ("params", "batch_stats")}
        variables = (yield from shared_pretraining(replace(state, encoder=ungated), stage, key)).encoder
        features = yield setup.encoder.job("first-features", variables, stage.train)
        base, labels, devices = len(stage.classes), stage.train.labels, mesh.device_count()
        head = {"kernel": mean_directions(features, jnp.asarray(labels), base).T[None], "scale": jnp.float32(scale)}
        size = -(-(support + base) // devices) * devices
        order = Sequences(class_members(labels, base), sessions, options.ways, options.shots, size - support)
        params = {"encoder": variables["params"], "gates": state.encoder["gates"], "head": head}
        stats, feed = {"batch_stats": variables["batch_stats"]}, encoder.feed(stage.train, size, order=order)
        result = yield on_images(training_job("meta", objective, params, stats, feed, sessions), size, frozen=False)
        return replace(state, encoder={"params": result.params["encoder"], "gates": result.params["gates"], **stats})

    plain_sgd = OptimiserOptions(
        learning_rate=options.adaptation_rate, momentum=0.0, nesterov=False, weight_decay=0.0, decay_factor=1.0
    )
    gated_setup = replace(setup, encoder=encoder)
    regime = tuning.regime(gated_setup, steps=options.adaptation_steps, **vars(plain_sgd))
    method = rehearsal(gated_setup, memory=None, regime=replace(regime, pretrain=meta_train))

    def init(key: PRNGKeyArray) -> State:
        state = method.init(key)  # Pretrained weights come without gates.
        return replace(state, encoder=state.encoder | {"gates": first_gates(key, architecture)})

    return replace(method, init=init)
