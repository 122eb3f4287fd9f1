"""Device counts are fixed when JAX starts, so this file also runs itself as a script on four virtual devices."""

import io
import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from cil_jax import DivergedError
from cil_jax.core.job import ENDED, Job
from cil_jax.data.augment import Transform
from cil_jax.data.dataset import Encoded
from cil_jax.data.feeds import ImageFeed, Samples
from cil_jax.data.streaming import FileStream
from cil_jax.devices import mesh
from cil_jax.engine import costs, loop, placing, stacking
from cil_jax.engine.loop import Progress

PIXELS = np.random.default_rng(0).integers(256, size=(60, 4, 4, 3), dtype=np.uint8)
BATCH = 8


def png(row):
    Image.fromarray(PIXELS[row]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def feed(count, streamed=False, shuffle=True):
    images = Encoded(np.arange(60), fetch=png) if streamed else PIXELS
    samples, transform = Samples.gather(images, np.arange(count), np.arange(count), count + 3), Transform(4, flip=True)
    if streamed:
        return FileStream.of(samples, transform, BATCH)
    return ImageFeed.of(samples.images, samples, transform, BATCH, shuffle)


def step(carry, batch, hyper):
    """The carry depends on every batch, on their order, and on a sum over each."""
    seen = (batch.images * batch.labels[:, None, None, None]).mean(0, keepdims=True)
    return {"sum": hyper["decay"] * carry["sum"] + seen, "epochs": carry["epochs"]}, {"seen": seen.mean()}


def end_epoch(carry, hyper):
    held, key, epochs = hyper["held"], jax.random.key(0), carry["epochs"] + 1
    labels = held.batch(held.plan(key), key, 1).labels.sum()
    return carry | {"epochs": epochs}, {"labels": jnp.float32(labels), ENDED: epochs >= hyper["most"]}


def job(count, decay=0.9, most=9, streamed=False, convolutional=True):
    carry, per_epoch = {"sum": np.zeros((1, 4, 4, 3), np.float32), "epochs": np.int32(0)}, -(-count // BATCH)
    hyper = {"decay": np.float32(decay), "most": np.int32(most), "held": feed(count // 2, shuffle=False)}
    steps = 3 * per_epoch - 1
    return Job(
        "toy", step, carry, feed(count, streamed), hyper, steps, per_epoch, end_epoch, BATCH, "img", convolutional
    )


def keys_of(jobs):
    return [jax.random.key(number) for number in range(len(jobs))]


def assert_stacked_as_alone(jobs, placed, starts=None, keys=None):
    """`placed` is the expected groups, depth and turns. Returns the collectives of the step."""
    keys, starts = keys or keys_of(jobs), starts or [Progress(0, one.carry) for one in jobs]
    assert len({stacking.signature(one) for one in jobs}) == 1
    stack = placing.place(jobs, keys, [start.steps_done for start in starts])
    assert (stack.placement.groups, stack.placement.depth, stack.turns) == placed
    updates = [update for turn in stack.turns for update in loop.stacked_epochs(stack, turn, "toy", starts)]
    for at, (one, key, start) in enumerate(zip(jobs, keys, starts, strict=True)):
        ours, theirs = [update[at] for update in updates if at in update], []
        try:
            theirs.extend(loop.epochs(one, key, "toy", start))
        except DivergedError as error:
            assert str(ours.pop()) == str(error)
        assert [now.steps_done for now in ours] == [now.steps_done for now in theirs]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, theirs)
    return costs.operations(stack.traced()["step"].lower().compile().as_text())["collectives"]


def more_runs_than_devices_take_turns_and_exchange_nothing():
    jobs = [job(20), job(50, 0.5), job(33, most=1), job(60, 1e30), job(41)]
    assert assert_stacked_as_alone(jobs, (4, 1, [[3, 1, 4, 2], [0]])) == 0


def devices_that_outnumber_runs_share_batches():
    assert assert_stacked_as_alone([job(20), job(50)], (2, 1, [[1, 0]])) > 0


def streams_are_read_for_their_own_devices():
    assert_stacked_as_alone([job(count, streamed=True) for count in (20, 50, 33)], (4, 1, [[1, 2, 0]]))
    assert_stacked_as_alone([job(count, streamed=True) for count in (20, 50)], (2, 1, [[1, 0]]))


def runs_resume_from_different_steps():
    jobs = [job(20), job(50), job(60)]
    starts = [
        Progress(done, loop.complete(replace(one, steps=done, end_epoch=None), key), None, {"seen": 1.0})
        for one, key, done in zip(jobs, keys_of(jobs), (4, 12, 3), strict=True)
    ]
    assert_stacked_as_alone(jobs, (4, 1, [[2, 1, 0]]), starts)


def jobs_without_convolutions_are_vectorised_on_each_device():
    jobs = [job(60 - 8 * number, convolutional=False) for number in range(5)]
    assert assert_stacked_as_alone(jobs, (4, 2, [[0, 1, 2, 3, 4]])) == 0
    alike = [job(20, decay, most, convolutional=False) for decay, most in ((0.1, 1), (0.5, 9), (0.9, 2))]
    assert assert_stacked_as_alone(alike, (4, 1, [[0, 1, 2]]), keys=[jax.random.key(0)] * 3) == 0


def an_accelerators_loops_of_ten_steps_stop_at_each_runs_end():
    mesh.on_cpu, on_cpu = lambda: False, mesh.on_cpu
    jobs = [replace(job(60), steps=2 * length, steps_per_epoch=length) for length in (23, 14, 7)]
    assert assert_stacked_as_alone(jobs, (4, 1, [[0, 1, 2]])) == 0
    mesh.on_cpu = on_cpu


def a_run_too_large_for_one_device_gets_more():
    jobs, sizes = [job(20), job(30), job(40), job(50)], iter([None, 1])
    assert placing.place(jobs, keys_of(jobs), [0] * 4, lambda *_: next(sizes)).placement.width == 2
    assert placing.place(jobs, keys_of(jobs), [0] * 4, lambda *_: 2**40) is None


def a_shuffled_feed_in_hyper_is_never_lengthened():
    jobs = [replace(job(20), hyper={"held": feed(count)}) for count in (10, 11)]
    assert stacking.signature(jobs[0]) != stacking.signature(jobs[1])


ON_FOUR_DEVICES = [
    more_runs_than_devices_take_turns_and_exchange_nothing,
    devices_that_outnumber_runs_share_batches,
    streams_are_read_for_their_own_devices,
    runs_resume_from_different_steps,
    jobs_without_convolutions_are_vectorised_on_each_device,
    an_accelerators_loops_of_ten_steps_stop_at_each_runs_end,
    a_run_too_large_for_one_device_gets_more,
    a_shuffled_feed_in_hyper_is_never_lengthened,
]


@pytest.mark.slow
def test_on_four_devices_stacked_jobs_are_their_own_runs(request):
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": str(request.config.rootpath)}
    subprocess.run([sys.executable, __file__], env=os.environ | variables, check=True)


def test_a_compiler_that_refuses_a_stack_for_its_size_gets_a_smaller_one():
    def measure(traced, width):
        def as_for_a_tpu():
            if len(traced.out_info[0]["sum"]) > 3:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: XLA:TPU compile permanent error.")
            return traced.lower().compile()

        return costs.compiled_bytes(as_for_a_tpu)

    jobs = [job(20, decay / 10, convolutional=False) for decay in range(9)]
    assert placing.place(jobs, keys_of(jobs), [0] * 9, measure).turns == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_any_other_fault_of_the_compiler_is_passed_on():
    def broken():
        raise jax.errors.JaxRuntimeError("INTERNAL: a fault")

    with pytest.raises(jax.errors.JaxRuntimeError, match="a fault"):
        costs.compiled_bytes(broken)


if __name__ == "__main__":
    for check in ON_FOUR_DEVICES:
        check()
