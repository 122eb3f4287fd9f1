"""Class-incremental image classification in JAX."""

from cil_jax.api import export, learn, load_model, predict, run
from cil_jax.catalogue import catalogue
from cil_jax.config import load_config
from cil_jax.errors import DivergedError, InputError

__all__ = ["DivergedError", "InputError", "catalogue", "export", "learn", "load_config", "load_model", "predict", "run"]
