"""Argument parsing for the `cil` command."""
