"""Which code a result comes from."""
