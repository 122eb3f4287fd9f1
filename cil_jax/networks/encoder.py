"""A backbone together with the transforms that feed it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from cil_jax.core.config import require_choice, require_range
from cil_jax.core.errors import InputError
from cil_jax.core.job import Feed, Job, Stream
from cil_jax.core.sharing import shared
from cil_jax.data.augment import Images, Transform
from cil_jax.data.dataset import Encoded
from cil_jax.data.feeds import Batch, ImageFeed, Samples
from cil_jax.data.streaming import FileStream, cut_all
from cil_jax.devices import cpu, mesh
from cil_jax.networks import pretrained
from cil_jax.networks.conversion import Network
from cil_jax.networks.convolution import Maps
from cil_jax.networks.embedding import Embedder
from cil_jax.networks.resnet import ARCHITECTURES, STEMS, ResNet

Variables = dict[str, Any]
Features = Float[Array, "n features"]


@dataclass(frozen=True)
class Encoder:
    """How stored images become features. The weights that it trains are in a method's state.

    Attributes:
        transform: The training augmentation. `transform.plain` is used everywhere else.
        batch_size: Images in each step of `job`.
        weights: What `init` starts from, if not from scratch.
    """

    network: Network
    transform: Transform
    batch_size: int
    weights: pretrained.Pretrained | None = None

    frozen: ClassVar[bool] = False

    @staticmethod
    def from_config(config: ConfigDict) -> "Encoder":
        """The encoder of `config.model` and `config.augment`, for the devices at hand."""
        require_choice(config, "model.backbone", ARCHITECTURES)
        require_choice(config, "model.stem", STEMS)
        require_choice(config, "model.precision", ("auto", "float32", "bfloat16", "int8"))
        require_range(config, "model.encode_batch_size", low=1, high=65_536)
        model, devices, transform = config.model, mesh.device_count(), Transform.from_config(config)
        if model.frozen and model.pretrained is None:
            raise InputError("model.frozen needs weights; set model.pretrained")
        weights = None if model.pretrained is None else pretrained.load(model.pretrained, transform.size)
        network = weights.network if weights else ResNet(ARCHITECTURES[model.backbone], model.stem, model.final_relu)
        if model.precision == "int8" and (isinstance(network, ResNet) or not model.frozen):
            raise InputError("model.precision=int8 needs a frozen transformer")
        precision = _fastest_precision(network) if model.precision == "auto" else model.precision
        network = network.clone(dtype=jnp.dtype(precision))
        if model.mirror and (model.frozen or not isinstance(network, ResNet)):
            raise InputError("model.mirror needs a ResNet that is not frozen")
        if isinstance(network, ResNet):
            network = network.clone(library=_library(), mirror=model.mirror)
        kind = FrozenEncoder if model.frozen else Encoder
        return kind(network, transform, -(-model.encode_batch_size // devices) * devices, weights)

    def init(self, key: PRNGKeyArray) -> Variables:
        """The first weights, and BatchNorm statistics."""
        if self.weights:
            return self.weights.variables
        make = partial(_random_variables, self.network, self.transform.size)
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(make, key)) if mesh.is_imagined() else make(key)

    def features(self, variables: Variables, images: Images) -> Features:
        """Features of a batch, with the stored BatchNorm statistics."""
        features: Any = self.network.apply(variables, images)
        return features

    def training_features(self, params: Any, stats: Any, images: Images, **options: Any) -> tuple[Features, Any]:
        """Features with the batch's own statistics, and the updated running statistics. `options` are a ResNet's."""
        variables = {"params": params, "batch_stats": stats}
        features, updated = self.network.apply(variables, images, train=True, mutable="batch_stats", **options)
        return features, updated["batch_stats"]

    def with_maps(self, variables: Variables, images: Images, train: bool) -> tuple[Features, tuple[Maps, ...], Any]:
        """A ResNet's features without any mirror image, each group's maps, and the running statistics."""
        network = self.network.clone(mirror=False)
        features, updated = network.apply(variables, images, train, mutable=["batch_stats", "intermediates"])
        return features, updated["intermediates"]["maps"], updated["batch_stats"]

    @property
    def settled(self) -> "Encoder":
        """The encoder with BatchNorm's stored statistics in training too, for batches that are not representative."""
        return replace(self, network=self.network.clone(settled=True)) if isinstance(self.network, ResNet) else self

    def with_all_groups(self) -> "Encoder":
        """The same weights read for longer features. Earlier groups keep what a class never trained on may need."""
        self.require_resnet("classifier.all_groups")
        return replace(self, network=self.network.clone(all_groups=True))

    def require_resnet(self, user: str) -> None:
        """Refuse an encoder whose maps cannot be reached."""
        if self.frozen or not isinstance(self.network, ResNet):
            raise InputError(f"{user} needs a ResNet that is not frozen")

    @shared
    def feed(
        self,
        samples: Samples,
        batch_size: int,
        augment: bool = True,
        shuffle: bool = True,
        turns: int | None = None,
        order: Any = None,
    ) -> Feed | Stream:
        """Batches for `features` and `training_features`. Arrays go to the devices, and files are streamed."""
        transform = self.transform if augment else self.transform.plain
        options = (transform, batch_size, shuffle, None if turns is None else np.int32(turns), order)
        if isinstance(samples.images, Encoded):
            return FileStream.of(samples, *options)
        return ImageFeed.of(samples.images, samples, *options)

    def held_feed(self, samples: Samples) -> Any:
        """Plain batches in order that are all on the devices, for a compiled function to loop over."""
        if not isinstance(samples.images, Encoded):
            return self.feed(samples, self.batch_size, augment=False, shuffle=False)
        plain = self.transform.plain
        return ImageFeed.of(cut_all(samples.images, plain), samples, plain.after_cut, self.batch_size, False)

    @shared
    def job(
        self, name: str, variables: Variables, samples: Samples, augment: bool = False, turns: int | None = None
    ) -> Job:
        """Encode every sample once. The result is [capacity, features], with zeros for the padding."""
        feed = self.feed(samples, self.batch_size, augment, False, turns)
        empty = np.zeros((len(samples.labels), self.network.width), np.float32)
        hyper = {"variables": variables, "count": samples.count}
        steps = samples.batches(self.batch_size)
        options: Any = {"items_per_step": self.batch_size, "convolutional": not self.frozen}
        return Job(name, _EncodeStep(self), empty, feed, hyper, steps, steps, **options)

    def embedder(self, variables: Variables) -> Embedder:
        """For pictures that come from outside a benchmark."""
        return Embedder(self.network, variables, self.transform, self.batch_size)


