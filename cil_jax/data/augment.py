"""Augmentation and resizing, as array operations that run inside the jitted step."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt8
from ml_collections import ConfigDict

from cil_jax.config import require_choice, require_range

Images = Float[Array, "n height width 3"]

_ASPECT = 4 / 3
_TRIES = 10


@dataclass(frozen=True)
class Transform:
    """From stored uint8 images to the encoder's input: floats in [0, 1], `size` pixels square.

    Attributes:
        crop: `pad` (zero padding, then a crop), `resized` (a random box) or `none`.
        pad: Pixels of padding on each side, for `pad`.
        min_area: The smallest share of the image that a `resized` box covers.
        flip: Mirror half of the images.
        brightness: Scale each image by a factor within this distance of 1.
        centre: The share of each side that is kept when no random box is cut.
    """

    size: int
    crop: str = "none"
    pad: int = 0
    min_area: float = 0.08
    flip: bool = False
    brightness: float = 0.0
    centre: float = 1.0

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Transform":
        """The training transform of `config.augment`."""
        require_choice(config, "augment.crop", ("pad", "resized", "none"))
        require_range(config, "augment.size", low=8, high=1024)
        require_range(config, "augment.pad", high=config.augment.size)
        require_range(config, "augment.min_area", "augment.centre", low=0.01, high=1)
        require_range(config, "augment.brightness", high=1)
        return cls(**config.augment)

    @property
    def plain(self) -> "Transform":
        """The same resizing with nothing random, for test images and prototypes."""
        return replace(self, crop="none", flip=False, brightness=0.0)

    def __call__(self, key: PRNGKeyArray, stored: UInt8[Array, "n h w 3"]) -> Images:
        crop_key, flip_key, brightness_key = jax.random.split(key, 3)
        count, height, width, _ = stored.shape
        images = stored.astype(jnp.float32) / 255
        if self.crop == "resized":
            images = resized_crop(images, random_boxes(crop_key, count, height, width, self.min_area), self.size)
        elif (height, width, self.centre) != (self.size, self.size, 1):
            side = self.centre * min(height, width)
            box = jnp.array([(height - side) / 2, (width - side) / 2, side, side])
            images = resized_crop(images, jnp.broadcast_to(box, (count, 4)), self.size)
        if self.crop == "pad":
            images = shift(images, jax.random.randint(crop_key, (count, 2), -self.pad, self.pad + 1), self.pad)
        if self.flip:
            images = mirror(images, jax.random.bernoulli(flip_key, shape=(count,)))
        if self.brightness:
            change = jax.random.uniform(brightness_key, (count,), minval=-self.brightness, maxval=self.brightness)
            images = brighten(images, 1 + change)
        return images


def shift(images: Images, offsets: Int[Array, "n 2"], pad: int) -> Images:
    """Pad with zeros and crop at `offsets` (down, right) from the centre."""
    padded = jnp.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    return jax.vmap(lambda image, at: jax.lax.dynamic_slice(image, (*at, 0), images.shape[1:]))(padded, offsets + pad)


def mirror(images: Images, which: Bool[Array, "n"]) -> Images:
    """Flip the chosen images left to right."""
    return jnp.where(which[:, None, None, None], images[:, :, ::-1], images)


def brighten(images: Images, factors: Float[Array, "n"]) -> Images:
    """Scale each image's values, and clip at white."""
    return jnp.minimum(images * factors[:, None, None, None], 1)


def rotate(images: Images, turns: Shaped[Array, ""]) -> Images:
    """Turn square images anticlockwise by `turns` (0 to 3) right angles."""
    return jax.lax.select_n(turns, *(jnp.rot90(images, k, axes=(1, 2)) for k in range(4)))


def random_boxes(key: PRNGKeyArray, count: int, height: int, width: int, min_area: float) -> Float[Array, "n 4"]:
    """Boxes (top, left, height, width) with uniform area and log-uniform aspect from 3/4 to 4/3.

    As in torchvision, the first of ten draws that fits is taken, or else the whole image.
    """
    area_key, aspect_key, corner_key = jax.random.split(key, 3)
    whole = jnp.array([height, width], jnp.float32)
    area = height * width * jax.random.uniform(area_key, (count, _TRIES), minval=min_area)
    aspect = _ASPECT ** jax.random.uniform(aspect_key, (count, _TRIES), minval=-1)
    sides = jnp.sqrt(jnp.stack([area / aspect, area * aspect], -1))
    fits = (sides <= whole).all(-1)
    sides = jnp.where(fits.any(-1, keepdims=True), sides[jnp.arange(count), fits.argmax(-1)], whole)
    return jnp.concatenate([jax.random.uniform(corner_key, (count, 2)) * (whole - sides), sides], -1)


def resized_crop(images: Images, boxes: Float[Array, "n 4"], size: int) -> Float[Array, "n size size 3"]:
    """Resample each box (top, left, height, width) to `size` pixels square: bilinear, with antialiasing."""

    def resample(image: Array, box: Array) -> Array:
        scale = size / box[2:]
        return jax.image.scale_and_translate(image, (size, size, 3), (0, 1), scale, -box[:2] * scale, "linear")

    return jax.vmap(resample)(images, boxes)
