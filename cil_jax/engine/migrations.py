"""Opening what checkpoint format 3 stored."""

import re
from collections.abc import Collection

from ml_collections import ConfigDict

from cil_jax.core.config import changed, is_untouched
from cil_jax.core.options import flatten
from cil_jax.core.types import Json, PyTree
from cil_jax.devices import mesh

# A key that a stored config lacks has its default. These sections gained keys whose defaults are not what format 3 did.
_SPPR_FROM_TRAIN = (
    "epochs",
    "learning_rate",
    "schedule",
    "decay_epochs",
    "decay_factor",
    "momentum",
    "nesterov",
    "weight_decay",
    "muon_rate",
)
# The keys, by how their names start, whose shipped values have changed since.
_NEW_DEFAULTS = ("uahr.sigma", "train.max_decays", "podnet.", "sppr.", "augment.whole_frame")


def code_history(notes: Json) -> list[Json]:
    """The code that results or a job's notes record. Format 3 recorded at most a commit."""
    if "code" in notes:
        return notes["code"]
    environment, stages = notes.get("environment", {}), list(range(len(notes.get("stages", ()))))
    return [{"stages": stages, "version": environment.get("version"), "commit": environment.get("commit"), "files": {}}]


def in_earlier_precision(config: ConfigDict) -> ConfigDict:
    """The config under which stored work keeps its scores. In format 3, `auto` was float32 on a CPU."""
    if config.model.precision == "auto" and mesh.on_cpu():
        return changed(config, {"model.precision": "float32"})
    return config


def with_earlier_defaults(config: ConfigDict, stored: ConfigDict) -> ConfigDict:
    """So that a run's first command goes on with it: a shipped value that has changed gives way to the run's."""
    values = flatten(stored.to_dict())
    keys = [key for key in flatten(config.to_dict()) if key.startswith(_NEW_DEFAULTS) and is_untouched(config, key)]
    if (stored.method, config.method) == ("prototypes", "discriminant"):  # The method of `cecplus/folders`.
        keys.append("method")
    return changed(config, {key: values[key] for key in keys if key in values})


def upgrade_config(stored: Json) -> Json:
    """A stored `config.json`, with the keys that say what it did."""
    if "podnet" in stored and stored["setting"] == "uahr":
        stored = stored | {"podnet": {"form": "douillard"} | stored["podnet"]}
    if "sppr" in stored and "epochs" not in stored["sppr"]:
        stored = stored | {"sppr": stored["sppr"] | {name: stored["train"].get(name) for name in _SPPR_FROM_TRAIN}}
    return stored


def upgrade_arrays(arrays: dict[str, PyTree], wanted: Collection[str]) -> dict[str, PyTree]:
    """A training job's arrays under today's names. Format 3 had SGD's velocity, and only BatchNorm's statistics."""

    def renamed(name: str) -> str:
        new = re.sub(r"^velocity\b", "optimiser.1.trace", name)
        new = re.sub(r"^stats\.(encoder\.)?", "stats.encoder.batch_stats.", new)
        return new if name not in wanted and new in wanted else name

    return {renamed(name): array for name, array in arrays.items()}
