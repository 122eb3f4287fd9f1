"""Choosing a data source from the config."""

from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.config import require_choice, require_range
from cil_jax.data import cifar, glyphs, tfds
from cil_jax.data.dataset import Dataset
from cil_jax.errors import InputError


def load_dataset(config: ConfigDict) -> Dataset:
    """Read the set that `config.data` names."""
    data = config.data
    require_choice(config, "data.name", ("cifar100", "glyphs"))
    require_choice(config, "data.source", ("archive", "tfds"))
    if data.name == "glyphs":
        if data.dir is not None or data.source == "tfds":
            raise InputError("this config draws its own glyphs, so data.dir and data.source do not apply to it")
        require_range(config, "data.train_per_class", "data.test_per_class", low=1, high=5000)
        return glyphs.generate(data.train_per_class, data.test_per_class)
    folder = None if data.dir is None else Path(data.dir).expanduser()
    if data.source == "tfds":
        return tfds.read(data.name, folder, cifar.DESCRIPTION)
    return cifar.read(folder or cifar.download())
