"""Jobs that read no images: all their inputs are in their `hyper`."""

from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from cil_jax.core.job import Job, Metrics
from cil_jax.core.types import PyTree
from cil_jax.parts.binding import Bound, in_32_bits


@struct.dataclass
class StepNumbers:
    """A feed whose batch is only the step's number within its epoch."""

    def plan(self, key: PRNGKeyArray) -> None:
        """Nothing is drawn."""

    def batch(self, plan: None, key: PRNGKeyArray, index: Int[Array, ""]) -> Int[Array, ""]:
        """The number."""
        return index


def loop_job(name: str, body: Bound, carry: PyTree, steps: int = 1) -> Job:
    """`carry = body(carry, number)` for each step. As a job it shows progress and resumes, and a dry run skips it."""
    return Job(name, _step, carry, StepNumbers(), in_32_bits(body), steps, steps, unit="step", convolutional=False)


def _step(carry: PyTree, number: Int[Array, ""], body: Bound) -> tuple[PyTree, Metrics]:
    return body(carry, number), {}
