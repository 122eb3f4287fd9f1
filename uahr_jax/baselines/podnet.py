"""PODNet: distillation of pooled maps and of features, with several proxies for each class.

Douillard et al. (2020), with binary cross-entropy in place of the NCA loss, which allows one label only. The features'
loss, its weight and the held old columns are LUCIR's. There is no balanced finetuning, and the network keeps the ReLU
at the end of each group: the maps are read before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_range
from cil_jax.core.job import Metrics
from cil_jax.data.feeds import PADDING, Batch
from cil_jax.engine.interfaces import Spec, Stage
from cil_jax.networks.convolution import Maps
from cil_jax.networks.encoder import Encoder, Features
from cil_jax.parts.geometry import EXACT, class_sums, normalise
from cil_jax.parts.heads import Head, cosine_head, head_logits, imprinted
from cil_jax.parts.losses import Scalar, binary_cross_entropy
from cil_jax.parts.lucir import feature_drift
from cil_jax.parts.memory import herd
from cil_jax.parts.network import held, label_sets
from cil_jax.parts.sgd import Hyper, Loss
from uahr_jax.baselines.lucir import Lucir
from uahr_jax.learner import State

_ROUNDS = 10


def pooled(maps: Maps) -> Float[Array, "n pooled"]:
    """The squared maps summed over their width and over their height, as one unit vector for each image."""
    squares = jnp.square(maps.astype(jnp.float32))
    return normalise(jnp.concatenate([squares.sum(axis).reshape(len(maps), -1) for axis in (1, 2)], 1))


def spatial_loss(maps: Sequence[Maps], before: Sequence[Maps]) -> Scalar:
    """POD-spatial as in the authors' code: the distance between pooled maps, as a mean over images and groups."""
    squares = [jnp.square(pooled(now) - pooled(then)).sum(1) for now, then in zip(maps, before, strict=True)]
    return jnp.sqrt(jnp.stack(squares) + 1e-12).mean()


def cluster_centres(
    features: Features, labels: Int[np.ndarray, "n"], classes: Int[np.ndarray, "classes"], count: int
) -> Float[Array, "count classes d"]:
    """k-means on each class's unit features, from herded samples. A class with too few repeats its first."""
    return _k_means(features, labels, classes, herd(features, labels, classes, count))


@jax.jit
def _k_means(
    features: Features, labels: Int[Array, "n"], classes: Int[Array, "classes"], picked: Int[Array, "classes count"]
) -> Float[Array, "count classes d"]:
    features, count = normalise(features), picked.shape[1]

    def one_class(label: Array, first: Array) -> Array:
        def improve(_: int, centres: Array) -> Array:
            nearest = jnp.matmul(features, centres.T, precision=EXACT).argmax(1)
            sums, counts = class_sums(features, jnp.where(labels == label, nearest, PADDING), count)
            return jnp.where(counts[:, None] > 0, normalise(sums), centres)

        return jax.lax.fori_loop(0, _ROUNDS, improve, features[jnp.where(first == PADDING, first[0], first)])

    return jax.vmap(one_class, out_axes=1)(classes, picked)


@dataclass(frozen=True)
class PodLoss:
    """The labels' cross-entropy, and both distillations where there is a teacher."""

    encoder: Encoder

    def __call__(self, params: Any, stats: Any, batch: Batch, hyper: Hyper) -> tuple[Scalar, tuple[Any, Metrics]]:
        variables = {"params": params["encoder"], "batch_stats": stats["encoder"]}
        features, maps, encoder_stats = self.encoder.with_maps(variables, batch.images, train=True)
        logits = head_logits(held(params["head"], hyper), features)
        loss = binary_cross_entropy(logits, label_sets(batch.labels, hyper), hyper["columns"].seen)
        metrics = {"cross_entropy": loss}
        if teacher := hyper["teacher"]:
            old_features, old_maps, _ = self.encoder.with_maps(teacher["encoder"], batch.images, train=False)
            metrics |= {"drift": feature_drift(features, old_features), "spatial": spatial_loss(maps, old_maps)}
            loss += hyper["feature_weight"] * metrics["drift"] + hyper["spatial_weight"] * metrics["spatial"]
        return loss, ({"encoder": encoder_stats}, metrics)


class Podnet(Lucir):
    """New proxies start at their class's cluster centres."""

    def __init__(self, config: ConfigDict, spec: Spec) -> None:
        require_range(config, "podnet.spatial_weight")
        require_range(config, "podnet.proxies", low=1, high=256)
        super().__init__(config, spec)
        self.encoder.require_resnet("podnet")

    def loss(self) -> Loss:
        """With the maps' distillation."""
        return PodLoss(self.encoder)

    def head(self, key: PRNGKeyArray, width: int, classes: int) -> Head:
        """A cosine head with proxies."""
        return cosine_head(key, width, classes, proxies=self.config.podnet.proxies)

    def imprint(self, state: State, stage: Stage, features: Features) -> State:
        """The state with the new classes' proxies set."""
        new, columns = np.asarray(stage.classes, int), state.columns(stage)
        centres = cluster_centres(features, stage.train.labels, new, self.config.podnet.proxies)
        directions = jnp.zeros_like(state.head["kernel"].mT).at[:, new].set(centres)
        return replace(state, head=imprinted(state.head, directions, columns.new, columns.old))

    def values(self, state: State, stage: Stage) -> Hyper:
        """The maps' weight grows with sqrt(seen / new)."""
        weight = self.config.podnet.spatial_weight * (stage.classes.stop / max(len(stage.classes), 1)) ** 0.5
        return super().values(state, stage) | {"spatial_weight": np.float32(weight)}
