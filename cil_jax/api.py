"""The Python functions behind the commands. JAX is imported only once there is work for it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from cil_jax.core.catalogue import shipped_configs, shipped_sweeps
from cil_jax.core.config import Overrides, Source, load_config
from cil_jax.core.errors import InputError
from cil_jax.core.storage import place
from cil_jax.core.sweep import Sweep, load_sweep
from cil_jax.core.sweep import members as sweep_members
from cil_jax.core.types import Callback, Json
from cil_jax.core.user_files import Paths, import_files, listed

if TYPE_CHECKING:
    from cil_jax.data.arrays import Arrays
    from cil_jax.data.items import Images
    from cil_jax.data.labelled import LabelSource
    from cil_jax.data.parent_files import ParentSource
    from cil_jax.models.model import Model
    from cil_jax.report.comparison import Report

DEFAULT_LEARN_CONFIG = "cecplus/folders"
HIERARCHY_CONFIG = "uahr/folders"


def run(
    config: Source,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Overrides | None = None,
    *,
    overwrite: bool = False,
    allow_code_change: bool = False,
    imports: Paths = (),
    arrays: "Arrays | None" = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Train and evaluate every stage of an experiment. Calling it again on the same workdir resumes.

    Args:
        config: `CONFIG[:METHOD]` as on the command line, a config from `load_config`, or a workdir to go on with.
        workdir: Where checkpoints and results go, on a disk or at `gs://`. Defaults to `runs/CONFIG-METHOD`.
        overrides: Values by dotted key, such as `{"train.epochs": 5}`.
        overwrite: First remove what an earlier run wrote in the workdir.
        allow_code_change: Go on even though the code that made the workdir has been edited.
        imports: Python files to run first, for the methods, backbones and optimisers that they register.
        arrays: The data, as `x_train`, `y_train`, `x_test` and `y_test` by name, and perhaps `class_names`.
        callback: Gets a dict after each epoch and each stage: its `stage`, `job` and `step`, and its metrics. A stage's
            scores have the job `evaluate`. A resumed run repeats none, and only the first process is called.

    Returns:
        The contents of `results.json`.

    Raises:
        InputError: Before any training, if the config, the data or the workdir cannot be used, or the code has changed.
        DivergedError: If a loss or a weight stops being finite.
        Preempted: On SIGTERM or Ctrl-C, once the progress is saved. It is a `KeyboardInterrupt`.

    Example:
        >>> cil_jax.run("cecplus/demo", overrides={"seed": 1})["stages"][-1]["accuracy"]
    """
    import_files(imports)
    own = _as_workdir(config)
    config = load_config(_stored_config(own) if own else config, _with_arrays(overrides, arrays))
    from cil_jax.data.arrays import given
    from cil_jax.engine.runner import Rerun
    from cil_jax.experiments.run import run_experiment

    default = own or Path("runs", f"{config.name}-{config.method}".replace("/", "-"))
    with given(arrays):
        return run_experiment(config, place(workdir or default), Rerun(overwrite, allow_code_change), callback)


def dry_run(
    config: Source,
    overrides: Overrides | None = None,
    platform: str | None = None,
    devices: int | None = None,
    *,
    imports: Paths = (),
) -> dict[str, Any]:
    """Check a config and its data, and lower every step of its first two stages. It trains and writes nothing.

    Args:
        platform: `cpu`, `gpu`, `tpu`, or a kind such as `tpu-v6e`. It and `devices` default to what is at hand. With
            the extra `cuda`, `gpu` also compiles the steps for H100s, and needs none.

    Returns:
        `platform`, `devices`, `memory_per_device`, `compiled_for`, `data`, `stages`, the encoder's `parameters`,
        `notes` and `jobs`. Each job has its `stage`, `job`, `steps`, `batch` and `batch_per_device`, and a step's
        `flops`, `flops_per_device`, `bytes_per_device`, `exchanges`, `kernels` and `collectives`. If nothing was
        compiled, the last two and `compiled_for` are None, and the bytes are an estimate.

    Raises:
        InputError: If the config or the data cannot be used, or a job needs more memory than a device has.
    """
    import_files(imports)
    own = _as_workdir(config)
    config = load_config(_stored_config(own) if own else config, overrides)
    from cil_jax.engine import dry_run

    return dry_run.dry_run(config, platform, devices)


