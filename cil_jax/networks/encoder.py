"""A backbone together with the transforms that feed it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cil_jax.core.errors import InputError
from cil_jax.core.job import Feed, Job, Stream
from cil_jax.core.options import Reader
from cil_jax.core.sharing import shared
from cil_jax.core.types import PyTree
from cil_jax.data.augment import AugmentationOptions, Images, ResizingOptions, Transform
from cil_jax.data.dataset import Encoded
from cil_jax.data.feeds import Batch, ImageFeed, Samples
from cil_jax.data.streaming import FileStream, cut_all
from cil_jax.devices import mesh
from cil_jax.networks import pretrained
from cil_jax.networks.backbones import ModelOptions, Network, configured, from_scratch
from cil_jax.networks.convolution import Maps
from cil_jax.networks.embedding import Embedder
from cil_jax.networks.resnet import ResNet
from cil_jax.networks.vit import Transformer

Variables = dict[str, PyTree]
Features = Float[Array, "n features"]

_DROPOUT_STREAM = 2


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
    def from_options(read: Reader) -> "Encoder":
        """The encoder of the sections `model` and `augment`, for the devices at hand."""
        model, devices = read(ModelOptions), mesh.device_count()
        if model.frozen and model.pretrained is None:
            raise InputError("model.frozen needs weights; set model.pretrained")
        transform = Transform.of(read(ResizingOptions), None if model.frozen else read(AugmentationOptions))
        weights = None if model.pretrained is None else pretrained.load(model.pretrained, transform.size)
        network = configured(weights.network if weights else from_scratch(model, transform.size), model)
        kind = FrozenEncoder if model.frozen else Encoder
        return kind(network, transform, -(-model.encode_batch_size // devices) * devices, weights)

    @property
    def width(self) -> int:
        """The length of a feature vector."""
        return self.network.width

    def init(self, key: PRNGKeyArray) -> Variables:
        """The first weights, and BatchNorm statistics."""
        if self.weights:
            return self.weights.variables
        make = partial(_random_variables, self.network, self.transform.size)
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(make, key)) if mesh.is_imagined() else make(key)

    def features(self, variables: Variables, images: Images) -> Features:
        """Features of a batch, with the stored BatchNorm statistics."""
        features: PyTree = self.network.apply(variables, images)
        return features

    def training_features(
        self, params: PyTree, stats: Variables, batch: Batch, **more: object
    ) -> tuple[Features, Variables]:
        """Features as in training, and the updated `stats` of `split_variables`. `more` goes to the network."""
        streams = None if batch.key is None else {"dropout": jax.random.fold_in(batch.key, _DROPOUT_STREAM)}
        apply: Callable[..., PyTree] = self.network.apply
        features, updated = apply(
            {"params": params, **stats}, batch.images, True, rngs=streams, mutable=[*stats], **more
        )
        return features, stats | dict(updated)

    def with_maps(
        self, variables: Variables, images: Images, train: bool
    ) -> tuple[Features, tuple[Maps, ...], Variables]:
        """A ResNet's features without any mirror image, each group's maps, and the updated `stats`."""
        network = self.network.clone(mirror=False)
        features, updated = network.apply(variables, images, train, mutable=["batch_stats", "intermediates"])
        return features, updated["intermediates"]["maps"], {"batch_stats": updated["batch_stats"]}

    def with_stored_statistics(self) -> "Encoder":
        """With BatchNorm's stored statistics in training too, for batches that are not representative."""
        if isinstance(self.network, Transformer):
            return self
        return replace(self, network=self.network.clone(stored_statistics=True))

    def with_all_groups(self) -> "Encoder":
        """The same weights read for longer features. Earlier groups keep what a class never trained on may need."""
        self.require_resnet("all_groups")
        return replace(self, network=self.network.clone(all_groups=True))

    def with_all_turns(self) -> "Encoder":
        """The same weights read on each rotation of an image, for a network that was trained to tell them apart."""
        self.require_resnet("all_turns")
        return replace(self, network=self.network.clone(all_turns=True))

    def with_power(self, power: float) -> "Encoder":
        """The same weights, with each feature raised to a power. Below 1, that evens out rectified features."""
        self.require_resnet("power")
        return replace(self, network=self.network.clone(power=power))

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
        order: PyTree = None,
    ) -> Feed | Stream:
        """Batches for `features` and `training_features`. Arrays go to the devices, and files are streamed."""
        transform = self.transform if augment else self.transform.plain
        options = (transform, batch_size, shuffle, None if turns is None else np.int32(turns), order)
        if isinstance(samples.images, Encoded):
            return FileStream.of(samples, *options)
        return ImageFeed.of(samples.images, samples, *options)

    def held_feed(self, samples: Samples) -> ImageFeed:
        """Plain batches in order that are all on the devices, for a compiled function to loop over."""
        if not isinstance(samples.images, Encoded):
            return cast(ImageFeed, self.feed(samples, self.batch_size, augment=False, shuffle=False))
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
        job = Job(name, _EncodeStep(self), empty, feed, hyper, steps, steps)
        return replace(job, items_per_step=self.batch_size, convolutional=not self.frozen)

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

    def training_features(
        self, params: PyTree, stats: Variables, batch: Batch, **more: object
    ) -> tuple[Features, Variables]:
        return batch.images, stats

    @shared
    def feed(
        self,
        samples: Samples,
        batch_size: int,
        augment: bool = True,
        shuffle: bool = True,
        turns: int | None = None,
        order: PyTree = None,
    ) -> ImageFeed:
        images = samples.images
        known = images.features if isinstance(images, Encoded) and not turns else None
        if mesh.is_imagined():
            known = np.zeros((len(images), self.network.width), np.float32)
        features = self.embedder({})(images, turns or 0) if known is None else known
        return ImageFeed.of(features, samples, None, batch_size, shuffle, None, order)

    def held_feed(self, samples: Samples) -> ImageFeed:
        return self.feed(samples, self.batch_size, shuffle=False)

    def embedder(self, variables: Variables) -> Embedder:
        assert self.weights
        return Embedder(self.network, self.weights.variables, self.transform, self.batch_size, self.weights.sha256)


def split_variables(variables: Variables) -> tuple[PyTree, Variables]:
    """The parameters, and as `stats` all the other collections, such as BatchNorm's."""
    return variables["params"], {name: values for name, values in variables.items() if name != "params"}


@shared
@partial(jax.jit, static_argnums=(0, 1))
def _random_variables(network: Network, size: int, key: PRNGKeyArray) -> Variables:
    return {"params": {}, **network.init(key, jnp.zeros((1, size, size, 3)))}


@dataclass(frozen=True)
class _EncodeStep:
    encoder: Encoder

    def __call__(self, table: Features, batch: Batch, hyper: dict[str, PyTree]) -> tuple[Features, dict[str, Array]]:
        positions = batch.number * len(batch.images) + jnp.arange(len(batch.images))
        positions = jnp.where(positions < hyper["count"], positions, len(table))
        return table.at[positions].set(self.encoder.features(hyper["variables"], batch.images), mode="drop"), {}
