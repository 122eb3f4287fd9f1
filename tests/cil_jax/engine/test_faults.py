import errno
import os
import signal

import pytest

from benchmarks import faults
from cil_jax.cli.main import main
from cil_jax.engine.checkpoints import Series
from tests import tiny

DEMO = "cecplus/demo"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed") / "run"
    assert main(tiny.arguments(DEMO, workdir)) == 0
    return workdir


@pytest.mark.slow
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
