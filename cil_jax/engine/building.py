"""From a config to its method."""

import inspect
from collections.abc import Collection

from ml_collections import ConfigDict

from cil_jax.core.catalogue import load_method, load_setting
from cil_jax.core.errors import InputError
from cil_jax.core.options import Reader, RunOptions, asked_for
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.method import Method, Setup, Spec


def build_method(config: ConfigDict, spec: Spec, read: Reader | None = None) -> Method:
    """Check the method's keys and make it. Afterwards `read` has all the keys that it depends on."""
    read = read or Reader(config)
    run = read(RunOptions)
    make, setting = load_method(run.setting, run.method), load_setting(run.setting)
    setup = Setup(run.method, spec, Encoder.from_options(read), read, setting.regime)
    arguments: dict[str, object] = {name: read(cls) for name, cls in asked_for(make).items()} | {"setup": setup}
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"the method {run.method} must be a function of `setup` and of parameters that are annotated with"
            f" classes from cil_jax.options ({error})"
        ) from None
    if not isinstance(method := make(**arguments), Method):
        raise InputError(f"the method {run.method} must return a Method, not {type(method).__name__}")
    return setting.wrapped(method, setup)


def unread_notice(method: str, keys: Collection[str]) -> list[str]:
    """A line for keys that were set and have no effect, if there are any."""
    return [f"With this config, {method} does not read {', '.join(keys)}"] if keys else []
