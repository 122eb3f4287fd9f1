import errno
import json
import os
import signal

import fsspec
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.memory import MemoryFileSystem

import cil_jax
from benchmarks import faults
from cil_jax.cli.main import main
from cil_jax.core.storage import in_bucket, place
from cil_jax.engine.checkpoints import Series
from cil_jax.report import terminal
from tests import small_runs, tiny

DEMO = "cecplus/demo"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed") / "run"
    assert main(tiny.arguments(DEMO, workdir)) == 0
    return workdir


def test_runs_killed_at_random_end_as_an_undisturbed_one(undisturbed):
    assert len(list(faults.disturb(tiny.arguments(DEMO, undisturbed), undisturbed, kills=3, seed=0))) == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_very_step_that_it_came_in(number, undisturbed, tmp_path, monkeypatch, capsys):
    handler = signal.getsignal(number)
    tiny.signal_at_poll(monkeypatch, 51, number)
    assert main(tiny.arguments(DEMO, tmp_path / "run")) == 128 + number
    assert capsys.readouterr().err.endswith("cil: stopped and saved; the same command goes on from here\n")
    assert Series(tmp_path / "run/checkpoints/jobs/0/pretrain").numbers() == [51]
    assert signal.getsignal(number) == handler
    assert main(tiny.arguments(DEMO, tmp_path / "run")) == 0
    tiny.assert_same_run(tmp_path / "run", undisturbed, 2)


def test_a_full_disk_is_named_and_loses_no_checkpoint(undisturbed, tmp_path, monkeypatch, capsys):
    argv, jobs = tiny.arguments(DEMO, tmp_path / "run", checkpoint_seconds=0), tmp_path / "run/checkpoints/jobs/0"

    def sync(descriptor):
        if (jobs / "pretrain" / "114").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        assert main(argv) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert Series(jobs / "pretrain").numbers() == [76, 114]
    assert main(argv) == 0
    tiny.assert_same_run(tmp_path / "run", undisturbed, 2)


class Bucket(MemoryFileSystem):
    """Like a bucket, it has no folders but those that its files' names imply."""

    cachable, root_marker = False, ""

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + os.fspath(path).removeprefix("gs://").strip("/")

    def mkdir(self, *args, **kwargs):
        pass

    makedirs = mkdir


@pytest.fixture
def bucket(monkeypatch):
    """Replaces etils' choice of backend and all that it does, so that no cloud client is ever made."""
    files, remote = Bucket(), type(backend.fsspec_backend)()
    files.store, remote.fs = {}, lambda path: files
    monkeypatch.setattr(
        gpath._GPath, "_backend", property(lambda path: remote if in_bucket(path) else backend.os_backend)
    )
    monkeypatch.setattr(fsspec, "filesystem", lambda name, **options: pytest.fail(f"opened a real {name} file system"))
    return files


def test_a_workdir_in_a_bucket_resumes_and_opens(bucket, undisturbed, monkeypatch):
    argv, workdir = tiny.arguments(DEMO, "gs://bucket/run"), place("gs://bucket/run")
    tiny.signal_at_poll(monkeypatch, 51, signal.SIGTERM)
    assert main(argv) == 143
    bucket.pipe("gs://bucket/run/checkpoints/jobs/0/pretrain/60/state/half", b"an upload that was cut off")
    assert main(argv) == 0
    assert tiny.logged(workdir) == tiny.logged(undisturbed)
    assert len(json.loads((workdir / "results.json").read_text())["stages"]) == 3
    assert not bucket.find("gs://bucket/run/checkpoints/jobs")
    assert len(cil_jax.load_model("gs://bucket/run").classes) == 70


def test_a_run_stops_before_it_saves_into_a_bucket_that_another_has_taken_over(bucket, encoder, tmp_path, monkeypatch):
    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path))

    def second_run(*_):
        monkeypatch.setattr(terminal, "announce", lambda *_: None)
        cil_jax.run("cecplus/folders", "gs://bucket/run", values | {"seed": 7, "stages": 1}, overwrite=True)

    monkeypatch.setattr(terminal, "announce", second_run)
    with pytest.raises(cil_jax.InputError, match="another run has taken over"):
        cil_jax.run("cecplus/folders", "gs://bucket/run", values)
    results = small_runs.results(place("gs://bucket/run"))
    assert (results["seed"], len(results["stages"])) == (7, 1)
