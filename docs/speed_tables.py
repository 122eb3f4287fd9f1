"""The tables of times, from what `benchmarks/` stored."""

from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks import rows as benchmark
from docs.stored import markdown, stored

_STEPS = ("pretrain_32", "pretrain_224", "_step")


def _span(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (ordered[0], ordered[-1])))


def _speed(rows: Iterable[Mapping[str, Any]], *endings: str) -> str:
    return _span(benchmark.against_best_peer(row) or 0 for row in rows if row["name"].endswith(endings))


def _steps(results: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [row for row in results["rows"] if row["name"].endswith(_STEPS)]


def targets() -> str:
    """The benchmark's figures beside what they should be."""
    results, passes = stored("benchmark-cpu"), (*_STEPS, "features", "evaluation")
    _, learning, predicting, *_ = benchmark.tables(results)["frozen"]
    unquantised, quantised = (_span(float(row[column]) for row in (learning, predicting)) for column in (2, 3))
    start = _span([results["predict_s"]["ours"] / results["predict_s"]["release"]])
    memory = _span(row["ours_peak_gb"] / row["tuned_peak_gb"] for row in _steps(results))
    kernels = stored("benchmark-h100")["configs"]["uahr/cifar100"][0]["kernels"]
    rows = [
        ["Speed of steps, encoding and evaluation, against the best peer", "0.8", _speed(results["rows"], *passes)],
        ["The same with float32 and AVX2 on both sides", "0.9", _speed(stored("benchmark-float32")["rows"], *passes)],
        ["Speed of herding", "1", _speed(results["rows"], "herding")],
        ["Speed of `learn` and `predict`", "1.3", unquantised],
        ["The same, if ONNX Runtime may use int8", "1.3", quantised],
        ["Time of `cil predict` on one photo, against 0.1.0", "at most 0.5", start],
        ["Peak memory of a step, against the tuned peer", "at most 1.5", memory],
        ["Kernels in `uahr/cifar100`'s first step, compiled for an H100", "at most 650", str(kernels)],
    ]
    return markdown(["Figure", "Target", "Measured"], rows)


def other_figures() -> str:
    """What the other tables leave out."""
    results = stored("benchmark-cpu")
    methods = stored("benchmark-steps")["rows"] | stored("benchmark-steps-one-core")["rows"]
    figures = {
        "Seconds to compile a step": [row["ours_compile_s"] for row in _steps(results)],
        "The same for the tuned peer": [row["tuned_compile_s"] for row in _steps(results)],
        "Per cent of a job spent on the host": [100 * share for share in results["host_share"].values()],
        "Seconds to a run's first step, with programs cached": results["second_start_s"].values(),
        "Each baseline's step, against its passes through the encoder (`benchmarks.steps`, Zen 3)": [
            step / passes for step, passes in map(dict.values, methods.values())
        ],
    }
    return markdown(["Figure", "Measured"], ([name, _span(values)] for name, values in figures.items()))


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
    return found | {"targets": targets(), "bench-other": other_figures(), "rounding": rounding()}
