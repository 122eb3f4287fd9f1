"""Opening what earlier formats stored."""

from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core.config import load_config
from cil_jax.devices import mesh

# By setting and section, the keys that an earlier `config.json` can lack, each with the value under which a run is what
# it was without the key.
_ADDED_KEYS: dict[str | None, dict[str, dict[str, Any]]] = {
    None: {
        "model": {"pretrained": None, "frozen": False, "mirror": False},
        "augment": {"interpolation": "linear"},
        "train": {"muon_rate": None},
    },
    "cecplus": {
        "data": {"evaluate_on": "test"},
        "classifier": {"whiten": False, "shrinkage": 0.1, "calibration": 0.0, "bonus": 0.0, "all_groups": False},
        "pirl": {"per_class": None, "module": "krrm", "rotation": True},
    },
    "uahr": {
        "data": {"hierarchy": None, "class_size": None},
        "train": {"max_decays": None},
        "uahr": {"entropy_threshold": 0.5},
        "tree": {
            "predict": False,
            "kinship": 1.1,
            "learning_rate": 0.2,
            "later_learning_rate": 0.05,
            "weight_decay": 5e-4,
            "logit_weight": 0.5,
            "feature_weight": 2.0,
            "threshold": None,
            "scale": 12.0,
        },
    },
}

# Sections that came with the methods that read them. A run from before one is the same run under any of its values.
_LATER_SECTIONS = frozenset({"tuning", "memory", "lucir", "cec", "sppr", "fact", "teen", "podnet", "hcv"})


def code_history(notes: dict[str, Any]) -> list[dict[str, Any]]:
    """The code that results or a job's notes record. Before checkpoint format 4 they recorded at most a commit."""
    if "code" in notes:
        return notes["code"]
    environment, stages = notes.get("environment", {}), list(range(len(notes.get("stages", ()))))
    return [{"stages": stages, "version": environment.get("version"), "commit": environment.get("commit"), "files": {}}]


def in_earlier_precision(config: ConfigDict) -> ConfigDict:
    """The config under which stored work keeps its scores. Before checkpoint format 4, `auto` was float32 on a CPU."""
    if config.model.precision == "auto" and mesh.on_cpu():
        return load_config(config, {"model.precision": "float32"})
    return config


def unread_sections(stored: Collection[str]) -> frozenset[str]:
    """The sections that a run with these stored sections cannot have used."""
    return _LATER_SECTIONS.difference(stored)


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored `config.json` with today's keys."""
    for added in (_ADDED_KEYS[None], _ADDED_KEYS.get(str(stored["setting"]), {})):
        stored = stored | {
            section: keys | own for section, keys in added.items() if isinstance(own := stored.get(section, {}), dict)
        }
    return stored
