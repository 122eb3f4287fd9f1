"""Choosing a data source from the config."""

from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.config import require_choice, require_range
from cil_jax.data import cifar, glyphs, tfds
from cil_jax.data.dataset import Dataset


def load_dataset(config: ConfigDict) -> Dataset:
    """Read the set that `config.data` names."""
    data = config.data
    require_choice(config, "data.name", ("cifar100", "glyphs"))
    if data.name == "glyphs":
        require_range(config, "data.train_per_class", "data.test_per_class", low=1, high=5000)
        return glyphs.generate(data.train_per_class, data.test_per_class)
    require_choice(config, "data.source", ("archive", "tfds"))
    folder = None if data.dir is None else Path(data.dir).expanduser()
    if data.source == "tfds":
        return tfds.read(data.name, folder, cifar.DESCRIPTION)
    return cifar.read(folder or cifar.download())
