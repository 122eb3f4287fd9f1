"""Ours: class means, an inferred hierarchy, and one path through it as the prediction."""

from ml_collections import ConfigDict

from cil_jax.engine.interfaces import Method, Spec
from uahr_jax.tree.exemplars import ExemplarTree
from uahr_jax.tree.means import MeansTree


def tree(config: ConfigDict, spec: Spec) -> Method:
    """From class means alone if `tree.threshold` is set, and else from exemplars."""
    return ExemplarTree(config, spec) if config.tree.threshold is None else MeansTree(config, spec)
