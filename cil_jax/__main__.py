"""`python -m cil_jax` is the `cil` command."""

from cil_jax.cli.main import script

raise SystemExit(script())