class FrozenEncoder(Encoder):
    """A pretrained encoder that is never trained. Its feeds hold cached features, so a step passes them on.

    It has no variables, so a checkpoint holds none of its weights. It takes no augmentation.
    """

    frozen = True

    def init(self, key: PRNGKeyArray) -> Variables:
        return {"params": {}, "batch_stats": {}}

    def features(self, variables: Variables, images: Images) -> Features:
        return images

    def training_features(self, params: Any, stats: Any, images: Images, **options: Any) -> tuple[Features, Any]:
        return images, stats

    @shared
    def feed(
        self,
        samples: Samples,
        batch_size: int,
        augment: bool = True,
        shuffle: bool = True,
        turns: int | None = None,
        order: Any = None,
    ) -> Feed:
        images = samples.images
        known = images.features if isinstance(images, Encoded) and not turns else None
        if mesh.is_imagined():
            known = np.zeros((len(images), self.network.width), np.float32)
        features = self.embedder({})(images, turns or 0) if known is None else known
        return ImageFeed.of(features, samples, None, batch_size, shuffle, None, order)

    def held_feed(self, samples: Samples) -> Any:
        return self.feed(samples, self.batch_size, shuffle=False)

    def embedder(self, variables: Variables) -> Embedder:
        assert self.weights
        return Embedder(self.network, self.weights.variables, self.transform, self.batch_size, self.weights.sha256)


def _fastest_precision(network: Network) -> str:
    if not mesh.on_cpu():
        return "bfloat16"
    # Only oneDNN has convolutions in bfloat16. A transformer needs only products.
    has_kernels = not isinstance(network, ResNet) or cpu.has_onednn()
    return "bfloat16" if cpu.has_bfloat16() and has_kernels else "float32"


def _library() -> str:
    if not mesh.on_cpu():
        return "xla"
    if cpu.has_onednn():
        return "onednn"
    return "eigen" if mesh.device_count() == 1 else "xla"


@shared
@partial(jax.jit, static_argnums=(0, 1))
def _random_variables(network: Network, size: int, key: PRNGKeyArray) -> Variables:
    return dict(network.init(key, jnp.zeros((1, size, size, 3))))


@dataclass(frozen=True)
class _EncodeStep:
    encoder: Encoder

    def __call__(self, table: Features, batch: Batch, hyper: dict[str, Any]) -> tuple[Features, dict[str, Array]]:
        positions = batch.number * len(batch.images) + jnp.arange(len(batch.images))
        positions = jnp.where(positions < hyper["count"], positions, len(table))
        return table.at[positions].set(self.encoder.features(hyper["variables"], batch.images), mode="drop"), {}
