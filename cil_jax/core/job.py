"""A job: one loop that a method asks the runner to drive."""

import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.types import PyTree

Metrics = dict[str, Array]
Step = Callable[[PyTree, PyTree, PyTree], tuple[PyTree, Metrics]]
EndEpoch = Callable[[PyTree, PyTree], tuple[PyTree, Metrics]]

ENDED = "ended"


class Feed(Protocol):
    """A pytree of data on the devices, from which batches are cut inside the jitted step."""

    def plan(self, key: PRNGKeyArray) -> PyTree:
        """Whatever is drawn once for an epoch, such as its order."""

    def batch(self, plan: PyTree, key: PRNGKeyArray, index: Int[Array, ""]) -> PyTree:
        """The epoch's batch number `index`."""


@runtime_checkable
class Stream(Protocol):
    """Data on the host, which is put into a feed before each step."""

    @property
    def digest(self) -> bytes:
        """A hash that stands for the data."""

    @property
    def pixels(self) -> np.ndarray:
        """A batch of zeros, with the shape of those that are read."""

    def blank(self) -> PyTree:
        """The feed, holding zeros."""

    def holding(self, feed: PyTree, pixels: Array | jax.ShapeDtypeStruct) -> PyTree:
        """The feed with these in place of its batch."""

    def read(
        self, plan: PyTree, key: PRNGKeyArray, steps: range, rows: np.ndarray
    ) -> Generator[np.ndarray, None, None]:
        """Some rows of the batch, for each of these steps of an epoch."""

    def fill(self, feed: PyTree, plan: PyTree, key: PRNGKeyArray, steps: range) -> Generator[PyTree, None, None]:
        """The feed for each of these steps of an epoch."""


@runtime_checkable
class Extensible(Protocol):
    """A feed that cuts the same batches from a plan after zeros are appended to its arrays and to that plan.

    Runs whose feeds differ only in length can therefore share a program.
    """

    @property
    def in_order(self) -> bool:
        """Whether the zeros also leave the start of its plan as it was."""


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
    """

    name: str
    step: Step
    carry: PyTree
    feed: Feed | Stream
    hyper: PyTree
    steps: int
    steps_per_epoch: int
    end_epoch: EndEpoch | None = None
    items_per_step: int = 1
    unit: str = "img"
    convolutional: bool = True
    shared: bool = False


type Jobs[Result] = Generator[Job, PyTree, Result]
"""A generator that yields jobs, is sent the result of each, and returns a `Result`."""


def stage_keys(seed: int, stage: int) -> tuple[PRNGKeyArray, PRNGKeyArray, PRNGKeyArray]:
    """The keys of a run's first state, of the method at this stage, and of that stage's jobs."""
    init_key, stages_key = jax.random.split(jax.random.key(seed))
    method_key, jobs_key = jax.random.split(jax.random.fold_in(stages_key, stage))
    return init_key, method_key, jobs_key


def with_keys[Result](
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


def drive[Result](jobs: Jobs[Result], key: PRNGKeyArray, run: Callable[[Job, PRNGKeyArray], PyTree]) -> Result:
    """Call `run` on each job and its own key, and return what the method makes of the results."""
    results, result = with_keys(jobs, key, run), None
    try:
        while True:
            result = results.send(result)
    except StopIteration as finished:
        return finished.value
