"""The stage runner and what it keeps in a workdir."""
