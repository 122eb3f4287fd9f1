"""Adding a stage to a model, from class folders."""

import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cil_jax.core.config import set_in_vain
from cil_jax.core.errors import InputError
from cil_jax.core.job import drive, stage_keys
from cil_jax.core.options import Reader
from cil_jax.data import folders
from cil_jax.data.dataset import Encoded, HostImages
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.devices import mesh
from cil_jax.engine import checkpoints, locking, loop, manifest, migrations, workdir
from cil_jax.engine.building import build_method, unread_notice
from cil_jax.models import exemplars
from cil_jax.models.model import Model
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.memory import Memory
from cil_jax.parts.method import Spec, Stage, State
from cil_jax.provenance import history, sources

_SMALLEST_CAPACITY = 8
_AMPLE = 2**31 - 1
# A model that began as a run may need that run's data, for its exemplars.
_PLACES_OF_DATA = ("data.dir", "data.splits", "data.hierarchy", "data.source")


def learn(folder: Path, source: Path, config: ConfigDict) -> dict[str, Any]:
    """Read every image, then lock the model and add the stage. See `cil_jax.learn`."""
    classes = folders.scan(source, folder)
    workdir.check_config(folder, config, ("setting", "method"))
    contents = folders.entries(folder) if folder.exists() else []
    if (is_new := folder / "config.json" not in contents) and contents:
        raise InputError(f"{folder} is not a model and not empty; the model comes first, and then the images")
    # The method checks its config before any image is read. A model's first stage has passed the checks of its sizes.
    spec = _spec(None, [len(paths) for paths in classes.values()])
    method = build_method(
        config,
        spec if is_new else replace(spec, base_classes=_AMPLE, smallest_base_class=_AMPLE),
        read := Reader(config),
    )
    if method.history:
        raise InputError(
            f"{config.method} trains on all of a benchmark's earlier images, so it cannot learn from folders"
        )
    workdir.check_config(folder, config, read.keys)
    encoder = method.encoder
    manifest.check_weights(folder, manifest.read(folder), encoder)
    names = np.array([name for name, paths in classes.items() for _ in paths], object)
    paths = [path for paths in classes.values() for path in paths]
    hashes = np.frombuffer(b"".join(folders.content_hash(*pair)[:8] for pair in zip(names, paths, strict=True)), "<u8")
    images = exemplars.checked(encoder, Encoded.of_paths(paths))

    with locking.lock(folder, wait=True):
        # Another call may have made the model while this one read its images.
        workdir.check_config(folder, config, read.keys)
        manifest.check_weights(folder, stored := manifest.read(folder), encoder)
        if not (finished := checkpoints.stages(folder).numbers()) and "data" in stored:
            raise InputError(f"the run in {folder} has not finished its first stage; resume it with `cil run`")
        for notice in unread_notice(config.method, set_in_vain(config, {*read.keys, *_PLACES_OF_DATA})):
            print(notice, file=sys.stderr)
        workdir.record(folder, config, encoder, unread=stored.get("unread", ()))
        model = Model.open(folder) if finished else None
        known_hashes = model.kept["hashes"] if model and model.kept else hashes[:0]
        fresh = np.flatnonzero(~np.isin(hashes, known_hashes))
        report = {"repeated": len(paths) - len(fresh)}
        if model and not len(fresh):
            return {"stage": None, "learned": {}, "updated": {}, "parents": {}, "classes": [*model.classes], **report}
        all_hashes = np.concatenate([known_hashes, hashes[fresh]])
        return _add_stage(folder, config, model, images[fresh], names[fresh].tolist(), all_hashes) | report


