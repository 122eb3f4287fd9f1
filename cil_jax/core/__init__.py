"""Types, errors, configs and files that every other layer uses. It imports nothing else of ours."""
