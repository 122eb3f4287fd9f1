"""Any Optax transformation, made anew in each step from traced numbers."""

import inspect
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Self

import optax
from flax import struct
from jaxtyping import Array, Float

from cil_jax.core import catalogue
from cil_jax.core.errors import InputError, require_known
from cil_jax.core.options import option, options
from cil_jax.parts.binding import Bound, bind
from cil_jax.parts.muon import muon
from cil_jax.parts.schedules import SCHEDULES, Schedule

Factory = Callable[..., optax.GradientTransformation]

_MUON_RATE = 0.03


def sgd(learning_rate: float, momentum: float, nesterov: bool, weight_decay: float) -> optax.GradientTransformation:
    """With momentum and weight decay as PyTorch defines them."""
    return optax.chain(
        optax.add_decayed_weights(weight_decay), optax.trace(momentum, nesterov), optax.scale(-learning_rate)
    )


SHIPPED: dict[str, Factory] = {"sgd": sgd, "adamw": optax.adamw, "muon": muon}


def _decays(own: "OptimiserOptions") -> bool:
    return own.schedule in ("step", "plateau")


@options("train")
class OptimiserOptions:
    """The keys of every section that trains something."""

    optimizer: str | None = option(
        None, "`sgd`, `adamw`, `muon`, `optax.NAME` or a registered name. Unset, `sgd`, or `muon` if `muon_rate` is set"
    )
    optimizer_args: dict[str, float] = option({}, "The optimiser's other numbers, as in `optimizer_args.b2=0.99`")
    learning_rate: float = option(
        0.1, "The first rate, or the peak. With Adam or AdamW it is at most 0.001, unless you set it"
    )
    schedule: str = option("step", "How the rate changes", choices=SCHEDULES)
    warmup_epochs: float = option(0.0, "The rate rises from 0 in a straight line over so many epochs")
    decay_epochs: int = option(
        40, "`step` decays every so many epochs, and `plateau` after more without progress", low=1, when=_decays
    )
    decay_factor: float = option(0.1, "What a decay multiplies the rate by", high=1, when=_decays)
    momentum: float = option(0.9, "As in PyTorch's SGD", high=1, when=lambda own: own.takes("momentum"))
    nesterov: bool = option(True, "Nesterov's momentum", when=lambda own: own.takes("momentum", "nesterov"))
    weight_decay: float = option(5e-4, "On every parameter", when=lambda own: own.takes("weight_decay"))
    muon_rate: float | None = option(
        None,
        f"Muon's peak step, as a share of a convolution kernel's length. Unset, {_MUON_RATE}. The rest keep SGD",
        high=1,
        when=lambda own: own.optimizer in (None, "muon"),
    )

    def __post_init__(self) -> None:
        parameters = inspect.signature(self.factory).parameters
        if "learning_rate" not in parameters:
            raise InputError(f"the optimizer {self.optimizer} has no parameter learning_rate")
        others = parameters.keys() - self._own_numbers().keys() - self.rates.keys()
        for name in self.optimizer_args:
            require_known(f"number of {self.optimizer or self.factory.__name__}:", name, others)

    @property
    def factory(self) -> Factory:
        """The function that `optimizer` names."""
        name = self.optimizer or ("sgd" if self.muon_rate is None else "muon")
        with suppress(AttributeError):
            if name.startswith("optax.") and inspect.isfunction(found := operator.attrgetter(name[6:])(optax)):
                return found
        if name in SHIPPED and not catalogue.find("optimizer", name):
            return SHIPPED[name]
        return catalogue.load("optimizer", name, "optimizer", SHIPPED)

    @property
    def rates(self) -> dict[str, float]:
        """The factory's arguments that follow the schedule."""
        if self.factory is not muon:
            return {"learning_rate": self.learning_rate}
        muon_rate = _MUON_RATE if self.muon_rate is None else self.muon_rate
        return {"learning_rate": self.learning_rate, "muon_rate": muon_rate}

    def at_rate(self, learning_rate: float) -> Self:
        """With another learning rate, and with Muon's changed by the same factor."""
        if self.factory is not muon or not self.learning_rate:
            return replace(self, learning_rate=learning_rate)
        muon_rate = self.rates["muon_rate"] * learning_rate / self.learning_rate
        return replace(self, learning_rate=learning_rate, muon_rate=muon_rate)

    def takes(self, *names: str) -> bool:
        """Whether the factory has all these parameters."""
        return set(names) <= inspect.signature(self.factory).parameters.keys()

    def optimiser(self, steps: int, steps_per_epoch: int) -> "Optimiser":
        """For a job of this length."""
        numbers: dict[str, object] = dict(self._own_numbers())
        for name, number in self.optimizer_args.items():
            default = inspect.signature(self.factory).parameters[name].default
            numbers[name] = type(default)(number) if isinstance(default, int) else float(number)
        warmup_steps, decay_steps = self.warmup_epochs * steps_per_epoch, self.decay_epochs * steps_per_epoch
        schedule = Schedule(self.schedule, steps, warmup_steps, min(decay_steps, steps), self.decay_factor)
        return Optimiser(bind(self.factory, **numbers), self.rates, schedule, {})

    def _own_numbers(self) -> dict[str, float | bool]:
        numbers = {"momentum": self.momentum, "weight_decay": self.weight_decay}
        if self.takes("momentum"):  # Adam's `nesterov` would make it another optimiser.
            numbers["nesterov"] = self.nesterov
        return {name: number for name, number in numbers.items() if self.takes(name)}


@struct.dataclass
class Optimiser:
    """A pytree whose leaves are the optimiser's numbers.

    Attributes:
        factors: They multiply the steps of the parameters under each of these names.
    """

    factory: Bound
    rates: Mapping[str, float]
    schedule: Schedule
    factors: Mapping[str, float]

    def at(self, share: Float[Array, ""] | float) -> optax.GradientTransformationExtraArgs:
        """The transformation at this share of its rates."""
        rates = {name: share * rate for name, rate in self.rates.items()}
        return optax.with_extra_args_support(self.factory(**rates))
