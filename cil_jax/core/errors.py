"""The errors that the command line reports in one line."""


class InputError(ValueError):
    """A config, data file or workdir cannot be used. The command exits 2."""


class DivergedError(ArithmeticError):
    """Training produced a value that is not finite. The command exits 1."""


class Preempted(KeyboardInterrupt):
    """A run saved its progress and stopped, because of the signal in `args[0]`. The command exits 128 plus that."""
