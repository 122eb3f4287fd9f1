"""`cil demo`: each paper's method, its baseline and our recipe, on generated glyphs."""

from pathlib import Path

from cil_jax.core.catalogue import load_setting
from cil_jax.core.config import load_config
from cil_jax.engine.ledger import say
from cil_jax.engine.runner import Rerun
from cil_jax.experiments.run import run_experiment
from cil_jax.report import overview

RUNS = {
    "New classes from five images": {
        "Baseline: prototypes": "cecplus/demo:prototypes",
        "Paper: CEC+": "cecplus/demo",
        "Our recipe": "cecplus/demo_best",
    },
    "Labels that grow finer": {
        "Baseline: iCaRL-CNN": "uahr/demo:icarl_cnn",
        "Paper: UAHR": "uahr/demo",
        "Our recipe": "uahr/demo_best",
    },
}


def run_demo(folder: Path, overrides: dict[str, str], rerun: Rerun) -> None:
    """Run all six in one folder, where they share their first training, and show them as one table and one page."""
    tasks = []
    for title, names in RUNS.items():
        results = {}
        for row, name in names.items():
            config = load_config(name, overrides)
            say(f"{title}. {row} ({name})")
            workdir = folder / f"{config.name}-{config.method}".replace("/", "-")
            results[row] = run_experiment(config, workdir, rerun, quiet=True)
        tasks.append(overview.Task(title, load_setting(config.setting).presentation(config), results))
    overview.show(tasks, folder / "report.html")
