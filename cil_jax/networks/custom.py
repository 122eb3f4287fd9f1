"""A user's Flax module as a backbone."""

import inspect
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cil_jax.core.errors import InputError
from cil_jax.devices import products


class Custom(nn.Module):
    """Gives a registered backbone the attributes that the encoder sets on a ResNet, with the same meanings.

    Attributes:
        make: The module's class, or a function that returns the module.
        width: The length of a feature vector.
    """

    make: Callable[..., nn.Module]
    width: int = 0
    dtype: DTypeLike = jnp.float32
    mirror: bool = False
    stored_statistics: bool = False

    @classmethod
    def of(cls, name: str, make: Callable[..., nn.Module], size: int) -> "Custom":
        """Trace it once for images `size` pixels square, to check it and to find its width."""
        if isinstance(make, nn.Module):
            raise InputError(f"the backbone {name} must be registered as a class or a function, not as an instance")
        images = jax.ShapeDtypeStruct((2, size, size, 3), jnp.float32)
        features, _ = jax.eval_shape(cls(make).init_with_output, jax.random.key(0), images)
        if features.ndim != 2 or features.shape[0] != 2:
            raise InputError(f"the backbone {name} must give [batch, width], and gave {features.shape} for 2 images")
        return cls(make, features.shape[1])

    @property
    def takes_dtype(self) -> bool:
        """Whether the module can compute in another type than float32."""
        return "dtype" in inspect.signature(self.make).parameters

    def setup(self) -> None:
        self.backbone = self.make(dtype=self.dtype) if self.takes_dtype else self.make()

    def __call__(self, images: Float[Array, "n height width 3"], train: bool = False) -> Float[Array, "n features"]:
        with products.suited_to(self.dtype):
            features = self.backbone(images, train=train and not self.stored_statistics).astype(jnp.float32)
            if self.mirror and not train:
                features = (features + self.backbone(images[:, :, ::-1], train=False)) / 2
        return features
