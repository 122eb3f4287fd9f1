"""Time cil-jax against its peers, and write `benchmarks/out/results.json`.

python -m benchmarks.compare
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import measure, overheads, rows, start
from benchmarks.workload import WORKLOADS, Workload

PARTS = (*measure.TASKS, "overheads", "start")


def main() -> None:
    """Measure the chosen parts, keep the others from the last time, and show the tables."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="*", choices=PARTS, help="measure only these, and keep the other figures")
    parser.add_argument("--toy", action="store_true", help="tiny networks and no code generation: a rehearsal")
    parser.add_argument("--float32", action="store_true", help="no contender uses bfloat16, though the CPU may have it")
    parser.add_argument("--whole", type=Path, help="a folder with finished runs of the paper configs, for our totals")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    arguments = parser.parse_args()
    output = arguments.out / "results.json"
    output.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as caches:
        # Empty caches, so that compile times are a first run's. The contenders share one GPU.
        os.environ["CIL_CACHE"] = f"{caches}/cil"
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{caches}/inductor")
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        device, bfloat16 = measure.in_own_process(_hardware)
        size = "toy" if arguments.toy else "cpu" if device == "cpu" else "gpu"
        workload = replace(WORKLOADS[size], precision="float32" if arguments.float32 else "auto")
        results: dict[str, Any] = {"device": device, "workload": size, "measured": {}}
        results["environment"] = {name: version(name) for name in ("jax", "torch")}
        results["environment"] |= {"python": platform.python_version(), "cores": os.cpu_count()}
        results["environment"] |= {"cpu_bfloat16": bfloat16, "precision": workload.precision}
        earlier = json.loads(output.read_text()) if arguments.only is not None and output.exists() else {}
        if all(earlier.get(key) == results[key] for key in ("device", "workload", "environment")):
            results = earlier
        whole = _whole(arguments.whole)
        results["uahr_epochs"] = _epochs(arguments.whole / "uahr") if "uahr_total" in whole else []
        for part in (*(PARTS if arguments.only is None else arguments.only), None):
            results["rows"] = rows.rows(results["measured"], whole, results["uahr_epochs"])
            output.write_text(json.dumps(results, indent=1) + "\n")
            if part:
                print(f"Timing {part}", file=sys.stderr)
                _measure(part, workload, results)

    for headings, *lines in rows.tables(results).values():
        table = Table(*headings, box=box.SIMPLE_HEAD)
        for line in lines:
            table.add_row(*line)
        Console(width=130, markup=False).print(table)
    print(f"On {device}, {size} workload. * is scaled from a sample. Written to {output}")


def _measure(part: str, workload: Workload, results: dict[str, Any]) -> None:
    if part == "start":
        results["predict_s"] = start.predict_seconds()
    elif part == "overheads":
        results["host_share"] = measure.in_own_process(overheads.host_shares, workload)
        toy = ["--config.model.backbone=resnet8", "--config.augment.size=16"]
        results["second_start_s"] = overheads.second_starts(toy if workload.toy else [])
    else:
        results["measured"] |= measure.measure(part, workload)


def _hardware() -> tuple[str, bool]:
    import jax

    from cil_jax.devices import cpu

    return jax.devices()[0].device_kind, cpu.has_bfloat16()


def _whole(folder: Path | None) -> dict[str, float]:
    """The seconds of the paper configs' runs that finished and reused nothing."""
    seconds = {}
    for setting, stages in (("cecplus", 9), ("uahr", 22)):
        if folder and (path := folder / setting / "results.json").exists():
            run = json.loads(path.read_text())
            if len(run["stages"]) == stages and not run["reused"]:
                seconds[f"{setting}_total"] = run["seconds"]
    return seconds


def _epochs(workdir: Path) -> list[int]:
    """How many each phase of a run trained for."""
    entries = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return list(Counter(entry["stage"] for entry in entries if entry["job"] == "train").values())


if __name__ == "__main__":
    main()
