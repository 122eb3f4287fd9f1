"""Refusing a sweep in which two rows would be one computation under different names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from cil_jax.core import config_reads
from cil_jax.core.config import flatten
from cil_jax.core.errors import InputError
from cil_jax.core.sweep import Member
from cil_jax.devices import mesh
from cil_jax.engine import programs
from cil_jax.engine.runner import Experiment

# The runner reads these, or they are there to time it.
_ALWAYS_READ = frozenset({"seed", "stages", "checkpoint_seconds", "reuse"})
# Later stages share the second's programs.
_TRACED_STAGES = 2


def check(members: Sequence[Member]) -> None:
    """Rows of one method must differ in a key that is read. A row is rehearsed only until one has been."""
    by_method: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for member in members:
        if member.repeat == members[0].repeat:
            by_method[member.config.setting, member.config.method].append(member)
    for rows in by_method.values():
        _check_method(rows)


def _check_method(rows: list[Member]) -> None:
    values = {row.row: flatten(row.config.to_dict()) for row in rows}
    varied = [key for key, value in values[rows[0].row].items() if any(one[key] != value for one in values.values())]
    read = set(_ALWAYS_READ)

    def pairs() -> list[tuple[Member, Member, list[str]]]:
        """Rows that agree on every key known to be read, with the keys in which they differ."""
        firsts: dict[str, Member] = {}
        found = []
        for row in rows:
            own = values[row.row]
            first = firsts.setdefault(repr([own[key] for key in varied if key in read]), row)
            if first is not row:
                found.append((first, row, [key for key in varied if values[first.row][key] != own[key]]))
        return found

    while alike := pairs():
        # An unread key is the likelier cause, so equal configs come last.
        first, second, keys = next((pair for pair in alike if pair[2]), alike[0])
        if keys and _reads_any(first.config, keys, read):
            continue
        unread = f"with this config, the method {first.config.method} does not read {' or '.join(keys)}"
        cause = unread if keys else "their configs are equal"
        raise InputError(f"the rows {first.row!r} and {second.row!r} would be one computation: {cause}")


def _reads_any(config: ConfigDict, keys: list[str], read: set[str]) -> bool:
    """Whether a run of the config reads one of `keys`. All that it has read by then is added to `read`."""
    watched = config_reads.watched(config)
    with mesh.imagining(mesh.Target(jax.default_backend(), jax.device_count())), config_reads.noticed(read):
        return any(read.intersection(keys) for _ in _rehearsal(watched))


def _rehearsal(config: ConfigDict) -> Iterator[None]:
    """Go through a run without training anything, the cheapest parts first, and pause after each."""
    experiment, key = Experiment(config), jax.random.key(0)
    yield
    method = experiment.method
    features = jax.ShapeDtypeStruct((2, method.encoder.network.width), jnp.float32)
    jax.eval_shape(lambda features: method.scores(method.init(key), features), features)
    yield
    state, jobs = method.init(key), []
    for index in range(experiment.stages):
        learning, result = method.learn(state, experiment.benchmark.stage(index, state), key), None
        while True:
            try:
                job = learning.send(result)
            except StopIteration as finished:
                state = finished.value
                break
            yield
            result = mesh.replicate(job.carry)  # As if the job had changed nothing.
            if index < _TRACED_STAGES:
                jobs.append(job)
        yield
    for job in jobs:
        programs.traced(job, key)
        yield
