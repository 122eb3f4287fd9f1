"""Rewrite the tables of figures in the README and the docs from the files in `docs/results/`.

    python -m docs.tables

A table stands between `<!-- table NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import rows as benchmark
from cil_jax.core.layout import percent
from cil_jax.core.sweep import load_sweep
from cil_jax.report.statistics import estimate
from classic_jax import published as pycil

DOCS = Path(__file__).parent
PAGES = (
    DOCS.parent / "README.md",
    *(
        DOCS / f"{name}.md"
        for name in ("results", "recipes", "performance", "models", "scaling", "baselines", "reproduction", "classic")
    ),
)

FEW_SHOT = {"accuracy": "Last session", "base": "Base", "new": "New", "harmonic": "Harmonic"}
IIRC = {"pw_js": "Last pw-JS", "average": "Average pw-JS", "parent_accuracy": "Parents right (%)"}
CLASSIC = {"first": "Task 0", "accuracy": "Last task", "average": "Average incremental", "forgetting": "Forgetting"}


def runs(prefix: str) -> dict[str, dict[str, Any]]:
    """The stored results whose file names start so, by the argument of `cil run` that made each."""
    stored = (json.loads(path.read_text()) for path in sorted(DOCS.glob(f"results/{prefix}*.json")))
    return {f"`{run['config']}:{run['method']}`": run for run in stored}


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns after the first are numbers."""
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def by_stage(prefix: str, score: str, stages: Sequence[int]) -> str:
    """One score at the chosen stages."""
    rows = []
    for name, run in runs(prefix).items():
        scores = {record["stage"]: percent(record[score]) for record in run["stages"]}
        rows.append([name, *(scores.get(stage, "not measured") for stage in stages)])
    return markdown(["Run", *map(str, stages)], rows)


def few_shot_headlines() -> str:
    """The first and last session."""
    rows = []
    for name, run in runs("cecplus").items():
        first, *_, last = run["stages"]
        scores = (first["accuracy"], last["accuracy"], last["base"], last["new"], last["harmonic"])
        rows.append([name, *map(percent, (*scores, run["summary"]["average_accuracy"]))])
    return markdown(["Run", "Session 0", "Last session", "Base", "New", "Harmonic", "Average"], rows)


def sweep(name: str, columns: Mapping[str, str], rows: slice = slice(None), baseline: str | None = None) -> str:
    """Means with their 95% intervals, and the first column's paired difference from the `baseline` row."""
    stored, headline = json.loads((DOCS / "results" / f"sweep-{name}.json").read_text())["rows"], next(iter(columns))
    lines = []
    for row, runs in list(stored.items())[rows]:
        lines.append([row, *(str(estimate(run[key] for run in runs)) for key in columns)])
        if baseline:
            pairs = zip(runs, stored[baseline], strict=True)
            lines[-1].append(
                "-" if row == baseline else str(estimate((a[headline] - b[headline] for a, b in pairs), True))
            )
    return markdown(["Row", *columns.values(), *(["Difference"] if baseline else [])], lines)


def _recipe(name: str) -> list[dict[str, Any]]:
    """An IIRC recipe's runs, in class orders 0, 1 and 2."""
    return [_stored(f"recipes/uahr-cifar100_{name}-{order}") for order in range(3)]


def iirc_recipes() -> dict[str, str]:
    """Each run's phases, and each recipe's headline."""
    by_order, headlines = [], []
    for name in ("fast", "best"):
        config, orders = f"`uahr/cifar100_{name}`", _recipe(name)
        for order, run in enumerate(orders):
            scores = [
                *(run["stages"][phase]["pw_js"] for phase in (0, 5, 10, 15, 21)),
                run["summary"]["parent_accuracy"],
            ]
            by_order.append([config, str(order), *map(percent, scores)])
        last = [run["summary"]["last_pw_js"] for run in orders]
        headlines.append([config, percent(last[0]), percent(sum(last) / 3), f"{orders[0]['seconds'] / 60:.1f}"])
    headlines.append(["UAHR, as published", "19.05", "-", "-"])
    unshared = ([name, *map(percent, scores.values())] for name, scores in _stored("benchmark-unshared").items())
    return {
        "recipe-orders": markdown(["Config", "Order", "0", "5", "10", "15", "21", "Parents right (%)"], by_order),
        "recipe-iirc": markdown(["Recipe", "Last pw-JS, order 0", "Mean of three orders", "Minutes"], headlines),
        "unshared": markdown(["Later phases learn from", "Last pw-JS", "Parents right (%)"], unshared),
    }


