import functools
import json
import re
from importlib.metadata import entry_points

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cil_jax
from benchmarks.compiled import jobs_on_blanks
from cil_jax import Sweep
from cil_jax.cli.main import main
from cil_jax.devices import mesh
from cil_jax.engine import costs, estimates, h100
from tests import tiny


def test_a_dry_run_prints_the_sizes_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "cecplus/demo:prototypes", "--dry-run", "--platform", "tpu", "--devices", "32"]) == 0
    printed = capsys.readouterr().out
    # 8 epochs of 6,000 images in batches of 64.
    assert ["0", "pretrain", "752", "64", "2"] in [line.split()[:5] for line in printed.splitlines()]
    assert "77,392 parameters" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--devices=24", "a multiple of 24"), ("--devices=0", "from 1 to"), ("--platform=TPUs", "unknown platform")],
)
def test_a_dry_run_refuses_hardware_that_cannot_work(flags, cause, capsys):
    assert cause in tiny.refusal(capsys, ["run", "uahr/demo", "--dry-run", flags])


@pytest.mark.parametrize("devices", [8, 32])
@pytest.mark.parametrize("name", cil_jax.catalogue()["configs"])
@pytest.mark.slow
def test_every_shipped_config_lowers_for_tpu(name, devices, encoder):
    config = cil_jax.load_config(name)
    # No weights are downloaded: a frozen encoder is a tiny one, and a ResNet starts from scratch.
    config.model.pretrained = str(encoder) if config.model.frozen else None
    jobs = jobs_on_blanks(config, mesh.Target("tpu", devices))
    tiny.assert_devices_share_the_work(jobs, devices)


