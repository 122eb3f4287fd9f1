"""Time `cil learn` and `cil predict` with the default encoder, and score the model that the guide builds.

    python -m benchmarks.models CIFAR_FOLDERS

CIFAR_FOLDERS has `train/CLASS/` and `test/CLASS/`. The weights are downloaded and the programs compiled beforehand,
and every timed image is new to the feature cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

OUTPUT = Path(__file__).parent / "out" / "models.json"
PHONE = (4032, 3024)

_IN_PYTHON = """
import sys, time, cil_jax
model = cil_jax.load_model(sys.argv[1])
for path in sys.argv[2:]:
    started = time.perf_counter()
    list(model.predict(path))
print(time.perf_counter() - started)
"""


def cil(*arguments: Any) -> tuple[dict[str, float], str]:
    """A command's seconds, CPU seconds and peak resident memory, and what it printed."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "cil_jax", *arguments], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"cil {arguments[0]} failed")
    seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return seconds | {"peak_gb": usage.ru_maxrss * 1024 / 1e9}, printed


def linked(target: Path, classes: Sequence[Path], images: slice) -> Path:
    """Class folders with some of each class's images."""
    for source in classes:
        (target / source.name).mkdir(parents=True)
        for path in sorted(source.iterdir())[images]:
            (target / source.name / path.name).symlink_to(path)
    return target


def phone_photos(target: Path, source: Path, count: int) -> Path:
    """A class of 12-megapixel JPEGs, with enough grain to make files of a phone's size."""
    (target / source.name).mkdir(parents=True)
    grain = np.random.default_rng(0).integers(-8, 9, (*PHONE[::-1], 3), np.int16)
    for path in sorted(source.iterdir())[:count]:
        pixels = (np.asarray(Image.open(path).resize(PHONE)) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(target / source.name / f"{path.stem}.jpg", quality=92)
    return target


def small(train: Sequence[Path], scratch: Path) -> dict[str, Any]:
    """A hundred images, and phone photos. The first round fills the compilation cache, and the second counts."""
    for turn in range(2):
        folder, classes = scratch / str(turn), train[60 + 20 * turn :]
        model, photo, other = folder / "model", *sorted(phone_photos(folder / "two", classes[11], 2).glob("*/*"))
        figures = {
            "learn, 100 images": cil("learn", model, linked(folder / "a", classes[:10], slice(10)))[0],
            "predict, 100 images": cil("predict", model, linked(folder / "b", classes[:10], slice(10, 20)))[0],
            "learn, 5 phone photos": cil("learn", model, phone_photos(folder / "five", classes[10], 5))[0],
            "predict, 1 phone photo": cil("predict", model, photo)[0],
        }
    another = sorted(train[-1].iterdir())[0]
    seconds = float(subprocess.check_output([sys.executable, "-c", _IN_PYTHON, model, another, other]))
    return figures | {"predict, 1 phone photo, in Python with the model loaded": {"seconds": seconds}}


def large(train: Sequence[Path], test: Path, scratch: Path) -> dict[str, Any]:
    """The guide's model: 20 whole classes, then 5 more from five images each."""
    model = scratch / "model"
    figures = {"learn, 10,000 images": cil("learn", model, linked(scratch / "first", train[:20], slice(None)))[0]}
    cil("learn", model, linked(scratch / "second", train[20:25], slice(5)))
    figures["predict, 10,000 images"], printed = cil("predict", model, test, "--json")
    pairs = [(Path(line["path"]).parent.name, line["labels"]) for line in map(json.loads, printed.splitlines())]
    accuracy = {
        name: 100 * np.mean([labels == [true] for true, labels in pairs if true in {path.name for path in classes}])
        for name, classes in (("all", train[:25]), ("first", train[:20]), ("second", train[20:25]))
    }
    return {"times": figures, "accuracy": accuracy}


def main(root: Path) -> None:
    """Measure, print and store."""
    train = sorted((root / "train").iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("CIL_CACHE", f"{scratch}/cache")
        times = small(train, Path(scratch))
        print(json.dumps(times, indent=1))
        results = large(train, root / "test", Path(scratch))
    results["times"] = times | results["times"]
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
