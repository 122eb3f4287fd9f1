"""Finding and opening pretrained weights: a Hugging Face name or a folder, with safetensors only."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from cil_jax.core.errors import InputError
from cil_jax.core.types import PyTree
from cil_jax.data.files import read_json
from cil_jax.networks import conversion

_FILES = ("config.json", "model.safetensors")
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")


@dataclass(frozen=True)
class Pretrained:
    """A network with its weights.

    Attributes:
        source: Where the same weights can be found again: `NAME@COMMIT`, or an absolute path.
        sha256: Of `model.safetensors`.
    """

    network: conversion.Network
    variables: dict[str, PyTree] = field(compare=False)
    source: str = field(compare=False)
    sha256: str


def load(name: str, size: int) -> Pretrained:
    """The weights in a folder, or else those of the Hub's `OWNER/NAME[@REVISION]`, for inputs `size` pixels square."""
    folder, source = _locate(name)
    for path in (folder / file for file in _FILES):
        if not path.is_file():
            raise InputError(f"{path} is missing. Weights are read from safetensors only, as a pickle can run code")
    return _open(folder, source, size, tuple((folder / file).stat().st_ctime_ns for file in _FILES))


def files_of(name: str) -> list[Path]:
    """The files that `load` reads."""
    return [_locate(name)[0] / file for file in _FILES]


@lru_cache(maxsize=1)
def _open(folder: Path, source: str, size: int, changed_at: tuple[int, ...]) -> Pretrained:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    config, weights = read_json(folder / _FILES[0]), folder / _FILES[1]
    with ThreadPoolExecutor(1) as pool:  # Hashing takes as long as converting.
        sha256 = pool.submit(_sha256, weights)
        try:
            tensors = {key: tensor.astype(np.float32, copy=False) for key, tensor in load_file(weights).items()}
        except (SafetensorError, OSError) as error:
            raise InputError(f"{weights} is damaged: {error}") from error
        return Pretrained(*conversion.convert(source, config, tensors, size), source, sha256.result())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _locate(name: str) -> tuple[Path, str]:
    if (folder := Path(name).expanduser()).is_dir():
        return folder, str(folder.resolve())
    if not (match := _HUB_NAME.fullmatch(name)):
        raise InputError(f"model.pretrained {name} is neither a folder nor a Hugging Face name such as OWNER/NAME")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, revision = match["repository"], match["revision"]
    try:
        for file in _FILES:
            # The cache is asked first, because a download asks the Hub even for a file that it has.
            found = try_to_load_from_cache(repository, file, revision=revision)
            folder = Path(
                found if isinstance(found, str) else hf_hub_download(repository, file, revision=revision)
            ).parent
            revision = folder.name
    except Exception as error:  # The Hub's client and its HTTP library raise many kinds.
        raise InputError(
            f"cannot get {file} of {name} from Hugging Face, and no folder has that name. Cause: {error}"
        ) from error
    return folder, f"{repository}@{revision}"