def sweep_if_stored(name: str, columns: Mapping[str, str]) -> str:
    """`sweep`, once `python -m docs.keep` has stored it."""
    return sweep(name, columns) if (DOCS / "results" / f"sweep-{name}.json").exists() else "Not measured.\n"


def beside_pycil() -> str:
    """The first two tasks of `classic/cifar100:icarl`, and PyCIL's."""
    rows = [[name, *map(percent, curve[:2])] for name, curve in pycil.ACCURACY["cifar100", 10, 10, 1993].items()]
    stored = runs("classic-cifar100-icarl")
    ours = [[name, *(percent(record["accuracy"]) for record in run["stages"][:2])] for name, run in stored.items()]
    return markdown(["Run", "0", "1"], rows + (ours or [["`classic/cifar100:icarl`", *["not measured"] * 2]]))


def readouts() -> str:
    """What `benchmarks/readouts.py` measured."""
    methods = ("icarl_cnn", "uahr")
    stored = [json.loads((DOCS / "results" / f"readouts-{method}.json").read_text()) for method in methods]
    keys = ("pw_js", "parent_accuracy")
    rows = ([row, *(percent((one[row] or {}).get(key)) for one in stored for key in keys)] for row in stored[0])
    return markdown(["Prediction", *(f"`{name}`, {what}" for name in methods for what in ("pw-JS", "parents"))], rows)


def _baselines(setting: str) -> dict[str, dict[str, Any]]:
    """Every stored run of the setting's small config, by the end of its file's name: `METHOD[,KEY=VALUE]`."""
    start = f"{setting}-cifar100_small-"
    paths = sorted(DOCS.glob(f"results/**/{start}*.json"))
    return {path.stem.removeprefix(start): json.loads(path.read_text()) for path in paths}


def _named(name: str) -> str:
    return ", ".join(f"`{part}`" for part in name.split(","))


def few_shot_baselines() -> str:
    """Each method's sessions, with the best last."""
    rows, sessions, parts = [], (0, 1, 2, 4, 6, 8), ("base", "new", "harmonic")
    for method, run in sorted(_baselines("cecplus").items(), key=lambda item: item[1]["summary"]["last_accuracy"]):
        scores = [*(run["stages"][at]["accuracy"] for at in sessions), *(run["stages"][-1][key] for key in parts)]
        rows.append([_named(method), *map(percent, scores)])
    return markdown(["Method", *map(str, sessions), *(f"{part.title()} at 8" for part in parts)], rows)


def iirc_baselines() -> str:
    """Each method's first four phases, and the last one's score on its oldest and newest classes."""
    rows = []
    for method, run in sorted(_baselines("uahr").items(), key=lambda item: item[1]["stages"][3]["pw_js"]):
        oldest, *_, newest = run["stages"][3]["pw_js_by_phase"]
        scores = [*(record["pw_js"] for record in run["stages"][:4]), oldest, newest]
        rows.append([_named(method), *map(percent, scores)])
    return markdown(["Method", *"0123", "Oldest at 3", "Newest at 3"], rows)


def reproduction(setting: str, score: str, stage: int, headings: Sequence[str]) -> str:
    """The rows of a setting's sweep of baselines."""
    rows, stored, shipped = [], _baselines(setting), load_sweep(f"{setting}/baselines")
    for name, values in shipped.variants.items():
        published = f"{shipped.published[name]:g}" if name in shipped.published else "-"
        variant = ",".join(value if key == "method" else f"{key}={value}" for key, value in values.items())
        variant = min((one for one in stored if f"{one},".startswith(f"{variant},")), key=len, default=variant)
        run = stored.get(variant)
        ours = run and [percent(run["stages"][stage][score]), _named(f"{run['config']}:{variant}")]
        rows.append([name, published, *(ours or ["not measured", "-"]), "not measured at paper scale"])
    return markdown(["Method", *headings, "Measured with", "The paper's config"], rows)


def steps(file: str) -> str:
    """What `benchmarks/steps.py` measured."""
    stored = _stored(file)["rows"]
    rows = (
        [f"`{name.replace('demo', '*')}`", f"{step:.0f}", f"{passes:.0f}", f"{step / passes:.2f}"]
        for name, times in stored.items()
        for step, passes in [times.values()]
    )
    return markdown(["Method", "Step (ms)", "Its passes (ms)", "Ratio"], rows)


