"""UAHR with one more loss, which keeps the features pointing where the teacher's do.

cil run examples/new_loss.py --config.anchor.weight=0.1
cil sweep examples/new_loss.py
"""

from typing import Any

import cil_jax
from cil_jax.parts.geometry import normalise
from uahr_jax.uahr import Uahr


def anchor_loss(outputs: Any, labels: Any, weight: Any) -> Any:
    if outputs.teacher_features is None:  # The first phase has no teacher.
        return 0.0
    return weight * (1 - (normalise(outputs.features) * normalise(outputs.teacher_features)).sum(1).mean())


@cil_jax.register("uahr", "anchored")
class Anchored(Uahr):
    extra_losses = (anchor_loss,)

    def extra_values(self) -> tuple[Any, ...]:
        return (self.config.anchor.weight,)


def get_config() -> Any:
    config = cil_jax.load_config("uahr/demo:anchored")
    with config.unlocked():
        config.update(anchor={"weight": 0.05})
    return config


def get_sweep() -> cil_jax.Sweep:
    return cil_jax.Sweep(get_config(), grid={"anchor.weight": [0, 0.05]})
