"""Rewrite the tables of figures in the README and the docs from the files in `docs/results/`.

    python -m docs.tables

A table stands between `<!-- table NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

from cil_jax.core.layout import percent
from cil_jax.core.sweep import load_sweep
from cil_jax.report.statistics import estimate
from docs import speed_tables
from docs.stored import markdown, runs, stored

DOCS = Path(__file__).parent
PAGES = (DOCS.parent / "README.md", DOCS / "results.md")

FEW_SHOT = {"accuracy": "Last session", "base": "Base", "new": "New", "harmonic": "Harmonic"}
IIRC = {"pw_js": "Last pw-JS", "average": "Average pw-JS", "parent_accuracy": "Parents right (%)"}
CLASSIC = {"accuracy": "Last task", "average": "Average incremental", "forgetting": "Forgetting"}


def sweep(name: str, columns: Mapping[str, str], baseline: str | None = None) -> str:
    """Means with their 95% intervals, and the first column's paired difference from the `baseline` row."""
    rows, headline, lines = stored(f"sweep-{name}")["rows"], next(iter(columns)), []
    for row, repeats in rows.items():
        lines.append([row, *(str(estimate(run[key] for run in repeats)) for key in columns)])
        if baseline:
            gains = (ours[headline] - theirs[headline] for ours, theirs in zip(repeats, rows[baseline], strict=True))
            lines[-1].append("-" if row == baseline else str(estimate(gains, signed=True)))
    return markdown(["Row", *columns.values(), *(["Difference"] if baseline else [])], lines)


def headlines() -> str:
    """Our scores beside the papers'."""
    rows = []
    for name in ("best", "fast"):
        orders = runs(f"uahr-cifar100_{name}-").values()
        score = mean(run["summary"]["last_pw_js"] for run in orders)
        minutes = max(run["seconds"] for run in orders) / 60
        published = load_sweep("uahr/baselines").published["UAHR"]
        rows.append([f"`uahr/cifar100_{name}`", "pw-JS", percent(score), percent(published), f"{minutes:.0f}"])
    draws = stored("sweep-cifar100_small_best")["rows"]["method=cecplus"]
    published = load_sweep("cecplus/baselines").published["CEC+"]
    score = mean(run["accuracy"] for run in draws)
    rows.append(["`cecplus/cifar100_small_best`", "Accuracy", percent(score), percent(published), "-"])
    return markdown(["Our recipe", "Score", "Ours", "The paper's", "Minutes on one core"], rows)


def iirc_recipes() -> str:
    """Each recipe's phases in each class order."""
    rows, phases = [], (0, 5, 10, 15, 21)
    for name in ("best", "fast"):
        for order, run in runs(f"uahr-cifar100_{name}-").items():
            scores = [*(run["stages"][phase]["pw_js"] for phase in phases), run["summary"]["parent_accuracy"]]
            rows.append([f"`uahr/cifar100_{name}`", order, *map(percent, scores)])
    return markdown(["Config", "Order", *map(str, phases), "Parents right (%)"], rows)


def few_shot(config: str, with_published: bool = False) -> str:
    """The first and the last session of each stored method, with the best last."""
    table = load_sweep("cecplus/baselines")
    published = {values["method"]: table.published.get(row) for row, values in table.variants.items()}
    rows = []
    for method, run in sorted(runs(f"cecplus-{config}-").items(), key=lambda item: item[1]["summary"]["last_accuracy"]):
        first, *_, last = run["stages"]
        scores = [first["accuracy"], *(last[key] for key in FEW_SHOT), *[published.get(method)] * with_published]
        rows.append([f"`{method}`", *map(percent, scores)])
    return markdown(["Method", "Session 0", *FEW_SHOT.values(), *["Published, last"] * with_published], rows)


def iirc_baselines() -> str:
    """Each method's first four phases, and the last one's score on its oldest and newest classes."""
    rows = []
    for method, run in sorted(runs("uahr-cifar100_small-").items(), key=lambda item: item[1]["stages"][3]["pw_js"]):
        oldest, *_, newest = run["stages"][3]["pw_js_by_phase"]
        scores = [*(record["pw_js"] for record in run["stages"][:4]), oldest, newest]
        rows.append([f"`{method}`", *map(percent, scores)])
    return markdown(["Method", *"0123", "Oldest at 3", "Newest at 3"], rows)


def unshared() -> str:
    """What `benchmarks/unshared.py` measured."""
    rows = ([name, *map(percent, scores.values())] for name, scores in stored("benchmark-unshared").items())
    return markdown(["Later phases learn from", "Last pw-JS", "Parents right (%)"], rows)


def model_tables() -> dict[str, str]:
    """What `benchmarks/model_quality.py` and `benchmarks/model_scale.py` measured."""
    quality, scale = stored("benchmark-model-quality"), stored("benchmark-model-scale")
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


def rewritten(page: Path) -> str:
    """The page's text with fresh tables."""
    tables = {
        "headlines": headlines(),
        "recipe-iirc": iirc_recipes(),
        "unshared": unshared(),
        "recipe-few-shot": sweep("cifar100_small_best", FEW_SHOT),
        "recipe-encoder": sweep("recipe_encoder", FEW_SHOT, baseline="ResNet-20, SGD"),
        "recipe-classifier": sweep("recipe_classifier", FEW_SHOT, baseline="The recipe"),
        "baselines-few-shot": few_shot("cifar100_small", with_published=True),
        "baselines-iirc": iirc_baselines(),
        "frozen-few-shot": few_shot("cifar100_dinov2"),
        "training-free": sweep("training_free", FEW_SHOT),
        "classic-frozen": sweep("frozen", CLASSIC),
        "robustness": sweep("robustness", IIRC),
        **model_tables(),
        **speed_tables.tables(),
    }
    block = re.compile(r"(<!-- table (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
    return block.sub(lambda match: match[1] + tables[match[2]], page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(rewritten(path), encoding="utf-8")