def agreement() -> str:
    """What `benchmarks/agreement.py` measured."""
    stored = json.loads((DOCS / "results" / "benchmark-agreement.json").read_text())
    rows = (
        [
            f"`{name}`, {key.replace('pw_js', 'pw-JS').replace('_', ' ')}",
            *(percent(summary[key]) for summary in setups.values()),
        ]
        for name, setups in stored.items()
        for key in setups["1 device"]
        if key.startswith(("last", "average"))
    )
    return markdown(["Score", *next(iter(stored.values()))], rows)


def folder_benchmark() -> str:
    """The hierarchical methods' summaries."""
    keys = ("last_pw_js", "average_pw_js", "parent_accuracy")
    rows = ([name, *(percent(run["summary"][key]) for key in keys)] for name, run in runs("uahr-folders").items())
    return markdown(["Run", "Last pw-JS", "Average pw-JS", "Parents right (%)"], rows)


def model_tables() -> dict[str, str]:
    """What `benchmarks/model_quality.py` and `benchmarks/model_scale.py` measured."""
    quality, scale = _stored("benchmark-model-quality"), _stored("benchmark-model-scale")
    sets = {"groceries": "Groceries", "cifar100": "CIFAR-100", "digits": "Digits"}

    def means(draws: Mapping[str, Sequence[float]], **digits: int) -> list[str]:
        return [f"{mean(draws[key]):.{places}f}" if key in draws else "" for key, places in digits.items()]

    accuracy = []
    for name, draws in quality["accuracy"].items():
        data, shots = name.split("/")
        accuracy.append(
            [f"{sets[data]}, {shots}", *means(draws, ours=1, prototypes=1, regression=1, calibration_error=3)]
        )
    halves = {name: f"{title}, a random half" for name, title in sets.items()}
    halves["groceries/first"] = "Groceries, the first half by name"
    unknown = [
        [halves[name], *means(draws, auroc=3, known_flagged=1, new_flagged=1)]
        for name, draws in quality["unknown"].items()
    ]
    sizes = {"many": "100, 20 and 10", "few": "30, 10 and 5"}
    parents = [[sizes[name], *means(draws, ours=1, from_means=1)] for name, draws in quality["parents"].items()]
    commands = [
        [name[0].upper() + name[1:], f"{one['cpu_seconds']:.1f}", f"{one['seconds']:.1f}", f"{one['peak_gb']:.2f}"]
        for name, one in scale.items()
    ]
    rivals = ["Plain prototypes", "Logistic regression"]
    return {
        "model-accuracy": markdown(["Images a class", "Accuracy (%)", *rivals, "Calibration error"], accuracy),
        "model-unknown": markdown(["Known classes", "AUROC", "Known flagged (%)", "Unknown flagged (%)"], unknown),
        "model-parents": markdown(
            ["Most images of a class, by level", "Parents right", "From class means alone"], parents
        ),
        "model-scale": markdown(["Command", "CPU seconds", "Wall seconds", "Peak GB"], commands),
    }


def _stored(name: str) -> dict[str, Any]:
    return json.loads((DOCS / "results" / f"{name}.json").read_text())


def speed_targets() -> str:
    """The benchmark's ratios beside what they should be."""
    results = _stored("benchmark-cpu")
    auto, float32 = ({row["name"]: row for row in one["rows"]} for one in (results, _stored("benchmark-float32")))
    steps = [name for name in auto if name.startswith("pretrain") or name.endswith("_step")]
    passes = [*steps, *(name for name in auto if name.endswith(("features", "evaluation")))]

    def span(ratios: Iterable[float]) -> str:
        ordered = sorted(ratios)
        return " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (ordered[0], ordered[-1])))

    def speeds(rows: Mapping[str, Any], names: Iterable[str]) -> str:
        return span(benchmark.against_best_peer(rows[name]) or 0 for name in names if name in rows)

    learning, predicting = benchmark.tables(results)["frozen"][1:3]
    start = results["predict_s"]
    memory = span(auto[name]["ours_peak_gb"] / auto[name]["tuned_peak_gb"] for name in steps)
    rows = [
        ["Speed of training steps, encoding and evaluation, against the best peer", "0.8", speeds(auto, passes)],
        ["The same with float32 and AVX2 on both sides", "0.9", speeds(float32, passes)],
        ["Speed of herding", "1", speeds(auto, ["herding"])],
        ["Speed of DINOv2-small in `learn` and `predict`", "1.3", span(float(x[2]) for x in (learning, predicting))],
        ["The same, if ONNX Runtime may use int8", "1.3", span(float(x[3]) for x in (learning, predicting))],
        [
            "Time of `cil predict` on one photo, against commit `7d62796`",
            "0.5",
            span([start["ours"] / start["release"]]),
        ],
        ["Peak memory of a step, against the tuned peer", "1.5", memory],
    ]
    first_step = _stored("benchmark-h100")["configs"]["uahr/cifar100"][0]
    rows.append(["Kernels in `uahr/cifar100`'s first step on an H100", "650", str(first_step["kernels"])])
    return markdown(["Figure", "Target", "Measured"], rows)


