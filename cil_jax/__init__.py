"""Class-incremental image classification in JAX."""

from cil_jax.api import compare, connect, dry_run, export, learn, load_model, predict, run, sweep
from cil_jax.core.catalogue import catalogue, register
from cil_jax.core.config import load_config
from cil_jax.core.errors import DivergedError, InputError, Preempted
from cil_jax.core.sweep import Sweep

__all__ = [
    "DivergedError",
    "InputError",
    "Preempted",
    "Sweep",
    "catalogue",
    "compare",
    "connect",
    "dry_run",
    "export",
    "learn",
    "load_config",
    "load_model",
    "predict",
    "register",
    "run",
    "sweep",
]
