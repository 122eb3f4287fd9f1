"""Augmentation and resizing: array operations inside the jitted step, and the one crop that files need before it."""

from dataclasses import asdict, dataclass, replace
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt8
from PIL import Image

from cil_jax.core.errors import InputError
from cil_jax.core.options import option, options

Images = Float[Array, "n height width 3"]

_ASPECT = 4 / 3
_TRIES = 10
_CROPS = ("pad", "resized", "none")
_FILTERS = {"linear": Image.Resampling.BILINEAR, "cubic": Image.Resampling.BICUBIC}


@options("augment")
class ResizingOptions:
    """How every image is brought to the encoder's size."""

    size: int = option(32, "The encoder's input, in pixels a side", low=8, high=1024)
    centre: float = option(
        1.0, "The share of each side kept when no random box is cut: 0.875 is resize 256, crop 224", low=0.01, high=1
    )
    whole_frame: bool = option(
        False, "Squeeze the whole frame into the square, in place of cutting one from its centre"
    )
    interpolation: str = option("linear", "Both have antialiasing", choices=tuple(_FILTERS))


@options("augment")
class AugmentationOptions:
    """For training an encoder that is not frozen."""

    crop: str = option("pad", "Zero padding and a random crop, a random box, or neither", choices=_CROPS)
    pad: int = option(4, "Pixels of padding for `pad`", when=lambda own: own.crop == "pad")
    min_area: float = option(
        0.08,
        "The smallest share of the image in a `resized` box. Aspect is 3/4 to 4/3",
        low=0.01,
        high=1,
        when=lambda own: own.crop == "resized",
    )
    flip: bool = option(True, "Mirror half of the training images")
    brightness: float = option(0.0, "Scale each training image by a factor within this distance of 1", high=1)
    erase: float = option(0.0, "Cutout: grey a random square of each training image, of this share of its side", high=1)


@dataclass(frozen=True)
class Transform:
    """From stored uint8 images to the encoder's input: floats in [0, 1], `size` pixels square. See the options."""

    size: int
    crop: str = "none"
    pad: int = 0
    min_area: float = 0.08
    flip: bool = False
    brightness: float = 0.0
    centre: float = 1.0
    interpolation: str = "linear"
    whole_frame: bool = False
    erase: float = 0.0

    @classmethod
    def of(cls, resizing: ResizingOptions, augmentation: AugmentationOptions | None) -> "Transform":
        """The training transform."""
        if augmentation and augmentation.crop == "pad" and augmentation.pad > resizing.size:
            raise InputError(f"augment.pad must be at most {resizing.size}, not {augmentation.pad}")
        return cls(**asdict(resizing), **(asdict(augmentation) if augmentation else {}))

    @property
    def plain(self) -> "Transform":
        """The same resizing with nothing random, for test images and prototypes."""
        return replace(self, crop="none", flip=False, brightness=0.0, erase=0.0)

    @property
    def after_cut(self) -> "Transform":
        """What is left to do on the device for an image that `cut` made."""
        return replace(self, crop="pad" if self.crop == "pad" else "none", centre=1.0)

    @property
    def detail(self) -> int:
        """The shorter side of a picture, in pixels, beyond which `cut` has no use for more."""
        return round(2 * self.size / (self.min_area**0.5 if self.crop == "resized" else self.centre))

    def cut(self, picture: Image.Image, seed: int | list[int] = 0) -> UInt8[np.ndarray, "size size 3"]:
        """Crop and resize one picture on the host. `seed` draws a `resized` box."""
        width, height = picture.size
        if self.crop == "resized":
            lots = np.random.default_rng(seed).random
            area, aspect = self.min_area + (1 - self.min_area) * lots((1, _TRIES)), 2 * lots((1, _TRIES)) - 1
            boxes = _fit_boxes(np, height * width * area, aspect, lots((1, 2)), height, width)
            top, left, tall, wide = boxes[0].tolist()
        else:
            tall, wide = self._kept(height, width)
            top, left = (height - tall) / 2, (width - wide) / 2
        box = (left, top, min(left + wide, width), min(top + tall, height))
        return np.asarray(picture.resize((self.size, self.size), _FILTERS[self.interpolation], box))

    def _kept(self, height: int, width: int) -> tuple[float, float]:
        """The height and width of the box that is kept when no random one is cut."""
        sides = (height, width) if self.whole_frame else (min(height, width),) * 2
        return self.centre * sides[0], self.centre * sides[1]

    def cut_arrays(self, stored: UInt8[Array, "n height width 3"]) -> Images:
        """The plain `cut` as array operations, for shapes that may be symbolic."""
        sides = jnp.stack([jnp.asarray(side, jnp.float32) for side in stored.shape[1:3]])
        kept = self.centre * (sides if self.whole_frame else jnp.full(2, sides.min()))
        scale, images = self.size / kept, stored.astype(jnp.float32)
        offset = (kept - sides) / 2 * scale
        for axis in (2, 1):  # Pillow resizes across and then down, and rounds to 8 bits after each.
            shape = (*images.shape[:axis], self.size, *images.shape[axis + 1 :])
            own = slice(axis - 1, axis)
            images = jax.image.scale_and_translate(images, shape, (axis,), scale[own], offset[own], self.interpolation)
            images = jnp.floor(images + 0.5).clip(0, 255)
        return images / 255

    def __call__(self, key: PRNGKeyArray, stored: UInt8[Array, "n h w 3"]) -> Images:
        crop_key, flip_key, brightness_key = jax.random.split(key, 3)
        count, height, width, _ = stored.shape
        images = stored.astype(jnp.float32) / 255
        if self.crop == "resized":
            boxes = random_boxes(crop_key, count, height, width, self.min_area)
            images = resized_crop(images, boxes, self.size, self.interpolation)
        elif (height, width, self.centre) != (self.size, self.size, 1):
            tall, wide = self._kept(height, width)
            box = jnp.array([(height - tall) / 2, (width - wide) / 2, tall, wide])
            images = resized_crop(images, jnp.broadcast_to(box, (count, 4)), self.size, self.interpolation)
        if self.crop == "pad":
            images = shift(images, jax.random.randint(crop_key, (count, 2), -self.pad, self.pad + 1), self.pad)
        if self.flip:
            images = mirror(images, jax.random.bernoulli(flip_key, shape=(count,)))
        if self.brightness:
            change = jax.random.uniform(brightness_key, (count,), minval=-self.brightness, maxval=self.brightness)
            images = brighten(images, 1 + change)
        if self.erase:
            centres = jax.random.uniform(jax.random.fold_in(brightness_key, 1), (count, 2), maxval=self.size)
            images = erase(images, centres, self.erase * self.size)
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


