"""Refusing a sweep in which two rows would be one computation under different names."""

from collections.abc import Sequence

from cil_jax.core.errors import InputError
from cil_jax.core.options import flatten, is_among
from cil_jax.core.sweep import Member


def check(members: Sequence[Member], read: Sequence[set[str]]) -> None:
    """Rows must differ in a key that is read. `read` has each member's keys."""
    firsts: dict[str, Member] = {}
    clashes = []
    for member, own in zip(members, read, strict=True):
        if member.repeat == members[0].repeat:
            values = flatten(member.config.to_dict())
            first = firsts.setdefault(repr(sorted(item for item in values.items() if is_among(item[0], own))), member)
            if first is not member:
                others = flatten(first.config.to_dict())
                clashes.append((first, member, [key for key in others | values if others.get(key) != values.get(key)]))
    if clashes:
        # An unread key is the likelier cause, so equal configs come last.
        first, second, keys = next((clash for clash in clashes if clash[2]), clashes[0])
        unread = f"with this config, the method {first.config.method} does not read {' or '.join(keys)}"
        cause = unread if keys else "their configs are equal"
        raise InputError(f"the rows {first.row!r} and {second.row!r} would be one computation: {cause}")
