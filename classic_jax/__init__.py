"""The ordinary class-incremental setting: tasks of whole classes, in a seeded order."""

from classic_jax.metrics import forgetting
from classic_jax.training import train_first_task

__all__ = ["forgetting", "train_first_task"]
