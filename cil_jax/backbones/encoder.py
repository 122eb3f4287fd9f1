"""A backbone together with the transforms that feed it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.backbones.resnet import ARCHITECTURES, STEMS, ResNet
from cil_jax.config import require_choice, require_range
from cil_jax.data.augment import Images, Transform
from cil_jax.data.feeds import Batch, ImageFeed, Samples
from cil_jax.training import mesh
from cil_jax.training.job import Job

Variables = dict[str, Any]
Features = Float[Array, "n features"]


@dataclass(frozen=True)
class Encoder:
    """How stored images become features. It holds no weights.

    Attributes:
        transform: The training augmentation. `transform.plain` is used everywhere else.
        batch_size: Images in each step of `job`.
    """

    network: ResNet
    transform: Transform
    batch_size: int

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Encoder":
        """The encoder of `config.model` and `config.augment`, for the devices at hand."""
        require_choice(config, "model.backbone", ARCHITECTURES)
        require_choice(config, "model.stem", STEMS)
        require_choice(config, "model.precision", ("auto", "float32", "bfloat16"))
        require_range(config, "model.encode_batch_size", low=1, high=65_536)
        model, devices = config.model, jax.device_count()
        precision = ("float32" if mesh.on_cpu() else "bfloat16") if model.precision == "auto" else model.precision
        network = ResNet(
            ARCHITECTURES[model.backbone],
            model.stem,
            model.final_relu,
            jnp.dtype(precision),
            cpu_gradients=mesh.on_cpu() and devices == 1,
        )
        return cls(network, Transform.from_config(config), -(-model.encode_batch_size // devices) * devices)

    @partial(jax.jit, static_argnums=0)
    def init(self, key: PRNGKeyArray) -> Variables:
        """Random weights, and BatchNorm statistics."""
        return dict(self.network.init(key, jnp.zeros((1, self.transform.size, self.transform.size, 3))))

    def features(self, variables: Variables, images: Images) -> Features:
        """Features of transformed images, with the stored BatchNorm statistics."""
        features: Any = self.network.apply(variables, images)
        return features

    def training_features(self, params: Any, stats: Any, images: Images) -> tuple[Features, Any]:
        """Features with the batch's own statistics, and the updated running statistics."""
        variables = {"params": params, "batch_stats": stats}
        features, updated = self.network.apply(variables, images, train=True, mutable="batch_stats")
        return features, updated["batch_stats"]

    def job(
        self, name: str, variables: Variables, samples: Samples, augment: bool = False, turns: int | None = None
    ) -> Job:
        """Encode every sample once. The result is [capacity, features], with zeros for the padding."""
        transform = self.transform if augment else self.transform.plain
        feed = ImageFeed(samples, transform, self.batch_size, False, None if turns is None else np.int32(turns))
        empty = np.zeros((len(samples.labels), self.network.width), np.float32)
        hyper = {"variables": variables, "count": samples.count}
        steps = samples.batches(self.batch_size)
        return Job(name, _EncodeStep(self), empty, feed, hyper, steps, steps, items_per_step=self.batch_size)


@dataclass(frozen=True)
class _EncodeStep:
    encoder: Encoder

    def __call__(self, table: Features, batch: Batch, hyper: dict[str, Any]) -> tuple[Features, dict[str, Array]]:
        positions = batch.number * len(batch.images) + jnp.arange(len(batch.images))
        positions = jnp.where(positions < hyper["count"], positions, len(table))
        return table.at[positions].set(self.encoder.features(hyper["variables"], batch.images), mode="drop"), {}
