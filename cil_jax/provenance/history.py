"""The versions of the code that made a run's stages, and whether today's may go on from them."""

import functools
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.core.types import Json
from cil_jax.provenance import imports
from cil_jax.provenance.sources import LIBRARY, Code

History = list[Json]
"""Oldest first, each version's `stages`, the library's `version`, and the hashes of the `files`."""

_MOST_NAMED = 3


def extended(history: History, code: Code, stage: int) -> History:
    """The history once `code` has worked on a stage."""
    entry = {"stages": [stage], "version": _library_version(), "files": code.files}
    if not history or (history[-1]["files"], history[-1]["version"]) != (code.files, entry["version"]):
        return [*history, entry]
    return [*history[:-1], history[-1] | {"stages": sorted({*history[-1]["stages"], stage})}]


def changed_files(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Files that were edited, and then those that were added or dropped. A user's own come first in each."""
    changed = [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]
    return sorted(changed, key=lambda name: (name not in before or name not in after, _in_library(name), name))


def edited_files(before: Mapping[str, str], code: Code) -> list[Path | str]:
    """What has changed since `before`, other than by upgrading an installed library. Nothing, if none was recorded."""
    changed = changed_files(before, code.files) if before else []
    if imports.is_installed(LIBRARY[0]):
        changed = [name for name in changed if not _in_library(name)]
    return [code.paths.get(name, name) for name in changed]


def listing(names: Sequence[object]) -> str:
    """The first few, for a message."""
    more = len(names) - _MOST_NAMED
    return ", ".join(map(str, names[:_MOST_NAMED])) + f" and {more} more" * (more > 0)


def check(folder: Path, history: History, code: Code, allow_change: bool) -> str | None:
    """Refuse to go on under edited code. Returns what to say, if the code differs and the run goes on all the same."""
    outdated = listing([code.paths[name] for name in code.outdated])
    if outdated and history and not allow_change:
        raise InputError(f"{outdated} changed after Python loaded it; start Python again, or reload it")
    if outdated:
        return f"{outdated} changed after Python loaded it, so this is a run of the code as it was"
    if not history:
        return None

    last = history[-1]
    if not last["files"]:
        return f"Going on from the work of an earlier cil-jax, which did not record its code, with {_library_version()}"
    edited = edited_files(last["files"], code)
    if edited and not allow_change:
        raise InputError(
            f"the code that made {folder} has changed: {listing(edited)}. --overwrite starts afresh,"
            " --allow-code-change goes on regardless, and another workdir keeps both"
        )
    if edited:
        return f"Going on under changed code, so the results mix two versions: {listing(edited)}"
    if (last["files"], last["version"]) != (code.files, _library_version()):
        return f"The installed cil-jax has changed, from {last['version']} to {_library_version()}; going on with it"
    return None


def _in_library(file_name: str) -> bool:
    return file_name.partition("/")[0] in LIBRARY


@functools.cache
def _library_version() -> str:
    return version("cil-jax")
