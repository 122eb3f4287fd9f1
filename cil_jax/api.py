"""The Python functions behind the commands. JAX is imported only once there is work for it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from cil_jax.config import load_config

if TYPE_CHECKING:
    from cil_jax.models.model import Model, Paths

DEFAULT_LEARN_CONFIG = "cecplus/folders"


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
    return run_experiment(config, _absolute(workdir or default))


def learn(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    config: str | os.PathLike[str] | ConfigDict | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Teach a model the classes in a folder, as one more stage. The model is created if it is new.

    Args:
        model: The model's folder. The workdir of a run is a model.
        folder: Has a subfolder of images for each class. A known class is updated. A file that the model has already
            learned under the same class is passed over.
        config: For a new model. The default is `cecplus/folders`; `uahr/folders` learns labels that grow finer.
        overrides: Values by dotted key.

    Returns:
        `stage` (None if no image was new), the image counts by class of those `learned` and `updated`, how many
        images were `repeated`, the inferred `parents` by class, and all the model's `classes`.

    Raises:
        InputError: If an image cannot be read, a class has none, or the model cannot be used. The model is unchanged.

    Example:
        >>> cil_jax.learn("pets", "photos")["learned"]
        {'cat': 5, 'dog': 7}
    """
    from cil_jax.models import learning
    from cil_jax.runs.workdir import stored_config

    path = _absolute(model)
    source = config or (stored_config(path) if (path / "config.json").exists() else DEFAULT_LEARN_CONFIG)
    return learning.learn(path, Path(folder).expanduser(), load_config(source, overrides))


def load_model(model: str | os.PathLike[str]) -> "Model":
    """Open a model once for many calls. Its `classes` are the names that it knows, and its `predict(paths)` yields
    what `cil_jax.predict` returns.

    Raises:
        InputError: If the model is missing or damaged, or its pretrained weights have changed.
    """
    from cil_jax.models.model import Model

    return Model.open(_absolute(model))


def predict(model: str | os.PathLike[str], paths: "Paths") -> list[dict[str, Any]]:
    """Label image files, and the images in and below folders.

    Returns:
        For each image, `{"path", "labels", "scores"}` with a probability for each label. For one that cannot be read,
        `{"path", "error"}`.

    Example:
        >>> cil_jax.predict("pets", "new.jpg")[0]["labels"]
        ['dog']
    """
    return list(load_model(model).predict(paths))


def export(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> None:
    """Write a model as one file for `jax.export.deserialize`, with its weights, preprocessing and class names.

    The function takes uint8 RGB images, [batch, height, width, 3] of any sizes. It returns `labels` (bool) and
    `scores`, both [batch, classes], and `classes`, the bytes of a JSON list of names.
    """
    from cil_jax.models import exporting

    exporting.export(load_model(model), _absolute(output))


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()
