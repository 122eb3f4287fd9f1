"""CEC+ and the few-shot setting. The paper's parts take plain arrays, and need no config or runner."""

from cecplus_jax.episodes import Episode, sample_episode
from cecplus_jax.krrm import KRRM
from cecplus_jax.pirl import hard_concepts, pirl_loss
from cecplus_jax.pretraining import pretrain

__all__ = ["KRRM", "Episode", "hard_concepts", "pirl_loss", "pretrain", "sample_episode"]
