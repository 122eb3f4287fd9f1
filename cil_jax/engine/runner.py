"""An experiment as a fold over stages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from cil_jax.core import storage
from cil_jax.core.catalogue import load_method
from cil_jax.core.config import load_config
from cil_jax.core.errors import InputError
from cil_jax.core.job import stage_keys, with_keys
from cil_jax.core.options import Reader, RunOptions
from cil_jax.core.types import Callback
from cil_jax.devices import hosts, mesh, products
from cil_jax.engine import locking, manifest, migrations, overwriting, workdir
from cil_jax.engine.benchmark import Record
from cil_jax.engine.building import build_method
from cil_jax.engine.driver import Fold
from cil_jax.engine.environment import environment
from cil_jax.engine.ledger import Ledger, Request, code_history
from cil_jax.engine.scoring import Scoring
from cil_jax.parts.method import Stage, State
from cil_jax.provenance import history, sources

RESULTS_FORMAT = 1


class Rerun(NamedTuple):
    """What to do with a workdir that holds earlier work. See `cil_jax.run`."""

    overwrite: bool = False
    allow_code_change: bool = False


class Experiment:
    """A config with its benchmark and its method. Making one checks all three against the workdir, and writes nothing.

    Attributes:
        read: The config's keys that the run depends on. `unread` are the others.
        notice: What to tell the user, if the run goes on under other code than made its workdir.
    """

    def __init__(self, config: ConfigDict, folder: Path | None = None, rerun: Rerun | None = None) -> None:
        run = Reader(config)(RunOptions)
        load_method(run.setting, run.method)
        self.config, self._rerun = config, rerun or Rerun()
        self.notice: str | None = None
        self._manifest: manifest.Manifest = {}
        self.read = {"setting", "method"}  # All that is known until the method is made.
        if folder:
            hosts.on_first(storage.require_reachable)(folder)
            self._code = sources.code_of(config)
            hosts.require_same("config", workdir.identity(config) | {"stages": run.stages, "reuse": run.reuse})
            hosts.require_same("version of the code", self._code.files)
            if self._rerun.overwrite:
                overwriting.check(folder)
            else:
                self._manifest, self.notice = self._check(folder)
        as_begun = config
        if folder and manifest.is_earlier_run(self._manifest):
            self.config = migrations.with_earlier_defaults(config, _stored_config(folder))
            as_begun = migrations.in_earlier_precision(self.config)

        self.benchmark, difference = manifest.load_benchmark(self.config, self._manifest)
        self.method = build_method(as_begun, self.benchmark.spec, reader := Reader(as_begun))
        self.read = reader.keys | self.benchmark.read.keys
        self.unread = workdir.unread_keys(self.config, self.read)
        self.stages = min(run.stages or self.benchmark.spec.stages, self.benchmark.spec.stages)
        if folder:
            hosts.require_same("precision", str(self.method.encoder.network.dtype))
            hosts.require_same("data set", self.benchmark.fingerprint)
            if not self._rerun.overwrite:
                hosts.on_first(workdir.check_run)(folder, self.config, self.read)
            manifest.check_weights(folder, self._manifest, self.method.encoder)
            _refuse_other_data(folder, difference)

    def stage(self, index: int, state: State) -> Stage:
        """What the method sees at a stage."""
        return self.benchmark.stage(index, state, self.method.history)

    @hosts.on_first
    def _check(self, folder: Path) -> tuple[manifest.Manifest, str | None]:
        workdir.check_run(folder, self.config, self.read)
        notice = history.check(folder, code_history(folder), self._code, self._rerun.allow_code_change)
        return manifest.read(folder), notice

    @hosts.on_first
    def start_afresh(self, folder: Path) -> None:
        """Remove the earlier run, if that was asked for."""
        if self._rerun.overwrite and folder.exists():
            with locking.lock(folder):
                overwriting.clear(folder, self.config, self.method.encoder)

    @contextmanager
    def opened(
        self, folder: Path, started: float, neighbours: Sequence[Path] = (), callback: Callback | None = None
    ) -> Iterator[Ledger]:
        """Claim the workdir, and give its ledger. Until it is closed, products are as exact as the encoder's."""
        with ExitStack() as stack:
            stack.enter_context(products.suited_to(self.method.encoder.network.dtype))

            @hosts.on_first
            def claim() -> None:
                stack.enter_context(locking.lock(folder))
                # Another command may have come and gone since the first check.
                if (stored := self._check(folder)[0]) != self._manifest:
                    _refuse_other_data(folder, manifest.difference(stored, self.benchmark, self.benchmark.fingerprint))
                    manifest.check_weights(folder, stored, self.method.encoder)
                workdir.record(folder, self.config, self.method.encoder, self.benchmark, self.unread)

            claim()
            ledger = Ledger(folder, self.config, self._code, started, neighbours or [folder.parent], callback)
            yield stack.enter_context(closing(ledger))

    def fold(self, ledger: Ledger, announce: Callback | None = None) -> Fold:
        """Train and evaluate the stages that the ledger lacks, and return the results.

        Args:
            announce: For a run on its own, which saves every stage and hands its record to this. In a sweep, stages
                are saved as often as jobs are, and at the end.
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
            jobs = method.learn(state, self.stage(index, state), method_key)
            state = yield from with_keys(jobs, jobs_key, partial(Request, ledger, index))
            scorer, unwrapped = scoring.scorers(state)
            records = [*records, {"stage": index, **benchmark.evaluate(index, scorer, state, unwrapped)}]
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
            ledger.stage_done(index, state, results, save=bool(announce) or index == self.stages - 1)
            if announce and hosts.is_first():
                announce(records[-1])
        return results


@hosts.on_first
def _stored_config(folder: Path) -> ConfigDict:
    return load_config(workdir.stored_config(folder))


def _refuse_other_data(folder: Path, difference: str | None) -> None:
    if difference:
        raise InputError(
            f"workdir {folder} was trained on {difference}. Choose another workdir, or start afresh with --overwrite"
        )
