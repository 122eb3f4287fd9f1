"""Class-incremental image classification in JAX."""

import importlib
from typing import TYPE_CHECKING

from cil_jax.api import (
    compare,
    connect,
    dry_run,
    dry_sweep,
    evaluate,
    export,
    forget,
    learn,
    load_model,
    pack,
    predict,
    rename,
    run,
    show,
    sweep,
)
from cil_jax.core.catalogue import catalogue, register, register_backbone, register_optimizer
from cil_jax.core.config import load_config
from cil_jax.core.errors import DivergedError, InputError, Preempted
from cil_jax.core.options import option, options
from cil_jax.core.sweep import Sweep

if TYPE_CHECKING:
    from cil_jax import parts
    from cil_jax.networks.resnet import ResNet8, ResNet12, ResNet18, ResNet20, ResNet32, ResNet50

__all__ = [
    "DivergedError",
    "InputError",
    "Preempted",
    "ResNet8",
    "ResNet12",
    "ResNet18",
    "ResNet20",
    "ResNet32",
    "ResNet50",
    "Sweep",
    "catalogue",
    "compare",
    "connect",
    "dry_run",
    "dry_sweep",
    "evaluate",
    "export",
    "forget",
    "learn",
    "load_config",
    "load_model",
    "option",
    "options",
    "pack",
    "parts",
    "predict",
    "register",
    "register_backbone",
    "register_optimizer",
    "rename",
    "run",
    "show",
    "sweep",
]


def __getattr__(name: str) -> object:
    """These names need JAX, which takes a second to import."""
    if name == "parts":
        return importlib.import_module("cil_jax.parts")
    if name in __all__:
        return vars(importlib.import_module("cil_jax.networks.resnet"))[name]
    raise AttributeError(f"module 'cil_jax' has no attribute {name!r}")
