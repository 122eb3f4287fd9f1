"""A kill, a full disk, a second writer or a flipped bit never gives a model that is wrong."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cil_jax
from cil_jax.core import storage
from cil_jax.models import row_store
from tests import photos, tiny

PROBES = [photos.picture(kind, 90) for kind in ("dog", "cat", "car")]
CHANGES = {
    "learn": lambda model: cil_jax.learn(model, {"car": [photos.picture("car", 0)]}),
    "forget": lambda model: cil_jax.forget(model, "cat"),
    "rename": lambda model: cil_jax.rename(model, "cat", "kitten"),
    "pack": cil_jax.pack,
}
# Dies as soon as the new stage counts, before any of the old ones is removed.
KILLED_FORGET = """
import os, signal, sys, cil_jax
from cil_jax.engine.checkpoints import Series
save = Series.save_files
def save_and_die(series, *arguments):
    save(series, *arguments)
    if series.folder.name == "stages":
        os.kill(os.getpid(), signal.SIGKILL)
Series.save_files = save_and_die
cil_jax.forget(sys.argv[1], "cat")
"""


def answers(model):
    return cil_jax.predict(model, PROBES, top=9)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_the_model_is_whole_at_every_step_of_a_change(model, change, tmp_path, monkeypatch):
    """A copy made before each rename and removal is what a kill at that moment leaves."""
    before, copies = answers(model), []

    def copying(function):
        def wrapped(path, *arguments, **options):
            if Path(path).is_relative_to(model) or "dir_fd" in options:
                copies.append(shutil.copytree(model, tmp_path / str(len(copies))))
            return function(path, *arguments, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        CHANGES[change](model)
    after = answers(model)
    assert len(copies) >= 3
    for copy in copies:
        found = answers(copy)
        assert found in (before, after)
        if found == before:
            CHANGES[change](copy)
            assert answers(copy) == after


@pytest.mark.parametrize("change", CHANGES)
def test_a_disk_that_fills_at_any_write_leaves_the_model_as_it_was(model, change, monkeypatch):
    before, files, sync = answers(model), tiny.contents(model), os.fsync
    for room in itertools.count():
        writes = itertools.count()

        def filling(descriptor, writes=writes, room=room):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        monkeypatch.setattr(storage.os, "fsync", filling)
        try:
            CHANGES[change](model)
            break
        except OSError as error:
            assert "No space left" in str(error)
        assert (answers(model), tiny.contents(model).keys()) == (before, files.keys())
    assert room >= 2


def test_what_a_killed_forget_left_goes_with_the_next_command(model):
    assert subprocess.run([sys.executable, "-c", KILLED_FORGET, model], check=False).returncode == -9
    assert cil_jax.load_model(model).classes == ("dog",)
    with pytest.raises(cil_jax.InputError, match="unknown class"):
        cil_jax.forget(model, "cat")
    assert not any(b'"cat"' in content for content in tiny.contents(model).values())


def test_two_calls_at_once_both_add_their_stage_to_a_new_model(encoder, tmp_path):
    folders = [photos.folder(tmp_path / kind, **{kind: 2}) for kind in ("car", "snow")]
    learn = [sys.executable, "-m", "cil_jax", "learn", tmp_path / "model"]
    calls = [subprocess.Popen([*learn, folder, *photos.flags(encoder)]) for folder in folders]
    assert [call.wait() for call in calls] == [0, 0]
    labels = [result["labels"] for result in cil_jax.predict(tmp_path / "model", folders)]
    assert labels == [["car"], ["car"], ["snow"], ["snow"]]


def test_writers_in_several_threads_all_count(model):
    changes = [
        CHANGES["learn"],
        CHANGES["forget"],
        CHANGES["pack"],
        lambda model: cil_jax.rename(model, "dog", "hound"),
    ]
    with ThreadPoolExecutor(len(changes)) as pool:
        list(pool.map(lambda change: change(model), changes))
    assert cil_jax.load_model(model).classes == ("car", "hound")


def test_a_reader_whose_stage_is_removed_reads_the_new_one(model, monkeypatch):
    read_fitted = row_store.read_fitted

    def overtaken(folder, version):
        monkeypatch.setattr(row_store, "read_fitted", read_fitted)
        cil_jax.forget(model, "cat")
        return read_fitted(folder, version)

    monkeypatch.setattr(row_store, "read_fitted", overtaken)
    assert cil_jax.load_model(model).classes == ("dog",)


def test_a_flipped_bit_or_a_lost_stage_is_an_error_or_changes_nothing(model):
    CHANGES["learn"](model)
    expected, refused = (cil_jax.show(model), answers(model)), 0
    for path, content in tiny.contents(model / "checkpoints").items():
        at = len(content) // 2
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            assert (cil_jax.show(model), answers(model)) == expected
        except cil_jax.InputError:
            refused += 1
        path.write_bytes(content)
    assert refused >= 4
    shutil.rmtree(model / "checkpoints" / "stages" / "0")
    with pytest.raises(cil_jax.InputError, match="lacks stage 0"):
        CHANGES["rename"](model)
