"""Several processes as one run. All of them compute, and the first alone touches the workdir."""

import functools
import os
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cil_jax.core.errors import InputError
from cil_jax.devices import mesh

_HEARTBEAT_SECONDS = 30
_SHORT = 256
_LOOPBACK = ("127.0.0.1", "localhost")
_alone: ContextVar[bool] = ContextVar("alone", default=False)


def connect(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """See `cil_jax.connect`."""
    options: dict[str, Any] = {}
    if (coordinator, processes, process_id) != (None, None, None):
        if coordinator is None or processes is None or process_id is None:
            raise InputError("the coordinator, the number of processes and the process id must be given together")
        host, _, port = coordinator.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise InputError(f"the coordinator must be HOST:PORT, not {coordinator!r}")
        if not 0 <= process_id < processes:
            raise InputError(f"the process id must be from 0 to {processes - 1}, not {process_id}")
        options["cluster_detection_method"] = "deactivate"
        options["local_device_ids"] = _own_gpu(host in _LOOPBACK, processes, process_id)
        # JAX otherwise listens on every interface.
        options["coordinator_bind_address"] = coordinator if host in _LOOPBACK else None
    mesh.prepare()
    timeouts: Any = dict.fromkeys(("heartbeat_timeout_seconds", "shutdown_timeout_seconds"), _HEARTBEAT_SECONDS)
    try:
        jax.distributed.initialize(coordinator, processes, process_id, **timeouts, **options)
    except ValueError as error:
        raise InputError(f"found no cluster; give --coordinator, --processes and --process-id ({error})") from error
    mesh.prepare()


def _own_gpu(all_on_this_host: bool, processes: int, process_id: int) -> int | None:
    """Where a host has several processes, each takes one GPU. None leaves JAX to take all that the process sees."""
    variables, visible = os.environ, os.environ.get("CUDA_VISIBLE_DEVICES")
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in variables:
        number, count = int(variables["OMPI_COMM_WORLD_LOCAL_RANK"]), int(variables["OMPI_COMM_WORLD_LOCAL_SIZE"])
    elif int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        number, count = int(variables["SLURM_LOCALID"]), -(-processes // int(variables["SLURM_STEP_NUM_NODES"]))
    elif all_on_this_host and visible is None:
        number, count = process_id, processes
    else:
        return None
    is_divided = "JAX_LOCAL_DEVICE_IDS" in variables or (visible is not None and len(visible.split(",")) < count)
    return None if count == 1 or is_divided else number


def connect_if_launched() -> None:
    """Connect if the environment shows that this is one of several processes. It asks no service to find that out."""
    counts = (os.environ.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    several = any(count not in ("", "1") for count in counts) or "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    if several and not jax.distributed.is_initialized():
        connect()


def is_first() -> bool:
    """Whether this process is the one that reads, writes and prints."""
    return jax.process_index() == 0


def on_first[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function in the first process alone, and give every process its result or its error.

    All must call it at the same point. It must start no computation on the shared devices.
    """

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _alone.get() or jax.process_count() == 1:
            return function(*args, **kwargs)
        outcome: Any = None
        if is_first():
            token = _alone.set(True)
            try:
                outcome = function(*args, **kwargs), None
            except Exception as error:  # Raised below, in every process.
                outcome = None, error
            _alone.reset(token)
        result, raised = _broadcast(outcome)
        if raised:
            raise raised
        return result

    return wrapper


def require_same(what: str, value: object) -> None:
    """Stop every process unless all have the same value."""
    if jax.process_count() > 1:
        agree = multihost_utils.process_allgather(np.bool_(_broadcast(value) == value))
        if not agree.all():
            raise InputError(f"process {agree.argmin()} has another {what} than process 0")


def _broadcast(value: Any) -> Any:
    # Only the run's own processes take part, and a pickle ends at its own stop code. Few sizes mean few programs.
    message = pickle.dumps(value) if is_first() else b""
    size = int(multihost_utils.broadcast_one_to_all(np.int32((len(message) + _SHORT).bit_length())))
    padded = np.frombuffer(message.ljust(2**size, b"\0"), np.int32)
    received = multihost_utils.broadcast_one_to_all(padded).tobytes()
    return value if is_first() else pickle.loads(received)
