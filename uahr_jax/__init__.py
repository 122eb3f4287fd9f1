"""UAHR and the IIRC setting. The paper's parts take plain arrays, and need no config or runner."""

from uahr_jax.gre import extension_loss
from uahr_jax.hda import align, paper_parents, released_parents
from uahr_jax.losses import classification_loss, distillation_loss
from uahr_jax.metrics import precision_weighted_jaccard

__all__ = [
    "align",
    "classification_loss",
    "distillation_loss",
    "extension_loss",
    "paper_parents",
    "precision_weighted_jaccard",
    "released_parents",
]
