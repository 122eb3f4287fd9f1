"""Which rows repeat an experiment that a paper has a figure for."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from cil_jax.core.catalogue import shipped_sweeps
from cil_jax.core.config import load_config
from cil_jax.core.layout import Layout
from cil_jax.core.sweep import load_sweep, members
from cil_jax.engine.workdir import identity
from cil_jax.report.collecting import Row
from cil_jax.report.stored_run import Run


def matching(rows: Sequence[Row], layouts: Sequence[Layout]) -> dict[str, float]:
    """The published last score of each finished row whose runs all have a paper's config, but for the seed."""
    known = [(load_config(name), score) for name, score in layouts[0].recipes.items()]
    for sweep in filter(lambda sweep: sweep.published, map(load_sweep, shipped_sweeps())):
        known += [(one.config, sweep.published[one.row]) for one in members(sweep, {}) if one.row in sweep.published]
    recipes = [(_recipe(config), score) for config, score in known]
    return {
        row.name: score
        for row, layout in zip(rows, layouts, strict=True)
        if any(row.stage == max(curve) for curve in layout.published.values())
        for recipe, score in recipes
        if all(_follows(run, recipe) for run in row.runs.values())
    }


def _follows(run: Run, recipe: dict[str, Any]) -> bool:
    own = _recipe(run.config)
    return all(own.get(key) == recipe.get(key) for key in (own.keys() | recipe.keys()).difference(run.unread))


def _recipe(config: ConfigDict) -> dict[str, Any]:
    weights = (config.model.pretrained or "").partition("@")[0]
    return identity(config) | {"seed": None, "weights": weights, "hierarchy": config.data.get("hierarchy")}
