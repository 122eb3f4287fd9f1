"""What cil-jax spends outside its steps: Python's share of the training loop, and the time to a run's first step."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.workload import Workload

CONFIGS = ("cecplus/cifar100", "uahr/cifar100")

# `cil run`, ended as soon as the loop has handed its first step to the device.
_FIRST_STEP = """
import os, sys, tqdm
tqdm.tqdm.update = lambda *_: os._exit(0)
from cil_jax.cli.main import main
sys.exit(main() or 1)
"""


def host_shares(workload: Workload) -> dict[str, float]:
    """The host's share of some training jobs' time, each over the steps of a short epoch."""
    from benchmarks import ours

    shares, longer = {}, replace(workload, steps=max(workload.steps, 4), small_steps=max(workload.small_steps, 10))
    for task, name in (("pretrain_32", "pretrain_32"), ("pirl", "cached_episode"), ("uahr_step", "uahr_step")):
        call = ours.prepare(task, longer)[name].call
        call()
        shares[name] = ours.host_share(call)
    return shares


def second_starts(flags: list[str]) -> dict[str, float]:
    """Seconds from launching each paper config to its first step, with the cache that a first start left."""
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = _write_noise(Path(scratch))
        for config in CONFIGS:
            own = "--config.data.draw=0" if config.startswith("cecplus") else f"--config.data.splits={data}"
            for start in range(2):
                workdir = Path(scratch, "runs", f"{config}{start}".replace("/", "-"))
                arguments = ["run", config, f"--workdir={workdir}", f"--config.data.dir={data}", own, *flags]
                started = time.perf_counter()
                subprocess.run([sys.executable, "-c", _FIRST_STEP, *arguments], check=True)
                seconds[config] = time.perf_counter() - started
    return seconds


def _write_noise(folder: Path) -> Path:
    """Noise in CIFAR-100's binary layout, with a hierarchy and a class order of IIRC-CIFAR's sizes."""
    names = [f"class{label}" for label in range(100)]
    (folder / "fine_label_names.txt").write_text("\n".join(names))
    for split, size in (("train", 50_000), ("test", 10_000)):
        records = np.random.default_rng(0).integers(256, size=(size, 3074), dtype=np.uint8)
        records[:, 1] = np.arange(size) % 100
        records.tofile(folder / f"{split}.bin")
    families = {f"family{number}": names[5 * number : 5 * number + 5] for number in range(15)}
    order = [*families, *names]
    phases = {f"task_{phase}": order[5 * phase + 5 * (phase > 0) : 5 * phase + 10] for phase in range(22)}
    (folder / "iirc_cifar100_hierarchy.json").write_text(json.dumps({"super_classes": families}))
    (folder / "iirc_cifar100_task_configurations.json").write_text(json.dumps({"configuration_0": phases}))
    return folder
