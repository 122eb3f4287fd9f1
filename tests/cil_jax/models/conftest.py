import shutil

import pytest

import cil_jax
from tests import photos


@pytest.fixture(scope="session")
def pets(encoder, tmp_path_factory):
    root = tmp_path_factory.mktemp("pets")
    cil_jax.learn(root / "model", photos.folder(root / "first", dog=6, cat=1), overrides=photos.overrides(encoder))
    return root / "model"


@pytest.fixture
def model(pets, tmp_path):
    return shutil.copytree(pets, tmp_path / "my model [1]")


@pytest.fixture(scope="session")
def teach(encoder):
    """`cil_jax.learn` on the tiny encoder."""

    def learn(model, images, config=None, **options):
        return cil_jax.learn(model, images, config, photos.overrides(encoder), **options)

    return learn
