"""A trained model: a workdir's last finished stage, ready to label images."""

import copy
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from cil_jax.core.catalogue import load_setting
from cil_jax.core.errors import InputError
from cil_jax.core.user_files import Paths, listed
from cil_jax.data import folders
from cil_jax.data.dataset import Encoded
from cil_jax.engine import checkpoints, manifest, migrations, workdir
from cil_jax.engine.building import build_method
from cil_jax.networks.encoder import Features
from cil_jax.parts.method import Method, Spec, State

_CHUNK = 64


@dataclass(frozen=True, eq=False)
class Model:
    """See `cil_jax.load_model`.

    Attributes:
        classes: The names of the classes that it knows, in the order learned.
        stages: How many stages it has had.
        kept: What `learn` stores beside the state, or None if the last stage is a benchmark's.
    """

    config: ConfigDict
    method: Method
    spec: Spec
    state: State
    classes: tuple[str, ...]
    stages: int
    kept: dict[str, np.ndarray] | None

    @classmethod
    def open(cls, folder: Path) -> "Model":
        """Read a model. Only arrays and JSON are read, so no code in it can run."""
        config, stages = workdir.stored_config(folder), checkpoints.stages(folder)
        if not (numbers := stages.numbers()):
            raise InputError(f"the model {folder} has no finished stage")
        saved, stored = stages.read(numbers[-1]), manifest.read(folder)
        try:
            if learned := saved.notes.get("learned"):
                names, spec = learned["classes"], Spec(**learned["spec"])
            else:
                first, last = (saved.notes["results"]["stages"][at]["classes"] for at in (0, -1))
                names = stored["classes"][:last]
                spec = Spec(len(stored["classes"]), saved.number + 1, first, 1, 2**31 - 1, open_ended=True)
            is_earlier = saved.notes["format"] < checkpoints.CHECKED_FORMAT
            as_stored = migrations.in_earlier_precision(config) if is_earlier else config
            method = build_method(_without_optimisers(as_stored), spec)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the model {folder} is damaged: its config or manifest gave {error!r}") from error
        manifest.check_weights(folder, stored, method.encoder)
        kept = {
            name: saved.tree.pop(f"kept.{name}") for name in ("hashes", "exemplars") if f"kept.{name}" in saved.tree
        }
        like = jax.eval_shape(method.init, jax.random.key(0))
        state = checkpoints.restore(stages.folder / str(saved.number), saved.tree, like)
        return cls(config, method, spec, state, tuple(names), saved.number + 1, kept if learned else None)

    def decide(self, state: State, features: Features) -> tuple[Array, Array]:
        """Which of `classes` are predicted, and the probability of each."""
        return self._setting.decide(self.method.scores(state, features)[:, : len(self.classes)])

    def predict(self, paths: Paths) -> Iterator[dict[str, Any]]:
        """Label image files, and the images in and below folders, in order and a few at a time.

        Yields:
            `{"path", "labels", "scores"}` with a probability for each label, or `{"path", "error"}`.
        """
        found = list(_expand(listed(paths)))
        features = self._embedder.each(Encoded.of_paths([path for path, error in found if not error]))
        results = ((path, error or next(features)) for path, error in found)
        while chunk := list(islice(results, _CHUNK)):
            table = np.zeros((_CHUNK, self.method.encoder.width), np.float32)
            for row, (_, result) in enumerate(chunk):
                table[row] = 0 if isinstance(result, InputError) else result
            chosen, scores = jax.device_get(self._decide(self.state, table))
            for row, (path, result) in enumerate(chunk):
                if isinstance(result, InputError):
                    yield {"path": path, "error": str(result)}
                else:
                    columns = np.flatnonzero(chosen[row])
                    labels = [self.classes[column] for column in columns]
                    yield {"path": path, "labels": labels, "scores": [round(float(x), 6) for x in scores[row, columns]]}

    @cached_property
    def _setting(self) -> Any:
        return load_setting(self.config.setting)

    @cached_property
    def _embedder(self) -> Any:
        return self.method.encoder.embedder(self.state.encoder)

    @cached_property
    def _decide(self) -> Any:
        return jax.jit(self.decide)


def _without_optimisers(config: ConfigDict) -> ConfigDict:
    """A model can answer without the file that registered the optimiser which trained it."""
    config = copy.deepcopy(config).unlock()
    for section in config.values():
        if isinstance(section, ConfigDict) and "optimizer" in section:
            section.update(optimizer=None)
            if "optimizer_args" in section:
                del section["optimizer_args"]
    return config


def _expand(paths: Iterable[str | os.PathLike[str]]) -> Iterator[tuple[str, InputError | None]]:
    for given in paths:
        # Unlike `Path.expanduser`, this leaves a file named `~draft.jpg` alone.
        if not (path := Path(os.path.expanduser(given))).is_dir():  # noqa: PTH111
            yield str(path), None
            continue
        found = [(str(at), error) for at, error in folders.search(path)]
        yield from found or [(str(path), InputError(f"the folder {path} has no images"))]