def _add_stage(
    folder: Path, config: ConfigDict, model: Model | None, images: Encoded, given: list[str], hashes: np.ndarray
) -> dict[str, Any]:
    old, index = (model.classes, model.stages) if model else ((), 0)
    classes = list(dict.fromkeys([*old, *given]))
    columns = {name: column for column, name in enumerate(classes)}
    labels = np.array([columns[name] for name in given])
    counts = np.bincount(labels, minlength=len(classes))
    spec = _spec(model, counts[len(old) :].tolist())
    method = build_method(config, spec)

    init_key, method_key, jobs_key = stage_keys(config.seed, index)
    state = method.init(init_key)
    if model:
        state = jax.tree.map(_grown, model.state, state)
        if state.memory and (table := _exemplar_rows(model.state)).max(initial=PADDING) != PADDING:
            # Exemplars follow the new images, and are renumbered as rows of this stage.
            rows = np.array(state.memory.rows)
            rows[rows != PADDING] = len(images) + np.arange(np.count_nonzero(table != PADDING))
            state = replace(state, memory=Memory(jnp.asarray(rows)))
            images = exemplars.joined(images, _exemplars(folder, model))
            labels = np.concatenate([labels, np.nonzero(table != PADDING)[0]])
    samples = Samples.gather(images, np.arange(len(labels)), labels, _capacity(len(labels)))
    revised = tuple(np.flatnonzero(counts[: len(old)]).tolist())
    stage = Stage(index, range(len(old), len(classes)), samples, revised=revised)
    state = drive(method.learn(mesh.replicate(state), stage, method_key), jobs_key, loop.complete)

    kept = {"hashes": hashes} | _memory(method.encoder, state, images)
    learned = {"classes": classes, "spec": asdict(spec)}
    checkpoints.stages(folder).save(index, state, kept, learned=learned, code=_code_history(folder, config, index))
    parents = np.full(len(classes), -1) if state.parents is None else np.asarray(state.parents)
    return {
        "stage": index,
        "learned": {classes[column]: int(counts[column]) for column in stage.classes},
        "updated": {classes[column]: int(counts[column]) for column in revised},
        "parents": {name: classes[parent] for name, parent in zip(classes, parents, strict=False) if parent >= 0},
        "classes": classes,
    }


def _code_history(folder: Path, config: ConfigDict, stage: int) -> history.History:
    """A model outlives the code that began it, and its earlier images may be gone. So a change is said, not refused."""
    notes = checkpoints.stages(folder).newest_notes()
    earlier = migrations.code_history(notes.get("results", notes)) if notes else []
    code = sources.code_of(config)
    if notice := history.check(folder, earlier, code, allow_change=True):
        print(notice, file=sys.stderr)
    return history.extended(earlier, code, stage)


def _spec(model: Model | None, sizes: list[int]) -> Spec:
    """Room for new classes of these sizes. Capacities double, so most stages find their programs compiled."""
    new = _capacity(len(sizes))
    if not model:
        return Spec(new, _capacity(1), len(sizes), new, min(sizes), open_ended=True)
    classes = model.spec.classes
    while classes < len(model.classes) + len(sizes):
        classes *= 2
    return replace(model.spec, classes=classes, stages=_capacity(model.stages + 1), most_new_classes=new)


def _capacity(size: int) -> int:
    return max(1 << (size - 1).bit_length(), _SMALLEST_CAPACITY)


def _grown(old: Any, fresh: Any) -> Any:
    """An array for more classes: the old values, and around them those of a fresh state."""
    if old.shape == fresh.shape:
        return old
    grown = np.array(fresh)
    grown[tuple(map(slice, old.shape))] = old
    return grown


def _exemplars(folder: Path, model: Model) -> np.ndarray:
    if model.kept is not None:
        return model.kept["exemplars"]
    # A benchmark's memory is row numbers, so its data set must be at hand this once.
    benchmark, difference = manifest.load_benchmark(model.config, manifest.read(folder))
    if difference:
        raise InputError(f"the run in {folder} took its exemplars from other images than data.dir holds now")
    return _memory(model.method.encoder, model.state, benchmark.training_images)["exemplars"]


def _exemplar_rows(state: State) -> np.ndarray:
    return np.asarray(state.memory.rows) if state.memory else np.empty(0, int)


def _memory(encoder: Encoder, state: State, images: HostImages) -> dict[str, np.ndarray]:
    rows = _exemplar_rows(state)
    return {"exemplars": exemplars.condense(encoder, images[rows[rows != PADDING]])} if rows.size else {}
