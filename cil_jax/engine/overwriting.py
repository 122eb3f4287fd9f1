"""Starting a workdir afresh: removing what a run wrote there, and nothing else."""

from contextlib import suppress
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core import storage
from cil_jax.core.errors import InputError
from cil_jax.data.files import read_json
from cil_jax.devices.hosts import on_first
from cil_jax.engine import checkpoints, manifest, workdir
from cil_jax.networks.encoder import Encoder

_EVENTS = "events.out.tfevents."


@on_first
def check(folder: Path) -> None:
    """Refuse a folder that no run has written, and a model that `learn` has taught, whose images may be gone."""
    series, stored = checkpoints.stages(folder), {}
    with suppress(InputError):
        stored = read_json(manifest.path_in(folder))
    # A folder with a manifest or stages of ours is a workdir, however damaged its config is.
    if not series.numbers() and not {"format", "weights"} <= stored.keys():
        workdir.check_is_workdir(folder)
    taught = bool(series.numbers() and stored and "data" not in stored)
    for number in series.numbers():
        with suppress(checkpoints.DamagedError):
            taught |= "learned" in series.notes(number)
    if taught:
        raise InputError(f"`cil learn` has taught {folder}, so --overwrite leaves it; delete it, or choose another")


def clear(folder: Path, config: ConfigDict, encoder: Encoder) -> None:
    """Leave a workdir of this config with no work in it. The caller holds the lock.

    The newest work goes first and the config last, so a kill leaves an earlier state of the old run.
    """
    check(folder)
    for path in storage.entries(folder):
        if path.name in workdir.RESULT_FILES or path.name.startswith(_EVENTS):
            path.unlink()
    shared = [checkpoints.Series(path) for path in storage.entries(folder / "checkpoints" / "shared")]
    for series in (*checkpoints.jobs(folder), checkpoints.stages(folder), *shared):
        series.clear()
    manifest.write(folder, {}, encoder, None)
    workdir.record(folder, config, encoder)
