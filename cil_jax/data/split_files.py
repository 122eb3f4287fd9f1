"""The benchmarks' standard split files: from a folder, or downloaded from fixed commits and checked."""

from pathlib import Path

from cil_jax.core.errors import InputError
from cil_jax.data import files

HOST = "https://raw.githubusercontent.com"
CHECKSUMS = {
    name: checksum for checksum, name in map(str.split, Path(__file__).with_suffix(".sha256").read_text().splitlines())
}

_FEW_SHOT = "icoz69/CEC-CVPR2021/3a5d335f19349aa2e5fa75c88aa2c701b6e5513d/data/index_list"
_IIRC = "chandar-lab/IIRC/ae6ffcfc0a42274bcda66e2288e09118604620e4/iirc/metadata"
_IIRC_SUBSET = "wangsfan/RTDHH/478760536c71ed38f23c672ff0462a111bcceb33/iirc/metadata"


def few_shot(folder: str | None, name: str, file: str) -> Path:
    """A file of the data set `name`. `folder` holds it directly, or in a subfolder of that name."""
    if folder is not None:
        root = Path(folder).expanduser()
        return (root / name if (root / name).is_dir() else root) / file
    return _download(f"{_FEW_SHOT}/{name}/{file}", f"fscil/{name}/{file}")


def iirc(folder: str | None, file: str) -> Path:
    """A hierarchy or a file of class orders."""
    if folder is not None:
        return Path(folder, file).expanduser()
    return _download(f"{_IIRC_SUBSET if 'subset' in file else _IIRC}/{file}", f"iirc/{file}")


def _download(address: str, name: str) -> Path:
    if name not in CHECKSUMS:
        raise InputError(f"there is no standard split file {name}; set data.splits or, for few-shot, data.draw")
    return files.download(f"{HOST}/{address}", CHECKSUMS[name], name, "data.splits")
