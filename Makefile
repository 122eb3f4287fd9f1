# The newest that starts, since JAX's fastest CPU kernels need 3.12. Grain has no wheels beyond 3.14.
PYTHON ?= $(shell for name in python3.14 python3.13 python3.12 python3.11 python3; do \
	$$name -c 'import ensurepip' 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
ENV := $(VENV)/.installed

.PHONY: demo test test-slow test-peers lint lock bench

demo: $(ENV)
	$(BIN)/cil demo

test: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: $(ENV)
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

test-peers: $(ENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pytest -q tests/benchmarks

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(ENV)
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.compare

lock:
	uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

$(ENV): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.lock --editable .
	touch $@
