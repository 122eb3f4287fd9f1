"""The whole of `cil predict` on one phone photo, in this checkout and in the release."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import photos

RELEASE = "7d62796"
_CHECKOUT = Path(__file__).parents[1]
_TURNS = 7


def predict_seconds() -> dict[str, float]:
    """The median of each, taking turns on new photos. Weights, bytecode and compiled programs are cached."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        sources = {"ours": _CHECKOUT, "release": scratch / "release"}
        subprocess.run(["git", "clone", "--quiet", _CHECKOUT, sources["release"]], check=True)
        subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=sources["release"], check=True)
        for name in ("first", "second"):
            photos.write(scratch / "classes" / name, 5)

        def cil(who: str, command: str, path: Path) -> float:
            words = [sys.executable, "-E", "-m", "cil_jax", command, scratch / f"{who}-model", path]
            started = time.perf_counter()
            subprocess.run(words, cwd=sources[who], check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - started

        seconds: dict[str, list[float]] = {who: [] for who in sources}
        for who in sources:
            cil(who, "learn", scratch / "classes")
        for _ in range(1 + _TURNS):
            for who in sources:
                seconds[who].append(cil(who, "predict", *photos.write(scratch, 1, photos.PHONE)))
    return {who: statistics.median(times[1:]) for who, times in seconds.items()}
