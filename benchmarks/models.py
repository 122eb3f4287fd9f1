"""The model that `docs/images.md` follows: every command, and whether ONNX Runtime gives the labels of `predict`.

python -m benchmarks.models GroceryStoreDataset/dataset
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "use_onnx.py"
FIRST_CLASSES, SHOTS, COMPARED_EVERY = 41, 10, 5


def cil(*arguments: str | Path) -> tuple[dict[str, float], str]:
    """A command's seconds, CPU seconds and peak resident memory, and what it printed."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "cil_jax", *arguments], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"cil {arguments[0]} failed")
    seconds = {"seconds": time.perf_counter() - started, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return seconds | {"peak_gb": usage.ru_maxrss * 1024 / 1e9}, printed


def lay_out(root: Path) -> None:
    """`first/`, `second/` and `val/`. In the first, two bananas are leeks and one name is misspelled."""
    names, photos = {}, defaultdict(list)
    for split in ("train", "val"):
        for line in (root / f"{split}.txt").read_text().splitlines():
            path, label, _ = line.split(", ")
            photos[split, names.setdefault(label, Path(path).parent.name)].append(root / path)
    first = list(dict.fromkeys(["Banana", "Leek", "Avocado", *names.values()]))[:FIRST_CLASSES]
    for (split, name), paths in photos.items():
        folder = Path("val" if split == "val" else "first" if name in first else "second", name)
        folder.mkdir(parents=True)
        for path in paths[:SHOTS]:
            shutil.copy(path, folder)
    for path in sorted(Path("first/Banana").iterdir())[:2]:
        shutil.move(path, "first/Leek")
    Path("first/Avocado").rename("first/Avocardo")


def step(*arguments: str) -> str:
    """Run a command, and show the end of what it prints."""
    figures, printed = cil(*arguments)
    print("$ cil", *arguments[:4], figures, "\n" + "\n".join(printed.splitlines()[-24:]), flush=True)
    return printed


def main(root: Path) -> None:
    """In the current folder."""
    lay_out(root)
    step("learn", "shop", "first")
    step("learn", "shop", "second")
    step("show", "shop")
    for path in Path("first/Leek").glob("Banana*"):
        shutil.move(path, "first/Banana")
    Path("first/Avocardo").rename("first/Avocado")
    step("learn", "shop", "first")
    step("evaluate", "shop", "val")
    step("pack", "shop")
    step("export", "shop", "shop.onnx")

    photos = [str(path) for path in sorted(Path("val").glob("*/*"))[::COMPARED_EVERY]]
    ours = map(json.loads, step("predict", "shop", "--json", *photos).splitlines())
    theirs = map(json.loads, subprocess.check_output([sys.executable, EXAMPLE, "shop.onnx", *photos]).splitlines())
    same = sum(exported.items() <= own.items() for exported, own in zip(theirs, ours, strict=True))
    print(f"ONNX Runtime gives the same labels and unknown flag for {same} of {len(photos)} photos")


if __name__ == "__main__":
    source = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(source)