def sweep(
    sweep: str | os.PathLike[str] | Sweep,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Overrides | None = None,
    base: Source | None = None,
    *,
    overwrite: bool = False,
    allow_code_change: bool = False,
    imports: Paths = (),
    arrays: "Arrays | None" = None,
    callback: Callback | None = None,
) -> list[dict[str, Any]]:
    """Run many variants of a config, and write their report. Calling it again on the same workdir resumes.

    Args:
        sweep: A shipped name, a Python file with `get_sweep()`, or a `Sweep`.
        workdir: Gets a workdir for each run. Defaults to `runs/sweep-NAME`.
        overrides: Values by dotted key, for every run.
        base: A config in place of the sweep's own.
        overwrite, allow_code_change, imports, arrays: As for `run`, for every run.
        callback: As for `run`. Each dict also has the folder's name as `run`.

    Returns:
        For each run, its `row`, `variant`, `point` on the grid, `repeat`, `folder` and `results`. One that diverged
        has an `error`, and None for its results.

    Raises:
        InputError: Before any training, if any run's config, data or workdir cannot be used, if an override contradicts
            a variant, or if two rows would be one computation.

    Example:
        >>> cil_jax.sweep(cil_jax.Sweep("cecplus/demo", grid={"pirl.top_k": [5, 20]}), "runs/top_k")
    """
    import_files(imports)
    members = sweep_members(load_sweep(sweep, base), _with_arrays(overrides, arrays))
    from cil_jax.data.arrays import given
    from cil_jax.engine.runner import Rerun
    from cil_jax.experiments.sweep import run_sweep

    name = "" if isinstance(sweep, Sweep) else sweep if sweep in shipped_sweeps() else Path(sweep).stem
    parts = ("sweep", name, members[0].config.name if base or not name else "")
    default = Path("runs", "-".join(map(str, filter(None, parts))).replace("/", "-"))
    with given(arrays):
        return run_sweep(members, place(workdir or default), Rerun(overwrite, allow_code_change), callback)


def dry_sweep(
    sweep: str | os.PathLike[str] | Sweep,
    overrides: Overrides | None = None,
    base: Source | None = None,
    platform: str | None = None,
    devices: int | None = None,
    *,
    imports: Paths = (),
) -> Json:
    """`dry_run` for a sweep.

    Returns:
        The same, with the first run's `data`, `stages` and `parameters`, and the folders of all `runs`. Each job also
        has a `placement`: for each computation, the `runs` that share it, its `devices` and its `turn` on them.
    """
    import_files(imports)
    members = sweep_members(load_sweep(sweep, base), overrides or {})
    from cil_jax.experiments.sweep import dry_sweep

    return dry_sweep(members, platform, devices)


def compare(
    folders: Paths,
    output: str | os.PathLike[str] = "report",
    baseline: str | None = None,
    detail: str | bool = True,
    *,
    spread: str = "interval",
    labels: Mapping[str, str] | None = None,
    stages: Sequence[int] | None = None,
    imports: Paths = (),
) -> "Report":
    """Compare runs of one setting, as HTML, Markdown, LaTeX and CSV, with figures as PNG and PDF. This is `cil report`.

    Args:
        folders: Runs, sweeps, or folders that hold them.
        output: The folder for the files.
        baseline: The row from which paired differences are taken. The default is the first.
        detail: The row whose model gives the t-SNE, confusion and hierarchy figures. True is the best, False none.
        spread: What follows each mean: its 95% `interval`, or the runs' standard `deviation`.
        labels: By a row's name, the LaTeX that stands for it in the `.tex` files. It is not escaped.
        stages: The columns of the table by stages. The default is all.
        imports: Python files that register the method of that model.

    Returns:
        The `table`, its `notes`, and the path of the `page`.
    """
    from cil_jax.report import comparison

    import_files(imports)
    if not (given := listed(folders)):
        raise InputError("there are no folders to compare")
    return comparison.write([*map(place, given)], place(output), baseline, detail, spread, labels, stages)


