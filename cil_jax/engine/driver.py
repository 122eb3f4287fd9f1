"""Driving runs side by side, so that a job which several ask for runs once, and similar jobs run as one program."""

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from cil_jax.core import sharing
from cil_jax.core.errors import DivergedError, Preempted
from cil_jax.devices import mesh, preemption
from cil_jax.engine import loop, programs, stacking
from cil_jax.engine.ledger import Ledger, Request
from cil_jax.engine.loop import Progress

Fold = Generator[Request, Any, Any]
"""A run: it yields requests, is sent the result of each, and returns its own."""

Twins = list[Request]
"""Requests for the very same computation. The last one's workdir gets its checkpoints."""


def drive_all(folds: Sequence[Fold], ledgers: Sequence[Ledger]) -> list[Any]:
    """Each run's result, or the `DivergedError` that ended it.

    Raises:
        Preempted: On SIGTERM or Ctrl-C, once every ledger is saved.
    """
    waiting: dict[int, tuple[int, Request]] = {}
    outcomes: dict[int, Any] = {}

    def answer(run: int, result: Any) -> None:
        served, _ = waiting.pop(run, (0, None))
        try:
            request = folds[run].throw(result) if isinstance(result, DivergedError) else folds[run].send(result)
            waiting[run] = served + 1, request
        except StopIteration as finished:
            outcomes[run] = finished.value
        except DivergedError as error:
            outcomes[run] = error

    scope = sharing.scope if len(folds) > 1 else nullcontext
    with preemption.deferred():
        try:
            with scope():
                for run in range(len(folds)):
                    answer(run, None)
            while waiting:
                stage, known = min(request.stage for _, request in waiting.values()), dict[Hashable, Any]()
                with scope():
                    while turns := {run: turn for run, (turn, request) in waiting.items() if request.stage == stage}:
                        # Those that are furthest behind go first, so that they catch up with the others.
                        name = waiting[min(turns, key=turns.__getitem__)][1].job.name
                        due = {run: waiting[run][1] for run in sorted(turns) if waiting[run][1].job.name == name}
                        for run, result in _serve(due, known if len(folds) > 1 else None).items():
                            answer(run, result)
            preemption.check()  # A signal after the last step must still stop whatever would come next.
        except Preempted:
            for ledger in ledgers:
                ledger.save()
            raise
    return [outcomes[run] for run in range(len(folds))]


def _serve(requests: dict[int, Request], known: dict[Hashable, Any] | None) -> dict[int, Any]:
    """The result for each run. `known` has those of the stage's earlier jobs, and is None for a run on its own."""
    identities = {run: None if known is None else _identity(request, known) for run, request in requests.items()}
    known = {} if known is None else known
    fresh: dict[Hashable, Twins] = defaultdict(list)
    for run, request in requests.items():
        if identities[run] not in known:
            fresh[identities[run]].append(request)

    groups: dict[Hashable, dict[Hashable, Progress]] = defaultdict(dict)
    for identity, twins in fresh.items():
        ledger, _, job, _ = request = twins[-1]
        for twin in twins[:-1] if job.shared else ():
            twin.ledger.reuse(twin)
        start = ledger.resume(request) or ledger.borrow(request) or Progress(0, job.carry)
        known[identity] = start.carry
        if start.steps_done < job.steps:
            alone = len(fresh) == 1 or programs.stepwise(job)
            groups[identity if alone else (stacking.signature(job), start.steps_done)][identity] = start
    for group in groups.values():
        known |= dict(zip(group, _run([fresh[identity] for identity in group], [*group.values()]), strict=True))
    return {run: known[identity] for run, identity in identities.items()}


def _identity(request: Request, known: dict[Hashable, Any]) -> Hashable:
    job = request.job
    inputs = stacking.signature(job), sharing.identity((job.carry, job.feed, job.hyper, request.key))
    if not job.shared:
        return inputs
    # Steps can differ in options that this job never reads. A costly job is worth comparing by its programs.
    if ("fingerprint", inputs) not in known:
        known["fingerprint", inputs] = programs.fingerprint(job, request.key)
    return known["fingerprint", inputs]


def _run(group: Sequence[Twins], starts: Sequence[Progress]) -> list[Any]:
    leaders, results = [twins[-1] for twins in group], [start.carry for start in starts]
    for update in _epochs(leaders, starts):
        for at, progress in update.items():
            ledger, _, job, _ = request = leaders[at]
            if isinstance(progress, DivergedError):
                results[at] = progress
                continue
            ledger.advanced(request, progress, [twin.ledger for twin in group[at][:-1]])
            if progress.steps_done == job.steps:
                results[at] = mesh.replicate(progress.carry)
                ledger.offer(request, progress.carry)
    return results


def _epochs(
    requests: Sequence[Request], starts: Sequence[Progress]
) -> Iterator[Mapping[int, Progress | DivergedError]]:
    label, job = requests[0].label, requests[0].job
    if len(requests) == 1:
        try:
            yield from ({0: progress} for progress in loop.epochs(job, requests[0].key, label, starts[0]))
        except DivergedError as error:
            yield {0: error}
        return
    for update in stacking.epochs([one.job for one in requests], [one.key for one in requests], label, starts):
        yield {
            at: progress
            if progress.finite
            else loop.divergence(label, (progress.steps_done - 1) // job.steps_per_epoch)
            for at, progress in update.items()
        }