def compiled() -> str:
    """What `benchmarks/compiled.py` counted, for each config's job of most FLOPs in a step that trains."""
    rows = []
    for name, jobs in _stored("benchmark-h100")["configs"].items():
        if training := [job for job in jobs if job["job"] in ("pretrain", "train")]:
            job = max(training, key=lambda job: job["flops"])
            sizes = (job["flops"] / 1e9, job["bytes_per_device"] / 1e9)
            rows.append([f"`{name}`", str(job["batch"]), str(job["kernels"]), *(f"{size:,.2f}" for size in sizes)])
    return markdown(["Config", "Batch", "Kernels", "GFLOP", "GB"], rows)


def rounding() -> dict[str, str]:
    """What `benchmarks/precision.py` measured, and short runs of `tree` in each precision."""
    frozen = [
        [
            f"{name}, {one['float32']['test_images']:,} test images",
            percent(one["float32"]["accuracy"]),
            *(f"{one[kind]['difference']:+.2f} ± {one[kind]['interval']:.2f}" for kind in ("bfloat16", "int8")),
        ]
        for name, one in _stored("benchmark-precision").items()
    ]
    paths = sorted(DOCS.glob("results/precision/*.json"))
    trained = [
        [
            path.stem.replace("-", ", seed "),
            *(percent(stage["pw_js"]) for stage in json.loads(path.read_text())["stages"]),
        ]
        for path in paths
    ]
    return {
        "rounding-frozen": markdown(["Data", "float32", "bfloat16", "int8"], frozen),
        "rounding-tree": markdown(["Run", *"012345"], trained),
    }


def rewritten(page: Path) -> str:
    """The page's text with fresh tables."""
    tables = {
        "few-shot": few_shot_headlines(),
        "sessions": by_stage("cecplus", "accuracy", range(9)),
        "phases": by_stage("uahr-cifar100", "pw_js", (0, 5, 10, 15, 21)),
        "ablation": sweep("ten_draws", FEW_SHOT, slice(8), "Prototypes"),
        "top-k": sweep("ten_draws", FEW_SHOT, slice(8, None), "K = 20"),
        "recipe-encoder": sweep("recipe_encoder", FEW_SHOT, baseline="ResNet-20, SGD"),
        "recipe-classifier": sweep("recipe_classifier", FEW_SHOT, baseline="The recipe"),
        "robustness": sweep("robustness", IIRC),
        "readouts": readouts(),
        **iirc_recipes(),
        "recipe-few-shot": sweep("cifar100_small_best", {"first": "Session 0"} | FEW_SHOT),
        "baselines-few-shot": few_shot_baselines(),
        "baselines-iirc": iirc_baselines(),
        "reproduction-few-shot": reproduction("cecplus", "accuracy", 8, ["Published", "Ours"]),
        "reproduction-iirc": reproduction("uahr", "pw_js", 3, ["Published, phase 21", "Ours, phase 3"]),
        "training-free": sweep_if_stored("training_free", {"first": "Session 0"} | FEW_SHOT),
        "classic-icarl": beside_pycil(),
        "classic-frozen": sweep_if_stored("frozen", CLASSIC),
        "steps": steps("benchmark-steps"),
        "steps-one-core": steps("benchmark-steps-one-core"),
        "agreement": agreement(),
        "folders": folder_benchmark(),
        "targets": speed_targets(),
        "compiled": compiled(),
        **rounding(),
        **model_tables(),
    }
    for name, (headings, *lines) in benchmark.tables(
        json.loads((DOCS / "results" / "benchmark-cpu.json").read_text())
    ).items():
        tables[f"bench-{name}"] = markdown(headings, lines)
    block = re.compile(r"(<!-- table (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
    return block.sub(lambda match: match[1] + tables[match[2]], page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(rewritten(path), encoding="utf-8")
