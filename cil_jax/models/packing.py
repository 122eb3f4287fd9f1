"""A model that carries its pretrained weights, for a machine without a network."""

from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core import storage
from cil_jax.core.config import changed
from cil_jax.networks import pretrained

_WEIGHTS = "weights"


def own_weights(folder: Path) -> Path | None:
    """The weights within a model's folder, if it has been packed."""
    is_packed = not storage.in_bucket(folder) and (folder / "checkpoints" / _WEIGHTS).is_dir()
    return folder / "checkpoints" / _WEIGHTS if is_packed else None


def with_own_weights(folder: Path, config: ConfigDict) -> ConfigDict:
    """The config under which a model runs, wherever its folder is now. The manifest still checks the weights."""
    weights = own_weights(folder)
    return changed(config, {"model.pretrained": str(weights)}) if weights and config.model.pretrained else config


def pack(folder: Path, weights: pretrained.Pretrained | None) -> None:
    """Copy the weights into the model, all or nothing. The caller holds the lock."""
    if weights is None or own_weights(folder):
        return
    partial = folder / "checkpoints" / f".{_WEIGHTS}.partial"
    try:
        partial.mkdir(exist_ok=True)
        for path in pretrained.files_of(weights.source):
            storage.write_bytes(partial / path.name, path.read_bytes())
        partial.rename(partial.with_name(_WEIGHTS))
    finally:
        storage.remove_tree(partial)
