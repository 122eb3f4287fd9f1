"""What a result was measured with."""

import functools
import json
import platform
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import jax

from cil_jax.core.types import Json
from cil_jax.devices import cpu


@functools.cache
def environment() -> Json:
    """Versions and hardware, for `results.json`."""
    return {
        "commit": _commit(),
        "version": distribution("cil-jax").version,
        "python": platform.python_version(),
        "jax": jax.__version__,
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "cores": cpu.cores(),
        "cpu_bfloat16": cpu.has_bfloat16(),
    }


def _commit() -> str | None:
    """The commit of a checkout or of an install from git. A wheel has none."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(describe, cwd=root, capture_output=True, text=True).stdout.strip() or None
    origin = json.loads(distribution("cil-jax").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
