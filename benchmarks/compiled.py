"""Compile every shipped config for one H100, and keep the counts. It needs the extra `cuda`, and no GPU or data.

python -m benchmarks.compiled OUT.json
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import cil_jax
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine.building import build_method
from cil_jax.engine.dry_run import find_target, lower_stage
from cil_jax.parts.method import Spec, Stage

IMAGES = 5400


def jobs_on_blanks(config: ConfigDict, target: mesh.Target) -> list[dict[str, Any]]:
    """A dry run's jobs, for 30 classes of blank images and then 5 more."""
    rows, images = np.arange(IMAGES), np.zeros((IMAGES, 32, 32, 3), np.uint8)
    first, later = (Samples.gather(images, rows, labels) for labels in (rows % 30, rows % 5 + 30))
    with mesh.imagining(target):
        method = build_method(config, Spec(35, 2, 30, 5, IMAGES // 30))
        state, jobs = lower_stage(method, method.init(jax.random.key(0)), Stage(0, range(30), first, first), target)
        return jobs + lower_stage(method, state, Stage(1, range(30, 35), later, later), target)[1]


if __name__ == "__main__":
    h100 = find_target("gpu", 1)
    if not h100.described:
        raise SystemExit("install the extra `cuda` first")
    results: dict[str, Any] = {"jax": jax.__version__, "configs": {}}
    for name in cil_jax.catalogue()["configs"]:
        print(f"Compiling {name}", file=sys.stderr)
        results["configs"][name] = jobs_on_blanks(cil_jax.load_config(name), h100)
        Path(sys.argv[1]).write_text(json.dumps(results, indent=1) + "\n")
