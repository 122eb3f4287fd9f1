import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cil_jax
from cil_jax import InputError
from cil_jax.core.options import Reader
from cil_jax.data.augment import Transform
from cil_jax.data.dataset import Encoded
from cil_jax.networks import embedding, pretrained
from cil_jax.networks.encoder import Encoder
from tests import photos, weights


@pytest.mark.device
@pytest.mark.parametrize("kind", weights.CONFIGS)
def test_features_are_pytorchs(kind, tmp_path):
    loaded = pretrained.load(str(weights.write(kind, tmp_path)), weights.SIZE)
    ours = embedding.Embedder(loaded.network, loaded.variables, Transform(weights.SIZE), 2)(weights.images())
    theirs = np.array(json.loads(weights.RECORD.read_text())[kind]["features"])
    assert np.abs(theirs[0] - theirs[1]).max() > 0.05
    np.testing.assert_allclose(ours[:, :48], theirs, atol=1e-3)


def test_a_hub_name_is_found_in_the_hubs_cache_and_pinned(encoder, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--tiny", "c" * 40
    shutil.copytree(encoder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    source = pretrained.load("someone/tiny", 32).source
    assert source == f"someone/tiny@{commit}"
    assert pretrained.load(source, 32).sha256 == pretrained.load(str(encoder), 32).sha256
    with pytest.raises(InputError, match=r"cannot get config\.json of someone/other"):
        pretrained.load("someone/other", 32)


def edit_tensors(change):
    def edit(folder):
        tensors = load_file(folder / "model.safetensors")
        change(tensors)
        save_file(tensors, folder / "model.safetensors")

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "safetensors only"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"torn" * 9), "is damaged"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "is a bert"),
        (edit_tensors(lambda tensors: tensors.pop("layernorm.bias")), "layernorm.bias"),
        (edit_tensors(lambda tensors: tensors.update(registers=np.zeros(1))), "such as registers"),
        (shutil.rmtree, "neither a folder nor"),
    ],
)
def test_weights_that_are_not_whole_are_refused(encoder, tmp_path, damage, cause):
    damage(folder := shutil.copytree(encoder, tmp_path / "copy"))
    with pytest.raises(InputError, match=cause):
        pretrained.load(str(folder), 32)


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """How many pictures each call of the network was given, with an empty cache."""
    counts, encode = [], embedding.Embedder._encode
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(embedding.Embedder, "_encode", lambda self, cut: counts.append(len(cut)) or encode(self, cut))
    return counts


def embedder(encoder, name="cecplus/folders", **changes):
    config = cil_jax.load_config(name, photos.overrides(encoder) | changes)
    return Encoder.from_options(Reader(config)).embedder({})


def test_cached_features_resume_and_serve_both_settings_and_any_file_format(encoder, encoded, tmp_path):
    pictures = [photos.picture("dog", seed) for seed in range(150)]
    pixels = np.stack(pictures)
    interrupted = embedder(encoder).each(pixels)
    first = next(interrupted)
    interrupted.close()
    features = embedder(encoder)(pixels)
    assert (encoded[0], sum(encoded)) == (64, 150)
    np.testing.assert_array_equal(features[0], first)

    pictures[7].save(tmp_path / "seven.bmp")
    from_file = embedder(encoder, "uahr/folders")(Encoded.of_paths([tmp_path / "seven.bmp"]))
    np.testing.assert_array_equal(from_file[0], features[7])
    assert sum(encoded) == 150


def test_other_weights_preprocessing_pixels_or_turns_miss_the_cache(encoder, encoded, tmp_path):
    pixels, other = weights.images()[:1], weights.write("dinov2", tmp_path / "other", seed=1)
    results = [
        embedder(encoder)(pixels),
        embedder(other)(pixels),
        embedder(encoder, **{"augment.centre": 0.8})(pixels),
        embedder(encoder, **{"augment.centre": 0.8, "augment.interpolation": "linear"})(pixels),
        embedder(encoder)(pixels.reshape(1, 16, 64, 3)),
        embedder(encoder)(pixels, turns=1),
    ]
    assert len({result.tobytes() for result in results}) == sum(encoded) == 6
    np.testing.assert_allclose(results[-1], embedder(encoder)(np.rot90(pixels, axes=(1, 2))), atol=1e-5)


def test_an_edit_of_the_encoders_code_misses_the_cache(encoder, encoded, tmp_path, monkeypatch):
    copy = shutil.copytree(Path(embedding.__file__).parent, tmp_path / "backbones")
    monkeypatch.setattr(embedding, "__file__", str(copy / "embedding.py"))
    monkeypatch.setattr(embedding, "_code_hash", embedding._code_hash.__wrapped__)
    for _ in range(2):
        embedder(encoder)(weights.images()[:1])
    assert sum(encoded) == 1
    (copy / "vit.py").write_text((copy / "vit.py").read_text().replace("epsilon=1e-6", "epsilon=1e-2"))
    embedder(encoder)(weights.images()[:1])
    assert sum(encoded) == 2
