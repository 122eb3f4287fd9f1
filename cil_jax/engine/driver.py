"""Driving runs side by side, so that a job which several ask for runs once, and similar jobs run as one program."""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Protocol

from jaxtyping import PRNGKeyArray

from cil_jax.core import sharing
from cil_jax.core.errors import DivergedError, Preempted
from cil_jax.core.job import Job
from cil_jax.core.types import PyTree
from cil_jax.devices import mesh, preemption
from cil_jax.engine import loop, placing, programs, stacking
from cil_jax.engine.ledger import Ledger, Request
from cil_jax.engine.loop import Progress

Fold = Generator[Request, PyTree, PyTree]
"""A run: it yields requests, is sent the result of each, and returns its own."""

Twins = list[Request]
"""Requests for the very same computation. The last one's workdir gets its checkpoints."""


class Asked(Protocol):
    """What `interleave` needs to know of a request."""

    @property
    def stage(self) -> int: ...
    @property
    def job(self) -> Job: ...
    @property
    def key(self) -> PRNGKeyArray: ...


def drive_all(folds: Sequence[Fold], ledgers: Sequence[Ledger]) -> list[PyTree]:
    """Each run's result, or the `DivergedError` that ended it.

    Raises:
        Preempted: On SIGTERM or Ctrl-C, once every ledger is saved.
    """
    with preemption.deferred():
        try:
            outcomes = interleave(folds, _compute)
            preemption.check()  # A signal after the last step must still stop whatever would come next.
        except Preempted:
            for ledger in ledgers:
                ledger.save()
            raise
    return outcomes


def interleave[Kind: Asked](
    folds: Sequence[Generator[Kind, PyTree, PyTree]], compute: Callable[[list[list[Kind]]], list[PyTree]]
) -> list[PyTree]:
    """Advance the runs stage by stage, and return what each returns, or the `DivergedError` that ends it.

    Args:
        compute: Gives the results of jobs of one name. Each job comes as the list of all the requests for it.
    """
    waiting: dict[int, tuple[int, Kind]] = {}
    outcomes: dict[int, PyTree] = {}

    def answer(run: int, result: PyTree) -> None:
        served, _ = waiting.pop(run, (0, None))
        try:
            request = folds[run].throw(result) if isinstance(result, DivergedError) else folds[run].send(result)
            waiting[run] = served + 1, request
        except StopIteration as finished:
            outcomes[run] = finished.value
        except DivergedError as error:
            outcomes[run] = error

    def serve(requests: dict[int, Kind], known: dict[Hashable, PyTree]) -> None:
        identities = {run: _identity(asked, known) if len(folds) > 1 else object() for run, asked in requests.items()}
        fresh: dict[Hashable, list[Kind]] = defaultdict(list)
        for run, request in requests.items():
            if identities[run] not in known:
                fresh[identities[run]].append(request)
        known |= dict(zip(fresh, compute([*fresh.values()]), strict=True))
        for run, identity in identities.items():
            answer(run, known[identity] if len(folds) > 1 else known.pop(identity))

    scope = sharing.scope if len(folds) > 1 else nullcontext
    with scope():
        for run in range(len(folds)):
            answer(run, None)
    while waiting:
        stage, known = min(request.stage for _, request in waiting.values()), dict[Hashable, PyTree]()
        with scope():
            while turns := {run: turn for run, (turn, request) in waiting.items() if request.stage == stage}:
                # Those that are furthest behind go first, so that they catch up with the others.
                name = waiting[min(turns, key=turns.__getitem__)][1].job.name
                serve({run: waiting[run][1] for run in sorted(turns) if waiting[run][1].job.name == name}, known)
    return [outcomes[run] for run in range(len(folds))]


def stackable(jobs: Mapping[int, Job]) -> list[list[int]]:
    """The jobs' numbers, in groups of one `stacking.signature`."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, job in jobs.items():
        groups[stacking.signature(job) if len(jobs) > 1 else None].append(number)
    return [*groups.values()]


def epochs(
    jobs: Sequence[Job], keys: Sequence[PRNGKeyArray], label: str, starts: Sequence[Progress]
) -> Iterator[tuple[int, Progress | DivergedError]]:
    """Drive one `stackable` group, and yield each epoch of each job after that job's position."""
    if stack := placing.place(jobs, keys, [start.steps_done for start in starts]):
        for turn in stack.turns:
            for update in loop.stacked_epochs(stack, turn, label, starts):
                yield from update.items()
        return
    for position, (job, key, start) in enumerate(zip(jobs, keys, starts, strict=True)):
        try:
            yield from ((position, progress) for progress in loop.epochs(job, key, label, start))
        except DivergedError as error:
            yield position, error


def _identity(request: Asked, known: dict[Hashable, PyTree]) -> Hashable:
    job = request.job
    values = job.carry, job.feed, job.hyper, request.key, job.steps, job.steps_per_epoch
    inputs = stacking.signature(job), sharing.identity(values)
    if not job.shared:
        return inputs
    # Steps can differ in options that this job never reads. A costly job is worth comparing by its programs.
    if ("fingerprint", inputs) not in known:
        known["fingerprint", inputs] = programs.fingerprint(job, request.key)
    return known["fingerprint", inputs]


def _compute(jobs: list[Twins]) -> list[PyTree]:
    starts = [_start(twins) for twins in jobs]
    results = [start.carry for start in starts]
    unfinished = {at: twins[-1].job for at, twins in enumerate(jobs) if starts[at].steps_done < twins[-1].job.steps}
    for group in stackable(unfinished):
        leaders = [jobs[at][-1] for at in group]
        own_jobs, keys = [one.job for one in leaders], [one.key for one in leaders]
        for position, progress in epochs(own_jobs, keys, leaders[0].label, [starts[at] for at in group]):
            at = group[position]
            *others, request = jobs[at]
            if isinstance(progress, DivergedError):
                results[at] = progress
                continue
            request.ledger.advanced(request, progress, [other.ledger for other in others])
            if progress.steps_done == request.job.steps:
                results[at] = mesh.replicate(progress.carry)
                request.ledger.offer(request, progress.carry)
    return results


def _start(twins: Twins) -> Progress:
    *others, request = twins
    for other in others if request.job.shared else ():
        other.ledger.reuse(other)
    return request.ledger.resume(request) or request.ledger.borrow(request) or Progress(0, request.job.carry)
