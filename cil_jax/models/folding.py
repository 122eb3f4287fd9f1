"""Adding a stage to a model that keeps no rows: one more turn of its method's fold."""

from dataclasses import asdict, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from cil_jax.core.errors import InputError
from cil_jax.core.job import drive, stage_keys
from cil_jax.core.types import Json, PyTree
from cil_jax.data import folders, items
from cil_jax.data.dataset import Encoded, HostImages
from cil_jax.data.feeds import PADDING, Samples
from cil_jax.devices import mesh
from cil_jax.engine import checkpoints, loop, manifest, migrations
from cil_jax.engine.building import build_method
from cil_jax.models import editing, exemplars, fitting, repeats
from cil_jax.models.intake import Intake, labels_by_content
from cil_jax.models.model import Model
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.memory import Memory
from cil_jax.parts.method import Spec, Stage, State

_SMALLEST_CAPACITY = 8


def add(folder: Path, config: ConfigDict, model: Model | None, intake: Intake) -> Json:
    """Save a stage of the images that are new, and return what `cil_jax.learn` does. The caller holds the lock."""
    has_one_label = "hierarchy" not in config.data
    conflicts = {
        content for content, labels in labels_by_content(intake.images).items() if has_one_label and labels[1:]
    }
    given = {key: item for key, item in intake.images.items() if key.content not in conflicts}
    spelling = {folders.class_name(name): name for name in (model.classes if model else ())}
    names = {key: spelling.get(key.label, key.label) for key in given}
    hashes = {key: repeats.labelled_hash(names[key], item) for key, item in given.items()}
    known = repeats.known_hashes(model)
    fresh = [key for key in given if hashes[key] not in known]
    if model:
        in_run = repeats.learned_by_run(model, {key: given[key] for key in fresh})
        fresh = [key for key in fresh if key not in in_run]
    report: Json = {"repeated": intake.copies + len(given) - len(fresh), "conflicts": intake.conflicts(conflicts)}
    report |= {"learned": {}, "updated": {}, "moved": [], "removed": [], "changed_parents": {}}
    if not fresh:
        if not model:
            raise InputError(f"every image is in several classes, such as {' and '.join(report['conflicts'][0])}")
        return report | {"stage": None, "parents": model.parents, "classes": list(model.classes)}

    images = items.encoded([given[key] for key in fresh])
    if intake.features:
        images = replace(images, features=np.stack([intake.features[key.content] for key in fresh]))
    if model and has_one_label:
        repeats.refuse_moved(model, [given[key] for key in fresh], images.features)
    all_hashes = np.array(sorted(known | {hashes[key] for key in fresh}), "<u8")
    return report | _add_stage(folder, config, model, images, [names[key] for key in fresh], all_hashes)


def _add_stage(
    folder: Path, config: ConfigDict, model: Model | None, images: Encoded, given: list[str], hashes: np.ndarray
) -> Json:
    old, index = (model.classes, model.stages) if model else ((), 0)
    classes = list(dict.fromkeys([*old, *given]))
    columns = {name: column for column, name in enumerate(classes)}
    labels = np.array([columns[name] for name in given])
    counts = np.bincount(labels, minlength=len(classes))
    spec = spec_for(model, counts[len(old) :].tolist())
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
    notes = checkpoints.stages(folder).newest_notes()
    earlier = migrations.code_history(notes.get("results", notes)) if notes else []
    code = editing.code_history(folder, config, earlier, index)
    checkpoints.stages(folder).save(index, state, kept, learned=learned, code=code)
    parents = {} if state.parents is None else fitting.by_name(tuple(classes), np.asarray(state.parents))
    return {
        "stage": index,
        "learned": {classes[column]: int(counts[column]) for column in stage.classes},
        "updated": {classes[column]: int(counts[column]) for column in revised},
        "parents": parents,
        "changed_parents": editing.changed_parents(old, model.parents if model else {}, tuple(classes), parents),
        "classes": classes,
    }


def spec_for(model: Model | None, sizes: list[int]) -> Spec:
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


def _grown(old: PyTree, fresh: PyTree) -> PyTree:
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
