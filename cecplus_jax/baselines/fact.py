"""FACT: pretraining that keeps room for new classes, with virtual prototypes and mixed instances.

Zhou et al. (2022), as in zhoudw-zdw/CVPR22-Fact, on the schedule of `train`. An image's virtual class is the nearest
one, as in the paper, where that code allows each virtual class three base classes. Real and mixed maps share one batch
for BatchNorm, and the virtual losses apply from the first epoch.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cecplus_jax.baselines.prototypes import Prototypes, State
from cil_jax.core.config import require_range
from cil_jax.core.job import Jobs, Metrics
from cil_jax.data.feeds import Batch
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.geometry import EXACT, cosine
from cil_jax.parts.heads import Logits
from cil_jax.parts.sgd import Hyper

_NEAREST = 40


def forward_compatible(
    real: Logits, mixed: Logits, labels: Int[Array, "n"], differ: Bool[Array, "n"], base: int
) -> Any:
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


@dataclass(frozen=True)
class FactLoss:
    """One pass serves the real images and their mixes, which part after the encoder's second group."""

    encoder: Encoder

    def __call__(
        self, params: Any, stats: Any, batch: Batch, hyper: Hyper
    ) -> tuple[Float[Array, ""], tuple[Any, Metrics]]:
        share_key, partners_key = jax.random.split(batch.key)
        share = jax.random.beta(share_key, hyper["alpha"], hyper["alpha"])
        partners = jax.random.permutation(partners_key, len(batch.labels))
        features, stats = self.encoder.training_features(params["encoder"], stats, batch.images, mix=(share, partners))
        weights, base = jnp.concatenate([params["head"], params["virtual"]]), len(params["head"])
        real, mixed = jnp.split(hyper["scale"] * cosine(features, weights), 2)
        entropy, room = forward_compatible(real, mixed, batch.labels, batch.labels != batch.labels[partners], base)
        return entropy + hyper["balance"] * room, (stats, {"cross_entropy": entropy, "virtual": room})


class Fact(Prototypes):
    """`state.module` holds the virtual prototypes."""

    trains_module_with_encoder = True

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        super().__init__(config, spec)
        require_range(config, "fact.virtual", low=1, high=10_000)
        require_range(config, "fact.alpha", low=0.01)
        require_range(config, "fact.balance")
        require_range(config, "fact.eta", high=1)
        self.encoder.require_resnet("fact")

    def init(self, key: PRNGKeyArray) -> State:
        """With orthogonal virtual prototypes."""
        shape = self.config.fact.virtual, self.encoder.network.width
        return replace(super().init(key), module=jax.nn.initializers.orthogonal()(jax.random.fold_in(key, 1), shape))

    def train_encoder(self, state: State, stage: Stage, key: PRNGKeyArray) -> Jobs[State]:
        """Pretrain with the virtual prototypes beside the head."""
        params = {"head": self.pretrain.head(stage, key), "virtual": state.module}
        hyper = {name: np.float32(self.config.fact[name]) for name in ("alpha", "balance")}
        encoder, trained = yield from self.pretrain.fit(FactLoss(self.encoder), state.encoder, stage, params, hyper)
        return replace(state, encoder=encoder, module=trained.params["virtual"])

    def scores(self, state: State, features: Features) -> Logits:
        """The log of the prototypes' softmax, mixed with one that goes through the nearest virtual prototypes."""
        eta, seen, through = self.config.fact.eta, state.counts > 0, cosine(features, state.module)
        through *= through >= jnp.sort(through, 1)[:, -min(_NEAREST, len(state.module)), None]
        indirect = jnp.matmul(through, cosine(state.module, state.prototypes), precision=EXACT)
        direct = jax.nn.softmax(super().scores(state, features))
        return jnp.log((1 - eta) * direct + eta * jax.nn.softmax(indirect, where=seen))
