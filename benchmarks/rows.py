"""From the timed calls to the table's rows. A stage or an experiment is a count of calls, plus their compilation."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cil_jax
from benchmarks.measure import CONTENDERS
from benchmarks.workload import VARIANTS

Measured = dict[str, dict[str, dict[str, float]]]

# For the sizes of IIRC-CIFAR's phases, in class order 0.
_PHASES = Path(__file__).parents[1] / "docs" / "results" / "uahr-cifar100_fast-0.json"
_SINGLE = {
    "pretrain_32": ("pretrain_32", 1),
    "pretrain_224": ("pretrain_224", 1),
    "features": ("features", 1000),
    "pirl_episode": ("cached_episode", 1),
    "sweep_episode": ("swept_episode", 1),
    "uahr_first_step": ("uahr_first_step", 1),
    "uahr_step": ("uahr_step", 1),
    "uahr_features": ("uahr_features", 1000),
    "herding": ("herding", 1),
}
_PEERS = ("usual", "tuned", "cached")
_FROZEN = {
    ("learn", "ours"): "`cil_jax.learn`",
    ("predict", "ours"): "`cil_jax.predict`",
    ("predict_int8", "ours"): "`cil_jax.predict`, int8",
    ("predict", "usual"): "PyTorch, eager",
    ("predict", "tuned"): "PyTorch, compiled",
    ("predict", "onnx"): "ONNX Runtime",
    ("predict", "onnx_int8"): "ONNX Runtime, int8",
}


def counts(contender: str, epochs_run: Sequence[int] = ()) -> dict[str, Counter[str]]:
    """How many units of each timed call make up each long row. `cached` is the tuned peer with our feature caching.

    Args:
        epochs_run: By each phase of a real run of UAHR, which may end one early. Without them, none ends early.
    """
    few_shot, iirc = (cil_jax.load_config(f"{setting}/cifar100") for setting in ("cecplus", "uahr"))
    base, episodes, tests = 30_000, few_shot.pirl.episodes, sum(range(6000, 10_001, 500))
    pirl = Counter(episode=episodes)
    if contender in ("ours", "cached"):
        pirl = Counter(views=4 * few_shot.pirl.views * base, cached_episode=episodes)
    # With our cache the views are encoded once for all variants, and our variants take each step together.
    sweep = Counter({call: count * (1 if call == "views" else VARIANTS) for call, count in pirl.items()})
    if contender == "ours":
        sweep = Counter(views=pirl["views"], swept_episode=episodes)
    # Ours scores all the test images in every session. Only the usual peer encodes them again each time.
    sessions = Counter(
        features=tests if contender == "usual" else 10_000, scores=90_000 if contender == "ours" else tests
    )
    pretraining = few_shot.train.epochs * math.ceil(base / few_shot.train.batch_size)

    phases, training, old = json.loads(_PHASES.read_text())["stages"], Counter(), 0
    for phase in phases:
        epochs = epochs_run[phase["stage"]] if epochs_run else iirc.train.epochs * (1 if old else 2)
        size = phase["train_size"]
        steps = epochs * math.ceil((size + iirc.memory.per_class * old) / iirc.train.batch_size)
        # In-task validation is an eighth of the training set.
        training += {"uahr_step" if old else "uahr_first_step": steps, "uahr_features": epochs * size // 8 + size}
        old = phase["classes"]
    evaluation = Counter(uahr_features=sum(phase["test_size"] for phase in phases))
    return {
        "pirl": pirl,
        "pirl_sweep": sweep,
        "cecplus_evaluation": sessions,
        "uahr_evaluation": evaluation,
        "cecplus_total": Counter(pretrain_224=pretraining, features=base + 200) + pirl + sessions,
        "uahr_total": training + evaluation + Counter(herding=len(phases)),
    }


def rows(measured: Measured, whole: dict[str, float], epochs_run: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Every row whose calls were timed. `whole` has our seconds for the rows that were run from end to end."""
    made = []
    for name, (call, units) in _SINGLE.items():
        found = measured.get(call, {})
        row = {"name": name, "scaled": []} | {f"{who}_s": None for who in CONTENDERS}
        for who, figures in found.items():
            row[f"{who}_s"] = units * figures["seconds"]
            row |= {f"{who}_{key}": figures[key] for key in ("compile_s", "peak_gb")}
        made += [row] * bool(found)
    for name in counts("ours"):
        columns = [*CONTENDERS, *(["cached"] if name in ("pirl", "pirl_sweep", "cecplus_total") else [])]
        calls = {who: counts(who, epochs_run)[name] for who in columns}
        seconds = {who: _total(measured, calls[who], "tuned" if who == "cached" else who) for who in columns}
        if None not in seconds.values():
            seconds["ours"] = whole.get(name, seconds["ours"])
            scaled = [who for who in columns if who != "ours" or name not in whole]
            made.append({"name": name, "scaled": scaled} | {f"{who}_s": value for who, value in seconds.items()})
    return made