def erase(images: Images, centres: Float[Array, "n 2"], side: float) -> Images:
    """Make a square grey around each centre (row, column). It may reach past the edge."""
    rows, columns = (jnp.arange(length) + 0.5 for length in images.shape[1:3])
    in_rows = jnp.abs(rows - centres[:, :1]) < side / 2
    in_columns = jnp.abs(columns - centres[:, 1:]) < side / 2
    return jnp.where(in_rows[:, :, None, None] & in_columns[:, None, :, None], 0.5, images)


def rotate(images: Images, turns: Shaped[Array, ""]) -> Images:
    """Turn square images anticlockwise by `turns` (0 to 3) right angles."""
    return jax.lax.select_n(turns, *(jnp.rot90(images, k, axes=(1, 2)) for k in range(4)))


def random_boxes(key: PRNGKeyArray, count: int, height: int, width: int, min_area: float) -> Float[Array, "n 4"]:
    """Boxes (top, left, height, width) with uniform area and log-uniform aspect from 3/4 to 4/3.

    As in torchvision, the first of ten draws that fits is taken, or else the whole image.
    """
    area_key, aspect_key, corner_key = jax.random.split(key, 3)
    area = height * width * jax.random.uniform(area_key, (count, _TRIES), minval=min_area)
    aspect = jax.random.uniform(aspect_key, (count, _TRIES), minval=-1)
    return _fit_boxes(jnp, area, aspect, jax.random.uniform(corner_key, (count, 2)), height, width)


def _fit_boxes(
    xp: ModuleType, area: ArrayLike, log_aspect: ArrayLike, corner: ArrayLike, height: int, width: int
) -> Array:
    """Boxes from their random draws. `xp` is NumPy on the host and `jax.numpy` on the device."""
    whole, aspect = xp.array([height, width], xp.float32), xp.power(_ASPECT, log_aspect)
    sides = xp.sqrt(xp.stack([area / aspect, area * aspect], -1))
    fits = (sides <= whole).all(-1)
    sides = xp.where(fits.any(-1, keepdims=True), sides[xp.arange(len(sides)), fits.argmax(-1)], whole)
    return xp.concatenate([corner * (whole - sides), sides], -1)


def resized_crop(images: Images, boxes: Float[Array, "n 4"], size: int, method: str = "linear") -> Images:
    """Resample each box (top, left, height, width) to `size` pixels square, with antialiasing."""

    def resample(image: Array, box: Array) -> Array:
        scale = size / box[2:]
        return jax.image.scale_and_translate(image, (size, size, 3), (0, 1), scale, -box[:2] * scale, method)

    resampled = jax.vmap(resample)(images, boxes)
    return resampled if method == "linear" else resampled.clip(0, 1)  # A cubic overshoots at edges.
