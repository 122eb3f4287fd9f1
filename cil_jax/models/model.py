"""A trained model: a workdir's last finished stage, ready to label images."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from cil_jax.core.catalogue import load_setting
from cil_jax.core.errors import InputError
from cil_jax.core.types import Json, PyTree
from cil_jax.data import items
from cil_jax.data.items import Images, Item, Unreadable
from cil_jax.engine import checkpoints, manifest, migrations, workdir
from cil_jax.engine.building import build_method
from cil_jax.models import fitting, packing, row_store
from cil_jax.models.rows import Rows
from cil_jax.networks.embedding import Embedder
from cil_jax.networks.encoder import Features
from cil_jax.parts.discriminant import Discriminant
from cil_jax.parts.method import Method, Spec, State

_CHUNK = 64
_AMPLE = 2**31 - 1


class Answer(NamedTuple):
    """For one image, or with a first axis for several.

    Attributes:
        novelty: From 0 to 1, and above a half for an image that is unlike every class. Only rows can give it.
    """

    labels: Bool[Array | np.ndarray, "*n classes"]
    scores: Float[Array | np.ndarray, "*n classes"]
    novelty: Float[Array | np.ndarray, "*n"] | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """See `cil_jax.load_model`.

    Attributes:
        classes: The names of the classes that it knows, in the order of its scores.
        stages: How many stages it has had.
        kept: Without rows: what `learn` stores beside the state, or None if the last stage is a benchmark's.
        version, classifier: With rows: which they are, and what was fitted to them.
    """

    folder: Path
    config: ConfigDict
    method: Method
    spec: Spec
    state: State
    classes: tuple[str, ...]
    stages: int
    kept: dict[str, np.ndarray] | None = None
    version: row_store.Version | None = None
    classifier: Discriminant | None = None

    @staticmethod
    def require(folder: Path) -> ConfigDict:
        """The config of the model in a folder, if there is one."""
        config = workdir.stored_config(folder)
        if not checkpoints.stages(folder).numbers():
            raise InputError(f"the model {folder} has no finished stage")
        return packing.with_own_weights(folder, config)

    @classmethod
    def open(cls, folder: Path) -> "Model":
        """Read a model. Only arrays and JSON are read, so no code in it can run."""
        return steadily(folder, _open)

    @property
    def parents(self) -> dict[str, str]:
        """Of the classes that have one."""
        columns = self.classifier.parents if self.classifier else self.state.parents
        return {} if columns is None else fitting.by_name(self.classes, np.asarray(columns))

    @cached_property
    def embedder(self) -> Embedder:
        """From images to their features."""
        return self.method.encoder.embedder(self.state.encoder)

    def require_rows(self, action: str) -> None:
        """Refuse an action that needs them."""
        if not self.version:
            raise no_rows(self.folder, action)

    def read_rows(self) -> Rows:
        """A row for each image that it has learned, or none if it keeps none."""
        return row_store.read(self.folder, self.version) if self.version else Rows()

    def decide(self, state: State, features: Features | np.ndarray) -> Answer:
        """The answers for a batch of features. JAX can trace it."""
        if not self.classifier:
            scores = self.method.scores(state, features)[:, : len(self.classes)]  # type: ignore[arg-type]
            return Answer(*load_setting(self.config.setting).decide(scores))
        labels, scores, novelty = self.classifier.answer(features)  # type: ignore[type-var, arg-type]
        if self.method.find_parents or self.parents:
            # A class at the top may have few rivals or none, and would be likely for any image at all.
            scores = scores * (1 - novelty[:, None])
        return Answer(labels, scores, novelty)

    def answer_each(self, features: Iterable[np.ndarray]) -> Iterator[Answer]:
        """The answer for each feature, computed in batches of one size."""
        remaining = iter(features)
        while chunk := list(islice(remaining, _CHUNK)):
            table = np.zeros((_CHUNK, self.method.encoder.width), np.float32)
            table[: len(chunk)] = chunk
            labels, scores, novelty = jax.device_get(self._decide(self.state, table))
            for row in range(len(chunk)):
                yield Answer(labels[row], scores[row], None if novelty is None else novelty[row])

    def answer_images(self, found: list[Item | Unreadable]) -> Iterator[Answer | InputError]:
        """For each, the answer or why there is none. Nothing of the images is kept, not even in the cache."""
        features = self.embedder.each(items.encoded([one for one in found if isinstance(one, Item)]), cached=False)
        outcomes, ahead = tee(next(features) if isinstance(one, Item) else one.error for one in found)
        answers = self.answer_each(outcome for outcome in ahead if not isinstance(outcome, InputError))
        for outcome in outcomes:
            yield outcome if isinstance(outcome, InputError) else next(answers)

    def predict(self, paths: Images, top: int | None = None) -> Iterator[Json]:
        """Yields what `cil_jax.predict` returns, in order and a few at a time."""
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        found = list(items.expand(paths))
        return (
            {"path": one.name} | ({"error": str(answer)} if isinstance(answer, InputError) else self.entry(answer, top))
            for one, answer in zip(found, self.answer_images(found), strict=True)
        )

    def entry(self, answer: Answer, top: int | None = None) -> Json:
        """One image's answer, by the names of the classes."""
        chosen = np.flatnonzero(answer.labels).tolist()
        if self.classifier:  # From the top of the hierarchy down.
            chosen.sort(key=self.classifier.forest.depths.__getitem__)
        entry = {
            "labels": [self.classes[column] for column in chosen],
            "scores": [_rounded(answer.scores[column]) for column in chosen],
            "unknown": None if answer.novelty is None else bool(answer.novelty > 0.5),
            "novelty": None if answer.novelty is None else _rounded(answer.novelty),
        }
        if top is None:
            return entry
        best = np.argsort(-answer.scores, stable=True)[:top]
        return entry | {"top": [{"label": self.classes[at], "score": _rounded(answer.scores[at])} for at in best]}

    @cached_property
    def _decide(self) -> Callable[[State, np.ndarray], Answer]:
        return self.decide if self.classifier else jax.jit(self.decide)  # NumPy needs no time to compile.


