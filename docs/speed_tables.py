"""The tables of times, from what `benchmarks/` stored."""

from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks import rows as benchmark
from docs.stored import markdown, stored


def _span(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (ordered[0], ordered[-1])))


def _speeds(rows: Mapping[str, Any]) -> str:
    passes = (row for name, row in rows.items() if name.startswith("pretrain") or name.endswith(("_step", "features")))
    return _span(benchmark.against_best_peer(row) or 0 for row in passes)


def other_figures() -> str:
    """What the table of times leaves out."""
    results = stored("benchmark-cpu")
    auto, float32 = ({row["name"]: row for row in one["rows"]} for one in (results, stored("benchmark-float32")))
    steps = [row for name, row in auto.items() if name.startswith("pretrain") or name.endswith("_step")]
    methods = stored("benchmark-steps")["rows"] | stored("benchmark-steps-one-core")["rows"]
    figures = {
        "Speed of steps and encoding against the best peer, with float32 and AVX2 on both sides": _speeds(float32),
        "Peak memory of a step, against the tuned peer": _span(
            row["ours_peak_gb"] / row["tuned_peak_gb"] for row in steps
        ),
        "Seconds to compile a step": _span(row["ours_compile_s"] for row in steps),
        "The same for the tuned peer": _span(row["tuned_compile_s"] for row in steps),
        "Per cent of a job spent on the host": _span(100 * share for share in results["host_share"].values()),
        "Seconds to a run's first step, with programs cached": _span(results["second_start_s"].values()),
        "Seconds for `cil predict` of one 12-megapixel photo": _span([results["predict_s"]["ours"]]),
        "Each baseline's step, against its passes through the encoder (`benchmarks.steps`, Zen 3)": _span(
            step / passes for step, passes in map(dict.values, methods.values())
        ),
        "Kernels in `uahr/cifar100`'s first step, compiled for an H100 (`benchmarks.compiled`)": str(
            stored("benchmark-h100")["configs"]["uahr/cifar100"][0]["kernels"]
        ),
    }
    return markdown(["Figure", "Measured"], figures.items())


def rounding() -> str:
    """What `benchmarks/precision.py` measured."""
    rows = [
        [
            f"{name}, {one['float32']['test_images']:,} test images",
            f"{one['float32']['accuracy']:.2f}",
            *(f"{one[kind]['difference']:+.2f} ± {one[kind]['interval']:.2f}" for kind in ("bfloat16", "int8")),
        ]
        for name, one in stored("benchmark-precision").items()
    ]
    return markdown(["Data", "float32", "bfloat16", "int8"], rows)


def tables() -> dict[str, str]:
    """By name."""
    measured = benchmark.tables(stored("benchmark-cpu"))
    found = {f"bench-{name}": markdown(headings, lines) for name, (headings, *lines) in measured.items()}
    return found | {"bench-other": other_figures(), "rounding": rounding()}
