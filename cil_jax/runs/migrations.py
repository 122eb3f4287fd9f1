"""Opening what earlier formats stored."""

from typing import Any

# By section, the keys that format 1 lacks, each with the value under which a run is what it was without the key.
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "model": {"pretrained": None, "frozen": False},
    "augment": {"interpolation": "linear"},
    "pirl": {"per_class": None},
}


def upgrade_config(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored `config.json` with today's keys."""
    present = (section for section in _ADDED_KEYS if isinstance(stored.get(section), dict))
    return stored | {section: _ADDED_KEYS[section] | stored[section] for section in present}