def no_rows(folder: Path, action: str) -> InputError:
    """The error for what only a model with rows can do."""
    return InputError(
        f"{folder} cannot {action}, because it keeps no row for each image. A new model does, if `cil learn` makes it"
        " with cecplus/folders or uahr/folders and no other method"
    )


def steadily[Result](folder: Path, read: Callable[[Path], Result]) -> Result:
    """`read(folder)`, again if it failed while another command replaced the stages. Readers take no lock."""
    while True:
        before = checkpoints.stages(folder).numbers()
        try:
            return read(folder)
        except (InputError, OSError):
            if checkpoints.stages(folder).numbers() == before:
                raise


def _open(folder: Path) -> Model:
    config = Model.require(folder)
    version = row_store.newest(folder)
    return _with_rows(folder, config, version) if version else _with_state(folder, config)


def _with_rows(folder: Path, config: ConfigDict, version: row_store.Version) -> Model:
    spec = Spec(1, version.stage + 1, _AMPLE, 1, _AMPLE, open_ended=True)
    method = build_method(config, spec)
    manifest.check_weights(folder, manifest.read(folder), method.encoder)
    classes, classifier = row_store.read_fitted(folder, version) or fitting.fit(row_store.read(folder, version), method)
    return Model(folder, config, method, spec, State({}), classes, spec.stages, version=version, classifier=classifier)


def _with_state(folder: Path, config: ConfigDict) -> Model:
    stages, stored = checkpoints.stages(folder), manifest.read(folder)
    saved = stages.read(stages.numbers()[-1])
    try:
        if learned := saved.notes.get("learned"):
            names, spec = learned["classes"], Spec(**learned["spec"])
        else:
            first, last = (saved.notes["results"]["stages"][at]["classes"] for at in (0, -1))
            names = stored["classes"][:last]
            spec = Spec(len(stored["classes"]), saved.number + 1, first, 1, _AMPLE, open_ended=True)
        is_earlier = saved.notes["format"] < checkpoints.CHECKED_FORMAT
        as_stored = migrations.in_earlier_precision(config) if is_earlier else config
        method = build_method(_without_optimisers(as_stored), spec)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the model {folder} is damaged: its config or manifest gave {error!r}") from error
    manifest.check_weights(folder, stored, method.encoder)
    kept = {name: saved.tree.pop(f"kept.{name}") for name in ("hashes", "exemplars") if f"kept.{name}" in saved.tree}
    like = jax.eval_shape(method.init, jax.random.key(0))
    state = checkpoints.restore(stages.folder / str(saved.number), saved.tree, like)
    return Model(folder, config, method, spec, state, tuple(names), saved.number + 1, kept if learned else None)


def _without_optimisers(config: ConfigDict) -> ConfigDict:
    """A model can answer without the file that registered the optimiser which trained it."""
    config = copy.deepcopy(config).unlock()
    for section in config.values():
        if isinstance(section, ConfigDict) and "optimizer" in section:
            section.update(optimizer=None)
            if "optimizer_args" in section:
                del section["optimizer_args"]
    return config


def _rounded(value: PyTree) -> float:
    return round(float(value), 6)
