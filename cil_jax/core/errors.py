"""The errors that the command line reports in one line."""

import difflib
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """A config, data file or workdir cannot be used. The command exits 2."""


class UnreadableError(InputError):
    """Some images cannot be read. Each of `args` is a line that names one."""

    @classmethod
    def of(cls, problems: Iterable[InputError], advice: str = "") -> "UnreadableError":
        """With the advice at the end of the last line."""
        *lines, last = map(str, problems)
        return cls(*lines, f"{last}. {advice}" if advice else last)

    def __str__(self) -> str:
        return "\n".join(self.args)


class DivergedError(ArithmeticError):
    """Training produced a value that is not finite. The command exits 1."""


class Preempted(KeyboardInterrupt):
    """A run saved its progress and stopped, because of the signal in `args[0]`. The command exits 128 plus that."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest known one."""
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}" if known else "there is none"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that is not one of `known`."""
    if name not in known:
        raise unknown(kind, str(name), known)
