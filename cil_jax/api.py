"""The Python functions behind the commands. JAX is imported only once there is work for it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cil_jax.config import load_config


def run(
    config: str | os.PathLike[str] | ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train and evaluate every stage of an experiment. Calling it again on the same workdir resumes.

    Args:
        config: `CONFIG[:METHOD]` as on the command line, or a config from `load_config`.
        workdir: Where checkpoints and results go. Defaults to `runs/CONFIG-METHOD`.
        overrides: Values by dotted key, such as `{"train.epochs": 5}`.

    Returns:
        The contents of `results.json`.

    Raises:
        InputError: Before any training, if the config, the data or the workdir cannot be used.
        DivergedError: If a loss or a weight stops being finite.

    Example:
        >>> cil_jax.run("cecplus/demo", overrides={"seed": 1})["stages"][-1]["accuracy"]
    """
    config = load_config(config, overrides)
    from cil_jax.runs.runner import run_experiment

    default = Path("runs", f"{config.name}-{config.method}".replace("/", "-"))
    return run_experiment(config, Path(workdir or default).expanduser().resolve())
