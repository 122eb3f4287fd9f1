import json
import signal
import subprocess
from dataclasses import dataclass
from unittest import mock

import jax
import pytest

import cil_jax
from benchmarks import processes
from cil_jax.cli.main import main
from cil_jax.devices import hosts, mesh
from tests import tiny

# Epochs of a few steps, in which rounding has no time to grow. Five test images a class fill no whole batch.
SHORT = {"train__batch_size": 300, "train__epochs": 1, "stages": 2, "data__test_per_class": 5}
SHORT |= {"model__precision": "float32"}
FEW_SHOT = {"pirl__views": 0, "train__learning_rate": 0.02}
LONG = {"train__epochs": 6, "stages": 1, "method": "prototypes", "train__batch_size": 32}


def losses(workdir):
    return [entry["loss"] for entry in tiny.logged(workdir) if "loss" in entry]


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


@pytest.mark.parametrize("name", ["cecplus/demo", "uahr/demo"])
@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_run_the_same_experiment(name, tmp_path):
    one, four, two = (tmp_path / setup / "run" for setup in ("one", "four", "two"))
    short = SHORT | (FEW_SHOT if name == "cecplus/demo" else {"train__learning_rate": 0.5})
    assert main(tiny.arguments(name, one, **short)) == 0
    processes.finish(tiny.arguments(name, four, **short), devices=4)
    processes.finish(tiny.arguments(name, two, **short), processes=2)
    assert [results(other)["environment"]["devices"] for other in (four, two)] == ["4 x cpu", "2 x cpu"]
    assert len(list(two.glob("events.*"))) == 1
    for other in (four, two):
        # A near tie can turn a prediction, which moves a score by a whole image.
        tiny.assert_close_logs(other, one, abs=1)
        assert losses(other) == pytest.approx(losses(one), rel=1e-3)


@pytest.mark.slow
def test_in_the_default_precision_four_devices_stay_within_its_rounding(tmp_path):
    short = SHORT | {"model__precision": "auto", "method": "prototypes", "stages": 1, "train__learning_rate": 0.02}
    assert main(tiny.arguments("cecplus/demo", tmp_path / "one" / "run", **short)) == 0
    processes.finish(tiny.arguments("cecplus/demo", tmp_path / "four" / "run", **short), devices=4)
    assert losses(tmp_path / "four" / "run") == pytest.approx(losses(tmp_path / "one" / "run"), rel=2**-8)


@pytest.mark.slow
def test_sigterm_to_one_process_stops_both_and_one_device_goes_on(tmp_path, capsys):
    argv = tiny.arguments("cecplus/demo", tmp_path / "run", **LONG)
    with processes.started(argv, 2) as running:
        tiny.wait_for(tmp_path / "run" / "metrics.jsonl", running[0])
        running[1].send_signal(signal.SIGTERM)
        assert [process.wait(120) for process in running] == [143, 143]
    (saved,) = (tmp_path / "run/checkpoints/jobs/0/pretrain").iterdir()
    assert main(argv) == 0
    assert f"resuming at step {saved.name} of 228" in capsys.readouterr().err
    assert [entry["step"] for entry in tiny.logged(tmp_path / "run")][:6] == list(range(38, 229, 38))


@pytest.mark.slow
def test_a_process_whose_peer_is_killed_exits(tmp_path):
    argv = tiny.arguments("cecplus/demo", tmp_path / "run", **LONG)
    with processes.started(argv, 2, stderr=subprocess.PIPE, text=True) as running:
        tiny.wait_for(tmp_path / "run" / "metrics.jsonl", running[0])
        running[1].kill()
        running[0].communicate(timeout=120)
        assert running[0].returncode != 0


@pytest.mark.parametrize(
    ("variables", "connects"),
    [
        ({}, False),
        ({"SLURM_JOB_ID": "1", "SLURM_NTASKS": "4"}, False),
        ({"SLURM_STEP_NUM_TASKS": "1", "OMPI_COMM_WORLD_SIZE": "1", "TPU_WORKER_HOSTNAMES": "localhost"}, False),
        ({"SLURM_STEP_NUM_TASKS": "8"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, True),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, True),
    ],
)
def test_only_one_of_several_processes_looks_for_a_cluster(variables, connects):
    with mock.patch.dict("os.environ", variables, clear=True), mock.patch.object(jax.distributed, "initialize") as join:
        hosts.connect_if_launched()
    assert join.called == connects


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--processes=2", "must be given together"),
        ("--coordinator=127.0.0.1 --processes=2 --process-id=0", "HOST:PORT"),
        ("--coordinator=127.0.0.1:9 --processes=2 --process-id=2", "from 0 to 1"),
        ("--devices=8", "are for --dry-run"),
    ],
)
def test_bad_cluster_flags_are_refused_before_connecting(flags, cause, capsys):
    assert cause in tiny.refusal(capsys, ["run", "uahr/demo", *flags.split()])


