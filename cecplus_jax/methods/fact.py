"""FACT: pretraining that keeps room for new classes, with virtual prototypes and mixed instances.

Zhou et al. (2022), as in zhoudw-zdw/CVPR22-Fact, on the schedule of `train`. An image's virtual class is the nearest
one, as in the paper, where that code allows each virtual class three base classes. Real and mixed maps share one batch
for BatchNorm, and the virtual losses apply from the first epoch. Their AutoAugment and Cutout are left out.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cecplus_jax.pretraining import PretrainingOptions, head_weights, pretrained, pretraining_job
from cil_jax.core.job import Jobs
from cil_jax.core.options import option, options
from cil_jax.core.types import PyTree
from cil_jax.data.feeds import Batch
from cil_jax.networks.convolution import Maps
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts import Method, Setup, Stage, State, bind, cosine, on_prototypes
from cil_jax.parts.geometry import EXACT
from cil_jax.parts.heads import Logits
from cil_jax.parts.losses import Scalar
from cil_jax.parts.prototypes import ScaleOptions, prototypes_of, require_training_features
from cil_jax.parts.training import LossResult

_NEAREST = 40
_MIXED_GROUP = 2


@options("fact")
class FactOptions:
    """For `fact`."""

    virtual: int = option(40, "The number of virtual prototypes", low=1, high=10_000)
    balance: float = option(0.001, "The weight of their losses")
    alpha: float = option(0.5, "Mixing shares come from Beta(alpha, alpha)", low=0.01)
    eta: float = option(0.1, "The virtual prototypes' share in a prediction", high=1)


def forward_compatible(
    real: Logits, mixed: Logits, labels: Int[Array, "n"], differ: Bool[Array, "n"], base: int
) -> tuple[Scalar, Scalar]:
    """The real images' cross-entropy among the base classes, and the sum of the three virtual losses.

    Without its own class, a real image should go to its nearest virtual one. A mix of two classes that `differ` should
    go to its nearest virtual class, and without that to its nearest base class.
    """
    columns = jnp.arange(real.shape[1])

    def entropy(logits: Logits, targets: Array, among: Array | None = None) -> Float[Array, "n"]:
        return jax.nn.logsumexp(logits, 1, where=among) - logits.sum(1, where=columns == targets[:, None])

    reserved = entropy(real, base + real[:, base:].argmax(1), columns != labels[:, None])
    virtual = base + mixed[:, base:].argmax(1)
    foreseen = entropy(mixed, virtual) + entropy(mixed, mixed[:, :base].argmax(1), columns != virtual[:, None])
    room = reserved.mean() + foreseen.sum(where=differ) / jnp.maximum(differ.sum(), 1)
    return entropy(real, labels, columns < base).mean(), room


def with_mixes(group: int, maps: Maps, share: Scalar, partners: Int[Array, "n"]) -> Maps:
    """After the second group, each image's maps are mixed with its partner's, and the mixes follow the images."""
    if group != _MIXED_GROUP:
        return maps
    return jnp.concatenate([maps, (share * maps + (1 - share) * maps[partners]).astype(maps.dtype)])


def fact_loss(
    params: PyTree, stats: PyTree, batch: Batch, *, encoder: Encoder, scale: float, alpha: float, balance: float
) -> LossResult:
    """One pass serves the real images and their mixes."""
    share_key, partners_key = jax.random.split(batch.key)
    partners = jax.random.permutation(partners_key, len(batch.labels))
    mix = partial(with_mixes, share=jax.random.beta(share_key, alpha, alpha), partners=partners)
    features, encoder_stats = encoder.training_features(params["encoder"], stats["encoder"], batch, before_group=mix)
    weights, base = jnp.concatenate([params["head"], params["virtual"]]), len(params["head"])
    real, mixed = jnp.split(scale * cosine(features, weights), 2)
    entropy, room = forward_compatible(real, mixed, batch.labels, batch.labels != batch.labels[partners], base)
    return entropy + balance * room, ({"encoder": encoder_stats}, {"cross_entropy": entropy, "virtual": room})


def fact(options: FactOptions, setup: Setup) -> Method:
    """`state.module` holds the virtual prototypes, which start orthogonal."""
    encoder, pretraining = setup.encoder, setup.options(PretrainingOptions)
    require_training_features(setup)
    encoder.require_resnet("fact")
    scale = setup.options(ScaleOptions).scale
    loss = bind(fact_loss, encoder=encoder, scale=scale, alpha=options.alpha, balance=options.balance)

    def init_virtual(key: PRNGKeyArray, width: int) -> Features:
        return jax.nn.initializers.orthogonal()(key, (options.virtual, width))

    def train_encoder(state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        params = {"head": head_weights(key, stage, encoder), "virtual": state.module}
        result = yield pretraining_job(pretraining, encoder, state, stage, loss, params)
        return replace(pretrained(state, result), module=result.params["virtual"])

    plain = on_prototypes(setup, train_encoder, init_module=init_virtual)

    def scores(state: State, features: Features) -> Logits:
        """The log of the prototypes' softmax, mixed with one that goes through the nearest virtual prototypes."""
        through = cosine(features, state.module)
        through *= through >= jnp.sort(through, 1)[:, -min(_NEAREST, options.virtual), None]
        logits = jnp.matmul(through, cosine(state.module, prototypes_of(state)), precision=EXACT)
        direct, indirect = jax.nn.softmax(plain.scores(state, features)), jax.nn.softmax(logits, where=state.counts > 0)
        return jnp.log((1 - options.eta) * direct + options.eta * indirect)

    return replace(plain, scores=scores)
