import hashlib
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cil_jax
from cil_jax.data import files
from cil_jax.networks.feature_cache import FeatureCache
from tests import photos
from tests.small_runs import flipped

VECTORS = {bytes([number]) * 16: np.arange(200, dtype=np.float32) + number for number in range(8)}


def answers(encoder, model):
    folder = photos.folder(model.parent / "photos", dog=2, poodle=2)
    cil_jax.learn(model, folder, None, photos.overrides(encoder))
    return cil_jax.predict(model, folder)


def flip_a_feature(path):
    with closing(sqlite3.connect(path)) as database:
        (vector,) = database.execute("SELECT vector FROM features").fetchone()
    path.write_bytes(flipped(path.read_bytes(), path.read_bytes().index(vector) + 3, 6))


def put_a_folder_there(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("harm", [flip_a_feature, put_a_folder_there, lambda path: path.write_text("torn" * 99)])
def test_a_damaged_cache_changes_no_answer(encoder, harm, tmp_path, monkeypatch):
    monkeypatch.setenv("CIL_CACHE", str(tmp_path))
    expected = answers(encoder, tmp_path / "before")
    harm(next(tmp_path.glob("features/*.sqlite")))
    assert answers(encoder, tmp_path / "after") == expected


@pytest.mark.parametrize("make", [lambda path: path.write_text(""), lambda path: path.symlink_to(path)])
def test_a_cache_that_cannot_be_made_changes_no_answer(encoder, make, tmp_path, monkeypatch, capsys):
    expected = answers(encoder, tmp_path / "before")
    make(tmp_path / "cache")
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "cache"))
    assert answers(encoder, tmp_path / "after") == expected
    assert capsys.readouterr().err.count("Cannot use the cache") == 1


def test_a_read_only_cache_still_serves_what_it_has(tmp_path, monkeypatch):
    monkeypatch.setenv("CIL_CACHE", str(tmp_path))
    with closing(FeatureCache("encoder")) as cache:
        cache.put(VECTORS)
    connect = sqlite3.connect  # File permissions do not bind a test that runs as root.
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"file:{path}?mode=ro", uri=True, **more))
    with closing(FeatureCache("encoder")) as cache:
        cache.put({b"new": np.zeros(3)})
        np.testing.assert_equal(cache.get([*VECTORS, b"new"]), VECTORS)


@settings(max_examples=80)
@given(st.integers(0, 4), st.integers(0, 150) | st.integers(3850, 4095) | st.integers(0, 4095), st.integers(0, 7))
def test_no_flipped_bit_gives_a_wrong_feature(tmp_path_factory, page, offset, bit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CIL_CACHE", str(root := tmp_path_factory.mktemp("cache")))
        with closing(FeatureCache("encoder")) as cache:
            cache.put(VECTORS)
        (path,) = root.glob("features/*")
        path.write_bytes(flipped(path.read_bytes(), 4096 * page + offset, bit))
        with closing(FeatureCache("encoder")) as cache:
            for _ in range(2):
                found = cache.get([*VECTORS])
                np.testing.assert_equal(found, {key: VECTORS[key] for key in found})
                cache.put(VECTORS)


def test_a_download_needs_no_cache(tmp_path, monkeypatch):
    def fetch(url, target, _):
        with open(target, "wb") as file:  # noqa: PTH123
            file.write(b"splits")

    monkeypatch.setattr("pooch.core.choose_downloader", lambda *args, **kwargs: fetch)
    (tmp_path / "cache").write_text("")
    monkeypatch.setenv("CIL_CACHE", str(tmp_path / "cache"))
    path = files.download("http://127.0.0.1/file", hashlib.sha256(b"splits").hexdigest(), "some/file", "data.splits")
    assert path.read_bytes() == b"splits"
