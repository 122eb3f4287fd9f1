"""Workdirs in a bucket, through gcsfs and a server on loopback."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cil_jax
from cil_jax import InputError
from cil_jax.cli.main import main
from cil_jax.core import bucket_lock, storage
from cil_jax.core.storage import place
from cil_jax.engine import locking
from tests import bucket as emulator
from tests import small_runs, tiny

WORKDIR = "gs://bucket/run"


def arguments(workdir, **changes):
    return tiny.arguments("cecplus/demo:prototypes", workdir, stages=2, train__epochs=2, **changes)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed") / "run"
    assert main(arguments(workdir)) == 0
    return workdir


@pytest.fixture
def bucket():
    with emulator.serving() as server:
        yield server


@pytest.mark.slow
def test_a_run_resumes_past_a_torn_upload_a_damaged_checkpoint_and_a_dead_holder(
    bucket, undisturbed, monkeypatch, capsys
):
    argv, job = arguments(WORKDIR, checkpoint_seconds=0), "run/checkpoints/jobs/0/pretrain"
    tiny.signal_at_poll(monkeypatch, 51, signal.SIGTERM)
    assert main(argv) == 143
    assert "run/.lock" not in bucket.objects
    name, content = max(bucket.contents(f"{job}/51/").items(), key=lambda item: len(item[1]))
    bucket.put(name, small_runs.flipped(content, len(content) // 2))
    bucket.put(f"{job}/60/state/half", b"an upload that was cut off")
    bucket.put("run/.lock", b"", {"holder": "a run that was killed"})
    bucket.ahead = bucket_lock.LEASE_SECONDS + 2

    written = []
    bucket.before = lambda method, name: written.append(name) if method == "POST" else None
    assert main(argv) == 0
    printed = capsys.readouterr().err
    assert ("pretrain/51 is damaged" in printed, "resuming at step 38" in printed) == (True, True)
    assert name.replace("/51/", "/51.damaged/") in written
    assert tiny.logged(place(WORKDIR)) == tiny.logged(undisturbed)
    assert small_runs.results(place(WORKDIR))["stages"] == small_runs.results(undisturbed)["stages"]
    assert not bucket.contents("run/checkpoints/jobs")
    assert len(cil_jax.load_model(WORKDIR).classes) == 65


def test_a_second_writer_is_refused_and_changes_nothing(bucket, monkeypatch, capsys):
    monkeypatch.setattr(bucket_lock, "_RENEWALS", 600)
    with locking.lock(place(WORKDIR)):
        assert main(arguments(WORKDIR)) == 2
        assert list(bucket.objects) == ["run/.lock"]
    assert capsys.readouterr().err.endswith(f"cil: workdir {WORKDIR} is in use by another run\n")
    assert not bucket.objects


def test_a_run_that_slept_through_its_lease_writes_nothing_more(bucket, monkeypatch):
    taken_over = {}

    def lose_the_lock(record, layout):
        monkeypatch.setattr(bucket_lock, "LEASE_SECONDS", 1e-9)
        bucket.put("run/.lock", b"", {"holder": "the next run"})
        taken_over.update({name: found.resource for name, found in bucket.objects.items()})

    monkeypatch.setattr("cil_jax.report.terminal.announce", lose_the_lock)
    assert main(arguments(WORKDIR)) == 2
    assert {name: found.resource for name, found in bucket.objects.items()} == taken_over


def test_a_dead_holders_lease_is_waited_out_by_the_stores_clock(bucket, monkeypatch, capsys):
    bucket.ahead = -(10**6)
    bucket.put("run/.lock", b"", {"holder": "a run that was killed"})
    started = bucket.ahead
    monkeypatch.setattr(bucket_lock.time, "sleep", lambda seconds: setattr(bucket, "ahead", bucket.ahead + 20))
    with locking.lock(place(WORKDIR)):
        assert 40 <= bucket.ahead - started <= 80
    assert "Waiting up to 60 s" in capsys.readouterr().err


def test_of_two_that_find_a_lock_stale_one_gets_it(bucket, monkeypatch):
    bucket.put("run/.lock", b"", {"holder": "a run that was killed"})
    bucket.ahead, both, replace = 100, threading.Barrier(2), bucket_lock._Lock._replace
    monkeypatch.setattr(bucket_lock._Lock, "_replace", lambda *args: (both.wait(60), replace(*args))[1])
    rivals = [bucket_lock._Lock(place(WORKDIR)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(rival.acquire) for rival in rivals]]
    assert {type(error) for error in errors} == {type(None), InputError}


def test_a_write_whose_answer_was_lost_still_takes_the_lock(bucket, monkeypatch):
    def as_if_repeated(self, query, body, upload=emulator.Handler.upload):
        if query.get("uploadType") == "multipart":
            upload(self, query, body)
        return upload(self, query, body)

    monkeypatch.setattr(emulator.Handler, "upload", as_if_repeated)
    with locking.lock(place(WORKDIR)):
        storage.write_text(place(WORKDIR) / "note", "held")
    assert bucket.contents() == {"run/note": b"held"}


def test_a_holder_sees_what_the_one_before_it_wrote(bucket):
    bucket.put("run/first", b"")
    assert len(storage.entries(place(WORKDIR))) == 1
    bucket.put("run/second", b"")
    with locking.lock(place(WORKDIR)):
        assert [path.name for path in storage.entries(place(WORKDIR))] == [".lock", "first", "second"]


@pytest.mark.parametrize(
    ("workdir", "statuses", "cause"),
    [
        ("gs://other/run", {}, "no such bucket"),
        (WORKDIR, {"POST": 403}, "Forbidden"),
        (WORKDIR, {"GET": 401}, "credent"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_named_before_any_training(bucket, workdir, statuses, cause, capsys):
    bucket.before = lambda method, name: statuses.get(method)
    assert cause in tiny.refusal(capsys, arguments(workdir))
