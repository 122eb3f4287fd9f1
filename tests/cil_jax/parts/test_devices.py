"""Device counts are fixed when JAX starts, so this file also runs itself as a script on four virtual devices."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import cil_jax
from cecplus_jax.pretraining import CosineLoss
from cecplus_jax.sessions import Sessions
from cil_jax import InputError
from cil_jax.data.feeds import Batch, Samples
from cil_jax.devices import mesh
from cil_jax.engine import loop, programs
from cil_jax.engine.building import build_method
from cil_jax.parts.method import Spec, Stage
from tests import tiny

KEY = jax.random.key(0)


def pretraining(**changes):
    config = tiny.config("cecplus/demo", **{"model__precision": "float32"} | changes)
    sessions = Sessions(config)
    method = build_method(config, sessions.spec)
    return method, replace(next(method.learn(method.init(KEY), sessions.stage(0), KEY)), steps=2)


def trained(carry):
    return np.asarray(ravel_pytree((carry.params, carry.stats))[0])


def on_four_devices(output):
    mesh.prepare()
    assert jax.device_count() == 4
    with pytest.raises(InputError, match="4 devices cannot share"):
        pretraining(train__batch_size=30)
    method, job = pretraining()
    np.save(output, trained(loop.complete(job, KEY)))

    compiled = programs.traced(job, KEY)["step"].lower().compile().as_text()
    moved = re.findall(r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute)[a-z-]*\(", compiled)
    assert moved
    assert not [shapes for shapes in moved if "u8[" in shapes or "[1200" in shapes]

    batch = jax.jit(lambda feed: feed.batch(feed.plan(KEY), KEY, 0))(job.feed)
    assert batch.images.addressable_shards[0].data.shape[0] == 8
    encoder = replace(method.encoder, network=method.encoder.network.clone(axis_name="batch"))
    step = partial(job.step, axis_name="batch")
    carry, hyper, batch = jax.device_get((job.carry, job.hyper, batch))
    shards = Batch(batch.images.reshape(4, 8, 8, 8, 3), batch.labels.reshape(4, 8), np.zeros(4, np.int32))
    per_device = replace(hyper, loss=CosineLoss(encoder))
    mapped, _ = jax.device_get(jax.pmap(step, "batch", in_axes=(None, 0, None))(carry, shards, per_device))
    whole, _ = jax.jit(job.step)(carry, batch, hyper)
    np.testing.assert_allclose(trained(jax.tree.map(lambda leaf: leaf[3], mapped)), trained(whole), atol=1e-5)


@pytest.mark.slow
def test_one_device_four_devices_and_pmap_take_the_same_steps(tmp_path, request):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "4",
        "PYTHONPATH": str(request.config.rootpath),
    }
    subprocess.run([sys.executable, __file__, tmp_path / "four.npy"], env=environment, check=True)
    _, job = pretraining()
    one = trained(loop.complete(job, KEY))
    assert np.abs(one - trained(job.carry)).max() > 0.1
    np.testing.assert_allclose(np.load(tmp_path / "four.npy"), one, atol=1e-4)


@pytest.mark.device
def test_bfloat16_stays_close_and_keeps_float32_weights():
    half, full = (next(loop.epochs(pretraining(model__precision=kind)[1], KEY)) for kind in ("bfloat16", "float32"))
    assert half.metrics["loss"] == pytest.approx(full.metrics["loss"], rel=0.02)
    assert half.metrics["loss"] != full.metrics["loss"]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(half.carry.params)} == {"float32"}


@pytest.mark.parametrize("name", ["cecplus/cifar100", "uahr/cifar100"])
@pytest.mark.slow
def test_the_paper_configs_lower_for_accelerators_as_one_bfloat16_loop(name, monkeypatch):
    monkeypatch.setattr(mesh, "on_cpu", lambda: False)
    config = cil_jax.load_config(name)
    method = build_method(config, Spec(20, 3, 10, 5, 500) if "uahr" in name else Spec(70, 3, 60, 5, 500))
    state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(method.init, KEY))
    samples = Samples.gather(np.zeros((9, 32, 32, 3), np.uint8), np.arange(9), np.zeros(9))
    stage = Stage(1, range(10, 15), samples, samples) if "uahr" in name else Stage(0, range(60), samples)
    job = next(method.learn(state, stage, KEY))
    export = jax.export.export(programs.programs(job).advance, platforms=["cuda", "tpu"])
    program = export(programs.programs(job).pack(job.carry), job.feed, np.arange(9), job.hyper, KEY, 0, 1).mlir_module()
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) > 50
    assert all(line.partition(" loc(")[0].endswith("bf16>") for line in convolutions)


if __name__ == "__main__":
    on_four_devices(sys.argv[1])
