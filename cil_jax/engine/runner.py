"""An experiment as a fold over stages."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from cil_jax.core import sharing, storage
from cil_jax.core.catalogue import load_method, load_setting
from cil_jax.core.config import require_range
from cil_jax.core.errors import DivergedError, InputError
from cil_jax.core.job import stage_keys, with_keys
from cil_jax.devices import hosts, mesh
from cil_jax.engine import locking, manifest, migrations, overwriting, workdir
from cil_jax.engine.driver import Fold, drive_all
from cil_jax.engine.environment import environment
from cil_jax.engine.interfaces import Method, Record
from cil_jax.engine.ledger import Ledger, Request, code_history, say
from cil_jax.engine.scoring import Scoring
from cil_jax.provenance import history, sources
from cil_jax.report import page, terminal

RESULTS_FORMAT = 1

_code_of = sharing.shared(sources.code_of)


class Rerun(NamedTuple):
    """What to do with a workdir that holds earlier work. See `cil_jax.run`."""

    overwrite: bool = False
    allow_code_change: bool = False


class Experiment:
    """A config with its benchmark and its method. Making one checks all three against the workdir, and writes nothing.

    Attributes:
        notice: What to tell the user, if the run goes on under other code than made its workdir.
    """

    def __init__(self, config: ConfigDict, folder: Path | None = None, rerun: Rerun | None = None) -> None:
        require_range(config, "seed", "checkpoint_seconds")
        require_range(config, "stages", low=1)
        load_setting(config.setting)
        method_class = load_method(config.setting, config.method)
        self.config, self._rerun = config, rerun or Rerun()
        self.notice: str | None = None
        self._manifest: manifest.Manifest = {}
        if folder:
            self._code = _code_of(config.setting, config.method)
            hosts.require_same("config", workdir.identity(config) | {"stages": config.stages, "reuse": config.reuse})
            hosts.require_same("version of the code", self._code.files)
            if self._rerun.overwrite:
                overwriting.check(folder)
            else:
                self._manifest, self.notice = self._check(folder)
        self.benchmark, difference = manifest.load_benchmark(config, self._manifest)
        as_begun = migrations.in_earlier_precision(config) if manifest.is_earlier_run(self._manifest) else config
        self.method: Method = method_class(as_begun, self.benchmark.spec)
        if folder:
            hosts.require_same("precision", str(self.method.encoder.network.dtype))
            hosts.require_same("data set", self.benchmark.fingerprint)
            manifest.check_weights(folder, self._manifest, self.method.encoder)
            _refuse_other_data(folder, difference)
        self.stages = min(config.stages or self.benchmark.spec.stages, self.benchmark.spec.stages)

    @hosts.on_first
    def _check(self, folder: Path) -> tuple[manifest.Manifest, str | None]:
        workdir.check_run(folder, self.config)
        notice = history.check(folder, code_history(folder), self._code, self._rerun.allow_code_change)
        return manifest.read(folder), notice

    @hosts.on_first
    def start_afresh(self, folder: Path) -> None:
        """Remove the earlier run, if that was asked for."""
        if self._rerun.overwrite and folder.exists():
            with locking.lock(folder):
                overwriting.clear(folder, self.config, self.method.encoder)

    @contextmanager
    def opened(self, folder: Path, started: float, neighbours: Sequence[Path] = ()) -> Iterator[Ledger]:
        """Claim the workdir, and give its ledger."""
        with ExitStack() as stack:

            @hosts.on_first
            def claim() -> None:
                stack.enter_context(locking.lock(folder))
                # Another command may have come and gone since the first check.
                if (stored := self._check(folder)[0]) != self._manifest:
                    _refuse_other_data(folder, manifest.difference(stored, self.benchmark, self.benchmark.fingerprint))
                    manifest.check_weights(folder, stored, self.method.encoder)
                workdir.record(folder, self.config, self.method.encoder, self.benchmark)

            claim()
            ledger = Ledger(folder, self.config, self._code, started, neighbours or [folder.parent])
            yield stack.enter_context(closing(ledger))

    def fold(self, ledger: Ledger, alone: bool = True) -> Fold:
        """Train and evaluate the stages that the ledger lacks, and return the results.

        Args:
            alone: Announce and save every stage. In a sweep, stages are saved as often as jobs are, and at the end.
        """
        config, benchmark, method = self.config, self.benchmark, self.method
        init_key, _, _ = stage_keys(config.seed, 0)
        scoring = Scoring(method, benchmark.images)
        records: list[Record] = []
        if saved := ledger.last_stage(lambda: jax.eval_shape(method.init, init_key)):
            state, results = saved.tree, saved.notes["results"]
            records = results["stages"]
        else:
            state = mesh.replicate(method.init(init_key))

        for index in range(len(records), self.stages):
            _, method_key, jobs_key = stage_keys(config.seed, index)
            jobs = method.learn(state, benchmark.stage(index, state), method_key)
            state = yield from with_keys(jobs, jobs_key, partial(Request, ledger, index))
            records = [*records, {"stage": index, **benchmark.evaluate(index, partial(scoring, state=state), state)}]
            results = {
                "format": RESULTS_FORMAT,
                "config": config.name,
                "method": config.method,
                "seed": config.seed,
                "environment": environment(),
                **ledger.notes(index),
                "summary": benchmark.summarise(records),
                "stages": records,
            }
            ledger.stage_done(index, state, results, save=alone or index == self.stages - 1)
            if alone and hosts.is_first():
                terminal.announce(records[-1], benchmark.layout)
        return results

    @hosts.on_first
    def write_page(self, folder: Path, results: dict[str, Any], figures: bool = True) -> None:
        """The workdir's `report.html`."""
        storage.write_text(folder / "report.html", page.render(results, self.benchmark.layout, figures))


def _refuse_other_data(folder: Path, difference: str | None) -> None:
    if difference:
        raise InputError(
            f"workdir {folder} was trained on {difference}. Choose another workdir, or start afresh with --overwrite"
        )


def run_experiment(config: ConfigDict, folder: Path, rerun: Rerun) -> dict[str, Any]:
    """Check everything, then train and evaluate the stages that the workdir lacks. See `cil_jax.run`."""
    started = time.monotonic()
    mesh.prepare()
    hosts.connect_if_launched()
    experiment = Experiment(config, folder, rerun)
    experiment.start_afresh(folder)
    if experiment.notice:
        say(experiment.notice)
    with experiment.opened(folder, started) as ledger:
        (results,) = drive_all([experiment.fold(ledger)], [ledger])
        if isinstance(results, DivergedError):
            raise results
        experiment.write_page(folder, results)
    if hosts.is_first():
        terminal.show(results, experiment.benchmark.layout, folder / "report.html")
    return results
