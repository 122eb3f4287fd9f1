"""One run, from its first check to its report."""

import time
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from cil_jax.core import storage
from cil_jax.core.config import set_in_vain
from cil_jax.core.errors import DivergedError
from cil_jax.core.layout import Layout
from cil_jax.core.types import Callback, Json
from cil_jax.devices import hosts, mesh
from cil_jax.engine.building import unread_notice
from cil_jax.engine.driver import drive_all
from cil_jax.engine.ledger import say
from cil_jax.engine.runner import Experiment, Rerun
from cil_jax.report import page, terminal


def run_experiment(
    config: ConfigDict, folder: Path, rerun: Rerun, callback: Callback | None = None, quiet: bool = False
) -> Json:
    """Check everything, then train and evaluate the stages that the workdir lacks. See `cil_jax.run`.

    Args:
        quiet: For a run that a joint report will show: print no scores, draw no plots, and save as a sweep does.
    """
    started = time.monotonic()
    mesh.prepare()
    hosts.connect_if_launched()
    experiment = Experiment(config, folder, rerun)
    experiment.start_afresh(folder)
    layout = experiment.benchmark.layout
    with experiment.opened(folder, started, callback=callback) as ledger:
        for notice in filter(
            None, [experiment.notice, *unread_notice(config.method, set_in_vain(config, experiment.read))]
        ):
            say(notice)
        announce = None if quiet else partial(terminal.announce, layout=layout)
        (results,) = drive_all([experiment.fold(ledger, announce)], [ledger])
        if isinstance(results, DivergedError):
            raise results
        write_page(folder, results, layout, figures=not quiet)
    if hosts.is_first() and not quiet:
        terminal.show(results, layout, folder / "report.html")
    return results


@hosts.on_first
def write_page(folder: Path, results: Json, layout: Layout, figures: bool = True) -> None:
    """A workdir's `report.html`."""
    storage.write_text(folder / "report.html", page.render(results, layout, figures))
