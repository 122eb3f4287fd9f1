"""An experiment as a fold over stages."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cil_jax.catalogue import load_method, load_setting
from cil_jax.config import require_range
from cil_jax.interfaces import Benchmark, Method, Record
from cil_jax.report import page, terminal
from cil_jax.runs.driver import Driver
from cil_jax.runs.environment import environment
from cil_jax.runs.log import MetricsLog
from cil_jax.runs.scoring import Scoring
from cil_jax.runs.workdir import check_config, claim, refuse_learned, stages, write_json, write_text
from cil_jax.training import mesh

RESULTS_FORMAT = 1


def run_experiment(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Check everything, then train and evaluate the stages that `workdir` lacks. See `cil_jax.run`."""
    started = time.monotonic()
    mesh.prepare()
    require_range(config, "seed", "checkpoint_seconds")
    require_range(config, "stages", low=1)
    setting, method_class = load_setting(config.setting), load_method(config.setting, config.method)
    refuse_learned(workdir)
    check_config(workdir, config)
    benchmark: Benchmark = setting(config)
    method: Method = method_class(config, benchmark.spec)

    with claim(workdir, config, method.encoder, benchmark), closing(MetricsLog(workdir)) as log:
        driver = Driver(workdir, config, log, started)
        results = _fold(config, workdir, benchmark, method, driver, log)
        write_text(workdir / "report.html", page.render(results, benchmark.layout))
    terminal.show(results, benchmark.layout, workdir / "report.html")
    return results


def _fold(
    config: ConfigDict, workdir: Path, benchmark: Benchmark, method: Method, driver: Driver, log: MetricsLog
) -> dict[str, Any]:
    init_key, stages_key = jax.random.split(jax.random.key(config.seed))
    checkpoints = stages(workdir)
    scoring = Scoring(method, benchmark.images)
    records: list[Record] = []
    if checkpoints.numbers() and (saved := checkpoints.latest(jax.eval_shape(method.init, init_key))):
        state, results = saved.tree, saved.notes["results"]
        records = results["stages"]
        driver.recall(results)
        driver.stage_saved(saved.number)
        write_json(workdir / "results.json", results)
    else:
        state = mesh.replicate(method.init(init_key))

    measured_with = environment()
    for index in range(len(records), min(config.stages or benchmark.spec.stages, benchmark.spec.stages)):
        method_key, jobs_key = jax.random.split(jax.random.fold_in(stages_key, index))
        state = driver.drive(method.learn(state, benchmark.stage(index, state), method_key), index, jobs_key)
        records.append({"stage": index, **benchmark.evaluate(index, partial(scoring, state), state)})
        results = {
            "format": RESULTS_FORMAT,
            "config": config.name,
            "method": config.method,
            "seed": config.seed,
            "environment": measured_with,
            **driver.notes(),
            "summary": benchmark.summarise(records),
            "stages": records,
        }
        log.evaluation(index, records[-1])
        checkpoints.save(index, state, results=results)
        driver.stage_saved(index)
        write_json(workdir / "results.json", results)
        terminal.announce(records[-1], benchmark.layout)
    return results
