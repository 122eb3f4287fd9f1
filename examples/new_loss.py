"""UAHR with one more loss, which keeps the features pointing where the teacher's do.

cil run examples/new_loss.py --config.anchor.weight=0.1
cil sweep examples/new_loss.py
"""

import cil_jax
from cil_jax.parts import Method, Outputs, Setup, normalise, term
from uahr_jax.methods.uahr import UahrOptions, uahr


@cil_jax.options("anchor")
class AnchorOptions:
    weight: float = 0.05


def anchor(outputs: Outputs) -> object:
    return 1 - (normalise(outputs.features) * normalise(outputs.teacher_features)).sum(1).mean()


@cil_jax.register("uahr", "anchored")
def anchored(options: AnchorOptions, uahr_options: UahrOptions, setup: Setup) -> Method:
    return uahr(uahr_options, setup, terms=[term(anchor, options.weight)])


def get_config() -> object:
    return cil_jax.load_config("uahr/demo:anchored")


def get_sweep() -> cil_jax.Sweep:
    return cil_jax.Sweep("uahr/demo:anchored", grid={"anchor.weight": [0, 0.05]})
