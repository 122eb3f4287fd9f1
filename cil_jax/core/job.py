"""A job: one loop that a method asks the runner to drive."""

import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import jax
from jaxtyping import Array, Int, PRNGKeyArray

Metrics = dict[str, Array]
Step = Callable[[Any, Any, Any], tuple[Any, Metrics]]
Result = TypeVar("Result")

ENDED = "ended"


class Feed(Protocol):
    """A pytree of data on the devices, from which batches are cut inside the jitted step."""

    def plan(self, key: PRNGKeyArray) -> Any:
        """Whatever is drawn once for an epoch, such as its order."""

    def batch(self, plan: Any, key: PRNGKeyArray, index: Int[Array, ""]) -> Any:
        """The epoch's batch number `index`."""


@runtime_checkable
class Stream(Protocol):
    """Data on the host, which is put into a feed before each step."""

    @property
    def digest(self) -> bytes:
        """A hash that stands for the data."""

    def blank(self) -> Any:
        """The feed, holding zeros."""

    def fill(self, feed: Any, plan: Any, key: PRNGKeyArray, steps: range) -> Generator[Any, None, None]:
        """The feed for each of these steps of an epoch."""


class Axes(NamedTuple):
    """For a job that is mapped over variants: 0 for each leaf that has a value for every variant, and else None."""

    feed: tuple[int | None, ...]
    hyper: tuple[int | None, ...]
    key: int | None


@dataclass(frozen=True)
class Job:
    """A fold of `step` over batches. Its result is the last carry.

    Jobs whose `step` and `end_epoch` compare equal share their compiled programs.

    Attributes:
        name: Unique within the stage. It seeds the job's randomness and names its checkpoints.
        step: `(carry, batch, hyper) -> (carry, metrics)`, pure.
        carry: The first carry.
        hyper: Traced values that stay fixed through the job: rates, loss weights, masks, a teacher.
        steps: Steps in all. The last epoch may be short.
        end_epoch: `(carry, hyper) -> (carry, metrics)`, pure, called after each epoch. A metric `ENDED` that is true
            makes that epoch the last.
        items_per_step: For the rate in the progress bar, with `unit`.
        convolutional: On CPU such a job is stepped from Python, because XLA:CPU runs a convolution's gradient
            tens of times slower inside a compiled loop.
        shared: Offer the result to other runs that ask for the very same computation.
        axes: Set by a sweep, on the one job that it makes of many.
    """

    name: str
    step: Step
    carry: Any
    feed: Feed | Stream
    hyper: Any
    steps: int
    steps_per_epoch: int
    end_epoch: Callable[[Any, Any], tuple[Any, Metrics]] | None = None
    items_per_step: int = 1
    unit: str = "img"
    convolutional: bool = True
    shared: bool = False
    axes: Axes | None = None


Jobs: TypeAlias = Generator[Job, Any, Result]
"""A generator that yields jobs, is sent the result of each, and returns a `Result`."""


def stage_keys(seed: int, stage: int) -> tuple[PRNGKeyArray, PRNGKeyArray, PRNGKeyArray]:
    """The keys of a run's first state, of the method at this stage, and of that stage's jobs."""
    init_key, stages_key = jax.random.split(jax.random.key(seed))
    method_key, jobs_key = jax.random.split(jax.random.fold_in(stages_key, stage))
    return init_key, method_key, jobs_key


def with_keys(
    jobs: Jobs[Result], key: PRNGKeyArray, wrap: Callable[[Job, PRNGKeyArray], Any]
) -> Generator[Any, Any, Result]:
    """Yield `wrap` of each job and its own key, and pass on to the method what is sent back."""
    result, names = None, set()
    while True:
        try:
            job = jobs.send(result)
        except StopIteration as finished:
            return finished.value
        if job.name in names:
            raise ValueError(f"a stage has two jobs named {job.name!r}")
        names.add(job.name)
        result = yield wrap(job, jax.random.fold_in(key, zlib.crc32(job.name.encode())))


def drive(jobs: Jobs[Result], key: PRNGKeyArray, run: Callable[[Job, PRNGKeyArray], Any]) -> Result:
    """Call `run` on each job and its own key, and return what the method makes of the results."""
    results, result = with_keys(jobs, key, run), None
    try:
        while True:
            result = results.send(result)
    except StopIteration as finished:
        return finished.value
