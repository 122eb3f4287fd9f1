"""The whole loss of UAHR (Eq. 5)."""

import jax
import jax.numpy as jnp

from cil_jax.core.errors import require_known
from cil_jax.core.job import Metrics
from cil_jax.parts import (
    Outputs,
)
from cil_jax.parts.losses import Scalar, icarl_loss
from uahr_jax.gre import extension_loss
from uahr_jax.losses import FORMS, classification_loss, distillation_loss


def total_loss(
    outputs: Outputs, *, form: str = "released", sigma: float = 0.1, gamma: float = 10.0, gre: float = 1.0
) -> tuple[Scalar, Metrics]:
    """Eq. 5, or the released code's version of it, with its two parts.

    The released form is iCaRL's loss plus the new classes' mean extension loss, weighted to stay below a tenth of it.

    Args:
        gamma: The weight of the extension loss in the `paper` form.
        gre: 0 switches the extension loss off.
    """
    require_known("form", form, FORMS)
    logits, columns = outputs.logits, outputs.columns
    teacher_targets = jnp.zeros_like(logits) if outputs.teacher_targets is None else outputs.teacher_targets
    if form == "paper":
        extension, _ = extension_loss(outputs.features, outputs.labels, columns.seen, sigma)
        entropy = classification_loss(logits, outputs.targets, columns) + distillation_loss(
            logits, teacher_targets, columns
        )
        weight = gamma * (columns.phase > 0)
    else:
        _, extension = extension_loss(outputs.features, outputs.labels, columns.new, sigma)
        entropy = icarl_loss(logits / outputs.temperature, outputs.targets, teacher_targets, columns)
        weight = jax.lax.stop_gradient(entropy / (10 * extension + 1))
    return entropy + gre * weight * extension, {"cross_entropy": entropy, "extension": extension}