def _total(measured: Measured, calls: Counter[str], who: str) -> float | None:
    if not calls.keys() <= measured.keys():
        return None
    return sum(
        count * measured[call][who]["seconds"] + measured[call][who]["compile_s"] for call, count in calls.items()
    )


def tables(results: dict[str, Any]) -> dict[str, list[list[str]]]:
    """The figures as text, each table with its headings first. A star marks what was scaled from a sample."""
    times = [["Row", "Ours", "Usual", "Tuned", "Tuned, cached", "Best peer / ours"]]
    costs = [["Row", *(f"{who.title()}, {what}" for what in ("compile s", "peak GB") for who in CONTENDERS)]]
    for row in results["rows"]:
        cells = [_duration(row.get(f"{who}_s")) + " *" * (who in row["scaled"]) for who in (*CONTENDERS, "cached")]
        ratio = against_best_peer(row)
        times.append([row["name"], *cells, f"{ratio:.2f}" if ratio else "-"])
        if "usual_peak_gb" in row:
            figures = (row[f"{who}_{key}"] for key in ("compile_s", "peak_gb") for who in CONTENDERS)
            costs.append([row["name"], *(f"{figure:.1f}" for figure in figures)])
    overheads = [["Overhead", "Ours"]]
    overheads += [[f"Host time, {name}", f"{share:.1%}"] for name, share in results.get("host_share", {}).items()]
    overheads += [[f"Second start, {name}", _duration(s)] for name, s in results.get("second_start_s", {}).items()]
    for who, seconds in results.get("predict_s", {}).items():
        overheads.append([f"`cil predict` of one photo{', in the release' * (who != 'ours')}", _duration(seconds)])
    return {"times": times, "costs": costs, "overheads": overheads, "frozen": _frozen(results["measured"])}


def against_best_peer(row: dict[str, Any]) -> float | None:
    """How many times as fast we are as the fastest peer, the one that caches included."""
    peers = [seconds for who in _PEERS if (seconds := row.get(f"{who}_s"))]
    return min(peers) / row["ours_s"] if peers else None


def _frozen(measured: Measured) -> list[list[str]]:
    lines = [["DINOv2-small", "Images a second", "Against the best peer without int8", "Against any peer"]]
    if "predict" in measured:
        unquantised = min(measured["predict"][who]["seconds"] for who in ("usual", "tuned", "onnx"))
        best = min(unquantised, measured["predict"]["onnx_int8"]["seconds"])
        for (call, who), name in _FROZEN.items():
            seconds = measured[call][who]["seconds"]
            lines.append([name, f"{1 / seconds:.1f}", f"{unquantised / seconds:.2f}", f"{best / seconds:.2f}"])
    return lines


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = next(pair for pair in ((3600, "h"), (60, "min"), (1, "s"), (0, "ms")) if seconds >= pair[0])
    return f"{float(f'{seconds / (scale or 1e-3):.3g}'):,g} {unit}"