def connect(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Join the other processes of a run. Call it in each of them, before anything uses JAX.

    Under Slurm, Open MPI and GKE, `run` and `sweep` do this themselves. With no arguments JAX looks for a cluster,
    which on a TPU VM asks the metadata server.

    Args:
        coordinator: `HOST:PORT` of process 0.
    """
    from cil_jax.devices import hosts

    hosts.connect(coordinator, processes, process_id)


def learn(
    model: str | os.PathLike[str],
    folder: "LabelSource | None" = None,
    config: Source | None = None,
    overrides: Overrides | None = None,
    *,
    hierarchy: "ParentSource | None" = None,
    nested: bool = False,
    skip_unreadable: bool = False,
    imports: Paths = (),
) -> Json:
    """Teach a model some labelled images, as one more stage. The model is created if it is new.

    An image that the model has learned under the same class is passed over. Under another class, it has moved.

    Args:
        model: The model's folder. The workdir of a run is a model.
        folder: A folder with a subfolder of images for each class, a CSV file with the columns `path` and `label`, or
            a dict from each class's name to images as `predict` takes them.
        config: For a new model. The default is `cecplus/folders`; `uahr/folders` infers parents.
        overrides: Values by dotted key.
        hierarchy: Classes' parents, as a dict, a JSON file, or a CSV file with the columns `class` and `parent`.
        nested: Folders inside a class's folder are its children.
        skip_unreadable: Learn the other images if some cannot be read.
        imports: Python files that register the model's method.

    Returns:
        `stage` (None if nothing changed), the image counts by class of those `learned` and `updated`, and how many
        images were `repeated`. The images that `moved`, those in `conflicts` between two classes, and the reasons for
        those `skipped`. All the model's `classes` and `parents`, the classes that were `removed`, and for
        `changed_parents` the old and the new one.

    Raises:
        InputError: If an image cannot be read, a class has none, or the model cannot be used. The model is unchanged.

    Example:
        >>> cil_jax.learn("pets", "photos")["learned"]
        {'cat': 5, 'dog': 7}
    """
    from cil_jax.models import editing, learning

    import_files(imports)
    editing.refuse_bucket(path := place(model))
    if not config and (path / "config.json").exists():
        config = _stored_config(path)
    elif not config:
        has_hierarchy = nested or hierarchy is not None or "data.hierarchy" in (overrides or {})
        config = HIERARCHY_CONFIG if has_hierarchy else DEFAULT_LEARN_CONFIG
    lesson = learning.Lesson(folder, hierarchy, nested, skip_unreadable)
    return learning.learn(path, lesson, load_config(config, overrides))


def forget(model: str | os.PathLike[str], targets: Paths, *, imports: Paths = ()) -> Json:
    """Take classes or images out of a model, and out of its earlier stages and the cache. It cannot be undone.

    Args:
        targets: Names of classes, image files, or folders of them. A file that is gone is known by its old path.

    Returns:
        The image counts by class of those `forgotten`, and how many of them are `shared` with a class that keeps them.
        `stage`, `classes`, `parents`, `changed_parents` and `removed` are as for `learn`.

    Raises:
        InputError: If the model does not know a target, or keeps no rows. It is unchanged.
    """
    from cil_jax.models import corrections

    import_files(imports)
    return corrections.forget(place(model), listed(targets))


def rename(model: str | os.PathLike[str], old: str, new: str, *, imports: Paths = ()) -> Json:
    """Give a class another name. If a class has that name already, the two are merged.

    Returns:
        The two names as `renamed`, and whether they were `merged`. The rest is as for `forget`.
    """
    from cil_jax.models import corrections

    import_files(imports)
    return corrections.rename(place(model), old, new)


def show(model: str | os.PathLike[str], *, imports: Paths = ()) -> Json:
    """What a model knows, with five-fold cross-validation on its own images. A class of one image is not scored.

    Returns:
        For each of the `classes`, its `name`, `images`, `parent`, whether that was `stated`, and its `accuracy`. The
        number of `stages`, the `accuracy` in per cent, the ten most common `confusions`, and as `suspects` the ten
        images that are likeliest to be mislabelled.
    """
    from cil_jax.models import inspection

    import_files(imports)
    return inspection.show(place(model))


def evaluate(
    model: str | os.PathLike[str],
    folder: "LabelSource",
    output: str | os.PathLike[str] | None = None,
    *,
    nested: bool = False,
    skip_unreadable: bool = False,
    imports: Paths = (),
) -> Json:
    """Score a model on labelled images. One is right if its class is among the labels that are predicted.

    Args:
        folder, nested, skip_unreadable: As for `learn`.
        output: A file for an HTML page with the confusions and the wrong photos.

    Returns:
        The `accuracy` and the share flagged as `unknown`, in per cent of the `images` whose classes the model knows,
        and how many of those it has `learned`. The `calibration_error`, the scores of its `classes`, the `confusions`,
        the `wrong` images, those `skipped`, the `other_classes` that it does not know, and the `page`.
    """
    from cil_jax.models import exporting, inspection
    from cil_jax.report import evaluation

    import_files(imports)
    page = place(output) if output else None
    if page:
        exporting.require_file(page)
    result, images = inspection.evaluate(place(model), folder, nested, skip_unreadable)
    if page:
        evaluation.write(page, place(model).name, result, images)
    return result | {"page": str(page) if page else None}


def load_model(model: str | os.PathLike[str], *, imports: Paths = ()) -> "Model":
    """Open a model once for many calls. Its `classes` are the names that it knows, and its `predict(paths, top)` yields
    what `cil_jax.predict` returns.

    Args:
        imports: Python files that register the model's method. The model itself names no code to run.

    Raises:
        InputError: If the model is missing or damaged, or its pretrained weights have changed.
    """
    from cil_jax.models.model import Model

    import_files(imports)
    return Model.open(place(model))


def predict(
    model: str | os.PathLike[str], paths: "Images", *, top: int | None = None, imports: Paths = ()
) -> list[Json]:
    """Label images. Nothing of them is kept.

    Args:
        paths: One or several of: a file, a folder to search, a file's bytes, a PIL image, and an RGB array, which is
            [height, width, 3] or a batch of those. One in memory gets the `path` `image[POSITION]`.
        top: Also give so many of the likeliest classes, as `top`, each with its `label` and `score`.

    Returns:
        For each image its `path`, its `labels`, and as `scores` a probability for each. It is `unknown` if it is unlike
        every class, which is when its `novelty` is above 0.5; a model without rows gives None for both. An image that
        cannot be read has `path` and `error`.

    Example:
        >>> cil_jax.predict("pets", "new.jpg")[0]["labels"]
        ['dog']
    """
    return list(load_model(model, imports=imports).predict(paths, top))


def export(model: str | os.PathLike[str], output: str | os.PathLike[str], *, imports: Paths = ()) -> None:
    """Write a model as one file with its weights, preprocessing and class names.

    The file is ONNX if its name ends in `.onnx`, and else for `jax.export.deserialize`. It takes uint8 RGB images,
    [batch, height, width, 3] of any sizes. It returns `labels` (bool) and `scores`, both [batch, classes], and for a
    model with rows `novelty`. `classes` is a JSON list of names: in ONNX's metadata, or as bytes among JAX's results.
    """
    from cil_jax.models import exporting

    exporting.export(load_model(model, imports=imports), place(output))


def pack(model: str | os.PathLike[str], *, imports: Paths = ()) -> None:
    """Copy a model's pretrained weights into its folder, which then works anywhere without a network."""
    from cil_jax.models import editing, packing

    import_files(imports)
    with editing.locked(place(model)) as opened:
        packing.pack(opened.folder, opened.method.encoder.weights)


def _with_arrays(overrides: Overrides | None, arrays: "Arrays | None") -> Overrides:
    return {**(overrides or {}), **({} if arrays is None else {"data.name": "arrays", "data.dir": None})}


def _as_workdir(config: Source) -> Path | None:
    """The folder that is given in place of a config, if one is."""
    if isinstance(config, ConfigDict) or os.fspath(config) in shipped_configs() or not (path := place(config)).is_dir():
        return None
    if not (path / "config.json").exists():
        hint = "repeat its `cil sweep` command" if (path / "sweep.json").exists() else "it has no config.json"
        raise InputError(f"the folder {path} is not the workdir of one run; {hint}")
    return path


def _stored_config(workdir: Path) -> ConfigDict:
    from cil_jax.engine.workdir import stored_config

    return stored_config(workdir)
