"""Time every baseline's training step against what its passes through the encoder would cost alone.

    python -m benchmarks.steps OUT.json [CONFIG:METHOD ...]

ResNet-20 on generated 32 px images in batches of 128. The steps take turns, and each one's fastest round counts.
Times are the process's CPU time, so run it on one core: then other programs do not count.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cil_jax
from cil_jax.core.job import Job, drive
from cil_jax.devices import mesh
from cil_jax.engine import loop
from cil_jax.engine.environment import environment
from cil_jax.engine.runner import Experiment

BATCH, ROUNDS = 128, 3
_SETTINGS = {"model.backbone": "resnet20", "augment.size": 32, "augment.pad": 4, "train.batch_size": BATCH}
_SETTINGS |= {"model.encode_batch_size": BATCH}
_FEW_SHOT = {"tuning.batch_size": BATCH, "cec.queries": 5, "f2m.batch_size": BATCH}
# ResNet-20's last group has this share of its multiplications.
_LAST_GROUP = 0.32

# By method: the job that is timed, and the images of a step that are trained on and that the teacher encodes.
PASSES: dict[str, tuple[str, float, int]] = {
    "cecplus/demo:finetune": ("train", BATCH, 0),
    **{f"cecplus/demo:{name}": ("train", BATCH, BATCH) for name in ("icarl", "eeil", "ncm", "topic")},
    "cecplus/demo:teen": ("pretrain", BATCH, 0),
    "cecplus/demo:cec": ("episodes", 2 * 15 * 6, 0),
    "cecplus/demo:sppr": ("pretrain", BATCH + 8 * 5, 0),
    "cecplus/demo:fact": ("pretrain", BATCH * (1 + _LAST_GROUP), 0),
    "cecplus/demo:f2m": ("pretrain", 3 * BATCH, 0),
    "cecplus/demo:metafscil": ("meta", 5 * 25 + 60, 25),
    **{f"classic/demo:{name}": ("train", BATCH, 0) for name in ("finetune", "er", "joint", "prototypes")},
    **{f"classic/demo:{name}": ("train", BATCH, BATCH) for name in ("icarl", "lucir", "podnet")},
    **{f"uahr/demo:{name}": ("train", BATCH, 0) for name in ("finetune", "er", "er_infinite", "joint")},
    "uahr/demo:agem": ("train", 2 * BATCH, 0),
    **{f"uahr/demo:{name}": ("train", BATCH, BATCH) for name in ("icarl_cnn", "icarl_norm", "lucir", "podnet", "hcv")},
}


def jobs_of(name: str) -> dict[str, Job]:
    """The last job of each name in the first two stages. None is run."""
    experiment = Experiment(cil_jax.load_config(name, _SETTINGS | (_FEW_SHOT if name.startswith("cecplus") else {})))
    key, jobs = jax.random.key(0), {}
    state: Any = experiment.method.init(key)

    def skip(job: Job, key: jax.Array) -> Any:
        jobs[job.name] = job
        is_encoding = isinstance(job.carry, np.ndarray)  # A head that is imprinted from zeros would diverge.
        return mesh.replicate(
            np.random.default_rng(0).random(job.carry.shape, np.float32) if is_encoding else job.carry
        )

    for index in range(2):
        state = drive(experiment.method.learn(state, experiment.stage(index, state), key), key, skip)
    return jobs


def milliseconds(job: Job) -> float:
    """For one step, with the loop's work around an epoch. The first is not counted, because it may compile."""
    ends = []
    for _ in loop.epochs(replace(job, steps=3, steps_per_epoch=1, end_epoch=None), jax.random.key(0)):
        ends.append(time.process_time())
    return 1000 * (ends[-1] - ends[0]) / 2


if __name__ == "__main__":
    mesh.prepare()
    plain = jobs_of("cecplus/demo:prototypes")
    encoding = replace(plain["features"], feed=plain["pretrain"].feed)
    timed = {"training": plain["pretrain"], "encoding": encoding}
    chosen = {name: PASSES[name] for name in sys.argv[2:] or PASSES}
    timed |= {name: jobs_of(name)[job] for name, (job, _, _) in chosen.items()}
    rounds = []
    for number in range(1, ROUNDS + 1):
        rounds.append({name: milliseconds(job) for name, job in timed.items()})
        print(f"Round {number} of {ROUNDS} is done", file=sys.stderr)
    best = {name: min(one[name] for one in rounds) for name in timed}
    rows = {
        name: {"step": best[name], "passes": (trained * best["training"] + taught * best["encoding"]) / BATCH}
        for name, (_, trained, taught) in chosen.items()
    }
    Path(sys.argv[1]).write_text(json.dumps({"environment": environment(), "rows": rows}, indent=1) + "\n")