def test_a_steps_flops_are_those_worked_out_by_hand(capsys):
    assert main(["run", "cecplus/demo:prototypes", "--dry-run", "--platform", "tpu", "--devices", "8", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    pretraining, encoding, _ = plan["jobs"]
    # ResNet-8 at 16 px: pixels, times taps and input channels, times filters. Two groups have a 1x1 shortcut.
    stem = 256 * 27 * 16
    blocks = 256 * 2 * 144 * 16 + 64 * (144 + 288 + 16) * 32 + 16 * (288 + 576 + 32) * 64
    head = 64 * 60
    assert encoding["flops"] == 2 * 64 * (stem + blocks)
    # The images need no gradient, and the schedule adds a product of a few numbers.
    assert pretraining["flops"] == pytest.approx(2 * 64 * (2 * stem + 3 * blocks + 3 * head), abs=10)
    assert pretraining["flops_per_device"] == pytest.approx(pretraining["flops"] / 8, abs=10)
    assert (plan["compiled_for"], pretraining["kernels"]) == (None, None)
    # Each of seven BatchNorms in a row sums on the way up and on the way down, and the stem's kernel comes last.
    assert pretraining["exchanges"] == 15
    assert [note.partition(" are ")[0] for note in plan["notes"]] == ["stage 0 pretrain: 8 images a device"]


def test_a_fused_operation_is_no_kernel_and_a_collective_counts_once():
    text = """HloModule step

%inner (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  ROOT %copy.1 = f32[4]{0} copy(%x)
}

%cluster (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  ROOT %fusion.1 = f32[4]{0} fusion(%x), kind=kLoop, calls=%inner
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0), metadata={op_name="jit(step)/sort(x)"}
  %fusion.2 = f32[4]{0} fusion(%x), kind=kCustom, calls=%cluster
  %product = (f32[4]{0}, /*index=1*/u8[0]{0}) custom-call(%fusion.2), custom_call_target="__cublas$gemm"
  %all-reduce-start = f32[4]{0} all-reduce-start(%fusion.2), replica_groups={}
  ROOT %all-reduce-done = f32[4]{0} all-reduce-done(%all-reduce-start)
}
"""
    assert costs.operations(text) == {"kernels": 2, "collectives": 1}


@pytest.mark.skipif(bool(entry_points(group="jax_plugins")), reason="the extra `cuda` is installed")
def test_without_the_cuda_extra_a_gpu_dry_run_says_that_it_only_lowered(capsys):
    assert main(["run", "cecplus/demo:prototypes", "--dry-run", "--platform", "gpu"]) == 0
    assert "lowers for 1 x gpu, and none was compiled" in capsys.readouterr().out


@pytest.mark.skipif(not entry_points(group="jax_plugins"), reason="compiling for a GPU needs the extra `cuda`")
def test_with_the_cuda_extra_a_gpu_dry_run_compiles():
    one, eight = (cil_jax.dry_run("cecplus/demo:prototypes", {"stages": 1}, "gpu", count) for count in (1, 8))
    assert "H100" in one["compiled_for"]
    alone, shared = one["jobs"][0], eight["jobs"][0]
    # Nine layers, each with a convolution and at least the kernel's gradient. Their statistics cross the devices.
    assert alone["kernels"] > 18
    assert alone["collectives"] == 0
    assert shared["collectives"] > 9
    assert alone["bytes_per_device"] > shared["bytes_per_device"] > 6000 * 16 * 16 * 3


def test_the_estimate_of_memory_is_near_the_compilers_own_count():
    def step(layers, batch):
        def loss(layers):
            return functools.reduce(lambda rows, layer: jnp.tanh(rows @ layer), layers, batch).sum()

        return jax.tree.map(jnp.subtract, layers, jax.grad(loss)(layers))

    traced = jax.jit(step, donate_argnums=0).trace([np.zeros((64, 64), np.float32)] * 20, np.zeros((4096, 64), "f4"))
    compiled = costs.bytes_per_device(traced.lower().compile())
    assert estimates.estimate(traced.jaxpr.jaxpr, 1).bytes == pytest.approx(compiled, rel=0.5)


def test_a_job_that_cannot_fit_fails_a_dry_run(capsys):
    large = ["run", "uahr/demo", "--dry-run", "--devices=8", "--config.stages=1", "--config.augment.size=512"]
    large += ["--config.train.batch_size=2048", "--config.augment.crop=resized"]
    line = tiny.refusal(capsys, [*large, "--platform=tpu-v5e"])
    assert re.match(r"cil: stage 0 train needs an estimated \d\d.\d GB on each device for its 256 images", line)
    assert main([*large, "--platform=tpu"]) == 0
    assert "GB a device is too much for tpu-v5e" in capsys.readouterr().out


def places(job):
    return [(*place["runs"], place["turn"], place["devices"]) for place in job["placement"]]


@pytest.mark.slow
def test_a_dry_sweep_gives_each_class_order_a_device_and_splits_batches_only_among_spare_ones():
    orders = Sweep(tiny.config("uahr/demo:finetune", stages=1), repeats={"data.order": range(3)})
    (few,), (many,) = (cil_jax.dry_sweep(orders, platform="tpu", devices=count)["jobs"] for count in (2, 8))
    assert [place[1:] for place in places(few)] == [(0, [0]), (0, [1]), (1, [0])]
    assert [place[1:] for place in places(many)] == [(0, [0, 1]), (0, [2, 3]), (0, [4, 5])]
    assert {place[0].rpartition("=")[2] for place in places(few)} == {"0", "1", "2"}
    assert (few["batch_per_device"], few["exchanges"], many["batch_per_device"], many["exchanges"]) == (32, 0, 16, 15)
    assert few["flops"] == few["flops_per_device"] == many["flops"]


def test_a_dry_sweep_has_a_runs_jobs_shows_what_is_shared_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.py").write_text(
        "from cil_jax import Sweep\n"
        "def get_sweep(): return Sweep('cecplus/demo:prototypes', grid={'train.learning_rate': [0.1, 0.2]},"
        " repeats={'data.draw': [0, 1]})"
    )
    flags = ["--dry-run", "--platform=tpu", "--devices=2", *tiny.arguments("cecplus/demo", "", stages=1)[4:]]
    assert main(["sweep", "two.py", *flags, "--json"]) == 0
    swept = json.loads(capsys.readouterr().out)["jobs"]
    assert main(["run", "cecplus/demo:prototypes", *flags, "--json"]) == 0
    alone = json.loads(capsys.readouterr().out)["jobs"]
    assert [[*job] for job in swept] == [[*job, "placement"] for job in alone]
    assert [(job["job"], job["flops"]) for job in swept] == [(job["job"], job["flops"]) for job in alone]
    # The draws share an encoder and its features, and the rates do not.
    assert [[len(place["runs"]) for place in job["placement"]] for job in swept] == [[2, 2], [2, 2]]
    assert main(["sweep", "two.py", *flags]) == 0
    assert re.search(r"pretrain +0 +1 +\S+ and 1 more", capsys.readouterr().out)
    assert [path.name for path in tmp_path.iterdir()] == ["two.py"]


@pytest.mark.skipif(not entry_points(group="jax_plugins"), reason="compiling for a GPU needs the extra `cuda`")
def test_with_the_cuda_extra_class_orders_compile_with_no_collective_and_a_run_for_two_hosts():
    config = tiny.config("uahr/demo:finetune", stages=1)
    (swept,) = cil_jax.dry_sweep(Sweep(config, repeats={"data.order": range(10)}), platform="gpu", devices=8)["jobs"]
    assert (swept["collectives"], len(swept["placement"])) == (0, 10)
    two_hosts = h100.devices(8, per_host=4)
    assert [device.process_index for device in two_hosts] == [0] * 4 + [1] * 4
    alone = jobs_on_blanks(config, mesh.Target("gpu", 8, two_hosts))[0]
    assert alone["collectives"] == pytest.approx(alone["exchanges"], abs=2)
