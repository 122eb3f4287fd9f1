"""What a report reads of one workdir."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core import checksums
from cil_jax.core.config import load_config
from cil_jax.core.errors import InputError
from cil_jax.core.options import flatten
from cil_jax.data.files import read_json
from cil_jax.engine import manifest, migrations, workdir
from cil_jax.provenance.history import History

_REPEATED = ("seed", "data.draw", "data.order")


@dataclass(frozen=True, eq=False)
class Run:
    """A workdir with at least one finished stage.

    Attributes:
        repeated: Further keys over which its sweep averages.
    """

    folder: Path
    config: ConfigDict
    stages: list[dict[str, Any]]
    code: History
    manifest: manifest.Manifest
    repeated: tuple[str, ...]

    @classmethod
    def read(cls, folder: Path, repeated: tuple[str, ...] = ()) -> "Run":
        """It opens no checkpoint."""
        results = read_json(path := folder / "results.json")
        if not (stages := results.get("stages")) or not isinstance(stages, list):
            raise InputError(f"{path} has no stages; running the same command again rewrites it")
        config, code = load_config(workdir.stored_config(folder)), migrations.code_history(results)
        return cls(folder, config, stages, code, manifest.read(folder), repeated)

    @cached_property
    def values(self) -> dict[str, Any]:
        """The config, by dotted key."""
        return flatten(self.config.to_dict())

    @property
    def unread(self) -> list[str]:
        """The keys that had no effect on it. Format 3 did not record them."""
        return self.manifest.get("unread", [])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The values that it shares with the runs that repeat it."""
        identity = workdir.identity(self.config, self.unread)
        return {key: value for key, value in identity.items() if key not in (*_REPEATED, *self.repeated)}

    @cached_property
    def repeat(self) -> str:
        """The values in which it differs from those runs."""
        return json.dumps({key: self.values.get(key) for key in (*_REPEATED, *self.repeated)}, sort_keys=True)

    @cached_property
    def selection(self) -> str:
        """The values that choose from the data. Runs that agree on them have one split, unless their files differ."""
        identity = workdir.identity(self.config, self.unread)
        return checksums.of_json({key: value for key, value in identity.items() if key.startswith("data.")})

    @cached_property
    def code_digest(self) -> str:
        """Where the code changed part of the way, the stage at which it did counts too."""
        return checksums.of_json([[one["stages"][:1], one["files"] or one.get("commit")] for one in self.code])