@pytest.mark.slow
def test_a_sweep_spread_over_two_processes_has_the_scores_of_one(tmp_path):
    short = SHORT | FEW_SHOT | {"pirl__learning_rate": 0.01}
    (sweep := tmp_path / "three.py").write_text(
        "from cil_jax import Sweep\ndef get_sweep(): return Sweep('cecplus/demo', grid={'pirl.top_k': [2, 5, 9]})"
    )
    one, two = (
        ["sweep", str(sweep), *tiny.arguments("cecplus/demo", tmp_path / at / "sweep", **short)[2:]] for at in "12"
    )
    assert main(one) == 0
    processes.finish(two, processes=2)
    for folder in ("pirl.top_k=2", "pirl.top_k=5", "pirl.top_k=9"):
        assert losses(tmp_path / "2/sweep" / folder) == pytest.approx(losses(tmp_path / "1/sweep" / folder), rel=1e-3)


OPEN_MPI = {"OMPI_COMM_WORLD_LOCAL_RANK": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}
SLURM = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "2"}


@pytest.mark.parametrize(
    ("host", "variables", "gpu"),
    [
        ("first", {}, None),
        ("127.0.0.1", {}, 6),
        ("127.0.0.1", {"CUDA_VISIBLE_DEVICES": "4,5"}, None),
        ("first", OPEN_MPI, 2),
        ("first", OPEN_MPI | {"JAX_LOCAL_DEVICE_IDS": "4,5"}, None),
        ("first", SLURM | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, 2),
        ("first", SLURM | {"CUDA_VISIBLE_DEVICES": "0"}, None),
        ("first", SLURM | {"SLURM_STEP_NUM_NODES": "8", "SLURM_LOCALID": "0"}, None),
    ],
)
def test_processes_that_share_a_host_take_one_gpu_each(host, variables, gpu, monkeypatch):
    monkeypatch.setattr(mesh, "prepare", lambda: None)
    with mock.patch.dict("os.environ", variables, clear=True), mock.patch.object(jax.distributed, "initialize") as join:
        hosts.connect(f"{host}:1234", 8, 6)
    assert join.call_args.kwargs["local_device_ids"] == gpu


@dataclass(frozen=True)
class Gpu:
    id: int
    slice_index: int
    process_index: int = 0
    platform: str = "gpu"
    device_kind: str = "H100"


def test_the_mesh_spans_gpu_hosts_each_of_which_is_a_slice():
    devices = [Gpu(number, number % 2, number % 2) for number in range(8)]
    assert [device.id for device in mesh.mesh_of(devices).devices] == [0, 2, 4, 6, 1, 3, 5, 7]


@pytest.mark.parametrize(
    ("platform", "given", "cached"), [("gpu", None, False), ("tpu", None, True), ("gpu", "/shared", True)]
)
def test_gpu_hosts_keep_no_compilation_cache_that_only_one_could_read(platform, given, cached, monkeypatch):
    settings = dict(jax.config.values) | ({"jax_compilation_cache_dir": given} if given else {})
    monkeypatch.setattr(
        mesh,
        "jax",
        mock.Mock(
            config=mock.Mock(values=settings, update=settings.__setitem__),
            default_backend=lambda: platform,
            process_count=lambda: 2,
        ),
    )
    mesh.prepare()
    assert bool(settings["jax_compilation_cache_dir"]) == cached


@pytest.mark.slow
def test_a_sweep_that_is_killed_on_two_processes_ends_on_four_devices_as_its_own_runs(tmp_path, capfd):
    short = SHORT | {"stages": 1, "method": "finetune", "train__batch_size": 64, "train__schedule": "step"}
    short |= {"train__learning_rate": 0.01, "checkpoint_seconds": 0}
    variants = {"long": {"train.epochs": 3}, "short": {"train.epochs": 1}, "other": {"train.epochs": 1, "seed": 1}}
    (sweep := tmp_path / "three.py").write_text(
        f"from cil_jax import Sweep\ndef get_sweep(): return Sweep('uahr/demo', {variants})"
    )
    flags = [flag for flag in tiny.arguments("uahr/demo", tmp_path / "sweep", **short)[2:] if ".epochs" not in flag]
    with processes.started(["sweep", str(sweep), *flags], 2) as running:
        # The second run of the first turn, by when the first has its checkpoint.
        tiny.wait_for(tmp_path / "sweep/short/metrics.jsonl", running[0])
    processes.finish(["sweep", str(sweep), *flags], devices=4)
    assert "stage 0 train: resuming at step" in capfd.readouterr().err
    for name, own in variants.items():
        cil_jax.run("uahr/demo", alone := tmp_path / name / "run", tiny.overrides("uahr/demo", **short) | own)
        assert losses(tmp_path / "sweep" / name) == pytest.approx(losses(alone), rel=1e-4)
