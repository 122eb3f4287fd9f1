import json
from importlib.metadata import entry_points

import pytest

import cil_jax
from benchmarks.compiled import jobs_on_blanks
from cil_jax.cli.main import main
from cil_jax.devices import mesh
from cil_jax.engine import costs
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
def test_every_shipped_config_lowers_for_tpu(name, devices, encoder):
    config = cil_jax.load_config(name)
    # No weights are downloaded: a frozen encoder is a tiny one, and a ResNet starts from scratch.
    config.model.pretrained = str(encoder) if config.model.frozen else None
    jobs = jobs_on_blanks(config, mesh.Target("tpu", devices))
    assert {job["stage"] for job in jobs} == {0, 1}
    assert all(job["batch"] == job["batch_per_device"] * devices for job in jobs if job["batch"])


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
    assert (plan["compiled_for"], pretraining["kernels"], pretraining["bytes_per_device"]) == (None, None, None)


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
